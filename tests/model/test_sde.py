import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probflux as pf
from benchmarks import generated, problems
from benchmarks.measure import STEADY
from benchmarks.problems import PROBLEMS
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.operator import SteadyOperator

FILE = 'title = "Decay"\nequations = """\n# note\ndx = -k*x dt + σ dW\n"""\n[parameters]\nk = "2"\nσ = 0.5\n'


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "my model.toml"
    path.write_bytes(FILE.replace("\n", "\r\n").replace(" =", "\u00a0=").encode("utf-8-sig"))
    sde = pf.SDE.from_file(path, {"k": 3})
    assert (sde.title, sde.names, sde.parameters) == ("Decay", ("x",), {"k": 3, "σ": 0.5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE.replace("k*x", "q*x"), "line 4: unknown name 'q'"),
        (FILE.replace("title", "titel"), "did you mean 'title'"),
        (FILE.replace('"2"', '"2,5"'), "k must be a finite number"),
        (FILE.replace('"2"', '"2σ"'), "among the equations"),
        (FILE + 'calculus = "ito"', "Move it above"),
        (FILE + "[labels]\nxx = 'a'", "did you mean 'x'"),
        (FILE + "[labels]\nx = 1", "so is each label"),
        (FILE + "k = ", "not valid TOML"),
        (FILE + "[domain]\nx = { lower = 1, upper = 0 }", "must lie under"),
        (FILE + "[domain]\nxx = { lower = 0 }", "did you mean 'x'"),
        (FILE + "[domain]\nx = { lowr = 0 }", "did you mean 'lower'"),
        (FILE + "[domain]\nx = { lower = 0, lower_wall = 'absorbng' }", "did you mean 'absorbing'"),
        (FILE + "[domain]\nx = { lower = 0, upper_wall = 'absorbing' }", "give upper too"),
        (FILE + "[domain]\nx = { lower = 0, periodic = true }", "both bounds"),
        ('title = "x"', "has no equations"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text, "utf-8")
    with pytest.raises(pf.ModelError, match=message):
        pf.SDE.from_file(tmp_path / "m.toml")


def test_a_parameter_may_be_a_formula():
    assert pf.SDE.parse("dx = k dW", {"k": "8*pi*(25e-20)^3"}).parameters["k"] == pytest.approx(
        8 * np.pi * 25e-20**3, rel=1e-14, abs=0
    )


def test_with_parameters_makes_a_copy(x64):
    sde = pf.SDE.parse("dx = -k*x dt + dW", {"k": 1})
    changed = sde.with_parameters(k=5)
    assert [float(s.generator.drift(0.0, np.ones(1))[0]) for s in (sde, changed)] == [-1, -5]
    with pytest.raises(pf.ModelError, match="unknown parameter 'kk'"):
        sde.with_parameters(kk=1)


@pytest.mark.parametrize(
    ("drift", "noise", "message"),
    [
        (lambda t, x: -x, [1.0, 2.0], "vector is ambiguous"),
        (lambda t, x: -x, lambda t, x: x, "vector is ambiguous"),
        (lambda t, x: -x, np.ones((3, 2)), r"shape \(2, m\)"),
        (lambda t, x: -x[0], 1.0, r"must return shape \(2,\)"),
        (lambda t, x: -np.sin(x), 1.0, "jax.numpy"),
        (lambda x: -x, 1.0, "the drift failed"),
        (lambda t, x: jnp.array([-x[1], -x[2]]), 1.0, "out of bounds"),
    ],
)
def test_bad_functions(drift, noise, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.SDE(drift, noise, dim=2)


def test_float32_constants_that_lose_range_are_refused():
    lost, small, fine = jnp.array(1e-25) ** 2, jnp.array(1e-25), jnp.array([0.0, 1.0])
    for drift in (
        lambda t, x: -x - lost * 1e50 * x**3,
        lambda t, x: -x - small * small * x**3 * 1e50,
        jax.jit(lambda t, x: -x - small * jnp.square(small) * x**3 * 1e75),
    ):
        with pytest.raises(pf.ModelError, match="float32"):
            pf.SDE(drift, 1.0, dim=1)
    assert pf.SDE(lambda t, x: fine - x, 1.0, dim=2).names == ("x1", "x2")


@pytest.mark.parametrize("shape", [(), (1,)])
def test_float32_constants_that_lose_precision_are_refused(shape):
    centre = jnp.full(shape, 1e6 + 0.3)
    with pytest.raises(pf.ModelError, match="float32"):
        pf.steady(pf.SDE(lambda t, x: centre - x, 1.0, dim=1))


def test_a_model_keeps_the_values_that_it_was_made_with(x64):
    rate = [1.0]

    def drift(t, x):
        return -rate[0] * x

    first = pf.SDE(drift, 1.0, dim=1)
    rate[0] = 2.0
    second = pf.SDE(drift, 1.0, dim=1)
    assert [
        SteadyOperator.unscaled(s.generator).at(np.ones((1, 1))).transport.item() for s in (first, second)
    ] == [
        -1,
        -2,
    ]


def exact_residual(sde, logpdf, x):
    frame = Frame.whiten(x)
    z = frame.to_frame(x)
    coefficients = SteadyOperator(sde.generator, Chart.straight(sde.domain), frame).at(z)

    def u(z):
        return logpdf(frame.from_frame(z))

    score, hessian = jax.jit(jax.vmap(lambda z: (jax.grad(u)(z), jax.hessian(u)(z))))(z)
    return coefficients.residual(np.asarray(score), (coefficients.diffusion * hessian).sum((1, 2)))


@pytest.mark.parametrize(
    "name", ["ring", "stirred-unimodal", "duffing", "full-noise", "chain-5", "soft-chain-40"]
)
def test_the_residual_vanishes_on_exact_densities_alone(x64, rng, name):
    problem = STEADY[name]()
    sde, x = problem.sde(), problem.sample(rng, 200)
    assert np.abs(exact_residual(sde, problem.logpdf, x)).max() < 1e-9
    assert np.abs(exact_residual(sde, lambda x: 1.1 * problem.logpdf(x), x)).mean() > 0.01


@pytest.mark.parametrize(("calculus", "power"), [("ito", 2.0), ("stratonovich", 1.5)])
def test_the_calculus_sets_the_density(x64, rng, calculus, power):
    sde = pf.SDE.parse("dx = -x dt + sqrt(1 + x^2) dW", calculus=calculus)
    residual = exact_residual(sde, lambda x: -power * jnp.log1p(x @ x), rng.standard_normal((50, 1)))
    assert np.abs(residual).max() < 1e-12


@pytest.mark.parametrize(
    "name", ["ring", "unimodal", "multimodal-6", "multimodal-10", "mixture", "duffing", "full-noise"]
)
def test_reference_problems_are_normalised_and_sampled_rightly(rng, name):
    """Under the true p, the mean of q/p is 1 for any density q; here a narrow Gaussian on the mode."""
    problem = PROBLEMS[name]()
    x = problem.sample(rng, 400_000)
    logs = problem.exact(x)
    mode, sd = x[logs.argmax()], 0.2 * x.std(0) * (1 + problem.dim / 6)
    ratio = np.exp(-(((x - mode) / sd) ** 2).sum(1) / 2 - np.log(sd * np.sqrt(2 * np.pi)).sum() - logs)
    assert ratio.mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("seed", [0, 4, 8])
def test_generated_models_keep_their_density_and_are_sampled_rightly(x64, rng, seed):
    problem = generated.steady(seed)
    x = problem.sample(rng, 40_000)
    assert np.abs(exact_residual(problem.sde(), problem.logpdf, x[:200])).max() < 1e-9
    narrow = problems.gaussians([1.0], [x.mean(0)], [np.atleast_2d(np.cov(x.T)) / 3], None)
    assert np.exp(narrow.exact(x) - problem.exact(x)).mean() == pytest.approx(1, abs=0.06)


OU = "dx = -k*x dt + dW"
COMPLEX = np.complex128(1 + 2j)


def decay(t, x):
    return -x


@pytest.mark.parametrize(
    "call",
    [
        lambda: pf.SDE(decay, np.array([[COMPLEX]])),
        lambda: pf.SDE(decay, lambda t, x: [[1j * x[0]]], dim=1),
        lambda: pf.SDE(lambda t, x: 1j * x, 1, dim=1),
        lambda: pf.SDE.parse(OU, {"k": COMPLEX}),
        lambda: pf.SDE.parse(OU, {"k": 1}, {"x": {"lower": COMPLEX}}),
        lambda: pf.SDE.parse(OU, {"k": 1}, initial={"x": COMPLEX}),
        lambda: pf.SDE(decay, 1, 1, initial=pf.Law(jnp.sum, lambda n, seed: np.full(n, COMPLEX))),
        lambda: pf.Gaussian([0], np.array([[COMPLEX]])),
        lambda: pf.sweep(pf.SDE.parse(OU, {"k": 1}), "k", np.array([COMPLEX])),
    ],
)
def test_complex_values_are_refused_and_not_cast(call):
    with pytest.raises(pf.ModelError, match="is complex.*real part.*two variables"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.SDE("-x", 1, 1), "must be a function"),
        (lambda: pf.SDE(lambda t, x: x.position, 1, 1), "the drift failed"),
        (lambda: pf.SDE(decay, None, 1), "the noise must be"),
        (lambda: pf.SDE(decay, 1, names=2), "names must be a list"),
        (lambda: pf.SDE.parse(OU, [1]), "a mapping"),
        (lambda: pf.SDE.parse(OU, {"k": 1}, np.zeros(2)), "a mapping"),
        (lambda: pf.SDE.from_file(None), "the path of a file"),
        (lambda: pf.Gaussian([], 1), "does not go with"),
        (lambda: pf.Mixture([1], pf.Gaussian(0, 1)), "a list of laws"),
        (lambda: pf.Law(1, 2), "two functions"),
        (lambda: pf.Adam(steps="many"), "whole numbers"),
        (lambda: pf.load(3), "the path of a file"),
        (lambda: pf.load("p.pflux", sde=OU), "sde= takes"),
        (lambda: pf.sweep(pf.SDE.parse(OU, {"k": 1}), ["k"], [1]), "one parameter"),
        (lambda: pf.steady(pf.SDE.parse(OU, {"k": 1}), checkpoint=True), "the path of a file"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(pf.ModelError, match=message):
        call()
