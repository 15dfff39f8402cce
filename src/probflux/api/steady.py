"""`steady`: choose a method, solve, and report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from probflux.api.checkpoint import Checkpoint
from probflux.api.request import Request
from probflux.distributions.distribution import Distribution
from probflux.errors import ModelError
from probflux.numerics.adam import Adam
from probflux.numerics.calls import float64
from probflux.problems import SteadyProblem
from probflux.results.density import Density
from probflux.sde import SDE
from probflux.solvers.report import Report
from probflux.solvers.score.recipe import PaperRecipe


@float64
def steady(
    sde: SDE,
    tol: float = 0.01,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = 600.0,
    progress: bool = True,
    start: Density | None = None,
    checkpoint: str | Path | None = None,
    network: Any = None,
    optimizer: Adam | None = None,
    constant: str = "importance",
    constant_points: int = 20_000,
) -> Density:
    """The steady density of `sde`, to an L1 error of `tol`, by "quadrature", "grid", "score" or "paths".

    Raises `NotConverged`, with the best result, if `tol` is missed, and `NoSteadyState` if there is none.

    `start` is an earlier result to refine, of this model or one like it. `checkpoint` is a file that
    keeps the best result so far, and from which a solve resumes.

    The last four options give the score-loss paper's recipe. `network` is a `TensorNetwork`, a
    `SoftplusNetwork`, or an equinox module from a standardised point to a log-density. `optimizer` is an
    `Adam`; left out, it is Gauss-Newton. `constant` is "importance" (over the whole space) or, over the
    simulated points' box, "quadrature" (for a tensor network) or "uniform" (on `constant_points` points).
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    recipe = PaperRecipe(network, optimizer, constant, constant_points)
    if not isinstance(start, Density | None):
        raise ModelError("start must be an earlier Density")
    if recipe.stated:
        if method not in ("auto", "score"):
            raise ModelError("network, optimizer and constant are options of the score method")
        request = replace(request, method="score")
    problem = SteadyProblem(sde.generator)
    saved = None if checkpoint is None else Checkpoint(checkpoint, Density, sde)
    earlier = saved.earlier if saved and saved.earlier else start

    def density(distribution: Distribution, report: Report) -> Density:
        return Density(sde.names, report, sde.names, distribution, sde)

    return request.run(problem, density, saved, earlier and earlier.distribution, recipe)
