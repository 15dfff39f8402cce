import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.stats import norm

import probflux as pf
from benchmarks import problems
from benchmarks.measure import best_of, l1_error
from probflux.model.recurrence import entropy_imbalance, refuse_transient
from probflux.simulation import ensemble
from probflux.simulation.burn_in import burn_in

OU = pf.SDE.parse("dx = -k*(x - c) dt + s dW", {"k": 1, "c": 0, "s": 2**0.5})
LINE = np.linspace(-16, 16, 8001)


def distance(density, exact):
    return np.trapezoid(np.abs(density.pdf(LINE) - exact / np.trapezoid(exact, LINE)), LINE)


def assert_true_to_its_word(true, density):
    assert density.report.converged and true <= density.report.tol
    assert true / 2 <= density.error <= 5 * max(true, 1e-3)


def test_a_drift_with_no_potential(ring):
    problem, density = ring
    assert_true_to_its_word(l1_error(density, problem), density)


def test_singular_diffusion(duffing):
    assert_true_to_its_word(l1_error(duffing, problems.duffing()), duffing)


@pytest.mark.parametrize("method", ["score", "grid"])
def test_full_noise_that_depends_on_the_state(method):
    base = problems.gaussians(
        [0.7, 0.3], [[-1, 0], [1.5, 1]], [[[1, 0.4], [0.4, 0.6]], 0.4 * np.eye(2)], None
    )
    noise = lambda t, x: jnp.array([[1 + jnp.tanh(x[1]) / 3, 0.4], [jnp.sin(x[0]) / 3, 1.0]])  # noqa: E731
    problem = problems.stirred(problems.Problem(2, base.logpdf, base.sample, noise))
    density = pf.steady(problem.sde(), method=method)
    assert_true_to_its_word(l1_error(density, problem), density)


def test_wells_get_their_own_weights_not_the_simulations():
    density = pf.steady(pf.SDE.parse("dx = (4x - 4x^3 + 0.1) dt + 0.5 dW"), method="score")
    exact = np.exp(8 * (2 * LINE**2 - LINE**4 + 0.1 * LINE))
    assert_true_to_its_word(distance(density, exact), density)


def test_stratonovich_noise():
    density = pf.steady(pf.SDE.parse("dx = -x^3 dt + sqrt(1 + x^2) dW", calculus="stratonovich"))
    exact = np.exp(cumulative_trapezoid(-2 * LINE**3 / (1 + LINE**2), LINE, initial=0)) / np.sqrt(1 + LINE**2)
    assert_true_to_its_word(distance(density, exact), density)
    assert "Stratonovich" in str(density.report)


@pytest.mark.parametrize("method", ["score", "grid"])
def test_units_do_not_matter(method):
    density = pf.steady(OU.with_parameters(k=1e9, c=1e-5, s=1e-11 * 2e9**0.5), method=method)
    np.testing.assert_allclose(
        density.pdf(1e-5 + 1e-11 * LINE[3500:4500]), 1e11 * norm.pdf(LINE[3500:4500]), rtol=0.01
    )


def test_a_seed_fixes_the_result_and_jax_is_left_as_it_was():
    first, again, other = (
        pf.steady(OU, method="score", seed=seed, max_seconds=np.inf).logpdf(LINE) for seed in (3, 3, 4)
    )
    assert (first == again).all() and (first != other).any()
    assert jnp.ones(1).dtype == np.float32 and jax.config.jax_compilation_cache_dir is None


@pytest.mark.parametrize("method", ["score", "grid"])
def test_an_infinite_variance_is_not_given_a_number(method):
    density = pf.steady(pf.SDE.parse("dq = -q/(1 + q^2) dt + sqrt(0.8) dW"), tol=0.05, method=method)
    assert density.cov()[0, 0] == np.inf
    with pytest.raises(pf.ModelError, match="infinite"):
        density.expect("q^2")


def test_missing_tol_gives_the_best_result_with_its_error(ring, no_deadline):
    problem, solved = ring
    with pytest.raises(pf.NotConverged, match="max_seconds") as miss:
        pf.steady(solved.sde, max_seconds=1e-3)
    density = miss.value.solution
    assert not density.report.converged and "NOT CONVERGED" in repr(density)
    assert density.error > l1_error(density, problem) / 2 > 0.01


