"""The bundled models, against values that are known from formulas or quadrature."""

import numpy as np
import pytest

import probflux as pf


def close(found, exact, rel=0.002):
    assert found == pytest.approx(exact, rel=rel, abs=0)
    if isinstance(found, pf.Estimate):
        assert abs(found - exact) <= found.error


def test_an_optical_trap_in_si_units(solved):
    close(np.diag(solved("optical-trap").cov()) ** 0.5, [2.024976e-8, 3.826845e-4])


def test_a_tail_of_one_in_a_billion_has_a_relative_error(solved):
    found = solved("duffing", "grid").probability("abs(x) > 6")
    assert abs(found - 1.43471e-9) < found.error < 0.1 * found


def test_a_singular_end(solved, example):
    close(solved("cir").probability("v < 1e-4"), 0.044723)
    later = pf.evolve(example("cir"), 1).at(1)
    close([*later.mean(), later.pdf(0.04)], [0.0511565, 6.060565])


@pytest.mark.parametrize("method", ["grid", "score"])
def test_a_current_round_a_circle(example, method):
    # A current rests on the density's slope, so a network needs an L1 error well under the 1% asked of it.
    density = pf.steady(example("washboard"), 2e-3 if method == "score" else 0.01, method)
    close(density.current([0, 2, 4]), [0.0413759] * 3, 0.01)
    close(density.pdf([0, np.pi, 2 * np.pi, -np.pi]), [0.2035607, 0.0410720] * 2, 0.01)


def test_wells_that_paths_almost_never_leave(solved):
    close(solved("schlogl").probability("n < 248.354"), 0.220042)
    close(solved("schlogl").mean(), [454.963])


@pytest.mark.parametrize(("diffusion", "exact"), [(0.25, 4.19374e-4), (0.4, 0.0175019)])
def test_power_law_tails(example, diffusion, exact):
    close(pf.steady(example("sisyphus", D=diffusion)).probability("abs(q) > 10"), exact, 0.01)


def test_the_two_calculi_differ(example):
    sde = example("logistic")
    close(pf.steady(sde).mean(), [0.25])
    close(pf.steady(pf.SDE.parse(sde.text, sde.parameters, {"x": {"lower": 0}}, "stratonovich")).mean(), [1])
    with pytest.raises(pf.NoSteadyState, match="x.* collapses"):
        pf.steady(sde.with_parameters(s2=2.5))


@pytest.mark.parametrize(
    ("name", "generated"),
    [
        ("van-der-pol", "x^2 - v^2"),
        ("fitzhugh-nagumo", "2*v*(v - v^3/3 - w + I) + s^2"),
        ("toggle-switch", "2*u*(a/(1 + v^2) - u) + s^2"),
    ],
)
def test_exact_identities(solved, name, generated):
    found = solved(name).expect(generated)
    assert abs(found) < found.error < 0.02 and solved(name).report.check.passed
