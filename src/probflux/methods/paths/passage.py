"""First passage without a mesh: many paths, at two step sizes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from probflux.arrays import Array
from probflux.errors import ModelError, NotConverged
from probflux.estimation.exits import Exits
from probflux.fitting.budget import Budget
from probflux.methods.request import Outcome
from probflux.model.domain import ABSORBING, STICKY
from probflux.model.ends import require_reachable
from probflux.model.initial import InitialLaw
from probflux.model.observable import margin_field
from probflux.model.sde import SDE
from probflux.simulation.exit_times import FINENESS, exit_times

BATCH = 2**16
MOST_PATHS = 2**24

Ends = tuple[Array, Array]  # each path's time and boundary


def solve(
    sde: SDE,
    law: InitialLaw,
    until: Any,
    remainder: Callable[[float], float],
    tol: float,
    rng: np.random.Generator,
    budget: Budget,
) -> Outcome:
    """Add paths while sampling rules the error, and halve the step while its bias does.

    `remainder` gives the time that paths may take from the wells, given the least that matters.
    """
    if callable(until):
        raise ModelError('without a grid, until must be text such as "x^2 + y^2 > 1"')
    require_reachable(sde, law.draw(256, rng), 0.3)
    for axis, side in sde.domain.faces(STICKY):
        raise ModelError(
            f"paths may die out at {sde.names[axis]} = {sde.domain.bounds[axis, side]:g}, and then "
            "never end. Without a grid, make that wall absorbing"
        )
    margin = margin_field(until, sde)
    ways, fineness = len(sde.domain.faces(ABSORBING)) + bool(until), FINENESS
    coarse: list[Ends] = []
    fine: list[Ends] = []
    outcome, wanted, stay = None, 1, None
    while True:
        try:
            for runs, own in ((coarse, fineness), (fine, fineness / 2)):
                while len(runs) < wanted:
                    budget.stage(f"{(len(coarse) + len(fine)) * BATCH:,} paths")
                    runs.append(exit_times(sde, margin, law.draw(BATCH, rng), own, rng, budget.on_time)[:2])
        except NotConverged:
            if outcome is None:
                raise
            return outcome
        (found, noise), (other, other_noise) = _summarised(fine, ways), _summarised(coarse, ways)
        # The bias is linear in the step, so halving leaves as much as it removed.
        change, blur = found.distance(other), np.hypot(noise, other_noise)
        parts = {"sampling": 2 * noise, "steps": np.sqrt(max(change**2 - blur**2, blur**2))}
        if np.isfinite(found.mean_time):
            # A well that none of n paths fell into may yet take three in n, and keep them for very long.
            unseen = 3 / (len(fine) * BATCH) / found.mean_time
            stay = remainder(tol / unseen) if stay is None else stay
            parts["wells"] = unseen * stay
        outcome = Outcome("paths", found, parts, len(fine) * BATCH, round(np.log2(FINENESS / fineness)) + 2)
        budget.reached(outcome.error)
        if (
            outcome.error < 0.6 * tol
            or len(fine) * BATCH >= MOST_PATHS
            or parts.get("wells", 0) * len(fine) * BATCH > tol * MOST_PATHS
        ):
            return outcome
        if change > 3 * blur and change > 0.4 * tol:
            coarse, fine, fineness = fine, [], fineness / 2
        else:
            wanted *= 2


def _summarised(runs: list[Ends], ways: int) -> tuple[Exits, float]:
    """The exits, and the larger standard error: the mean time's relative one, or a probability's."""
    times, way = map(np.concatenate, zip(*runs, strict=True))
    ended = np.isfinite(times)
    if ended.sum() < 100:
        raise NotConverged("almost no path ends: the boundaries are out of their reach")
    # Knots follow the quantiles, so that each piece of the density rests on many paths.
    levels = np.r_[0, 1 / (1 + np.exp(-np.linspace(-7, 7, 25))), 1]
    knots = np.unique(np.r_[0, np.quantile(times[ended], levels)])
    shares = np.stack(
        [np.searchsorted(np.sort(times[way == k]), knots, "right") for k in range(ways)], 1
    ) / len(times)
    rates = np.maximum(CubicSpline(np.log(knots[1:]), shares[1:])(np.log(knots[1:]), 1) / knots[1:, None], 0)
    rates[[0, -1]] = 0
    spread = times.std() / times.mean() if ended.all() else 0
    exits = Exits(knots, shares, np.pad(rates, ((1, 0), (0, 0))), float(times.mean()))
    return exits, max(spread, 0.7) / np.sqrt(len(times))
