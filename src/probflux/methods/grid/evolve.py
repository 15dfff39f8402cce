"""An evolution on a grid."""

from dataclasses import replace

import numpy as np

from probflux.errors import NotConverged
from probflux.estimation.snapshots import Snapshots
from probflux.fitting.budget import Budget
from probflux.grid.march import march
from probflux.methods.cross_check import keeps_up
from probflux.methods.grid.levels import refined
from probflux.methods.journey import Journey
from probflux.methods.request import Outcome

MOST_NUMBERS = 10**8
COMPARISONS = 24
LEFT = 0.33  # the share of the change on refining that is taken to be left: a quarter, at fourth order


def solve(journey: Journey, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    def run(resolution: float) -> tuple[Snapshots, float]:
        moments, numbers = [], 0
        for moment in march(journey.sde, journey.law, journey.begin, journey.end, resolution):
            budget.stage(f"t = {moment.t:.3g}")
            moments.append(moment)
            moments = moments[-4:] if moment.t < journey.first else moments
            numbers += moment.p.size
            if numbers > MOST_NUMBERS or (len(moments) > 100 and not budget.on_time()):
                cause = "time" if numbers <= MOST_NUMBERS else "memory"
                raise NotConverged(
                    f"the grid ran out of {cause} at t = {moment.t:.3g}. Ask for a shorter time"
                )
        return Snapshots.of(journey.sde.domain, moments), moments[-1].lost

    def judge(finer: tuple[Snapshots, float], before: tuple[Snapshots, float]) -> Outcome:
        (fine, lost), (coarse, _) = finer, before
        between = (fine.times[1:] + fine.times[:-1]) / 2
        served = np.r_[journey.first, between[between > journey.first], journey.end]
        worst = 0.0
        for t in served[np.unique(np.linspace(0, len(served) - 1, COMPARISONS).round().astype(int))]:
            (table, mass), (other, other_mass) = fine.table(t), coarse.table(t)
            worst = max(worst, table.distance(other, mass, other_mass))
        parts = {"cells": LEFT * worst, "range": 2 * lost, "start": journey.start_error}
        cells = max(values.size for values in fine.values)
        return Outcome("grid", replace(fine, coarse=coarse), parts, cells, len(fine.times))

    outcome = refined(run, judge, journey.sde.dim, tol, budget)
    budget.stage("checking against simulation")
    return replace(outcome, check=keeps_up(journey, outcome.solution, outcome.error, rng))
