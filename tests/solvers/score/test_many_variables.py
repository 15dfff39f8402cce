import numpy as np
import pytest

import probflux as pf
from benchmarks import lattices
from benchmarks.measure import l1_error
from probflux.solvers.score import steady
from probflux.solvers.score.densities.mcmc import MCMCDensity


@pytest.fixture(scope="module")
def chain():
    """The path for many variables, on few enough to be quick."""
    problem = lattices.chain(8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steady, "MANY", 8)
        return problem, pf.steady(problem.sde(), tol=0.03), problem.sample(np.random.default_rng(0), 200_000)


def test_the_annealed_constant_against_the_transfer_matrix(chain):
    problem, density, _ = chain
    assert l1_error(density, problem) < 2 * density.error < 0.06
    peak = np.ones((1, 8))
    assert density.logpdf(peak) == pytest.approx(problem.exact(peak), abs=0.05)


def test_moments_and_samples_from_chains(chain):
    _, density, x = chain
    np.testing.assert_allclose(density.cov(), np.cov(x.T), atol=0.025)
    np.testing.assert_allclose((density.sample(20_000) ** 4).mean(0), (x**4).mean(0), rtol=0.06)


def test_marginals_from_chains(chain, tmp_path):
    _, density, x = chain
    density.save(path := tmp_path / "chain.pflux")
    heights, edges = np.histogram(x[:, 3], 20, (-2, 2), density=True)
    found = pf.load(path).marginal("x4").pdf((edges[1:] + edges[:-1]) / 2)
    np.testing.assert_allclose(found, heights, atol=0.02)
    near = x[np.abs(x[:, 3] - 1) < 0.1]
    np.testing.assert_allclose(density.conditional(x4=1).mean()[:3], near.mean(0)[:3], atol=0.04)


@pytest.mark.parametrize("noise", ["x[i] dW[i]", "dW[i]"])
def test_what_many_variables_cannot_have_is_refused(noise):
    sde = pf.SDE.parse(
        f"dx[i] = -x[i] dt + {noise} for i in 1..40", domain={"x": (-1, 1)} if noise[0] == "d" else None
    )
    with pytest.raises(pf.ModelError, match="from 31 variables on"):
        pf.steady(sde)


def test_a_chain_of_more_than_thirty_sites():
    problem = lattices.chain(32)
    density = pf.steady(problem.sde(), tol=0.1)
    assert isinstance(density.distribution, MCMCDensity)
    assert l1_error(density, problem, 10_000) < min(2 * density.error, 0.1)
