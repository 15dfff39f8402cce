import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.stats import invgauss, levy

import probflux as pf


@pytest.mark.parametrize("method", ["grid", "paths"])
def test_the_decision_model(example, method):
    found = pf.first_passage(example("decision"), method=method)
    assert abs(found.mean_time - 0.5031303) < 2 * found.mean_time.error < 0.01
    assert abs(found.probability("x.upper") - 0.7354202) < 2 * found.error
    assert found.density(0.3, "x.lower") == pytest.approx(0.377457, rel=0.001 if method == "grid" else 0.03)
    t = np.linspace(0, 8, 4001)
    assert np.trapezoid(found.survival(t), t) == pytest.approx(0.5031303, rel=0.01)
    assert [line.get_label()[:7] for line in found.plot().axes[1].lines] == ["x.lower", "x.upper"]


@pytest.mark.parametrize(
    "text",
    [
        "a = x; dx = (x - x^3) dt + sqrt(0.05) dW",
        "a = 0.6x + 0.8y; b = 0.8x - 0.6y; f = a - a^3\n"
        "dx = (0.6f - 0.8b) dt + sqrt(0.05) dW1; dy = (0.8f + 0.6b) dt + sqrt(0.05) dW2",
    ],
    ids=["1-D", "2-D"],
)
def test_escape_over_ten_kt(text):
    sde, a = pf.SDE.parse(text), np.linspace(-3, 0.8, 38001)
    depth = 40 * (a**4 / 4 - a**2 / 2)
    exact = 40 * np.trapezoid(
        (np.exp(depth) * cumulative_trapezoid(np.exp(-depth), a, initial=0))[20000:], a[20000:]
    )
    found = pf.first_passage(sde, pf.Point([-1] if sde.dim == 1 else [-0.6, -0.8]), "a > 0.8")
    assert abs(found.mean_time - exact) < 2 * found.mean_time.error < 0.02 * exact


def test_a_box_in_three_dimensions_against_its_series():
    sides, start, odd = np.array([1, 1.5, 2]), np.array([0.4, 0.5, 1.2]), np.arange(1, 200, 2)
    walls = {"lower": 0, "lower_wall": "absorbing", "upper_wall": "absorbing"}
    sde = pf.SDE(
        lambda t, x: 0 * x, 1.0, dim=3, domain={f"x{i + 1}": walls | {"upper": sides[i]} for i in range(3)}
    )
    t, waves = np.linspace(0, 3, 6001), odd * np.pi / sides[:, None]
    terms = 4 / np.pi / odd * np.sin(waves * start[:, None]) * np.exp(-(waves**2) * t[:, None, None] / 2)
    survival, found = terms.sum(2).prod(1), pf.first_passage(sde, pf.Point(start))
    assert found.mean_time == pytest.approx(np.trapezoid(survival, t), rel=0.01)
    assert np.abs(found.survival(t[1:]) - survival[1:]).max() < 0.01


@pytest.mark.parametrize("dim", [2, 3])
def test_leaving_a_ball(dim):
    sde = pf.SDE(lambda t, x: 0 * x, 1.0, dim=dim)
    found = pf.first_passage(
        sde, pf.Point(0.3 * np.eye(dim)[0]), " + ".join(f"{x}^2" for x in sde.names) + " > 1"
    )
    assert found.mean_time == pytest.approx(0.91 / dim, rel=0.01)


def test_a_target_smaller_than_the_first_cells_or_steps():
    ring = "x^2 + y^2 < 0.06^2 or x^2 + y^2 > 1"
    found = pf.first_passage(pf.SDE.parse("dx = dW1; dy = dW2"), {"x": 0.5, "y": 0}, ring, 0.03)
    exact = (0.75 - (1 - 0.06**2) * np.log(0.5) / np.log(0.06)) / 2
    assert abs(found.mean_time - exact) < 2 * found.mean_time.error


@pytest.mark.parametrize("method", ["grid", "paths"])
def test_the_spread_of_exit_times(method):
    found = pf.first_passage(pf.SDE.parse("dx = 2 dt + dW"), {"x": 0}, "x > 3", 0.03, method=method)
    exact = invgauss(1.5 / 9, scale=9)
    assert abs(found.sd_time - exact.std()) < found.sd_time.error < 0.2 * exact.std()
    np.testing.assert_allclose(found.ppf([0.1, 0.5, 0.9]), exact.ppf([0.1, 0.5, 0.9]), rtol=0.01)


def test_a_slow_tail_that_has_a_mean():
    sde = pf.SDE.parse("dx = -1/x dt + dW", domain={"x": {"lower": 0, "lower_wall": "absorbing"}})
    found = pf.first_passage(sde, {"x": 1})
    assert found.mean_time == pytest.approx(1, rel=0.005) and found.sd_time == np.inf


def test_a_drift_that_turns_back_late():
    found = pf.first_passage(pf.SDE.parse("dx = 3 tanh(10 - t) dt + dW"), {"x": 1}, "x < 0")
    assert found.probability() == pytest.approx(1, abs=0.001) and 19 < found.mean_time < 21


def test_a_wall_that_repels():
    walls = {"x": {"lower": 0, "upper": 1, "lower_wall": "absorbing", "upper_wall": "absorbing"}}
    sde = pf.SDE.parse("dx = a/x dt + dW", {"a": 0.4}, walls, initial={"x": 0.5})
    assert pf.first_passage(sde).probability("x.upper") == pytest.approx(0.5**0.2, abs=0.001)
    with pytest.raises(pf.ModelError, match="only just, or never"):
        pf.first_passage(sde.with_parameters(a=0.5))


def test_a_mean_time_that_is_infinite():
    free = pf.first_passage(pf.SDE.parse("dx = dW"), {"x": 0}, "x > 1")
    assert free.mean_time == np.inf
    np.testing.assert_allclose(free.survival([0.5, 3, 100]), levy.sf([0.5, 3, 100]), atol=0.002)
    away = pf.first_passage(pf.SDE.parse("dx = -dt + dW"), {"x": 0}, "x > 1")
    assert away.mean_time == np.inf and away.probability() == pytest.approx(np.exp(-2), abs=1e-3)


@pytest.mark.parametrize(
    ("until", "message"), [(None, "nothing ends"), ("x < 1", "already"), ("x", "condition")]
)
def test_bad_calls(until, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.first_passage(pf.SDE.parse("dx = dW"), {"x": 0}, until)
