"""Choosing the solvers for a problem, and running them until one is good enough."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.errors import ModelError, NotConverged, unknown
from probflux.numerics.budget import Budget
from probflux.problems import Problem
from probflux.solvers.report import BELIEVABLE, Report
from probflux.solvers.solver import HOPELESS, Context, GaveWay, NotApplicable, Solution, Solver
from probflux.solvers.table import SOLVERS

SAFE = 0.8  # the share of `tol` under which the estimate must lie, since it can be a little low
REMNANT = 0.1  # of the time so far. With an answer in hand, less than this is not worth another solver
DEEP_SECONDS = 30  # for a solve that a question about the tails sets off
MOST_GAP = 2  # two answers conflict if they differ by over this many times the sum of their errors


class Answer(NamedTuple):
    """A solution, and the solver that found it."""

    solver: Solver
    solution: Solution


def named(kind: type[Problem], method: str, table: Sequence[Solver] = SOLVERS) -> list[Solver]:
    """Return the solvers for one kind of problem that `method` names: one of them, or all for "auto"."""
    solvers = {solver.name: solver for solver in table if kind in solver.methods}
    if not isinstance(method, str) or method not in ("auto", *solvers):
        raise ModelError(unknown("method", method, ["auto", *solvers]))
    return [solver for name, solver in solvers.items() if method in ("auto", name)]


def choose(problem: Problem, method: str, table: Sequence[Solver] = SOLVERS) -> list[Solver]:
    """Return the solvers to try on a problem, in order. If none serves it, a `ModelError` says why."""
    chosen, reasons = [], []
    for solver in named(type(problem), method, table):
        own = solver.methods[type(problem)]
        if objection := own.objection(problem):
            reasons.append(f"the {solver.name} method {objection}")
        elif method != "auto" or own.automatic(problem):
            chosen.append(solver)
    if not chosen:
        raise ModelError("; ".join(reasons) + '. Use method="auto"' * (method != "auto"))
    places: dict[str, float] = {solver.name: place for place, solver in enumerate(table)}
    return sorted(
        chosen, key=lambda own: places.get(own.methods[type(problem)].after, places[own.name] - 0.5)
    )


def solve(problem: Problem, solvers: Sequence[Solver], context_for: Callable[[Solver], Context]) -> Answer:
    """Run the solvers in turn, until one is safely under `tol` or time is up, and return the best answer.

    A `ModelError` from the first solver that applies is raised at once, since the model itself is at fault.
    Other failures pass the problem on, and one is raised only if no solver gives an answer. A solver that
    gives way goes to the back of the queue.
    """
    best: Answer | None = None
    misses: list[Exception] = []
    queue = deque((solver, True) for solver in solvers)  # each with whether this is its first turn
    while queue:
        solver, first_turn = queue.popleft()
        method = solver.methods[type(problem)]
        context = replace(context_for(solver), impatient=first_turn and bool(queue))
        budget = context.budget
        budget.prefix *= budget.interrupted  # an earlier solver's is no longer true
        enough = max(SAFE * context.tol, method.good_enough(problem))
        if best and best.solution.agrees and best.solution.error <= enough:
            continue
        try:
            with budget.enforced(), budget.limited(method.share if queue else 1):
                found = Answer(solver, method.solve(problem, context))
                best = _better(best, found) if best else found
        except GaveWay:
            queue.append((solver, False))
            continue
        except (NotConverged, ModelError) as miss:
            first = not best and all(isinstance(other, NotApplicable) for other in misses)
            if isinstance(miss, ModelError) and first:
                raise
            misses.append(miss)
        if not budget.on_time(REMNANT * budget.elapsed * bool(best)) and (
            best or not isinstance(misses[-1], NotApplicable)
        ):
            break
    if best is None:  # the first failure of a solver that applied says the most
        raise min(misses, key=lambda miss: isinstance(miss, NotApplicable))
    return best


def solve_deeply(problem: Problem, report: Report) -> Solution | None:
    """Solve again, with more care for the tails, if the method that a report names can and succeeds."""
    [solver] = named(type(problem), report.method)
    deep, budget = solver.methods[type(problem)].deep, Budget(DEEP_SECONDS, report.tol, progress=False)
    with suppress(NotConverged), budget.enforced():
        found = deep and deep(problem, Context(report.tol, np.random.default_rng(report.seed), budget))
        return found if found and found.agrees and found.error < report.tol else None
    return None


def _better(one: Answer, other: Answer) -> Answer:
    """Return the better of two answers. If both look sound and yet conflict, their gap counts as error."""

    def rank(answer: Answer) -> tuple[bool, bool, float]:
        return answer.solution.error >= HOPELESS, not answer.solution.agrees, answer.solution.error

    (solver, best), (_, rest) = sorted((one, other), key=rank)
    sound = rest.agrees and rest.error < BELIEVABLE and rest.axes == best.axes
    if sound and (gap := best.value.distance(rest.value)) > MOST_GAP * (best.error + rest.error):
        best = best.with_errors(methods=gap)
    return Answer(solver, best)
