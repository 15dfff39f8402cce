"""`evolve`: choose a method, solve, and report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from probflux.api.checkpoint import Checkpoint
from probflux.api.request import Request
from probflux.arguments import require_time
from probflux.distributions.transient import TransientSolution
from probflux.errors import ModelError
from probflux.numerics.adam import Adam
from probflux.numerics.calls import float64
from probflux.problems import InitialValueProblem
from probflux.results.evolution import Evolution
from probflux.sde import SDE
from probflux.solvers.flow.evolve import FlowOptions
from probflux.solvers.report import Report


@float64
def evolve(
    sde: SDE,
    t_end: float,
    initial: Any = None,
    tol: float = 0.01,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = 600.0,
    progress: bool = True,
    start: Evolution | None = None,
    checkpoint: str | Path | None = None,
    order: int | None = None,
    optimizer: Adam | None = None,
) -> Evolution:
    """The density of `sde` at all times up to `t_end`, to a worst L1 error of `tol`.

    `initial` replaces the model's own start. From a point, the times from `t_end`/100 on are served.
    `method` is "grid", "moments", "score" or "flow".
    Raises `NotConverged`, with the best result, if `tol` is missed.

    `start` is an earlier result of the score method to refine. `checkpoint` is a file that keeps its
    finished windows, and from which a solve resumes.

    The flow method takes the Sobolev `order` of its loss (0, 1 or 2), and an `Adam` as `optimizer`
    to train by adjoint gradients in place of Gauss-Newton.
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    if initial is not None and checkpoint is not None:  # so that the file says whose work it holds
        request = replace(request, sde=(sde := sde.starting_from(initial)))
    require_time(t_end)
    if (
        order not in (None, 0, 1, 2)
        or not isinstance(optimizer, Adam | None)
        or not isinstance(start, Evolution | None)
    ):
        raise ModelError("order must be 0, 1 or 2; optimizer an Adam(...); and start an earlier Evolution")
    if order is not None or optimizer is not None:
        if method not in ("auto", "flow"):
            raise ModelError('order and optimizer are options of method="flow"')
        request = replace(request, method="flow")
    problem = InitialValueProblem.of(sde.generator, sde.start(initial), float(t_end), tol)
    saved = None if checkpoint is None else Checkpoint(checkpoint, Evolution, sde)
    earlier = saved.earlier if saved and saved.earlier else start

    def evolution(solution: TransientSolution, report: Report) -> Evolution:
        return Evolution(sde.names, report, problem.first, solution, sde)

    options = FlowOptions(order or 0, optimizer)
    return request.run(problem, evolution, saved, earlier and earlier.solution, options)
