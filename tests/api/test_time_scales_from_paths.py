"""Above two variables. The truth is the one-variable model that a direction off the axes follows."""

import numpy as np
import pytest

import probflux as pf
from benchmarks.driven import driven

WELLS, ALONE, DIRECTION = driven(3, "u - u^3", 0.025)


def reloaded(result, tmp_path):
    result.save(tmp_path / "r.pflux")
    assert result.plot().axes and next(result.tables(5).rows())
    return pf.load(tmp_path / "r.pflux")


def test_a_rare_escape():
    found = pf.first_passage(WELLS, pf.Point(-DIRECTION), "u > 0.8", 0.15)
    exact = pf.first_passage(ALONE, {"u": -1}, "u > 0.8")
    assert exact.mean_time > 1e5 and found.mean_time == pytest.approx(exact.mean_time, rel=2 * found.error)
    assert found.survival(exact.ppf([0.1, 0.9])) == pytest.approx([0.9, 0.1], abs=found.error)


def test_a_rate_its_committor_and_its_current(tmp_path, rng):
    found = reloaded(pf.transition(WELLS, "u < -0.8", "u > 0.8", 0.15), tmp_path)
    exact, u = pf.transition(ALONE, "u < -0.8", "u > 0.8"), np.linspace(-0.9, 0.9, 19)
    assert (found.rate, found.frequency) == pytest.approx((9.79427e-6, exact.frequency), rel=found.error)
    assert found.committor(u[:, None] * DIRECTION) == pytest.approx(exact.committor(u), abs=0.03)
    # Each transition crosses the plane u = 0 once more forwards than backwards.
    plane = rng.uniform(-1, 1, (20_000, 2)) @ np.linalg.svd(DIRECTION[None])[2][1:]
    assert 4 * np.mean(found.current(plane) @ DIRECTION) == pytest.approx(exact.frequency, rel=0.4)


def test_a_cross_correlation_has_both_its_sides(tmp_path):
    sde = pf.SDE.parse("dx = -x dt + dW1; dy = (x - 2y) dt + dW2; dz = (y - z) dt + dW3")
    found, t = reloaded(pf.correlation(sde, "x", "y", 0.2), tmp_path), np.linspace(0, 3, 7)
    assert found.at(-t) == pytest.approx(np.exp(-t) / 6, abs=0.005)
    assert found.at(t) == pytest.approx(np.exp(-t) / 2 - np.exp(-2 * t) / 3, abs=0.005)
    assert found.spectrum(1) == pytest.approx(0.5 / (2 + 1j), rel=found.error)


def test_complex_eigenvalues_and_a_mode(tmp_path):
    sde = pf.SDE.parse("dx = (2y - x/2) dt + dW1; dy = (-2x - y/2) dt + dW2; dz = (x - 3z) dt + dW3")
    found = reloaded(pf.relaxation(sde, 2, 0.1), tmp_path)
    assert found.eigenvalues == pytest.approx([-0.5 + 2j, -0.5 - 2j], abs=0.05)
    # The first mode of a linear model is odd, and turns by a right angle with the point.
    east, north, west = found.mode(0, [[1, 0, 0.25], [0, 1, -0.15], [-1, 0, -0.25]])
    assert west == pytest.approx(-east, rel=0.3) and abs((north / east).real) < 0.3


def test_regions_that_overlap_are_refused():
    with pytest.raises(pf.ModelError, match="overlap"):
        pf.transition(WELLS, "u < 2", "u > 0.8")


def test_the_mode_of_a_light_well_is_not_passed_over():
    sde = pf.SDE.parse("dx = (x - x^3 + 0.2) dt + sqrt(0.06) dW1; dy = -y/2 dt + dW2; dz = -3z dt + dW3")
    with pytest.raises(pf.NotConverged, match="a slower mode"):
        pf.relaxation(sde, 1, 0.05)
