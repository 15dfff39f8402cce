"""The public call `steady`, which finds a model's steady density."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probflux.api.checkpoint import Checkpoint
from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.api.steady_states import only_state
from probflux.errors import ModelError
from probflux.numerics.adam import Adam
from probflux.numerics.calls import float64
from probflux.problems import SteadyProblem
from probflux.results.density import Density
from probflux.sde import SDE
from probflux.solvers.report import Report
from probflux.solvers.score.options import PaperRecipe
from probflux.solvers.solver import Solution


@float64
def steady(
    sde: SDE,
    tol: float = DEFAULT_TOL,
    method: str = "auto",
    seed: int = 0,
    *,
    initial: Any = None,
    variables: Sequence[str] | None = None,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
    start: Density | None = None,
    checkpoint: str | Path | None = None,
    network: Any = None,
    optimizer: Adam | None = None,
    constant: str = "importance",
    constant_points: int = 20_000,
) -> Density:
    """Return the steady density of `sde`, to an L1 error of `tol`.

    If `tol` is missed, or `max_seconds` runs out first, this raises `NotConverged` with the best result. If
    the model has no steady density, it raises `NoSteadyState`. So it does if a mean-field model has several,
    unless it is given `initial`, a start that picks the one that it reaches.

    `variables` names those whose density is wanted, and `tol` then applies to theirs alone. One to three are
    far easier to find than all of many.

    `method` is "quadrature", "grid", "score", "spectral" or "paths"; "auto" tries those that suit the model.
    `seed` fixes the random numbers, and `progress` shows a bar on a terminal. `start` is an earlier result,
    of this model or one like it, whose network or mesh is a first guess. `checkpoint` is a `.pflux` file that
    keeps the best result so far, and from which the same call resumes.

    The last four options give the score-loss paper's recipe. `network` is a `TensorNetwork`, a
    `SoftplusNetwork`, or an equinox module from a standardised point to a log-density. `optimizer` is an
    `Adam`; left out, it is Gauss-Newton, or `Adam()` for a large network. `constant` says how to normalise:
    by "importance" sampling over the whole space or, over the simulated points' box, by "quadrature" (for a
    tensor network) or "uniform" sampling (on `constant_points` points).
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    recipe = PaperRecipe(network, optimizer, constant, constant_points)
    if not isinstance(start, Density | None):
        raise ModelError("start must be an earlier Density")
    if recipe.stated:
        if method not in ("auto", "score"):
            raise ModelError("network, optimizer and constant are options of the score method")
        request = replace(request, method="score")
    names, axes = request.wanted(variables)
    if sde.generator.interacts:
        state = only_state(request, initial)
        return state if names == sde.names else state.marginal(*names)
    if initial is not None:
        raise ModelError(
            "initial picks among the steady states of a model with a mean(...), and this has none"
        )
    problem = SteadyProblem(sde.generator, axes=axes)
    saved = None if checkpoint is None else Checkpoint(checkpoint, Density, sde, names)
    earlier = saved.earlier if saved and saved.earlier else start

    def density(solution: Solution, report: Report) -> Density:
        solved = names if solution.axes else sde.names
        whole = Density(
            solved, report, solved, solution.value, sde, mass=solution.mass, wall_rates=solution.wall_rates
        )
        return whole if solved == names else whole.marginal(*names)

    return request.run(problem, density, saved, earlier and earlier.distribution, recipe)
