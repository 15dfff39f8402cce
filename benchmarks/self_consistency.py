"""The self-consistency paper's experiment: its two metrics, a PINN beside it, and W₂² against R."""

import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import probflux as pf
from benchmarks import evolutions
from benchmarks.measure import best_of
from benchmarks.tables import header, row
from probflux.numerics.gauss_newton import gauss_newton
from probflux.simulation.history import simulate_history
from probflux.solvers.flow.flow_map import FlowMap
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.flow.window_fit import VALIDATION_PARTICLES, FlowWindowFit
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import EDGE, Window

PULL, START = np.array([1 / 1.1, 1 / 0.9]), np.array([0.7, 1.3])
GRID = np.stack(np.meshgrid(*[np.linspace(-10, 10, 201)] * 2), -1).reshape(-1, 2)
PROBLEM = evolutions.paper()


def moments(t):
    return 4 - 8 * np.exp(-PULL * t), 1 / PULL + (START - 1 / PULL) * np.exp(-2 * PULL * t)


def metrics(pdf, velocity):
    """The paper's score and density errors, over its grid and times; and the worst L1 error there."""
    scores, densities = [], []
    for t in np.linspace(0, 3, 11):
        mean, variance = moments(t)
        exact = np.exp(-((GRID - mean) ** 2 / variance).sum(1) / 2) / (2 * np.pi * variance.prod() ** 0.5)
        scores.append(((velocity(t, GRID) - PULL * (4 - GRID) - (GRID - mean) / variance) ** 2).sum(1).mean())
        densities.append(np.abs(pdf(t, GRID) - exact).mean())
    return f"{np.mean(scores):.2g}", f"{np.mean(densities):.2g}", f"{max(densities) * len(GRID) / 100:.2%}"


def ours(label, **options):
    started = time.perf_counter()
    found, _ = best_of(pf.evolve, PROBLEM.sde, 3.0, max_seconds=180, **options)
    label += " (not converged)" * (not found.report.converged)
    seconds, potential = time.perf_counter() - started, found.report.potential
    figures = metrics(lambda t, x: found.at(t).pdf(x), found.velocity)
    row(label, *figures, "" if potential is None else f"{potential:.1g}", f"{seconds:.0f}")
    return seconds


def pinn(seconds):
    """The flow's network with one output, for log p. It starts exactly, and trains on the paper's box."""

    def log_density(network, t, x):
        start = jax.scipy.stats.norm.logpdf(x, -4, START**0.5).sum()
        return start + 10 * t * network(x / 5, t - EDGE)[0]

    def residual(network, t, x):
        rate, score = jax.grad(log_density, (1, 2))(network, t, x)
        bend = jnp.trace(jax.hessian(log_density, 2)(network, t, x))
        return rate + score @ (PULL * (4 - x) - score) - PULL.sum() - bend

    @jax.jit
    def step(network, state, rate, t, x):
        gradient = jax.grad(lambda n: (jax.vmap(residual, (None, 0, 0))(n, t, x) ** 2).mean())(network)
        updates, state = optax.scale_by_adam().update(gradient, state)
        return jax.tree.map(lambda a, b: a - rate * b, network, updates), state

    rng, started = np.random.default_rng(0), time.perf_counter()
    network = VelocityNetwork.at_rest(2, 1, rng)
    state = optax.scale_by_adam().init(network)
    while (used := (time.perf_counter() - started) / seconds) < 1:
        points = rng.uniform(0, 3, 256), rng.uniform(-10, 10, (256, 2))
        network, state = jax.block_until_ready(step(network, state, 0.01 * (1 - used), *points))
    both = jax.jit(jax.vmap(jax.value_and_grad(log_density, 2), (None, None, 0)))
    figures = metrics(
        lambda t, x: np.exp(both(network, t, x)[0]), lambda t, x: PULL * (4 - x) - both(network, t, x)[1]
    )
    row("PINN, for as long as order 0", *figures, "", f"{seconds:.0f}")


def distance_against_potential(path):
    """After each step of training: R, and the squared Wasserstein distance to the truth at the last time."""
    rng, sde, chart = np.random.default_rng(0), PROBLEM.sde, Chart.straight(PROBLEM.sde.domain)
    history = simulate_history(sde.generator, sde.initial.draw(4096, rng), 0.0, 3.0, rng, lambda: True)
    window = Window.following(history.times, list(map(chart.frame, history.points)), history.age)
    flow_map, x = FlowMap.at_rest(window, chart, rng), sde.initial.draw(2 * VALIDATION_PARTICLES, rng)
    started = eqx.filter_jit(
        jax.vmap(lambda point: flow_map.started(sde.initial.log_density, -EDGE, point, 0))
    )
    reach = FlowWindowFit(flow_map, sde.generator, tuple(map(np.asarray, started(x))), rng)
    mean, variance = moments(3.0)
    exact, pairs = mean + (x[:1000] + 4) * (variance / START) ** 0.5, []
    steps = islice(gauss_newton(flow_map.network, reach.batches(flow_map.network, 4096, rng), 0.1), 36)
    for network in [flow_map.network, *(network for network, _ in steps)]:
        ends = jax.vmap(replace(flow_map, network=network).point, (None, 0))(
            EDGE, reach.passed_on(network)[0][:1000]
        )
        costs = cdist(np.asarray(ends), exact, "sqeuclidean")
        pairs.append(
            (
                reach.window_errors(network, np.zeros(VALIDATION_PARTICLES)).potential,
                costs[linear_sum_assignment(costs)].mean(),
            )
        )
    figure, panel = plt.subplots(figsize=(4.5, 3.4), layout="constrained")
    panel.loglog(*np.transpose(pairs), "o-")
    panel.set(xlabel="self-consistency potential R", ylabel="W₂² at t = 3", title="Each step of training")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    header("method", "score error", "density error", "worst L1", "R", "seconds")
    times = [ours(f"flow, order {order}", order=order) for order in (0, 1, 2)]
    ours("score", method="score")
    with jax.enable_x64(True):
        pinn(times[0])
        distance_against_potential(Path(__file__).parent.parent / "docs/pictures/wasserstein.png")
