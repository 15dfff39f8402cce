"""The reading of `mean(…)`, against a plain sum over pairs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probflux as pf
from probflux.numerics.calls import float64

# Each is text, in which X and Y are primed, that Python reads in the same way.
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "X", "Y", "k", "2"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({} / (3 + {}**2))".format, inner, inner),
        st.builds("{}({})".format, st.sampled_from(["sin", "cos", "tanh", "-"]), inner),
        st.builds("({})**{}".format, inner, st.sampled_from("23")),
    ),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_a_mean_is_the_weighted_sum_over_the_others_however_it_is_parted(expression):
    rng = np.random.default_rng(0)
    points, others, weights = rng.uniform(-1, 1, (4, 2)), rng.uniform(-1, 1, (7, 2)), rng.dirichlet([1] * 7)
    text = expression.replace("X", "x'").replace("Y", "y′")
    sde = pf.SDE.parse(f"dx = (x + mean({text})) dt + dW; dy = 0 dt", {"k": 0.7})
    own = points.T[..., None] if text != expression else others.T
    names = {"k": 0.7} | dict(zip("xyXY", [*own, *others.T], strict=True))
    exact = eval(expression, vars(np) | names) * np.ones((4, 7)) @ weights
    assert sde.generator.seeing(others, weights).drift_at(points)[:, 0] == pytest.approx(points[:, 0] + exact)


@pytest.mark.parametrize(
    ("mean", "separates"),
    [
        ("sin(2(x' - x) + t)", True),
        ("(x' - x)^3/(1 + x^2)", True),
        ("r' - r", True),
        ("exp(-(r - r')^2)", False),
    ],
)
def test_compiled_code_and_derivatives_agree_with_numpy(mean, separates):
    sde = pf.SDE.parse(f"r = x^2 + 1; dx = mean({mean}) dt + dW")
    generator, x = sde.generator.seeing(np.linspace(-1, 2, 9)[:, None]), np.array([[0.3]])
    assert bool(sde.equations.pairs) != separates
    assert np.asarray(float64(generator.drift)(0.0, x[0])) == pytest.approx(generator.drift_at(x)[0])
    slope = (generator.drift_at(x + 1e-6) - generator.drift_at(x - 1e-6)) / 2e-6
    assert generator.slopes("drift", x)[0][0] == pytest.approx(slope, rel=1e-6)


def test_a_name_of_the_users_wins_over_mean():
    assert not pf.SDE.parse("dx = mean(1 - x) dt + dW", {"mean": 2}).generator.interacts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dx = (x' - x) dt + dW", "prime belongs inside a mean"),
        ("dx = mean(k' - x) dt + dW", "only a variable or a definition takes a prime"),
        ("dx = mean(x dt) + dW", "can't stand inside a mean"),
        ("dx = mean(mean(tanh(x - x'))^2) dt + dW", "can't stand inside another"),
        (
            "a0 = x;" + "".join(f"a{i + 1} = a{i}*sin(a{i});" for i in range(30)) + "dx = mean(a30) dt + dW",
            "too long",
        ),
    ],
)
def test_a_misplaced_mean_or_prime_is_refused(text, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.SDE.parse(text, {"k": 1})
