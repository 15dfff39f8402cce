"""The steady rates of the events at walls, by counting their firings along paths."""

import numpy as np

from probflux.model.clocks import with_clocks
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array
from probflux.numerics.budget import Budget
from probflux.simulation.stationary_paths import Swarm

FIRST_SNAPSHOTS = 32  # in a count. As many come before it, in which paths settle to their step
STANDARD_ERRORS = 2.5
LEFT_BIAS = 0.4  # the share of the correction for the step that may itself be wrong


def wall_rates(
    generator: Generator, mixed: Swarm, aim: float, rng: np.random.Generator, budget: Budget
) -> tuple[Array, float]:
    """Return the rates, and the largest of their errors beside the highest rate.

    `mixed` holds steady paths with their clocks. The step's bias is of first order, and is extrapolated away.
    """
    counting, own = with_clocks(generator, counting=True), mixed.generator.dim
    x, dt, steps, snapshots = (
        np.pad(mixed.x, [(0, 0), (0, counting.dim - own)]),
        mixed.dt,
        mixed.steps,
        FIRST_SNAPSHOTS,
    )
    while True:
        budget.stage("counting events")
        began, found = budget.elapsed, []
        for divisor in (1, 2):
            swarm = Swarm(counting, x, dt / divisor, steps * divisor)
            swarm.advance(max(snapshots // 4, FIRST_SNAPSHOTS), rng)
            before = swarm.x[:, own:]
            swarm.advance(snapshots, rng)
            found.append((swarm.x[:, own:] - before) / (snapshots * steps * dt))
        coarse, fine = found
        rates = np.maximum(2 * fine.mean(0) - coarse.mean(0), 0)
        # Three firings are as many as none can rule out.
        noise = STANDARD_ERRORS * np.sqrt((4 * fine.var(0) + coarse.var(0)) / len(x)) + 3 / (
            len(x) * snapshots * steps * dt
        )
        noise, bias = (
            part.max() / (rates.max() + TINY)
            for part in (noise, LEFT_BIAS * np.abs(fine.mean(0) - coarse.mean(0)))
        )
        if np.hypot(noise, bias) < aim or not budget.on_time(2 * (budget.elapsed - began)):
            return rates, float(np.hypot(noise, bias))
        dt, steps, snapshots = (dt / 2, 2 * steps, snapshots) if bias > noise else (dt, steps, 2 * snapshots)
