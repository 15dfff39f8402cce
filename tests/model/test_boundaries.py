"""Models that are awkward, but that must be solved."""

import numpy as np
import pytest
from scipy.stats import beta, norm

import probflux as pf

FELLER = "dn = -0.2n dt + sqrt(1.8n) dW"
HALF_LINE = {"n": {"lower": 0}}


def test_a_wall_that_a_force_keeps_paths_from():
    sde = pf.SDE.parse("dy = v dt; dv = (2/y - y - v) dt + dW", domain={"y": {"lower": 0}})
    assert pf.steady(sde).mean()[0] == pytest.approx(1.50451, rel=0.002)


def test_a_passage_of_a_variable_with_no_noise():
    sde = pf.SDE.parse("dx = v dt; dv = (x - x^3 - 0.6v) dt + dW")
    assert pf.first_passage(sde, {"x": 1, "v": 0}, "x < -1").mean_time == pytest.approx(8.484, rel=0.01)


def test_a_force_that_jumps_where_a_circle_closes():
    sde = pf.SDE.parse("dx = (1 - 0.4x) dt + dW", domain={"x": {"periodic": True}})
    assert pf.steady(sde).mean() == pytest.approx(2.71683, rel=0.001)
    with pytest.raises(pf.ModelError, match="does not repeat"):
        pf.steady(sde, method="score")


def test_paths_that_die_out_still_count(tmp_path):
    sde = pf.SDE.parse(FELLER, domain=HALF_LINE, initial={"n": 40})
    pf.evolve(sde, 20).save(tmp_path / "e.pflux")
    density = pf.load(tmp_path / "e.pflux").at(20)
    assert density.mean() == pytest.approx(0.73263, rel=0.003) and density.mass == 1
    for share in (density.died_out["n.lower"], density.probability("n <= 0"), density.cdf(1e-9)):
        assert share == pytest.approx(0.84718, abs=0.001)
    assert np.mean(density.sample(20_000) == 0) == pytest.approx(0.84718, abs=0.01)
    assert "0.847" in repr(density) and density.plot().axes[0].get_xlim()[1] > 10
    assert np.mean(sde.simulate(20, 2000, times=3).x[:, -1] == 0) == pytest.approx(0.84718, abs=0.04)
    with pytest.raises(pf.NoSteadyState, match="collapses"):
        pf.steady(sde)


def test_alleles_that_are_lost_or_fixed():
    sde = pf.SDE.parse("dx = sqrt(x*(1 - x)) dW", domain={"x": (0, 1)})
    density = pf.evolve(sde, 30, {"x": 0.3}).at(30)
    assert density.died_out == pytest.approx({"x.lower": 0.7, "x.upper": 0.3}, abs=0.002)


def test_the_other_variable_goes_on_after_one_has_died_out():
    sde = pf.SDE.parse(FELLER + "1; dy = (1 - y) dt + sqrt(2) dW2", domain=HALF_LINE)
    density, line = pf.evolve(sde, 4, {"n": 2, "y": {"mean": 0, "sd": 1}}).at(4), np.linspace(-2, 3, 6)
    assert density.died_out["n.lower"] == pytest.approx(np.exp(-2 / 4.5 / np.expm1(0.8)), abs=0.003)
    np.testing.assert_allclose(density.marginal("y").pdf(line), norm.pdf(line, 1 - np.exp(-4)), atol=0.003)
    sliced = density.conditional(y=1)  # the two are independent
    assert sliced.died_out == pytest.approx(density.died_out, abs=0.005) and sliced.modes().shape == (1, 1)


def test_a_passage_that_dying_out_may_prevent():
    found = pf.first_passage(pf.SDE.parse("dn = sqrt(n) dW", domain=HALF_LINE), {"n": 1}, "n > 4")
    assert found.mean_time == np.inf and found.probability() == pytest.approx(0.25, abs=0.002)


def test_a_model_that_is_singular_at_the_start_is_refused_by_its_time():
    with pytest.raises(pf.ModelError, match="at t = 0"):
        pf.evolve(pf.SDE.parse("dx = -x/(2t) dt + dW"), 1, {"x": 0})
    shifted = pf.evolve(pf.SDE.parse("dx = -x/(2(t + 1e-6)) dt + dW"), 1, {"x": 0})
    assert shifted.at(1).cov() == pytest.approx(0.5, rel=0.003)


def allele(a, b):
    """The steady state is Beta(a, b)."""
    return pf.SDE.parse(f"dx = ({a}(1 - x) - {b}x)/2 dt + sqrt(x*(1 - x)) dW", domain={"x": (0, 1)})


@pytest.mark.parametrize(("a", "b"), [(0.1, 0.04), (0.01, 0.01), (0.04, 1), (0.3, 0.3)])
def test_mass_that_lies_within_rounding_of_a_wall_still_counts(a, b, tmp_path):
    pf.steady(allele(a, b)).save(tmp_path / "p.pflux")
    density = pf.load(tmp_path / "p.pflux")
    mean = density.expect("x")
    assert abs(mean - a / (a + b)) < min(mean.error, 1e-3) and mean.error < 0.02
    assert density.probability("x < 0.01") == pytest.approx(beta.cdf(0.01, a, b), abs=2e-3)


def test_a_network_does_not_pass_off_what_it_cannot_see_at_a_wall():
    with pytest.raises(pf.NotConverged, match="nearer to the wall of x at 1"):
        pf.steady(allele(1, 0.1), method="score")


def test_paths_that_die_out_never_reach_the_other_wall_in_two_variables():
    walls = {"x": {"lower": 0, "upper": 1, "upper_wall": "absorbing"}}
    passage = pf.first_passage(
        pf.SDE.parse("dx = sqrt(x) dW1; dy = -y dt + dW2", domain=walls), {"x": 0.2, "y": 0}
    )
    assert passage.probability("x.upper") == pytest.approx(0.2, abs=2e-3) and passage.mean_time == np.inf
