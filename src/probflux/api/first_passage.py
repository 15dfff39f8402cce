"""The public call `first_passage`, which finds when and where a model's paths end."""

from collections.abc import Callable
from typing import Any

from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.numerics.arrays import Array
from probflux.numerics.calls import float64
from probflux.problems import ExitProblem
from probflux.results.passage import Passage
from probflux.sde import SDE
from probflux.solvers.report import Report
from probflux.solvers.solver import Solution


@float64
def first_passage(
    sde: SDE,
    initial: Any = None,
    until: str | Callable[[Array], Any] | None = None,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    *,
    method: str = "auto",
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> Passage:
    """Return when and where the paths of `sde` first meet an absorbing wall, or the region `until`.

    `until` is a condition such as "x^2 + y^2 > 1" or, for the grid only, a boolean function of one point.
    `initial` is the distribution at t = 0, in place of the model's own.

    `tol` bounds the mean time's relative error and the probabilities' absolute error. If it is missed, or
    `max_seconds` runs out first, this raises `NotConverged` with the best result. `method` is "quadrature",
    "grid", "paths" or "auto". `seed` fixes the random numbers, and `progress` shows a bar on a terminal.
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    problem = ExitProblem.of(sde.generator, sde.start(initial), until)

    def passage(solution: Solution, report: Report) -> Passage:
        condition = until if isinstance(until, str) else None
        return Passage(sde.names, report, problem.exits, solution.value, condition, sde)

    return request.run(problem, passage)
