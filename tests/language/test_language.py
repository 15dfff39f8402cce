import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probflux as pf
from probflux.language.expression import jax_operations
from probflux.language.parser import Scope, parse
from probflux.language.program import evaluate

pytestmark = pytest.mark.usefixtures("x64")


def terms(sde, x, t=0.0):
    x = np.array(x, float)
    return np.asarray(sde.generator.drift(t, x)), np.asarray(sde.generator.diffusion.noise(t, x))


@pytest.mark.parametrize(
    "text",
    [
        "dx = 2*(3 - x^2) dt + 0.5*x dW",
        "dx = 2(3 - x**2)dt + 0.5x dW",
        "dx = x*dW/2 + 6*dt - 2*x*x*dt",
        "\ufeffdx = 2·(3 − x²) dt + √0.25·x dW\r\n",
        "dx_t = 2*(3 - x_t^2) dt + 0.5*x_t dW_t",
        "# a model\nλ = 2  # rate\ndx = λ*(3 -\n   x^2) dt + x/4 dW + x/4 dW",
        "lambda = 2; gamma = 0.5; E = 3; pi = 1; dx = lambda*(E - pi*x^2) dt + gamma*x dW",
        "n = 2; dx = 2(3 - xⁿ) dt + x/2 dW(t)",
        "dx = -(2*x^2 dt - (6 dt + x/2 dW))",
    ],
)
def test_spellings_of_one_model(text):
    sde = pf.SDE.parse(text)
    drift, noise = terms(sde, [-1.5])
    assert sde.names == ("x",)
    assert (drift.tolist(), noise.tolist()) == ([1.5], [[-0.75]])


def test_a_reciprocal_function():
    assert terms(pf.SDE.parse("dx = cot(x) dt"), [-1.5])[0] == pytest.approx(1 / np.tan(-1.5), rel=1e-14)


