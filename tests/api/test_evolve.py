import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import probflux as pf
from benchmarks import evolutions
from benchmarks.measure import worst_l1_error
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import EDGE, Window, WindowOperator

OU = pf.SDE.parse("dx = (sin(t) - x) dt + sqrt(2) dW")
LINE = np.linspace(-9, 9, 3001)


def ou_mean(start, t):
    return (start + 0.5) * np.exp(-t) + (np.sin(t) - np.cos(t)) / 2


def distance(density, exact):
    return np.trapezoid(np.abs(density.pdf(LINE) - exact), LINE)


@pytest.fixture(scope="module", params=["score", "flow", "grid"])
def point_start(request):
    problem = evolutions.point_start()
    return problem, pf.evolve(problem.sde, problem.t_end, method=request.param)


@pytest.fixture(scope="module", params=["score", "grid"])
def mixed(request):
    own = pf.Law(lambda x: jax.scipy.stats.norm.logpdf(x[0], -1.5), lambda n, seed: norm(-1.5).rvs(n, seed))
    start = pf.Mixture([1, 3], [own, pf.Gaussian(2, 1)])
    return start, pf.evolve(OU, 1.5, start, method=request.param)


def test_the_residual_vanishes_on_an_exact_evolution_in_any_moving_frame(x64, rng):
    problem = evolutions.paper()
    pull, variances = np.array([1 / 1.1, 1 / 0.9]), np.array([0.7, 1.3])
    frames = [Frame.whiten(rng.standard_normal((30, 2)) + t) for t in range(6)]
    window = Window.following(np.linspace(0.5, 2, 6), frames, 0.3)

    def u(y):
        t, frame = window.time_and_frame(y[-1])
        variance = 1 / pull + (variances - 1 / pull) * jnp.exp(-2 * pull * t)
        logs = jax.scipy.stats.norm.logpdf(
            frame.from_frame(y[:-1]), 4 - 8 * jnp.exp(-pull * t), variance**0.5
        )
        return logs.sum() + jnp.linalg.slogdet(frame.scale[:, None] * frame.axes)[1]

    y = rng.uniform(-EDGE, EDGE, (40, 3))
    coefficients = WindowOperator(problem.sde.generator, Chart.straight(problem.sde.domain), window).at(y)
    score, hessian = jax.jit(jax.vmap(lambda y: (jax.grad(u)(y), jax.hessian(u)(y))))(y)
    residual = coefficients.residual(np.asarray(score), (coefficients.diffusion * hessian).sum((1, 2)))
    assert np.abs(residual).max() < 1e-9


def test_a_point_start(point_start):
    problem, evolution = point_start
    true = worst_l1_error(evolution, problem)
    assert true < 0.01 and true / 2 < evolution.error < 0.01


def test_mass_that_travels_far():
    problem = evolutions.paper()
    evolution = pf.evolve(problem.sde, problem.t_end)
    true = worst_l1_error(evolution, problem)
    assert true < 0.01 and true / 2 < evolution.error < 0.01


def test_a_long_evolution_ends_at_the_steady_state(example, solved):
    steady = solved("washboard")
    line, late = np.linspace(0, 2 * np.pi, 500), pf.evolve(example("washboard"), 1e4, {"x": 1}).at(1e4)
    assert np.trapezoid(np.abs(late.pdf(line) - steady.pdf(line)), line) < late.error + steady.error


@pytest.mark.parametrize("t", [0, 0.2, 1.5])
def test_a_mixture_under_a_drift_that_depends_on_time(mixed, t):
    density = mixed[1].at(t)
    exact = (norm.pdf(LINE, ou_mean(-1.5, t)) + 3 * norm.pdf(LINE, ou_mean(2, t))) / 4
    assert distance(density, exact) < (0.01 if t else 0.002)
    assert np.trapezoid(density.pdf(LINE), LINE) == pytest.approx(1, abs=0.002)


