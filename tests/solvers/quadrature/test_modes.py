"""Passages in one variable by the sum of modes, against formulas and against the grid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import cumulative_simpson

import probflux as pf

WALLS = {"x": {"lower": 0, "upper": 1.5, "lower_wall": "absorbing", "upper_wall": "absorbing"}}


def mean_time(potential, diffusion, start, target):
    """The mean time to climb to a target, with nothing on the left, by nested integrals."""
    x = np.linspace(-np.sqrt(2 + 12 * diffusion**0.5), target, 40_001)
    mass = cumulative_simpson(np.exp(-potential(x) / diffusion), x=x, initial=0)
    rising = cumulative_simpson(mass * np.exp(potential(x) / diffusion) / diffusion, x=x, initial=0)
    return rising[-1] - np.interp(start, x, rising)


def test_the_decision_model_to_six_digits():
    passage = pf.first_passage(pf.SDE.parse("dx = dt + dW", domain=WALLS), {"x": 0.6}, tol=1e-5)
    assert passage.report.method == "quadrature"
    found = passage.probability("x.upper"), passage.mean_time, passage.density(0.3, "x.lower")
    assert found == pytest.approx((0.7354202, 0.5031303, 0.3774570), abs=2e-6)


@settings(max_examples=12)
@given(st.floats(2, 100), st.floats(-1.5, -0.7), st.floats(0.3, 1.2))
def test_an_escape_over_any_barrier(barrier, start, target):
    sde = pf.SDE.parse("dx = (x - x^3) dt + sqrt(2D) dW", {"D": (diffusion := 0.25 / barrier)})
    passage = pf.first_passage(sde, {"x": start}, f"x > {target}", 1e-4)
    exact = mean_time(lambda x: x**4 / 4 - x**2 / 2, diffusion, start, target)
    assert passage.mean_time == pytest.approx(exact, rel=1e-4)


def test_the_modes_and_the_grid_agree_from_a_broad_start():
    sde = pf.SDE.parse("dx = (0.3 - x) dt + sqrt(1 + x^2/4) dW", initial={"x": {"mean": 0.2, "sd": 0.15}})
    one, other = (pf.first_passage(sde, None, "x^2 > 2", 1e-3, method=way) for way in ("quadrature", "grid"))
    t = np.geomspace(0.01, 10, 30)
    np.testing.assert_allclose(one.survival(t), other.survival(t), atol=one.error + other.error + 1e-5)
    assert one.sd_time == pytest.approx(other.sd_time, rel=1e-3)


def test_a_thin_region_is_a_threshold_and_hides_the_wall_behind_it():
    passage = pf.first_passage(pf.SDE.parse("dx = dW", domain=WALLS), {"x": 0.3}, "abs(x - 0.9) < 1e-7")
    assert [passage.probability(wall) for wall in passage.walls] == pytest.approx([2 / 3, 0, 1 / 3], abs=1e-5)


def test_a_strong_drift_is_left_to_the_grid():
    passage = pf.first_passage(pf.SDE.parse("dx = 100 dt + dW"), {"x": 0}, "x > 1")
    assert passage.report.method == "grid" and passage.mean_time == pytest.approx(0.01, rel=1e-3)