def test_the_same_name_is_the_same_noise():
    sde = pf.SDE.parse("dx = dW1 + 2 dW2\ndy = 3 dW_1\ndz = x dt")
    assert terms(sde, [7, 0, 0])[1].tolist() == [[1, 2], [3, 0], [0, 0]]
    assert sde.generator.diffusion.additive


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dx = -x dt + dW\ndy = -y dt + dW", "line 2: a bare dW"),
        ("dx = x - x^3 dt + dW", "neither dt nor dW"),
        ("rate = 1\n\ndx = -rat*x dt", "line 3: unknown name 'rat'; did you mean 'rate'"),
        ("dx = -sine(x) dt", "unknown function 'sine'; did you mean 'sin'"),
        ("dx = -x dt\ndx = dW", "has an equation already"),
        ("dx = -x dt + dW\ndy = x", "line 2: an equation needs dt"),
        ("dtheta = omega\ndomega = -omega dt + dW", "line 1: an equation needs dt"),
        ("dx = dWt\ndy = dWt", "a bare dW"),
        ("D = 1; dx = √2D dW", "under the √"),
        ("dx = 1/2 x dt", "above or below"),
        ("dx = -x(t) dt", "not a function"),
        ("dE = (3E-2E^2) dt + dW", r"is 3E-2E 0.03\*E, or 3\*E - 2\*E"),
        ("de = (1.5e+2e) dt + dW", r"150\*e, or 1.5\*e \+ 2\*e"),
        ("dE = (2E-3I) dt + dW; dI = E dt", r"0.002\*I, or 2\*E - 3\*I"),
        ("dE1 = -2E1 dt + dW", r"the number 20, or 2\*E1"),
        ("dx[e] = (3e-2e) dt for e in 1..2", r"0.03\*e, or 3\*e - 2\*e"),
        ("tau = 1; dx = -x(t - tau) dt + dW", "a delay.*or a product"),
        ("dx = -x(t-τ) dt + dW", "a delay.*or a product"),
        ("dx = y(t + 1) dt; dy = dW", "a delay.*or a product"),
        ("dx[i] = x[i](t − 1) dt for i in 1..2", "a delay.*or a product"),
        ("b = x^2\ndx = -b(x + 1) dt", "not a function"),
        ("dx = dt*dW", "plain factor"),
        ("dx = sin(dt)", "plain factor"),
        ("dx = 1/dt", "plain factor"),
        ("dx = (x dt\ndy = dW", "line 1: a '\\(' is never closed"),
        ("dx/dt = -x", "(?s)another notation.*dx = -x dt"),
        ("2 dx/dt = -x", "(?s)another notation.*dx = .*x.*/2 dt"),
        ("dx = 0,5 dt", "unexpected ','"),
        ("x = 1\ndx = dW", "already has a meaning"),
        ("dx = __import__('os').getcwd() dt", "unknown function"),
        ("dx = x.real dt", "unexpected"),
        ("dx = " + "(" * 500 + "x" + ")" * 500 + " dt", "nested"),
        ("dx = x" + "/2" * 5000 + " dt", "nested"),
        ("#" * 300_000, "limit"),
        ("", "no equation"),
        ("dx[i] = x[i+1] dt + dW[i] for i in 1..5", "unknown name 'x6'"),
        ("dx[i] = dW_i for i in 1..3", "one noise for all"),
        ("dx[i] = dW[i] + dW1 for i in 1..3", "also one of"),
        ("dx[i] = dW[i+3] for i in ring 1..3", "all the way round"),
        ("k = 2; dx[k] = -k*x[k] dt for k in 1..2", "can't be an index"),
        ("dx = 0.5[2] dt", "unexpected"),
        ("dx[i] = dW[i]", "ends with its range"),
        ("dx[i] = x[2i] dt for i in 1..5", "an index is written"),
        ("dx[i] = dW[i] for i in 1..N", "whole numbers"),
        ("dx[i] = dW[i] for i in 1..999999999", "from 1 to 100 values"),
        ("dx[i] = dW[i] for i in 1..99; dy[i] = dW[i] for i in 1..2", "not 101"),
        ("dx[i] = (" + "1 + " * 9000 + "1) dt for i in 1..99", "written out"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.SDE.parse(text)


@pytest.mark.parametrize(
    ("text", "drift"),
    [
        ("dE = 1E-3*S dt; dS = 1E-3dt", [0.003, 0.001]),
        ("dx = 1e-3x dt; dy = 1E-3y dt", [0.002, 0.003]),
        ("dE[i] = -2E[i] dt for i in 1..2", [-4, -6]),
        ("dx[e] = (1e-3 + 2e + 1e−1x[e]) dt for e in 1..2", [2.201, 4.301]),
        ("dx = k(t - 1) dt; dy = y(1 - y) dt + x*(t - 1) dt", [12, 2]),
    ],
)
def test_text_that_only_looks_ambiguous(text, drift):
    assert terms(pf.SDE.parse(text, {"k": 3}), [2, 3], t=5.0)[0] == pytest.approx(drift)


def test_a_number_as_python_spells_it():
    sde = pf.SDE.parse("dx = k dt", {"k": "1_000"}, {"x": (0, "2_000")}, initial={"x": "1_500"})
    assert (sde.parameters["k"], sde.domain.bounds[0, 1], sde.initial.mean[0]) == (1000, 2000, 1500)


def test_dependence_is_seen_through_definitions():
    sde = pf.SDE.parse("a = sin(t); s = 1 + x^2; dx = a dt + s dW")
    assert sde.time_dependent and not sde.generator.diffusion.additive
    assert not pf.SDE.parse("dx = -t*x dt + dW", {"t": 2}).time_dependent


arithmetic = st.recursive(
    st.sampled_from(["x", "y", "2.0", "0.5", "3e0"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from([" + ", " - ", "*", "/"]), inner).map("".join)
        | inner.map("({})".format)
        | inner.map("-{}".format)
        | inner.map("({})**2".format)
    ),
    max_leaves=8,
)


@given(arithmetic)
def test_precedence_is_pythons(text):
    values = {"x": np.float64(0.7312), "y": np.float64(-1.913)}
    with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
        expected = eval(text, {}, values)
        if abs(expected) < 1e9:
            assert evaluate(parse(text, Scope(values)), values, jax_operations()) == pytest.approx(
                expected, rel=1e-9, abs=1e-9
            )


words = st.sampled_from(
    [
        *"x y dx dy dt dW dW1 = + - * / ^ ( ) , ; < and not sin max 2 1e9 t # ² √".split(),
        "\n",
    ]
)


@settings(max_examples=500)
@given(st.text(max_size=30) | st.lists(words, max_size=12).map(" ".join))
def test_any_text_gives_a_model_or_a_model_error(text):
    with contextlib.suppress(pf.ModelError):
        sde = pf.SDE.parse("dx = dW + " + text)
        assert terms(sde, np.ones(sde.dim))[0].shape == (sde.dim,)


@given(st.integers(3, 12), st.booleans(), st.integers(0, 99))
@settings(max_examples=6)
def test_an_indexed_line_against_numpy(count, ring, seed):
    ends = "" if ring else f"f[0] = 0; x[{count + 1}] = k\n"
    sites = f"for i in {'ring ' * ring}1..{count}"
    sde = pf.SDE.parse(
        f"{ends}f[i] = k*(x[i + 1] - x[i])^n {sites}\ndx[i] = (f[i] - f[i−1] + 2i) dt + x[i] dW[i], {sites}",
        {"k": 0.5, "n": 3},
    )
    x = np.random.default_rng(seed).standard_normal(count)
    forces = 0.5 * np.diff(x, append=x[0] if ring else 0.5) ** 3
    drift, noise = terms(sde, x)
    assert sde.names == tuple(f"x{i + 1}" for i in range(count)) and (noise == np.diag(x)).all()
    np.testing.assert_allclose(
        drift, np.diff(forces, prepend=forces[-1] * ring) + 2 * np.arange(1, count + 1)
    )
    assert np.isfinite(sde.generator.linearised(x[None], np.ones(count))[0]).all()


def test_one_entry_serves_all_of_an_indexed_variable():
    sde = pf.SDE.parse("dx[i] = dW[i] for i in 1..3", domain={"x": (0, 9)}, initial={"x": 1, "x[2]": 5})
    assert sde.initial.mean.tolist() == [1, 5, 1] and (sde.domain.bounds == [0, 9]).all()
