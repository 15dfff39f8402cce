"""`first_passage`: choose a method, solve, and report."""

from collections.abc import Callable
from typing import Any

from probflux.api.request import Request
from probflux.distributions.exit_times import ExitSolution
from probflux.numerics.arrays import Array
from probflux.numerics.calls import float64
from probflux.problems import ExitProblem
from probflux.results.passage import Passage
from probflux.sde import SDE
from probflux.solvers.report import Report


@float64
def first_passage(
    sde: SDE,
    initial: Any = None,
    until: str | Callable[[Array], Any] | None = None,
    tol: float = 0.01,
    seed: int = 0,
    *,
    method: str = "auto",
    max_seconds: float = 600.0,
    progress: bool = True,
) -> Passage:
    """When paths first meet an absorbing wall, or a region such as `until="x^2 + y^2 > 1"`.

    `tol` bounds the mean time's relative error and the probabilities' absolute error. `method` is "grid"
    or "paths". Raises `NotConverged`, with the best result, if `tol` is missed.
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    problem = ExitProblem.of(sde.generator, sde.start(initial), until)

    def passage(exits: ExitSolution, report: Report) -> Passage:
        return Passage(
            sde.names, report, problem.exits, exits, until if isinstance(until, str) else None, sde
        )

    return request.run(problem, passage)
