"""The public call `evolve`, which finds a model's density over time."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probflux.api.checkpoint import Checkpoint
from probflux.api.first_passage import first_passage
from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.arguments import require_time
from probflux.distributions.between_walls import BetweenWalls
from probflux.distributions.transient import WholeOfMarginal
from probflux.errors import ModelError
from probflux.model.terms.moving_walls import MovingWalls
from probflux.model.terms.walls import AbsorbingWall
from probflux.model.wall_frame import narrowest_share
from probflux.numerics.adam import Adam
from probflux.numerics.calls import float64
from probflux.problems import InitialValueProblem
from probflux.results.evolution import Evolution
from probflux.sde import SDE
from probflux.solvers.flow.options import FlowOptions
from probflux.solvers.report import Report
from probflux.solvers.solver import Solution

CLOSED_IN = 0.3  # of the walls' first distance, from which the mass may soon be too small to follow
DRAINED_DIVISOR = 30  # a mass under `tol` over this then counts as none


@float64
def evolve(
    sde: SDE,
    t_end: float,
    initial: Any = None,
    tol: float = DEFAULT_TOL,
    method: str = "auto",
    seed: int = 0,
    *,
    variables: Sequence[str] | None = None,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
    start: Evolution | None = None,
    checkpoint: str | Path | None = None,
    order: int | None = None,
    optimizer: Adam | None = None,
) -> Evolution:
    """Return the density of `sde` at all times up to `t_end`, to an L1 error of `tol` at the worst time.

    If `tol` is missed, or `max_seconds` runs out first, this raises `NotConverged` with the best result.

    `initial` is the distribution at t = 0, in place of the model's own. From a point, the result covers the
    times from `t_end`/100 on. `variables` names those whose density is wanted, and `tol` then applies to
    theirs alone. `method` is "grid", "moments", "spectral", "score", "paths" or "flow"; "auto" tries those
    that suit the model, but for the last. `seed` fixes the random numbers, and `progress` shows a bar on a
    terminal.

    `start` is an earlier result of the score method to refine. `checkpoint` is a `.pflux` file that keeps
    that method's finished windows of time, and from which the same call resumes.

    `order` and `optimizer` select the flow method. `order` is the number of derivatives in its loss: 0 (the
    default), 1 or 2. `optimizer` is an `Adam`, to train by adjoint gradients in place of Gauss-Newton.
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    if initial is not None and checkpoint is not None:  # so that the file says whose work it holds
        sde = sde.starting_from(initial)
        request = replace(request, sde=sde)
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
    names, axes = request.wanted(variables)
    end, walls = _last_living_time(request, initial, float(t_end)), sde.generator.terms(MovingWalls)
    problem = InitialValueProblem.of(sde.generator, sde.start(initial), end, tol)
    problem = replace(
        problem, axes=axes, start_error=problem.start_error + (end < t_end) * tol / DRAINED_DIVISOR
    )
    saved = None if checkpoint is None else Checkpoint(checkpoint, Evolution, sde, names)
    earlier = saved.earlier if saved and saved.earlier else start

    def evolution(solution: Solution, report: Report) -> Evolution:
        own = solution.value
        if walls:
            own = BetweenWalls(own, walls[0], solution.axes or tuple(range(sde.dim)), sde.dim, float(t_end))
        if not (solution.axes or names == sde.names):
            own = WholeOfMarginal(own, sde.names)
        return Evolution(names, report, problem.first, own, sde)

    guess = earlier and earlier.solution
    guess = guess.whole if isinstance(guess, WholeOfMarginal) else guess
    guess = guess.inner if isinstance(guess, BetweenWalls) else guess
    return request.run(problem, evolution, saved, guess, FlowOptions(order or 0, optimizer))


def _last_living_time(request: Request, initial: Any, t_end: float) -> float:
    """Return `t_end`, or the earlier time by which walls that close in have ended all but every path."""
    sde, tol = request.sde, request.tol
    if narrowest_share(sde.generator, t_end) > CLOSED_IN or not sde.generator.terms(AbsorbingWall):
        return t_end
    passage = first_passage(
        sde, initial, tol=tol, seed=request.seed, max_seconds=request.max_seconds, progress=False
    )
    ended = passage.probability()
    return t_end if ended < 1 - tol else min(t_end, float(passage.ppf(ended * (1 - tol / DRAINED_DIVISOR))))
