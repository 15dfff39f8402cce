"""The fast simulator and the weighing of deep wells, against formulas."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import kstest, norm

import probflux as pf
from probflux.simulation.splitting import BLOCK, Legs, follow
from probflux.simulation.stationary_paths import Swarm, mix
from probflux.simulation.weak_order import weak_order
from probflux.simulation.well_weights import weigh_wells

pytestmark = pytest.mark.usefixtures("x64")


def ends(sde, start, t_end, steps, blocks):
    """Where paths are at `t_end`, in shape (d, paths)."""
    legs, x = Legs(np.zeros(1), np.full(1, t_end), np.full(1, steps)), np.tile(np.c_[start], BLOCK) * 1.0
    return np.hstack([next(follow(sde.generator, x, legs, seed))[0] for seed in range(blocks)])


def test_the_kicks_are_normal_and_independent():
    legs = Legs(np.zeros(64), np.ones(64), np.full(64, 2))
    sde = pf.SDE.parse("dx = dW1; dy = dW2")
    kicks = np.diff(np.concatenate(list(follow(sde.generator, np.zeros((2, BLOCK)), legs, 0))), axis=0)
    assert kstest(kicks.ravel(), norm.cdf).pvalue > 0.01
    for axis in range(3):  # between legs, between sources, and between paths
        own = np.moveaxis(kicks, axis, 0)
        assert abs(np.mean(own[1:] * own[:-1])) < 0.015 > abs(np.mean(own[1:] ** 2 * own[:-1] ** 2) - 1) / 3


@pytest.mark.parametrize(
    ("sde", "exact"),
    [
        (pf.SDE.parse("dx = -x dt + 2 dW"), 2 - np.exp(-4)),
        (pf.SDE.parse("dx = (1 - 1.5x) dt + 0.7x dW"), None),
        (pf.SDE(lambda t, x: 1 - 1.5 * x, lambda t, x: 0.7 * jnp.diag(x), dim=1), None),
    ],
    ids=["additive", "multiplicative", "functions"],
)
def test_the_weak_order_is_two(sde, exact):
    if exact is None:  # the first two moments obey linear equations
        exact = (
            np.exp(-5.02) + quad(lambda s: 2 * (2 + np.exp(-1.5 * s)) / 3 * np.exp(2.51 * (s - 2)), 0, 2)[0]
        )
    coarse, fine = (np.mean(ends(sde, [1], 2.0, steps, 8000) ** 2) - exact for steps in (6, 12))
    assert 1.5 < np.log2(coarse / fine) < 2.7


def test_a_time_dependent_drift_is_read_at_the_right_times():
    x = ends(pf.SDE.parse("dx = cos(3t) dt + 1e-9 dW"), [0], 1.0, 8, 1)
    assert x == pytest.approx(np.sin(3) / 3, abs=1e-4)


def test_a_wall_bounces_along_the_noise():
    sde = pf.SDE.parse("dx = dW1; dy = 0.8 dW1 + 0.6 dW2", domain={"x": {"lower": 0}})
    x, y = ends(sde, [0, 0], 1.0, 16, 100)
    assert (x.mean(), y.mean()) == pytest.approx(np.sqrt(2 / np.pi) * np.array([1, 0.8]), abs=0.01)


def test_absorbed_paths_are_nan_and_lost_ones_infinite():
    sde = pf.SDE.parse("dx = dW", domain={"x": {"lower": 0, "lower_wall": "absorbing"}})
    assert np.isnan(ends(sde, [0.5], 1.0, 4, 100)).mean() == pytest.approx(2 * norm.cdf(-0.5), abs=0.005)
    assert np.isinf(ends(pf.SDE.parse("dx = -x^5 dt + dW"), [9], 1.0, 4, 1)).all()


@pytest.mark.parametrize(
    ("text", "lower", "order"),
    [
        ("dx = dW1; dy = dW2", -9, 2),
        ("dx = x dW1; dy = y^2 dW2", -9, 2),
        ("dx = y dW1; dy = x dW2", -9, 1),
        ("dx = dW1; dy = dW2", 0, 1),
        ("dx = 0.1 dt + sqrt(x) dW1; dy = dW2", 0, 0.5),
    ],
)
def test_the_order_is_judged_from_the_noise_and_the_walls(rng, text, lower, order):
    generator = pf.SDE.parse(text, domain={"x": {"lower": lower}}).generator
    assert weak_order(generator, rng.exponential(size=(4096, 2)), 0.01) == order


def test_a_single_slow_variable_among_many_is_waited_for(rng):
    sde = pf.SDE.parse("dx[i] = -x[i] dt + dW[i] for i in 1..11; dy = -0.01y dt + 0.1 dW0")
    start = rng.normal(0, 0.7, (8 * BLOCK, 12)) + 3 * (np.array(sde.names) == "y")
    mix(swarm := Swarm(sde.generator, start, 0.5, 4), rng, lambda: True)
    assert np.abs(swarm.x.mean(0)).max() < 0.04


def test_deep_wells_of_unequal_shape_are_weighed_under_a_current(rng):
    # x follows a tilted well of 14 kT by itself, and drives y without any feedback.
    sde = pf.SDE.parse("dx = (-0.6 - 28x*(x^2 - 1)*(1 + 0.2x)) dt + dW1; dy = 5*(x^2 + x - y) dt + dW2")

    def density(x):
        return np.exp(-1.2 * x - 56 * (x**4 / 4 - x**2 / 2 + 0.2 * (x**5 / 5 - x**3 / 3)) - 14)

    exact = np.array([quad(density, *ends)[0] for ends in ((-2.5, 0), (0, 2.5))])
    swarm_from = partial(Swarm, sde.generator, dt=0.004, steps=16)
    found = weigh_wells(swarm_from, np.array([[-1.0, 0], [1, 2]]), 2, 0.015, rng, lambda: True)
    assert np.abs(found.weights - exact / exact.sum()).sum() < found.error < 0.015
    x = found.rebalanced(sde.generator, np.concatenate(found.clouds)[:5000], rng)
    assert np.mean(x[:, 0] < 0) == pytest.approx(found.weights[0], abs=1e-3)
