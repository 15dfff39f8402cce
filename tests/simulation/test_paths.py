from functools import partial

import jax
import numpy as np
import pytest

import probflux as pf
from probflux.simulation.driver import drive
from probflux.simulation.stationary_paths import Swarm, mix
from probflux.simulation.steady_sample import sample_steady_state

pytestmark = pytest.mark.usefixtures("x64")


def halve(normals):
    """The same Brownian path on half as many steps: increments and Lévy areas, as standard normals."""
    (w1, h1), (w2, h2) = (np.moveaxis(normals[i::2], 2, 0) for i in range(2))
    return np.stack([w1 + w2, (h1 + h2) / 2 + 12**0.5 * (w1 - w2) / 4], 2) / 2**0.5


def solve(sde, normals):
    t, x = np.zeros(normals.shape[1]), np.ones((normals.shape[1], sde.dim))
    return drive(sde.generator, lambda *_: 0 * t + 1 / len(normals), t, x, normals).x


@pytest.mark.parametrize(
    ("text", "sources", "order"),
    [
        ("dx = (sin(2x) - y) dt + dW1; dy = cos(x*y) dt + 0.5 dW2", 2, 1.5),
        ("dx = -x dt + (1 + sin(x)/2) dW", 1, 1.0),
        ("dx = cos(y) dW1; dy = sin(x) dW2", 2, 0.5),
    ],
)
def test_strong_order(rng, text, sources, order):
    sde, paths = pf.SDE.parse(text), [rng.standard_normal((2048, 400, 2, sources))]
    for _ in range(7):
        paths.append(halve(paths[-1]))
    exact = solve(sde, paths[0])
    fine, coarse = (np.sqrt(((solve(sde, paths[i]) - exact) ** 2).mean()) for i in (4, 7))
    assert order - 0.15 < np.log2(coarse / fine) / 3 < order + 0.45


def test_compiled_steps_are_numpys(rng):
    domain = {"x": {"lower": 0.5}, "y": {"upper": 1.5, "upper_wall": "absorbing"}}
    sde = pf.SDE.parse("dx = (t - y) dt + x dW1; dy = x dt + dW1 + y dW2", domain=domain)
    arrays = np.zeros(20), np.ones((20, 2)), rng.standard_normal((9, 20, 2, 2))
    run = partial(drive, sde.generator, lambda t, _: 0.05 + 0 * t)
    for one, other in zip(run(*arrays), jax.jit(run)(*arrays), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


@pytest.mark.parametrize(("calculus", "growth"), [("ito", -0.125), ("stratonovich", 0.0)])
def test_paths_follow_the_calculus(rng, calculus, growth):
    normals = rng.standard_normal((256, 50, 2, 1))
    exact = np.exp(growth + 0.5 * normals[:, :, 0].sum(0) / 16)
    assert solve(pf.SDE.parse("dx = 0.5x dW", calculus=calculus), normals) == pytest.approx(exact, rel=5e-3)


@pytest.mark.parametrize(
    ("rate", "centre", "sd"), [(1, 0, 1), (1e12, 0, 1e-12), (1e-12, 0, 1e12), (1, 1e6, 1)]
)
def test_the_cloud_finds_any_scale(rng, rate, centre, sd):
    sde = pf.SDE.parse("dx = -k*(x - c) dt + s*sqrt(2k) dW", {"k": rate, "c": centre, "s": sd})
    cloud = sample_steady_state(sde.generator, rng)
    assert abs(cloud.points.mean() - centre) < 0.06 * sd
    assert cloud.points.std() == pytest.approx(sd, rel=0.05, abs=0)
    assert cloud.hot.std() > 1.3 * sd


def test_the_cloud_finds_a_well_that_no_path_would_reach(rng):
    cloud = sample_steady_state(pf.SDE.parse("dx = -x*(x - 3)*(x - 6.1) dt + 1.2 dW").generator, rng)
    assert (cloud.points > 5).any() and (cloud.points < 1).any()


def test_paths_thrown_far_out_do_not_stay_in_the_cloud():
    sde = pf.SDE.parse("dx = v dt; dv = ((1 - x^2)*v - x) dt + 0.5 dW")
    assert all(
        np.abs(sample_steady_state(sde.generator, np.random.default_rng(seed)).points).max() < 6
        for seed in range(4)
    )


def test_random_times_spread_the_phase_of_an_almost_noiseless_oscillator(rng):
    sde = pf.SDE.parse("g = 1 - x^2 - y^2; dx = (g*x - y) dt + 0.002 dW1; dy = (g*y + x) dt + 0.002 dW2")
    angles = rng.normal(0, 1.5, 4096)  # whose mean direction has the length 0.32
    swarm = Swarm(sde.generator, np.column_stack([np.cos(angles), np.sin(angles)]), 0.05, 8)
    mix(swarm, rng, lambda: True, staggering=True)
    assert abs(np.mean(swarm.x @ [1, 1j])) < 0.05 and np.hypot(*swarm.x.T) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("start", [0, 0.1])
def test_paths_that_reach_a_wall_where_the_noise_vanishes_keep_their_mean(start):
    sde = pf.SDE.parse("dx = (0.1 - x) dt + sqrt(x) dW", domain={"x": {"lower": 0}})
    x = sde.simulate(2, 8000, {"x": start}, times=2).x[:, 1]
    assert x.mean() == pytest.approx(0.1 + (start - 0.1) * np.exp(-2), abs=0.007) and x.min() >= 0
