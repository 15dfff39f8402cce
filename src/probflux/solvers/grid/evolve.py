"""An evolution on a grid."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.solvers.grid.evolution import GridEvolution
from probflux.solvers.grid.march import GridState, march
from probflux.solvers.grid.richardson import REFINEMENT, refine_mesh, share_left
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_evolution, if_resolved

MOST_NUMBERS = 10**8
COMPARISONS = 24
LEFT = 0.33  # the share of the change on refining that is taken to be left: a quarter, at fourth order


class Run(NamedTuple):
    snapshots: GridEvolution
    last: GridState


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    tol, rng, budget = context.tol, context.rng, context.budget
    lasts: list[GridState] = []

    def run(resolution: float) -> Run:
        moments, numbers = [], 0
        for moment in march(problem.generator, problem.law, problem.begin, problem.end, resolution):
            budget.stage(f"t = {moment.t:.3g}")
            moments.append(moment)
            moments = moments[-4:] if moment.t < problem.first else moments
            numbers += moment.p.size
            if numbers > MOST_NUMBERS or (len(moments) > 100 and not budget.on_time()):
                cause = "time" if numbers <= MOST_NUMBERS else "memory"
                raise NotConverged(
                    f"the grid ran out of {cause} at t = {moment.t:.3g}. Ask for a shorter time"
                )
        lasts.append(moment)
        return Run(GridEvolution.of(problem.generator.domain, moments), moment)

    def judge(finer: Run, before: Run) -> Solution:
        (fine, last), coarse = finer, before.snapshots
        between = (fine.times[1:] + fine.times[:-1]) / 2
        served = np.r_[problem.first, between[between > problem.first], problem.end]
        worst = 0.0
        for t in served[np.unique(np.linspace(0, len(served) - 1, COMPARISONS).round().astype(int))]:
            (table, mass), (other, other_mass) = fine.table(t), coarse.table(t)
            worst = max(worst, table.distance(other, mass, other_mass))
        cells = np.hypot(share_left(last.order, LEFT) * worst, 2 * abs(last.lost - last.leaked))
        errors = ErrorBudget(cells=cells, range=2 * last.leaked, start=problem.start_error)
        return Solution(
            replace(fine, coarse=coarse), errors, max(p.size for p in fine.values), len(fine.times)
        )

    solution = refine_mesh(
        run, judge, REFINEMENT ** (1 - problem.generator.dim), tol, budget, 4 - problem.generator.dim
    )
    return solution.checked(
        lambda: if_resolved(
            check_evolution(problem, solution.value, solution.error, rng), not lasts[-1].featureless
        ),
        budget,
    )
