"""`first_passage`: choose a method, solve, and report."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from probflux.arrays import Array, float64
from probflux.errors import ModelError
from probflux.estimation.exits import Exits
from probflux.fitting.budget import Budget
from probflux.grid import MOST_AXES
from probflux.methods.cross_check import ends_alike, if_resolved
from probflux.methods.grid import passage as grid
from probflux.methods.journey import Journey, start_of
from probflux.methods.paths import passage as paths
from probflux.methods.request import Method, Outcome, Request
from probflux.model.coefficients import drift_at, noise_at
from probflux.model.domain import ABSORBING, SIDES
from probflux.model.ends import with_sticky_walls
from probflux.model.observable import margin_field, observable
from probflux.model.sde import SDE
from probflux.model.start import OUTSIDE, confined, share_outside
from probflux.results.passage import Passage
from probflux.results.report import Check
from probflux.simulation.attractors import Attractors, find_attractors
from probflux.simulation.traps import longest_stay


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
        start, rng, margin = confined(law, sde.domain), request.rng(), None if callable(until) else until

        marked = with_sticky_walls(sde, start.draw(256, rng), np.inf)

        @cache
        def attractors() -> Attractors:
            budget.stage("looking for wells")
            x = start.draw(256, rng)
            return find_attractors(sde, np.median(x, 0), _reach(sde, x, region), rng, region)

        def remainder(places: Array, enough: float) -> float:
            if callable(until):  # paths need a distance to the region, which only text gives
                return np.inf if len(places) and len(attractors().points) else 0.0
            return longest_stay(marked, margin_field(margin, sde), places, enough, rng, budget.on_time)

        def by_grid() -> Outcome:
            journey_to = partial(Journey.of, sde, law, np.inf, region=region)
            found, rough = grid.solve(journey_to, region, attractors(), remainder, tol, budget)
            if callable(until):
                return found

            def check() -> Check | None:
                field = margin_field(margin, sde)
                return if_resolved(ends_alike(marked, start, field, found.solution, found.error, rng), rough)

            return found.checked(check, budget)

        def by_paths() -> Outcome:
            found = paths.solve(
                marked, start, until, partial(remainder, attractors().traps), tol, rng, budget
            )
            found.error_parts["start"] = share_outside(law, sde.domain)
            return found

        solvers = {"grid": Method(by_grid, MOST_AXES, share=0.5), "paths": Method(by_paths, finest=2e-3)}
        outcome = request.solve(solvers, budget, Exits.distance)
    text, names = until if isinstance(until, str) else None, (*walls, *["until"] * (until is not None))
    passage = Passage(sde.names, request.report(outcome, budget), names, outcome.solution, text, sde)
    return request.deliver(passage, budget)


def _reach(sde: SDE, x: Array, region: Callable[[Array], Array] | None) -> Array:
    """A length for each variable, in any units: how far it is from the start `x` to the nearest way out.

    A variable that has none gets the distance over which its drift or noise first changes by half.
    """
    centre, distances = np.median(x, 0), np.outer(np.geomspace(1e-40, 1e40, 321), [-1, 1]).ravel()
    lengths = []
    for axis in np.eye(sde.dim):
        far = centre + distances[:, None] * axis
        with np.errstate(all="ignore"):
            terms = np.hstack([drift_at(sde, far), noise_at(sde, far).reshape(len(far), -1)])
            changed = (
                (np.abs(terms - terms[0]) > np.abs(terms[0]) / 2)
                & (np.abs(terms[0]) > 1e4 * np.abs(terms[1] - terms[0]))
            ).any(1)
        out = ~sde.domain.contains(far) | (region(far) if region else False)
        lengths.append(np.abs(distances[out if out.any() else changed]).min(initial=np.inf))
    known = np.isfinite(lengths)
    return np.where(known, lengths, np.max(lengths, where=known, initial=0) or 1.0) / 4 + x.std(0)