def test_a_well_that_no_path_reaches_is_not_overlooked():
    sde = pf.SDE.parse("dx = -x*(x - top)*(x - 130)/7800 dt + dW", {"top": 60})
    assert pf.steady(sde, 0.05, "score").mean() == pytest.approx(130, abs=0.1)
    with pytest.raises(pf.NotConverged, match="well at x = .* cut off"):
        pf.steady(sde.with_parameters(top=65), method="score")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dx = dW", "x escapes"),
        ("dx = v dt; dv = -v dt + dW", "nothing depends on x"),
        ("dx = (2 - sin(x)) dt + dW", "make it periodic"),
        ("dx = -30x exp(-x^2/2) dt + dW", "x escapes"),
        ("dx = 0.01x dt + dW", "x escapes"),
        ("dq = -q/(1 + q^2) dt + 1.5 dW", "too heavy"),
        ("dx = 0 dt; dy = -y dt + dW", "x, or a combination"),
        ("dx = (x^2 - 1) dt + 0.7 dW", "x escapes"),
        ("dx = -x dt + dW; dy = -y dt", "y, or a combination with it, collapses"),
        ("dx = (y - x) dt + dW1; dy = (x - y) dt - dW1", "conserved"),
        ("dx[i] = (x[i+1] - x[i])^3 dt + dW[i] for i in ring 1..5", "shift together"),
        ("dx = (0.01x - y) dt + dW1; dy = x dt; dz = -z dt + dW2", "escapes"),
        ("dx = v dt; dv = (1 - x) dt + dW1; dz = -z dt + dW2", "escapes"),
        ("r = 1 + x1^2 + x2^2 + x3^2; dx[i] = -1.3x[i]/r dt + dW[i] for i in 1..3", "too heavy"),
        ("dx = -30x exp(-x^2/2) dt + dW1; dy = -y^3 dt + dW2; dz = (y - z) dt + dW3", "x escapes"),
        ("dx = v dt; dv = (x - x^3) dt + 0.5 dW", "nothing damps"),
        ("dx = v dt; dv = (-x - v + 0.02v^3) dt + 0.7 dW", "v escapes to infinity"),
    ],
)
def test_models_with_no_steady_density(text, cause):
    with pytest.raises(pf.NoSteadyState, match=cause):
        pf.steady(pf.SDE.parse(text))


@pytest.mark.parametrize(
    "text",
    [
        "dx = x*(1 - y) dt + dW1; dy = (x^2 - y) dt + 0.3 dW2",
        "dx = (tanh(x) - 2tanh(y)) dt + 0.1 dW1; dy = (4tanh(x) - 2y) dt + 0.1 dW2",
        "dx = (y - x^7 - x^3*y) dt + dW1; dy = (x^4 - x^7 - 3y) dt + dW2; dz = (x^7 - z) dt + dW3",
        "dx = -1e-9x dt + dW1; dy = -y dt + dW2",
        "dx = v dt; dv = (-x^3 - 3sign(v)) dt + dW",
        "r = 1 + x1^2 + x2^2 + x3^2; dx[i] = -1.7x[i]/r dt + dW[i] for i in 1..3",
    ],
)
def test_a_model_that_is_only_just_held_is_not_refused(x64, rng, text):
    sde = pf.SDE.parse(text)
    assert refuse_transient(sde.generator, 0.3 * rng.standard_normal((512, sde.dim)), 100.0) is None


def test_a_density_that_only_the_schemes_friction_could_hold_is_out_of_balance(x64, rng):
    generator, x = (
        pf.SDE.parse("dx = v dt; dv = (-x - 0.01v) dt + dW").generator,
        rng.standard_normal((10**4, 2)),
    )
    for variance, imbalance in ((50, 0), (5, 0.9)):
        points = variance**0.5 * x
        found = entropy_imbalance(generator, points, np.ones(len(x)), -points / variance)
        assert found == pytest.approx(imbalance, abs=0.05)


def test_a_second_order_model_settles_in_few_steps(x64, rng, monkeypatch):
    strides, stride = [], ensemble._stride
    monkeypatch.setattr(ensemble, "_stride", lambda *given: strides.append(1) or stride(*given))
    sde = pf.SDE.parse("dx = v dt; dv = (-1e12x - 1e6v) dt + 1e3 dW")
    x = burn_in(sde.generator, rng, lambda: False, thorough=False)[0].x
    assert x.std(0) == pytest.approx([0.5e-12**0.5, 0.5**0.5], rel=0.25) and len(strides) < 100


def test_a_rare_event_has_a_relative_error(duffing):
    found = duffing.probability("abs(x) > 6")
    assert abs(found - 1.43471e-9) < found.error < 0.15 * found


def test_a_density_from_paths_alone(tmp_path):
    problem = problems.stirred(problems.rotated(problems.double_well(barrier=1.5, dim=2)))
    density = pf.steady(problem.sde(), tol=0.08, method="paths")
    assert_true_to_its_word(l1_error(density, problem), density)
    density.save(path := tmp_path / "p.pflux")
    line = np.linspace(-4, 4, 201)
    marginal = pf.load(path).marginal("x2")
    allowed = marginal.report.error_parts["integration"]
    assert abs(np.trapezoid(marginal.pdf(line), line) - 1) < allowed < 0.005