def test_the_start_holds_exactly(mixed):
    exact = (norm.pdf(LINE, -1.5) + 3 * norm.pdf(LINE, 2)) / 4
    assert np.ptp((mixed[1].at(0).logpdf(LINE) - np.log(exact))[1000:2000]) < (
        1e-9 if mixed[1].report.method == "score" else 1e-2
    )


@pytest.mark.parametrize("method", ["score", "grid"])
def test_an_earlier_result_as_the_start(method):
    still = pf.steady(pf.SDE.parse("dx = -x dt + sqrt(2) dW"), method=method)
    assert distance(pf.evolve(OU, 1.0, still).at(1.0), norm.pdf(LINE, ou_mean(0, 1.0))) < 0.01


def test_velocity_and_current(point_start):
    x, evolution = np.linspace(-2, 3, 11), point_start[1]
    exact = (x - 0.3) / 4 + np.tanh(x) / 2
    np.testing.assert_allclose(evolution.velocity(2.0, x), exact, atol=0.01)
    np.testing.assert_allclose(evolution.at(2.0).current(x), exact * evolution.at(2.0).pdf(x), atol=0.003)


@pytest.mark.parametrize("t", [0, 0.03, -1, 4.1, np.nan])
def test_times_out_of_range(point_start, t):
    with pytest.raises(pf.ModelError, match="outside the evolution"):
        point_start[1].at(t)


def test_saving(point_start, tmp_path):
    path = tmp_path / "e.pflux"
    point_start[1].save(path)
    assert pf.load(path).at(1.0).pdf(0.5) == point_start[1].at(1.0).pdf(0.5)
    point_start[1].at(1.0).save(path)
    assert pf.load(path).current(0.5) == point_start[1].at(1.0).current(0.5)


def test_a_users_law_is_passed_again(mixed, tmp_path):
    (start, own), path = mixed, tmp_path / "e.pflux"
    own.save(path)
    assert pf.load(path, initial=start).at(0.1).pdf(0.5) == own.at(0.1).pdf(0.5)
    if own.report.method == "score":  # a grid has no further need of it
        with pytest.raises(pf.ModelError, match="initial="):
            pf.load(path).at(0.1)


def test_the_plot_has_a_curve_for_each_time():
    lines = pf.evolve(OU, 4, {"x": 0}).plot().axes[0].lines
    assert [line.get_label() for line in lines][-2:] == ["t = 3", "t = 4"]


def test_a_fit_cut_short_says_how_wrong_it_is(no_deadline):
    problem = evolutions.point_start()
    with pytest.raises(pf.NotConverged) as miss:
        pf.evolve(problem.sde, problem.t_end, method="score", max_seconds=1e-3)
    assert miss.value.solution.error > worst_l1_error(miss.value.solution, problem) / 2 > 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.evolve(OU, 1), "needs a start"),
        (lambda: pf.evolve(OU, -1, {"x": 0}), "positive time"),
        (lambda: pf.evolve(OU, 1, pf.Point([0, 0])), r"shape \(2,\)"),
        (lambda: pf.evolve(OU, 1, {"y": 0}), "unknown variable 'y'"),
        (lambda: pf.evolve(OU, 1, {"x": {"mean": 0}}), "sd of x"),
        (lambda: pf.evolve(pf.SDE.parse("dx = dW; dy = -y dt"), 1, pf.Point([0, 1])), "does not reach"),
        (lambda: pf.Gaussian([0, 0], [[1, 2], [2, 1]]), "negative variance"),
        (lambda: pf.Mixture([1, 1], [pf.Point(0), pf.Point(1)]), "can't hold points"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(pf.ModelError, match=message):
        call()


def test_round_times_stay_within_the_evolution():
    evolution = pf.evolve(pf.SDE.parse("dx = dW"), 1.009, pf.Gaussian(0, 1), method="moments")
    assert evolution.times(1001).max() == 1.009
