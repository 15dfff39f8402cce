"""The grid's answer to an initial value problem."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.population import seeing_law
from probflux.model.terms.events import Jump
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.solvers.grid.evolution import GridEvolution
from probflux.solvers.grid.march import GridState, march
from probflux.solvers.grid.richardson import FIRST_MARCH, MARCHES, error_share, refine_mesh
from probflux.solvers.mesh.balance import unless_rough
from probflux.solvers.report import Balance
from probflux.solvers.solver import Context, Solution

MOST_NUMBERS = 10**8  # in all the steps of one march, which bounds the memory
FEWEST_STEPS = 100  # that a march may take even when time is short
LEAD_IN = 4  # steps that are kept from before the first time served, for interpolation
COMPARISONS = 10  # times at which two marches are compared
CHANGING_COMPARISONS = (400, 40)  # the same, by dimension, for a model that may be abrupt at any step
ERROR_SHARE = 0.33  # of the change on refining. At fourth order a quarter would be left


class Run(NamedTuple):
    """One march: its solution, and its state at the end."""

    evolution: GridEvolution
    last: GridState


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """March on finer and finer meshes until two answers agree, and check the last."""
    dim, budget = problem.generator.dim, context.budget
    featureless = True

    def run(resolution: float) -> Run:
        nonlocal featureless
        found = _run(problem, resolution, budget)
        featureless = found.last.featureless
        return found

    def check() -> Balance | None:
        found = solution.value.balance(problem.generator, solution.error)
        return unless_rough(found, not featureless, problem.generator)

    compare = partial(_compare, problem)
    solution = refine_mesh(
        run,
        compare,
        FIRST_MARCH[dim - 1][bool(problem.begin)],
        context.tol,
        budget,
        lambda: 2 if featureless or problem.generator.terms(Jump) else MARCHES[dim - 1],
    )
    seeing_law(problem.generator, solution.value.density_at(problem.end)[0], problem.end)
    return solution.checked(check, budget)


def _run(problem: InitialValueProblem, resolution: float, budget: Budget) -> Run:
    """March to the end at one resolution, and keep the steps that the result needs."""
    states, numbers = [], 0
    for state in march(problem.generator, problem.law, problem.begin, problem.end, resolution):
        budget.stage(f"t = {state.t:.3g}")
        states.append(state)
        if state.t < problem.first:
            states = states[-LEAD_IN:]
        else:
            numbers += state.p.size
        if numbers > MOST_NUMBERS or (len(states) > FEWEST_STEPS and not budget.on_time()):
            cause = "time" if numbers <= MOST_NUMBERS else "memory"
            raise NotConverged(f"the grid ran out of {cause} at t = {state.t:.3g}. Ask for a shorter time")
    return Run(GridEvolution.of(problem.generator, states), state)


def _compare(problem: InitialValueProblem, finer: Run, coarser: Run) -> Solution:
    """Estimate a march's error from its largest distance to the one before, and the mass that it lost."""
    fine, coarse, last = finer.evolution, coarser.evolution, finer.last
    between = (fine.times[1:] + fine.times[:-1]) / 2  # where interpolation in time is worst
    served = np.r_[problem.first, between[between > problem.first], problem.end]
    worst = 0.0
    for t in served[np.unique(np.linspace(0, len(served) - 1, COMPARISONS).round().astype(int))]:
        (density, mass), (other, other_mass) = fine.density_at(t), coarse.density_at(t)
        worst = max(worst, density.distance(other, mass, other_mass))
    cells = np.hypot(error_share(last.order, ERROR_SHARE) * worst, 2 * abs(last.lost - last.leaked))
    errors = ErrorBudget(cells=cells, range=2 * last.leaked, start=problem.start_error)
    return Solution(replace(fine, coarse=coarse), errors, max(p.size for p in fine.values), len(fine.times))
