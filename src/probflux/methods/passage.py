"""`first_passage`: choose a method, solve, and report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from probflux.arrays import Array, float64
from probflux.errors import ModelError
from probflux.fitting.budget import Budget
from probflux.grid import MOST_AXES
from probflux.methods.cross_check import ends_alike
from probflux.methods.grid import passage as grid
from probflux.methods.journey import Journey, start_of
from probflux.methods.paths import passage as paths
from probflux.methods.request import Method, Outcome, Request
from probflux.model.domain import ABSORBING, SIDES
from probflux.model.observable import margin_field, observable
from probflux.model.sde import SDE
from probflux.model.start import OUTSIDE, confined
from probflux.results.passage import Passage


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
    request, law = Request(sde, tol, method, seed, max_seconds), start_of(sde, initial)
    walls = [f"{sde.names[axis]}.{SIDES[side]}" for axis, side in sde.domain.faces(ABSORBING)]
    if until is None and not walls:
        raise ModelError(
            f"nothing ends a path: make a wall absorbing, or give an until such as {sde.names[0]} > 1"
        )
    region = None
    if until is not None:
        x = confined(law, sde.domain).draw(4096, np.random.default_rng(0))
        inside = observable(until, sde.names, sde, True, x[0])

        def region(x: Array) -> Array:
            return inside(sde.domain.wrap(x)) > 0

        if region(x).mean() > OUTSIDE:
            raise ModelError(
                f"{region(x).mean():.1%} of the start lies in the region already. Move it outside"
            )

    with Budget(max_seconds, tol, progress) as budget:
        start, rng = confined(law, sde.domain), request.rng()

        def by_grid() -> Outcome:
            found = grid.solve(Journey.of(sde, law, np.inf, tol, region), region, tol, budget)
            if callable(until):  # paths need a distance to the region, which only text gives
                return found
            budget.stage("checking against simulation")
            return replace(
                found,
                check=ends_alike(sde, start, margin_field(until, sde), found.solution, found.error, rng),
            )

        solvers = {
            "grid": Method(by_grid, MOST_AXES, share=0.5),
            "paths": Method(lambda: paths.solve(sde, start, until, tol, rng, budget), finest=2e-3),
        }
        outcome = request.solve(solvers, budget)
    text, names = until if isinstance(until, str) else None, (*walls, *["until"] * (until is not None))
    passage = Passage(sde.names, request.report(outcome, budget), names, outcome.solution, text, sde)
    return request.deliver(passage, budget)
