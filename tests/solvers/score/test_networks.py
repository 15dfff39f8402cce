from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, multivariate_t

import probflux as pf
from probflux.model.domain import Domain
from probflux.numerics.frame import Frame
from probflux.numerics.small_matrices import inverse_and_log_det
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.operator import Coefficients
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.score.densities.normalisation import by_importance, by_quadrature, by_uniform_points
from probflux.solvers.score.fits.losses import CeilingPenalty, ScoreLoss, UpwindLoss
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork
from probflux.solvers.score.networks.base import Network, derivatives, sensitivities, values
from probflux.solvers.score.networks.mixture_window import MixtureWindowNetwork
from probflux.solvers.score.networks.paper import TensorProduct, paper_network
from probflux.solvers.score.networks.products import Products, polynomial_terms
from probflux.solvers.score.networks.window import InitialNetwork, WindowNetwork

pytestmark = pytest.mark.usefixtures("x64")


def adaptive(dim, rng):
    network = AdaptiveNetwork.standard_normal(rng.standard_normal((500, dim)), np.eye(dim), rng)
    return network.grown((rng.standard_normal((4, dim)), rng.standard_normal(4)), 2, rng)


def products(dim, rng):
    plain = Products.of(np.eye(dim) + 0.2, polynomial_terms(rng.standard_normal((99, dim)), 1, 3))
    return plain.extended(plain.successors()[::9])


@pytest.fixture(
    params=[
        adaptive,
        products,
        *(
            partial(paper_network, kind)
            for kind in (pf.TensorNetwork(4, (6, 5)), pf.SoftplusNetwork((6, 6, 5)))
        ),
    ]
)
def network(request, rng):
    network = request.param(3, rng)
    return network.moved(0.3 * rng.standard_normal(len(network.parameters)))


def points_and_diffusions(rng):
    noise = rng.standard_normal((20, 3, 2))
    return rng.standard_normal((20, 3)), noise @ noise.mT


