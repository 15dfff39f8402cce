"""An evolution on a grid."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.estimation.snapshots import Snapshots
from probflux.fitting.budget import Budget
from probflux.grid.march import Moment, march
from probflux.methods.cross_check import if_resolved, keeps_up
from probflux.methods.grid.levels import REFINEMENT, refined, share_left
from probflux.methods.journey import Journey
from probflux.methods.request import Outcome

MOST_NUMBERS = 10**8
COMPARISONS = 24
LEFT = 0.33  # the share of the change on refining that is taken to be left: a quarter, at fourth order


class Run(NamedTuple):
    snapshots: Snapshots
    last: Moment


def solve(journey: Journey, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    lasts: list[Moment] = []

    def run(resolution: float) -> Run:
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
        lasts.append(moment)
        return Run(Snapshots.of(journey.sde.domain, moments), moment)

    def judge(finer: Run, before: Run) -> Outcome:
        (fine, last), coarse = finer, before.snapshots
        between = (fine.times[1:] + fine.times[:-1]) / 2
        served = np.r_[journey.first, between[between > journey.first], journey.end]
        worst = 0.0
        for t in served[np.unique(np.linspace(0, len(served) - 1, COMPARISONS).round().astype(int))]:
            (table, mass), (other, other_mass) = fine.table(t), coarse.table(t)
            worst = max(worst, table.distance(other, mass, other_mass))
        cells = np.hypot(share_left(last.order, LEFT) * worst, 2 * abs(last.lost - last.leaked))
        parts = {"cells": cells, "range": 2 * last.leaked, "start": journey.start_error}
        return Outcome(
            "grid", replace(fine, coarse=coarse), parts, max(p.size for p in fine.values), len(fine.times)
        )

    outcome = refined(run, judge, REFINEMENT ** (1 - journey.sde.dim), tol, budget, 4 - journey.sde.dim)
    return outcome.checked(
        lambda: if_resolved(
            keeps_up(journey, outcome.solution, outcome.error, rng), not lasts[-1].featureless
        ),
        budget,
    )
