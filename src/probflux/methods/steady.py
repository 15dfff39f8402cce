"""`steady`: choose a method, solve, and report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from probflux.arrays import float64
from probflux.errors import ModelError
from probflux.estimation.shape import Shape
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.grid import MOST_AXES
from probflux.methods import quadrature
from probflux.methods.checkpoint import Checkpoint
from probflux.methods.grid import steady as grid
from probflux.methods.paths import steady as paths
from probflux.methods.request import Method, Outcome, Request
from probflux.methods.score import steady as score
from probflux.methods.score.recipe import Recipe
from probflux.model.sde import SDE
from probflux.results.density import Density
from probflux.results.report import Report

METHODS = ("quadrature", "grid", "score", "paths")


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
    request = Request(sde, tol, method, seed, max_seconds)
    recipe = Recipe(network, optimizer, constant, constant_points)
    if sde.time_dependent:
        raise ModelError("the model depends on t, so it has no steady state. Remove t, or use evolve")
    if not isinstance(start, Density | None):
        raise ModelError("start must be an earlier Density")
    if recipe.stated:
        if method not in ("auto", "score"):
            raise ModelError("network, optimizer and constant are options of the score method")
        request = replace(request, method="score")

    def density(outcome: Outcome, report: Report) -> Density:
        return Density(sde.names, report, sde.names, outcome.solution, sde)

    with Budget(max_seconds, tol, progress) as budget:
        saver, rng = Checkpoint(checkpoint, Density, density, request, budget), request.rng
        shape = earlier.shape if (earlier := saver.earlier or start) else None
        methods = {
            "quadrature": Method(lambda: quadrature.solve(sde, tol, rng(), budget), 1),
            "grid": Method(
                lambda: grid.solve(sde, tol, rng(), budget),
                MOST_AXES,
                finest=2e-3 * (sde.dim == 1),
                share=0.5,
            ),
            "score": Method(
                lambda: score.solve(sde, tol, recipe, shape, saver.keep, rng(), budget), finest=2e-3
            ),
            "paths": Method(
                lambda: paths.solve(sde, tol, rng(), budget), 4, not sde.domain.bounded, finest=0.04
            ),
        }
        return saver.finish(request.solve(methods, budget, Shape.distance))