def test_forward_derivatives_equal_automatic_ones(network, rng):
    z, diffusion = points_and_diffusions(rng)
    automatic = jax.jit(jax.vmap(lambda z, d: Network.derivatives(network, z, d)))(z, diffusion)
    for found, expected in zip(derivatives(network, z, diffusion), automatic, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def test_sensitivities_equal_finite_differences(network, rng):
    z, diffusion = points_and_diffusions(rng)
    advection, step = rng.standard_normal(z.shape), rng.standard_normal(len(network.parameters))
    (g1, l1), (g0, l0) = (derivatives(network.moved(h * step), z, diffusion) for h in (1e-6, -1e-6))
    expected = ((advection * (g1 - g0)).sum(1) - (l1 - l0)) / 2e-6
    found = sensitivities(network, z, np.ones(len(z)), advection, diffusion).times(step)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("parted", [False, True])
def test_forward_derivatives_over_a_window(rng, parted):
    y, diffusion = points_and_diffusions(rng)
    diffusion[:, -1] = diffusion[:, :, -1] = 0  # time has no noise
    start = InitialNetwork(
        pf.Gaussian([1, 0], [[2, 1], [1, 1]]),
        Chart.straight(Domain.read({}, "xy", {})),
        Frame.aligned(np.zeros(2), np.ones(2)),
    )
    network = WindowNetwork.fresh(start, rng.standard_normal((500, 3)), np.eye(3), rng)
    if parted:
        network = MixtureWindowNetwork.of(
            network, (start, replace(start, law=pf.Gaussian([0, 2], 1))), [0.3, 0.7], 2
        )
    network = network.moved(0.3 * rng.standard_normal(len(network.parameters)))
    automatic = jax.jit(jax.vmap(lambda y, d: Network.derivatives(network, y, d)))(y, diffusion)
    for found, expected in zip(derivatives(network, y, diffusion), automatic, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("kind", ["upwind", "ceiling"])
def test_the_jacobians_of_one_sided_losses_against_finite_differences(rng, kind):
    (z, diffusion), network = points_and_diffusions(rng), adaptive(3, rng)
    coefficients = Coefficients(-9 * z**3, np.zeros(20), 0 * z, diffusion + np.eye(3) / 9)
    plain = ScoreLoss.at(z, coefficients, np.ones(20), rng)
    loss = UpwindLoss(**vars(plain), normals=-z) if kind == "upwind" else CeilingPenalty(z, np.full(20, -1.0))
    step, changed = (
        rng.standard_normal(len(network.parameters)),
        loss.residuals(network) != (plain.residuals(network) if kind == "upwind" else 0),
    )
    expected = (
        loss.residuals(network.moved(1e-6 * step)) - loss.residuals(network.moved(-1e-6 * step))
    ) / 2e-6
    np.testing.assert_allclose(
        loss.jacobian(network).times(step), expected, atol=1e-4 * np.abs(expected).max()
    )
    assert 0 < changed.sum() < 20


def test_elimination_against_lapack(rng):
    matrix, change = 3 * np.eye(5) + rng.standard_normal((5, 5)) / 2, rng.standard_normal((5, 5))
    exact = jax.jvp(lambda a: (jax.numpy.linalg.inv(a), jax.numpy.linalg.slogdet(a)[1]), (matrix,), (change,))
    jax.tree.map(np.testing.assert_allclose, jax.jvp(inverse_and_log_det, (matrix,), (change,)), exact)


def test_growing_keeps_the_function(rng):
    small, z = adaptive(3, rng), rng.standard_normal((20, 3))
    small = small.moved(rng.standard_normal(len(small.parameters)))
    large = small.grown((z[:5], z[:5, 0]), 3, rng)
    assert len(large.parameters) > len(small.parameters)
    np.testing.assert_allclose(values(large, z), values(small, z), atol=1e-10)


@pytest.mark.parametrize(
    ("network", "dim", "count"),
    [
        (pf.TensorNetwork(), 4, 35_584),
        (pf.SoftplusNetwork(), 4, 1_360),
        (pf.SoftplusNetwork((20, 20, 20)), 6, 980),
    ],
)
def test_the_papers_parameter_counts(rng, network, dim, count):
    assert len(paper_network(network, dim, rng).parameters) == count


def test_quadrature_against_a_known_integral():
    """softplus(t) is t itself when t is large, so here p = Σⱼ Πᵢ (aⱼ + zᵢ²/4)."""
    weights, biases = np.tile([[0.0, 1.0], [0.0, 1.0]], (3, 1, 1)), np.tile([40.0, 50.0], (3, 1))
    lower, upper = np.array([-4.0, 0.0, 1.0]), np.array([6.0, 8.0, 2.0])
    exact = sum(np.prod(a * (upper - lower) + (upper**3 - lower**3) / 12) for a in (40, 50))
    assert by_quadrature(TensorProduct(((weights, biases),)), lower, upper) == pytest.approx(
        np.log(exact), abs=1e-12
    )


def test_quadrature_against_a_grid(rng):
    network, line = paper_network(pf.TensorNetwork(3, (8, 4)), 2, rng), np.arange(-2, 2, 0.01) + 0.005
    grid = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    expected = logsumexp(values(network, grid)) + np.log(1e-4)
    assert by_quadrature(network, -2 * np.ones(2), 2 * np.ones(2)) == pytest.approx(expected, abs=1e-5)


def test_uniform_points_against_a_known_integral(rng):
    found = by_uniform_points(lambda x: x.sum(1), np.zeros(3), np.array([1.0, 2.0, 0.5]), 200_000, rng)
    assert found == pytest.approx(np.log(np.expm1([1, 2, 0.5])).sum(), abs=0.006)


@pytest.mark.parametrize("law", [multivariate_normal, lambda mean, cov: multivariate_t(mean, cov, df=6)])
def test_importance_sampling_against_a_known_integral(rng, law):
    root = rng.standard_normal((8, 8))
    law = law(np.arange(8), root @ root.T)
    points = law.rvs(20_000, random_state=rng)
    proposal = Proposal.fit(points, 2 * points - np.arange(8), rng)
    found, error = by_importance(lambda x: law.logpdf(x) + 3, proposal.draws(rng), 1e-3)
    assert error <= 1e-3 and abs(found - 3) < 4 * error
