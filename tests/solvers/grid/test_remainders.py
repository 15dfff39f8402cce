"""A small share can make the answer, and must not be cut off."""

import numpy as np
import pytest
from scipy.stats import norm

import probflux as pf

WELL = "dx = (x - x^3) dt + sqrt(2D) dW"


def covers(found, exact, share=0.2):
    assert abs(found - exact) <= found.error < share * exact


@pytest.mark.parametrize(
    ("noise", "start", "exact"), [(0.015, 0.8, 8.8088), (0.01, 0.6, 13_201), (1 / 160, -1, 1.05590087e18)]
)
def test_a_slow_remainder_makes_the_mean_time(noise, start, exact):
    found = pf.first_passage(pf.SDE.parse(WELL, {"D": noise}), {"x": start}, "x > 1")
    assert abs(found.mean_time - exact) < 2 * found.mean_time.error < 0.01 * exact
    t = np.r_[0, np.geomspace(1e-2, 1e21, 20_000)]
    assert np.trapezoid(found.survival(t), t) == pytest.approx(exact, rel=0.02)
    assert found.sd_time == pytest.approx(
        np.sqrt(np.trapezoid(2 * t * found.survival(t), t) - exact**2), rel=0.02
    )


def test_a_slow_remainder_beside_an_idle_variable():
    sde = pf.SDE.parse(WELL + "1; dy = -y dt + dW2", {"D": 0.015})
    assert pf.first_passage(sde, {"x": 0.8, "y": 0}, "x > 1").mean_time == pytest.approx(8.8088, rel=0.01)


@pytest.mark.parametrize("idle", ["dy = -y dt + dW2; dz = -z dt + dW3", "dy = dW2; dz = dt + dW3"])
def test_paths_do_not_overlook_a_well_that_none_of_them_fell_into(idle):
    with pytest.raises(pf.NotConverged, match="wells") as miss:
        pf.first_passage(pf.SDE.parse(f"{WELL}1; {idle}", {"D": 0.01}), {"x": 0.6, "y": 0, "z": 0}, "x > 1")
    assert miss.value.solution.mean_time.error == np.inf


def test_a_rare_way_to_infinity_makes_the_mean_time_infinite():
    assert pf.first_passage(pf.SDE.parse("dx = (x + 2) dt + 0.4 dW"), {"x": 0}, "x > 1").mean_time == np.inf


@pytest.mark.parametrize("share", [1e-4, 1e-20])
def test_a_rare_part_of_the_start(share):
    start = pf.Mixture([1 - share, share], [pf.Gaussian(0, 0.25), pf.Gaussian(30, 0.25)])
    covers(pf.evolve(pf.SDE.parse("dx = -0.1x dt + 0.5 dW"), 1, start).at(1).probability("x > 15"), share)


def test_a_mean_that_rests_on_the_far_tail():
    density = pf.steady(pf.SDE.parse("dx = -x dt + sqrt(2) dW"))
    covers(density.expect("exp(0.45*x^2)"), 0.1**-0.5, 0.01)
    covers(density.probability("x > 20"), norm.sf(20))
    with pytest.raises(pf.ModelError, match="infinite"):
        density.expect("exp(0.5*x^2)")


@pytest.mark.parametrize("text", ["dx = -x dt + sqrt(2) dW", "dx = -x dt + sqrt(2) dW1; dy = -y dt + dW2"])
def test_the_error_of_a_mean_covers_what_the_grid_left_out(text):
    covers(pf.steady(pf.SDE.parse(text), method="grid").expect("exp(0.43*x^2)"), 0.14**-0.5)


@pytest.mark.parametrize("method", ["auto", "grid"])
def test_a_small_probability_at_a_wall(method):
    density = pf.steady(
        pf.SDE.parse("dx = (1 - x) dt + sqrt(x) dW", domain={"x": {"lower": 0}}), method=method
    )
    covers(density.probability("x < 1e-3"), 1.9973e-6)


def test_what_a_wall_cuts_off_the_start_counts_as_error():
    sde = pf.SDE.parse("dx = dW", domain={"x": {"lower": 0}})
    assert pf.evolve(sde, 1, pf.Gaussian(3, 1)).report.error_parts["start"] == pytest.approx(
        2 * norm.sf(3), rel=0.3
    )


def test_a_part_of_the_start_that_no_path_would_follow_is_refused():
    start = pf.Mixture([1, 1e-6], [pf.Gaussian(0, 0.25), pf.Gaussian(30, 0.25)])
    with pytest.raises(pf.NotConverged, match="too rare"):
        pf.evolve(pf.SDE.parse("dx = -0.1x dt + 0.5 dW"), 1, start, method="score")


def test_a_slow_remainder_in_a_model_that_depends_on_time_is_not_dropped():
    sde = pf.SDE.parse("dx = (x - x^3 + 0.001sin(t)) dt + sqrt(0.02) dW")
    with pytest.raises(pf.NotConverged):
        pf.first_passage(sde, {"x": 0.6}, "x > 1", method="grid", max_seconds=8)


def test_a_neuron_that_falls_back_to_rest_once_in_a_million_times(monkeypatch):
    neuron = pf.SDE.parse("dv = (v^2 - 1) dt + 0.5 dW", initial={"v": 2})
    assert pf.first_passage(neuron, until="v > 30").mean_time == pytest.approx(0.72490, rel=2e-3)
    monkeypatch.setattr("probflux.solvers.grid.occupation.ADAPTATIONS", 0)  # so that only the march is left
    with pytest.raises(pf.NotConverged, match="wells"):
        pf.first_passage(neuron, until="v > 30", method="grid")


def test_the_error_covers_a_heavy_tail_of_exit_times():
    sde = pf.SDE.parse("dx = -0.6/x dt + dW", domain={"x": {"lower": 1, "lower_wall": "absorbing"}})
    mean = pf.first_passage(sde, {"x": 2}).mean_time
    assert abs(mean - 15) < mean.error < 0.1
