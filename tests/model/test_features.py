"""Jumps, pulses and narrow wells must not fall between the points."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import probflux as pf
from benchmarks import awkward
from probflux.language.expression import FUNCTIONS
from probflux.model.coefficients import DRIFT, TRANSPORT
from probflux.model.features import boxes_between, find_features

BOX = "15*(sign(t - 20) - sign(t - 20.1))"
BELL = "300/sqrt(pi)*exp(-((t - 20)/0.01)^2)"

formulas = st.recursive(
    st.sampled_from(["x", "y", "t", "0.7", "2"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*/^"), inner).map(lambda parts: "(({}) {} ({}))".format(*parts))
        | st.tuples(st.sampled_from(sorted(FUNCTIONS)), inner, inner).map(
            lambda parts: f"{parts[0]}({', '.join(parts[1 : 1 + FUNCTIONS[parts[0]]])})"
        )
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(formulas, st.integers(0, 999))
@example("x^(x/x)", 0)
@example("acos(tan(x))", 1)
def test_bounds_hold_every_value_and_every_slope(text, seed):
    sde, rng = pf.SDE.parse(f"dx = ({text}) dt; dy = dW"), np.random.default_rng(seed)
    lower = rng.uniform(-3, 3, (8, 3))
    upper = lower + 10 ** rng.uniform(-2, 0.7, (8, 3))
    for axis in (None, 0, 1, 2):
        least, most = (end[:, 0] for end in sde.generator.bounds(DRIFT, lower, upper, axis))
        one = rng.uniform(lower, upper)
        other = np.where(np.arange(3) == axis, rng.uniform(lower, upper), one)
        found, again = (sde.generator.values(DRIFT, z[:, :2], z[:, 2])[:, 0] for z in (one, other))
        with np.errstate(all="ignore"):  # a secant's slope is the derivative's value somewhere between
            found = found if axis is None else (again - found) / (other - one)[:, axis]
            slack = 1e-6 * (1 + np.abs(found) + np.abs(again))
            smooth = axis is None or np.isfinite(
                np.subtract(*sde.generator.bounds(DRIFT, lower, upper))[:, 0]
            )
            way = np.linspace(one, other, 200).reshape(-1, 3)  # a secant can't cross a gap in the formula
            smooth &= np.isfinite(sde.generator.values(DRIFT, way[:, :2], way[:, 2])[:, 0]).reshape(
                200, 8
            ).all(0) | (axis is None)
            assert not (((found < least - slack) | (found > most + slack)) & smooth).any()


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_numpy_and_jax_give_one_model(x64, name):
    call = f"{name}({', '.join(['a', 'y'][: FUNCTIONS[name]])})"
    sde = pf.SDE.parse(
        f"a = x*y + {int(name in ('acosh', 'arccosh'))}; dx = {call} dt + x^y dW1; dy = a/y dW1 + x dW2",
        calculus="stratonovich",
    )
    x = np.array([0.6, 0.8])
    with jax.disable_jit():
        exact = jax.jacfwd(sde.generator.transport, 1)(0.0, x) if name in ("sin", "max") else None
        slope = jax.jacfwd(sde.generator.drift, 1)(0.0, x)
    if exact is not None:
        np.testing.assert_allclose(sde.generator.linearised(x[None], np.ones(2), TRANSPORT)[0][0], exact)
    ito = pf.SDE.parse(sde.text)
    np.testing.assert_allclose(ito.generator.linearised(x[None], np.ones(2))[0][0], slope, atol=1e-14)


@settings(max_examples=30)
@given(st.floats(-4, 4), st.floats(-7, -1.5))
def test_a_barrier_is_found_however_thin(place, decades):
    width = 10.0**decades
    sde = pf.SDE.parse("dx = (-x + (x - a)/w^2*exp(-((x - a)/w)^2)) dt + dW", {"a": place, "w": width})
    [rows, _] = find_features(
        sde.generator, *boxes_between(np.linspace(-5, 5, 9), np.zeros(1)), np.ones(1)
    ).details
    assert rows[(rows[:, 0] < place + width) & (place - width < rows[:, 1]), 2].min() < width


@pytest.mark.parametrize("method", ["auto", "grid"])
@pytest.mark.parametrize(
    ("text", "potential"),
    [("-sign(x) dt + sqrt(2) dW", np.abs), ("(-x + 3*sign(x)) dt + dW", lambda x: x**2 - 6 * np.abs(x))],
)
def test_a_jump(text, potential, method):
    density, line = (
        pf.steady(pf.SDE.parse(f"dx = {text}"), method=method, seed=2),
        np.linspace(-20, 20, 400_001),
    )
    exact = np.exp(-potential(line))
    true = np.trapezoid(np.abs(density.pdf(line) - exact / np.trapezoid(exact, line)), line)
    assert true < 2 * density.error < 0.004 and abs(density.mean()) < 0.003


@pytest.mark.parametrize(
    ("pulse", "t", "mean"), [(BOX, 20.1, 30 * -np.expm1(-0.1)), (BELL, 20.1, 3 * np.exp(-0.1 + 0.01**2 / 4))]
)
@pytest.mark.parametrize("method", ["grid", "moments"])
def test_a_pulse(pulse, t, mean, method):
    evolution = pf.evolve(pf.SDE.parse(f"dx = (-x + {pulse}) dt + dW"), 100, {"x": 0}, method=method)
    np.testing.assert_allclose([evolution.at(19.9).mean(), evolution.at(t).mean()], [[0], [mean]], atol=0.003)


def test_a_pulse_in_a_model_of_functions():
    sde = pf.SDE(lambda t, x: -x + 300 / np.sqrt(np.pi) * jnp.exp(-(((t - 20) / 0.01) ** 2)), 1.0, dim=1)
    assert pf.evolve(sde, 100, pf.Point(0)).at(20.1).mean() == pytest.approx(3 * np.exp(-0.1), rel=0.003)


def test_paths_from_a_point_feel_a_pulse_that_comes_at_once():
    sde = pf.SDE.parse("dx = 1000*(0.03 < t < 0.031) dt + dW", initial={"x": 0})
    assert sde.simulate(1, 2000).x[:, -1].mean() == pytest.approx(1, abs=0.08)


def test_paths_feel_a_pulse():
    sde = pf.SDE.parse("dx = (-x + 1500*(sign(t - 2) - sign(t - 2.001))) dt + 0.1 dW", initial={"x": 0})
    assert sde.simulate(3, 400, times=4).x[:, -1].mean() == pytest.approx(3 / np.e, rel=0.02)
    assert pf.first_passage(sde, until="x > 1", method="paths").mean_time == pytest.approx(2.00033, abs=5e-4)


def test_a_mesh_free_method_refuses_a_feature_that_it_would_miss():
    sde = pf.SDE.parse("dx = (-x + 1e6*exp(-((x - 0.3)/1e-6)^2)) dt + dW")
    with pytest.raises(pf.NotConverged, match="too narrow"):
        pf.steady(sde, method="score")


@pytest.mark.parametrize("seed", [1, 4, 5, 8, 9, 12, 13, 16, 17, 50])
def test_awkward_models_keep_within_their_error(seed):
    run = awkward.measure(seed)
    assert run["true"] < min(2 * run["claimed"], 0.01)
