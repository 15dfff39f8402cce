import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import kstest, norm

import probflux as pf


def test_shapes_follow_scipy(duffing):
    points, speed = np.zeros((3, 4, 2)), duffing.marginal("v")
    assert duffing.pdf([3, 0]).shape == () and duffing.logpdf(points).shape == (3, 4)
    assert duffing.score(points).shape == duffing.current(points).shape == points.shape
    assert duffing.pdf(points).dtype == np.float64 and duffing.pdf(np.zeros((0, 2))).shape == (0,)
    assert [speed.pdf(x).shape for x in (0.0, [0, 1, 2], [[0], [1]])] == [(), (3,), (2,)]
    assert (speed.mean().shape, speed.cov().shape, speed.sample(5).shape) == ((1,), (1, 1), (5, 1))
    with pytest.raises(pf.ModelError, match="shape"):
        duffing.pdf([1, 2, 3])


def test_score_and_current(duffing):
    points = duffing.sample(200)
    x, v = points.T
    force = x - 0.1 * x**3
    assert np.abs(duffing.score(points) - np.column_stack([force, -v])).mean() < 0.02
    assert (
        np.abs(duffing.current(points) / duffing.pdf(points)[:, None] - np.column_stack([v, force])).mean()
        < 0.02
    )


def test_moments(duffing):
    np.testing.assert_allclose(duffing.mean(), 0, atol=0.03)
    np.testing.assert_allclose(duffing.cov(), np.diag([8.713629, 1]), rtol=0.01, atol=0.01)
    assert duffing.mass == 1


@pytest.mark.parametrize(
    "f", ["x^2", "10*b*x²", lambda x: jnp.square(x[0]), lambda x: np.hypot(x[0], 0) ** 2]
)
def test_expect(duffing, f):
    found = duffing.expect(f)
    assert abs(float(found) - 8.713629) <= found.error < 0.05


@pytest.mark.parametrize(
    ("condition", "exact"),
    [
        ("x > 0 and -1 < v < 1", norm.cdf(1) - 0.5),
        ("not (v <= 2 & v >= -2)", 2 * norm.sf(2)),
        (lambda x: x[1] > 3, norm.sf(3)),
        ("0 < v < 1e-8", 4e-9),
        ("abs(x) > 6", 1.43471e-9),
    ],
)
def test_probability(duffing, condition, exact):
    found = duffing.probability(condition, rtol=0.3 if exact > 1e-6 else None)
    assert abs(found.value - exact) <= found.error < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.probability("x"), "needs a condition"),
        (lambda p: p.expect("y"), "unknown name"),
        (lambda p: p.expect("log(x)"), "not finite"),
        (lambda p: p.expect("1/v^2"), "may be infinite"),
        (lambda p: p.expect(lambda x: x[2]), "out of bounds"),
        (lambda p: p.expect(lambda x, v: x), "must take one point"),
        (lambda p: p.expect(lambda x: x), "one number"),
        (lambda p: p.marginal("v").expect("x"), "unknown name"),
        (lambda p: p.marginal("x", "x"), "different"),
        (lambda p: p.sample(10**12), "number of samples"),
    ],
)
def test_bad_questions(duffing, call, message):
    with pytest.raises(pf.ModelError, match=message):
        call(duffing)


def test_samples_follow_the_density(duffing):
    points = duffing.sample(20_000, seed=1)
    assert len(np.unique(points[:, 0])) == 20_000
    assert kstest(points[:, 1], norm.cdf).pvalue > 1e-3
    assert (points[:, 0] ** 2).mean() == pytest.approx(8.713629, rel=0.015)
    assert (duffing.sample(9, seed=1) == duffing.sample(9, seed=1)).all()


def test_marginals_against_quadrature(ring):
    pair = ring[1].marginal("x3", "x1")
    points = pair.sample(100)
    exact = [np.pi * quad(lambda s: np.exp(-2 * (s - 1) ** 2), r, 9)[0] for r in (points**2).sum(1)]
    assert np.abs(pair.pdf(points) / exact * 12.4222285101916 - 1).mean() < 2 * pair.error < 0.02


