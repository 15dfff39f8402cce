import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, vonmises

import probflux as pf
from benchmarks import domains, evolutions
from benchmarks.measure import l1_error, worst_l1_error
from probflux.model.domain import Domain
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.walls import flux_rows

BOX = {"a": (0, 1), "b": {"lower": 2}, "c": {"upper": -1}, "d": {"periodic": True}, "e": {}}
HALF_LINE = {"x": {"lower": 0}}


@given(st.lists(st.floats(-1e6, 1e6), min_size=5, max_size=5))
def test_folding_ends_inside_and_leaves_inner_points_alone(point):
    domain = Domain.read(BOX, "abcde", {})
    folded = domain.fold(np.array(point))
    assert domain.contains(folded) and (domain.fold(folded) == folded).all()
    assert np.cos(folded[3]) == pytest.approx(np.cos(point[3]), abs=1e-8)


@pytest.mark.parametrize("warp", ["log", "softplus"])
def test_a_charts_formulas_agree(x64, warp):
    warps = ("logit", f"{warp}-lower", f"{warp}-upper", "straight", "asinh")
    chart = Chart(Domain.read(BOX, "abcde", {}), warps, np.ones(5), np.full(5, 0.7))
    x = np.array([0.8, 2.3, -3.0, 5.0, -4.0])
    np.testing.assert_allclose(chart.unwarp(chart.project(chart.features(x))), x)
    np.testing.assert_allclose(np.log(np.diag(jax.jacfwd(chart.warp)(x))), chart.log_slopes(x), atol=1e-12)
    np.testing.assert_allclose(
        np.diag(jax.jacfwd(chart.log_slopes)(x)), chart.log_slope_gradients(x), atol=1e-12
    )


@pytest.mark.parametrize(
    ("make", "warp"),
    [(domains.torus, "straight"), (domains.power_law, "asinh"), (domains.wright_fisher, "logit")],
)
def test_the_residual_vanishes_on_an_exact_density_in_any_chart(x64, rng, make, warp):
    problem = make()
    sde, x = problem.sde(), problem.sample(rng, 50)
    chart = Chart(sde.domain, (warp,) * sde.dim, np.zeros(sde.dim), np.ones(sde.dim))
    frame = chart.frame(chart.warp(x))

    def u(z):
        x = chart.unwarp(chart.project(frame.from_frame(z)))
        return problem.logpdf(x) - chart.log_slopes(x).sum()

    z = frame.to_frame(chart.features(x))
    coefficients = SteadyOperator(sde.generator, chart, frame).at(z)
    score, hessian = map(np.asarray, jax.jit(jax.vmap(lambda z: (jax.grad(u)(z), jax.hessian(u)(z))))(z))
    laplacian = (coefficients.diffusion * hessian).sum((1, 2))
    assert np.abs(coefficients.residual(score, laplacian) / (1 + np.abs(laplacian))).max() < 1e-6


@pytest.mark.parametrize("method", ["score", "grid"])
def test_a_wall_stops_the_flux_not_the_slope(method):
    density = pf.steady(pf.SDE.parse("dx = -dt + dW", domain=HALF_LINE), method=method)
    np.testing.assert_allclose(density.pdf([-0.1, 0, 0.5, 2]), [0, *(2 * np.exp([0, -1, -4]))], rtol=0.02)
    assert density.sample(1000).min() >= 0


def test_noise_that_meets_a_wall_at_a_slant():
    noise = np.array([[1.0, 0.0], [0.6, 0.8]])
    sde = pf.SDE(
        lambda t, x: -noise @ noise.T @ (x + jnp.array([0.5, 0])) / 2, noise, domain={"x1": {"lower": 0}}
    )
    x = (density := pf.steady(sde)).sample(2000)
    exact = norm.pdf(x + [0.5, 0]).prod(1) / norm.sf(0.5)
    assert np.abs(exact / density.pdf(x) - 1).mean() < max(2 * density.error, 1e-3)