def test_wells_that_paths_never_leave_are_weighed_by_their_rates():
    sde = pf.SDE.parse("dx = (4x - 4x^3 + 0.03) dt + 0.35 dW")  # over a barrier of 16 kT
    density = pf.steady(sde, 0.04, "paths")
    assert "wells" in density.report.error_parts
    line = np.linspace(-2, 2, 2001)
    assert np.trapezoid(abs(density.pdf(line) - pf.steady(sde).pdf(line)), line) < 1.3 * density.error


def test_paths_that_forget_too_slowly_give_no_density():
    sde = pf.SDE.parse("g = 1 - x^2 - y^2; dx = g*x dt + 0.002 dW1; dy = g*y dt + 0.002 dW2")
    with pytest.raises(pf.NotConverged, match="forget"):  # their place on the circle
        pf.steady(sde, method="paths", max_seconds=20)


@pytest.mark.parametrize(
    ("sde", "options", "message"),
    [
        (pf.SDE.parse("dx = (sin(t) - x) dt + dW"), {}, "depends on t"),
        (pf.SDE(lambda t, x: t - x, 1.0, dim=1), {}, "depends on t"),
        (
            pf.SDE.parse("dv = (1 - v) dt + sqrt(v) dW"),
            {},
            "line 1: the noise of v is not finite beside.*lower = 0",
        ),
        (pf.SDE.parse("dx = -(x + sign(x - 1)) dt + dW"), {"method": "score"}, "jumps near x = 1"),
        (pf.SDE.parse("dx = -x dt + (1.5 + sign(x)/2) dW"), {}, "jumps"),
        (pf.SDE.parse("dx = -x dt + (1 + abs(x)/4) dW"), {"method": "score"}, "jumps"),
        (OU, {"method": "scor"}, "did you mean 'score'"),
        (OU, {"tol": 0}, "positive"),
        (OU, {"constant": "quadrature"}, "TensorNetwork"),
        (OU, {"network": lambda z: z}, "equinox module"),
    ],
)
def test_bad_calls(sde, options, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.steady(sde, **options)


@pytest.mark.parametrize(
    ("network", "constant", "alpha"),
    [(pf.TensorNetwork(3, (16, 4)), "quadrature", 1.0), (pf.SoftplusNetwork((12, 12)), "uniform", 0.8)],
)
def test_the_papers_recipe(tmp_path, network, constant, alpha):
    adam = pf.Adam(steps=1000, batch=500, alpha=alpha)
    density = pf.steady(OU, tol=0.2, network=network, optimizer=adam, constant=constant)
    assert_true_to_its_word(distance(density, norm.pdf(LINE)), density)
    density.save(tmp_path / "r.pflux")
    assert (pf.load(tmp_path / "r.pflux").pdf(LINE) == density.pdf(LINE)).all()


def test_a_users_own_network(tmp_path):
    def network(seed):
        return eqx.nn.MLP(1, "scalar", 12, 2, jax.nn.silu, key=jax.random.key(seed))

    density = pf.steady(OU, network=network(0))
    assert_true_to_its_word(distance(density, norm.pdf(LINE)), density)
    density.save(path := tmp_path / "own.pflux")
    assert (pf.load(path, network=network(1)).pdf(LINE) == density.pdf(LINE)).all()
    assert pf.load(path).error == density.error
    with pytest.raises(pf.ModelError, match="network="):
        pf.load(path).pdf(0.0)


def test_a_killed_solve_resumes_from_its_checkpoint(ring, tmp_path):
    problem, density = ring
    density.save(path := tmp_path / "c.pflux")
    resumed = pf.steady(density.sde, checkpoint=path, tol=0.011)
    assert resumed.report.steps < density.report.steps and l1_error(resumed, problem) < 0.01
    assert pf.load(path).report.tol == 0.011


@pytest.mark.parametrize("name", ["stirred-unimodal", "stirred-multimodal-6", "rotated-multimodal-6"])
def test_steep_walls_are_not_taken_for_a_way_out(x64, rng, name):
    problem = problems.PROBLEMS[name]()
    assert refuse_transient(problem.sde().generator, problem.sample(rng, 512), 10.0) is None


def test_the_weights_of_wells_over_a_high_barrier_are_right_or_in_doubt():
    problem = problems.double_well(barrier=25.0, dim=3)
    density, _ = best_of(pf.steady, problem.sde(), tol=0.05, seed=2, method="score", max_seconds=40)
    assert l1_error(density, problem) < 2 * density.error


def test_wells_round_a_circle_that_no_path_joins_are_refused():
    text = "da = (-30 sin(2a) - sin(a)/4) dt + dW1; dy = -y dt + dW2; dz = -z dt + dW3"
    with pytest.raises(pf.NotConverged, match="cut off by a barrier"):
        pf.steady(pf.SDE.parse(text, domain={"a": {"periodic": True}}), max_seconds=35)