def test_a_marginal_is_a_whole_density(duffing):
    speed, line = duffing.marginal("v"), np.linspace(-2, 2, 9)
    np.testing.assert_allclose(speed.pdf(line), norm.pdf(line), rtol=0.02)
    np.testing.assert_allclose(speed.score(line), -line, atol=0.03)
    np.testing.assert_allclose(speed.current(line), 0, atol=0.01)  # a steady marginal on a line has none
    assert speed.expect("v^2").value == pytest.approx(1, rel=0.01)
    assert duffing.marginal("v", "x").pdf([0.5, 3.0]) == duffing.pdf([3.0, 0.5])


@given(st.tuples(st.floats(allow_nan=False), st.floats(allow_nan=False)))
def test_the_density_decays_and_is_never_nan(duffing, point):
    assert np.isfinite([duffing.pdf(point), *duffing.score(point), *duffing.current(point)]).all()
    if max(map(abs, point)) > 20:
        assert duffing.pdf(point) < 1e-20


def test_plots_name_the_variables(duffing, ring):
    axes = duffing.plot().axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "v")
    curve = duffing.marginal("v").plot().axes[0].lines[0]
    np.testing.assert_allclose(curve.get_ydata(), norm.pdf(curve.get_xdata()), atol=0.005)
    assert [axes.get_xlabel() for axes in ring[1].plot().axes][-4:] == ["x1", "x2", "x3", "x4"]


def test_a_landscape_has_streamlines_only_where_there_is_a_current(solved):
    assert solved("duffing", "grid").plot_landscape().axes[0].patches
    assert (
        not pf.steady(pf.SDE.parse("dx = -x^3 dt + dW1; dy = -y dt + dW2")).plot_landscape().axes[0].patches
    )


def test_quantiles(duffing):
    speed = duffing.marginal("v")
    np.testing.assert_allclose(
        speed.cdf([-np.inf, -1, 0.5, 40]), norm.cdf([-np.inf, -1, 0.5, 40]), atol=0.003
    )
    np.testing.assert_allclose(speed.ppf([0, 0.1, 0.7, 2]), norm.ppf([0, 0.1, 0.7, 2]), atol=0.01)
    np.testing.assert_allclose(speed.interval(0.95), norm.interval(0.95), atol=0.02)
    with pytest.raises(pf.ModelError, match="marginal"):
        duffing.cdf(0)


def test_modes_and_entropy(duffing):
    np.testing.assert_allclose(sorted(duffing.modes().tolist()), [[-(10**0.5), 0], [10**0.5, 0]], atol=0.03)
    found = duffing.marginal("v").entropy()
    assert abs(found - norm.entropy()) < found.error < 0.05


def test_a_conditional_against_quadrature(ring, tmp_path):
    cut, line = ring[1].conditional(x1=0.5, x2=-0.3, x4=0.1), np.linspace(-2.5, 2.5, 501)
    exact = np.exp(-2 * (line**2 - 0.65) ** 2)
    exact /= np.trapezoid(exact, line)
    assert np.trapezoid(np.abs(cut.pdf(line) - exact), line) < 0.02 and cut.names == ("x3",)
    assert cut.sample(4000).var() == pytest.approx(np.trapezoid(line**2 * exact, line), rel=0.06)
    cut.save(tmp_path / "c.pflux")
    assert pf.load(tmp_path / "c.pflux").pdf(0.2) == cut.pdf(0.2)


def test_entropy_production(duffing):
    rotor = pf.steady(pf.SDE.parse("dx = (2y - x) dt + dW1; dy = (-2x - y) dt + dW2"))
    found = rotor.entropy_production()
    assert abs(found - 8) < max(found.error, 0.01) < 0.1
    with pytest.raises(pf.ModelError, match="every direction"):
        duffing.entropy_production()
