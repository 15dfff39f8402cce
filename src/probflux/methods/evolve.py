"""`evolve`: choose a method, solve, and report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from probflux.arrays import float64
from probflux.errors import ModelError
from probflux.estimation.course import Course
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.grid import MOST_AXES
from probflux.methods import moments
from probflux.methods.checkpoint import Checkpoint
from probflux.methods.flow import evolve as flow
from probflux.methods.grid import evolve as grid
from probflux.methods.journey import Journey, require_time, start_of
from probflux.methods.request import Method, Outcome, Request
from probflux.methods.score import evolve as score
from probflux.methods.score.many import MANY
from probflux.model.initial import is_of_gaussians
from probflux.model.sde import SDE
from probflux.results.evolution import Evolution
from probflux.results.report import Report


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
    request = Request(sde, tol, method, seed, max_seconds)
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
    journey = Journey.of(sde, start_of(sde, initial), float(t_end), tol)

    def evolution(outcome: Outcome, report: Report) -> Evolution:
        return Evolution(sde.names, report, journey.first, outcome.solution, sde)

    with Budget(max_seconds, tol, progress) as budget:
        saver, rng = Checkpoint(checkpoint, Evolution, evolution, request, budget), request.rng
        course = earlier.course if (earlier := saver.earlier or start) else None
        gridless = sde.dim > MOST_AXES
        methods = {
            "grid": Method(lambda: grid.solve(journey, tol, rng(), budget), MOST_AXES, share=0.5),
            "moments": Method(
                lambda: moments.solve(journey, tol, rng(), budget),
                automatic=gridless and is_of_gaussians(journey.law),
                share=0.5,
            ),
            "score": Method(
                lambda: score.solve(journey, tol, course, saver.keep, rng(), budget),
                MANY - 1,
                finest=0 if gridless else 2e-3,
            ),
            "flow": Method(lambda: flow.solve(journey, tol, order or 0, optimizer, rng(), budget), 10, False),
        }
        return saver.finish(request.solve(methods, budget, Course.distance))