def test_a_wall_beyond_which_the_noise_is_not_finite_gets_its_flux(x64, rng):
    sde = pf.SDE.parse("dx = (y - x) dt + dW1 + sqrt(x) dW2; dy = -y dt - sqrt(x) dW2", domain=HALF_LINE)
    x = rng.gamma(3, size=(4096, 2))
    frame = Frame.whiten(x)
    [rows] = flux_rows(
        SteadyOperator(sde.generator, Chart.straight(sde.domain), frame), frame.to_frame(x), rng
    )
    assert rows.usable.all() and np.abs(frame.from_frame(rows.z)[:, 0]).max() < 1e-6


@pytest.mark.parametrize("method", ["score", "grid"])
def test_singular_ends_on_both_sides(method):
    problem = domains.wright_fisher()
    assert l1_error(pf.steady(problem.sde(), method=method), problem) < 0.01


@pytest.mark.parametrize("name", ["growth", "torus-narrow"])
def test_evolutions_on_a_half_line_and_a_torus(name):
    problem = evolutions.EVOLUTIONS[name]()
    evolution = pf.evolve(problem.sde, problem.t_end)
    assert worst_l1_error(evolution, problem, 2000) < min(0.01, 2 * evolution.error)


@pytest.mark.parametrize("method", ["score", "grid"])
def test_absorbed_mass_is_reported_and_not_put_back(method):
    sde = pf.SDE.parse("dx = dW", domain={"x": {"lower": 0, "lower_wall": "absorbing"}}, initial={"x": 1})
    density, line = pf.evolve(sde, 1, method=method).at(1), np.linspace(0, 7, 701)
    assert density.mass == pytest.approx(norm.cdf(1) - norm.cdf(-1), abs=0.004)
    assert np.trapezoid(np.abs(density.pdf(line) - norm.pdf(line, 1) + norm.pdf(line, -1)), line) < 0.01
    assert density.probability("x > 0") == pytest.approx(density.mass) and "absorbed" in repr(density)
    with pytest.raises(pf.NoSteadyState, match="absorbs"):
        pf.steady(sde)


def test_a_start_on_a_reflecting_wall():
    density = pf.evolve(pf.SDE.parse("dx = dW", domain=HALF_LINE), 1, {"x": 0}).at(1)
    line = np.linspace(0, 3, 7)
    np.testing.assert_allclose(density.pdf(line), 2 * norm.pdf(line), rtol=0.005)


def test_a_pendulums_angle():
    sde = pf.SDE.parse("dx = v dt; dv = (-sin(x) - v) dt + sqrt(2) dW", domain={"x": {"periodic": True}})
    line = np.linspace(-4, 4, 9)
    np.testing.assert_allclose(pf.steady(sde).marginal("x").pdf(line), vonmises(1).pdf(line), rtol=0.005)


def test_bounds_follow_their_parameters():
    sde = pf.SDE.parse("dx = dW", {"L": 1}, {"x": {"lower": "-L", "upper": "2*L"}}).with_parameters(L=2)
    assert pf.steady(sde).pdf(3.9) == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: pf.steady(pf.SDE.parse("dx = v dt; dv = -(x + v) dt + dW", domain=HALF_LINE)),
            "needs a bounce",
        ),
        (
            lambda: pf.steady(
                pf.SDE.parse("dx = -x dt + dW", domain={"x": {"periodic": True}}), method="score"
            ),
            "does not repeat",
        ),
        (lambda: pf.evolve(pf.SDE.parse("dx = dW", domain=HALF_LINE), 1, {"x": -1}), "outside the domain"),
        (lambda: pf.evolve(pf.SDE.parse("dx = dW", domain=HALF_LINE), 1, pf.Gaussian(1, 1)), "of the start"),
        (
            lambda: pf.evolve(pf.SDE.parse("dx = dW", domain=HALF_LINE), 1, {"x": 1}, method="flow"),
            "does not serve reflecting walls",
        ),
        (lambda: pf.steady(pf.SDE(lambda t, x: -x, 1.0, dim=3), method="grid"), "up to 2 variables"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pf.ModelError, match=message):
        call()


def test_no_points_are_embedded_with_as_many_columns_as_some():
    domain = pf.SDE.parse("dx = dW1; dy = dW2", domain={"x": {"periodic": True}}).domain
    assert domain.embedded(np.zeros((0, 2))).shape == (0, 3)
