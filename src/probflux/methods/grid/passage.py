"""First passage on a grid: follow the density until it has drained, run away, or settled into wells."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from probflux.arrays import Array
from probflux.deadline import check_deadline
from probflux.errors import NoSteadyState, NotConverged
from probflux.estimation.exits import Exits
from probflux.fitting.budget import Budget
from probflux.grid.axis import Region, volumes
from probflux.grid.march import Moment, march
from probflux.grid.spacing import Profile
from probflux.methods.grid import occupation
from probflux.methods.grid.levels import REFINEMENT, refined, share_left
from probflux.methods.grid.occupation import Occupation
from probflux.methods.journey import Journey
from probflux.methods.request import Outcome
from probflux.model.coefficients import drift_at, noise_at
from probflux.model.domain import ABSORBING, OPEN, STICKY, Face
from probflux.model.ends import unheld_sides
from probflux.model.sde import SDE
from probflux.simulation.attractors import Attractors

DRAINED = 1e-5  # the share of the mean time that is left out
SETTLED = 300  # settling times, after which the wells' own chain takes over from the march
MOST_STEPS = 20_000

Row = tuple[float, Array, Array]  # a time, the exits so far, and their rates


class Run(NamedTuple):
    exits: Exits
    last: Moment
    emptied: Array  # for each trap, whether the density there has fallen far from its peak
    cells: int


def solve(
    journey_to: Callable[[float], Journey],
    region: Region | None,
    found: Attractors,
    remainder: Callable[[Array, float], float],
    tol: float,
    budget: Budget,
) -> tuple[Outcome, bool]:
    """Return the outcome, and whether the model has features that simulated paths would step over.

    `journey_to` gives the start for a tolerance. `remainder` gives the time that paths may take from some
    places, should the grid fail to weigh them. It is told the time from which that would matter.
    """
    journey = journey_to(tol)
    sde, x = journey.sde, journey.law.draw(1024, np.random.default_rng(0))
    ways = [2 * axis + side for axis, side in sde.domain.faces(ABSORBING)] + [-1] * (region is not None)
    endless, weighed, runs = _may_never_end(sde, x, region), None, list[Run]()
    dead_ends = _dead_ends(sde, x, region)
    if len(found.points) and not (sde.time_dependent or sde.domain.faces(STICKY) or endless):
        try:
            with budget.limited(0.7):
                # The chance of climbing into a well is very sensitive to the start.
                early = journey_to(tol / 100)
                marches = partial(march, sde, early.law, early.begin, np.inf, region=region)
                weighed = occupation.solve(
                    sde, lambda level: next(marches(level)), x, found, region, tol, budget
                )
        except NoSteadyState:
            endless = True
        except NotConverged:
            check_deadline()
    known: Occupation | None = weighed.solution if weighed else None
    settled = SETTLED * known.wells.settling_time(known.masses) if known else np.inf

    def run(resolution: float) -> Run:
        rows, cells, usual, usual_share, peaks = list[Row](), 0, None, 0.0, 0.0
        for now in march(sde, journey.law, journey.begin, np.inf, resolution, region):
            budget.stage(f"t = {now.t:.3g}, {now.mass:.1%} left")
            if not rows or now.t > rows[-1][0]:
                rows.append((now.t, now.exits[ways], now.rates[ways]))
            cells, rate, left = max(cells, now.p.size), now.rates.sum(), _living(now, dead_ends)
            trapped = now.p[tuple(axis.cells_of(x) for axis, x in zip(now.mesh, found.traps.T, strict=True))]
            peaks = np.maximum(peaks, trapped)
            # A remainder that is slow to leave counts by the time that it would take.
            stay = now.t if known else max(now.t, left / (abs(rate) + 1e-300))
            if now.t > settled or (left < DRAINED and left * stay < DRAINED * now.lifetime):
                mean = np.inf if endless or left < now.mass / 2 else now.lifetime
                break
            places = _extents(now)
            if rate * now.t > 1e-6:
                usual, usual_share = places, now.mass * now.t
            elif (
                usual is not None
                and not known
                and now.mass * now.t > usual_share
                and _has_run_away(sde, region, places, usual)
            ):
                mean = np.inf
                break
            if (
                len(rows) > MOST_STEPS
                or now.t > 1e60
                or now.lost > 0.5
                or (len(rows) > 200 and not budget.on_time())
            ):
                raise NotConverged(_unfinished(now))
        times, shares, rates = map(
            np.array, zip(*(_with_tail(rows, left, known, ways) if known else rows), strict=True)
        )
        moments = (float(known.mean), float(known.mean_square)) if known else (float(mean), None)
        runs.append(Run(Exits(times, shares, rates, *moments), now, trapped < peaks / 100, cells))
        return runs[-1]

    def judge(fine: Run, coarse: Run) -> Outcome:
        # A region's edge falls anywhere in a cell, so the order is low and uneven.
        change = share_left(1 if region else fine.last.order, 1.0) * fine.exits.distance(coarse.exits)
        if known:  # the march and the wells' chain must tell the same story
            change = max(change, np.abs(fine.exits.shares[-1] - known.shares[ways]).max())
        parts = {"cells": change, "range": 2 * fine.last.lost, "start": journey.start_error}
        parts |= {"wells": weighed.error} if weighed else {}
        return Outcome("grid", fine.exits, parts, fine.cells, len(fine.exits.times))

    outcome = refined(run, judge, REFINEMENT ** (1 - sde.dim), tol, budget, 4 - sde.dim)
    last = runs[-1].last
    if not weighed and np.isfinite(mean := outcome.solution.mean_time):
        # The march has timed the well that its last paths lay in, if that has emptied. Others may not have.
        middle, spread = _extents(last).T
        others = found.traps[(np.abs(found.traps - middle) > 3 * spread).any(1) | ~runs[-1].emptied]
        share = (left := _living(last, dead_ends)) + last.leaked
        # What is left has its time too. The formula is exact for a power law, and safe for a faster fall.
        outcome.error_parts["range"] += (
            left * last.t / max(last.rates.sum() * last.t / (left + 1e-300) - 1, 0.01) / mean
        )
        outcome.error_parts["wells"] = share * remainder(others, tol * mean / share) / mean
    return outcome, not last.featureless


def _extents(now: Moment) -> Array:
    """Return the density's middle and spread along each axis."""
    profiles = (Profile(now.mesh, now.p, i) for i in range(len(now.mesh)))
    return np.array([(profile.middle, profile.spread) for profile in profiles])


def _dead_ends(sde: SDE, x: Array, region: Region | None) -> list[Face]:
    """Return the sticky walls along which no exit lies. Paths that die out at one of those never end."""
    reach = np.outer([-1, 1], np.geomspace(1e-3, 1e15, 4000)).reshape(-1, 1)
    lines, walls = sde.domain.fold(np.median(x, 0) + reach * x.std(0)), sde.domain.faces(ABSORBING)
    return [
        (axis, side)
        for axis, side in sde.domain.faces(STICKY)
        if all(other == axis for other, _ in walls)
        and not (
            region and region(np.where(np.eye(sde.dim)[axis], sde.domain.bounds[axis, side], lines)).any()
        )
    ]


def _living(now: Moment, dead_ends: list[Face]) -> float:
    """Return the mass that may yet exit."""
    if not dead_ends:
        return float(abs(now.mass))
    masses = now.p * volumes(now.mesh)
    for axis, side in dead_ends:
        np.moveaxis(masses, axis, 0)[-side] *= now.mesh[axis].ends[side] != STICKY
    return float(abs(masses.sum()))


def _with_tail(rows: list[Row], left: float, known: Occupation, ways: list[int]) -> list[Row]:
    """Carry the exits on, by the chain of the wells, from where the march stopped with the share `left`."""
    (last, shares, _), tail = rows[-1], []
    for t, own, exits, rates in known.wells.decay(known.masses):
        if t > 1.05 * last and own < left:
            tail.append((t, exits[ways], rates[ways]))
        if t > last and own * max(t / known.mean, t**2 / known.mean_square) < DRAINED:
            break
    if not tail or not (missing := tail[-1][1] - tail[0][1]).sum() > 0:
        return rows
    # Mass that the march has mislaid would pass for paths that never end.
    factor = (1 - abs(left)) / shares.sum() if shares.sum() > 0.5 else 1.0
    rows = [(t, factor * exits, factor * rates) for t, exits, rates in rows]
    final = factor * shares + missing / missing.sum() * abs(left)
    return rows + [
        (t, np.maximum(final - (tail[-1][1] - exits), rows[-1][1]), rates) for t, exits, rates in tail
    ]


def _may_never_end(sde: SDE, x: Array, region: Region | None) -> bool:
    """In one variable, whether paths can get to a side that does not send them back, however rarely."""
    if sde.dim > 1 or sde.time_dependent:
        return False
    centre, reach = np.median(x), np.geomspace(1e-3, 1e15, 4000) * (width := x.std())
    rays = [centre + (2 * side - 1) * reach for side in unheld_sides(sde, centre, max(width, abs(centre)))]
    rays += [np.linspace(centre, sde.domain.bounds[face], 4000) for face in sde.domain.faces(STICKY)]
    return any(not (region and region(ray[:, None]).any()) for ray in rays)


def _has_run_away(sde: SDE, region: Region | None, places: Array, usual: Array) -> bool:
    """Whether the survivors, since exits died down, have gone far along an open axis with nothing ahead."""
    shift = places[:, 0] - usual[:, 0]
    far = (np.abs(shift) > 10 * usual[:, 1]) | (places[:, 1] > 4 * usual[:, 1])
    open_ahead = [ends[int(step > 0)] == OPEN for ends, step in zip(sde.domain.ends, shift, strict=True)]
    ahead = places[:, 0] + np.geomspace(1, 1e9, 400)[:, None] * shift * far * open_ahead
    if sde.time_dependent or not (far & open_ahead).any() or (region and region(ahead).any()):
        return False
    # A drift that turns back, and beats diffusion, would return them.
    way = (ahead - usual[:, 0]) * far * open_ahead
    way = way / (way**2 / places[:, 1] ** 2).sum(1, keepdims=True) / places[:, 1] ** 2
    drift, noise = (way * drift_at(sde, ahead)).sum(1), np.einsum("ni,nij->nj", way, noise_at(sde, ahead))
    return not (-2 * drift > 1.01 * (noise**2).sum(1)).any()


def _unfinished(now: Moment) -> str:
    return (
        f"by t = {now.t:.3g} only {now.exits.sum():.2%} of the paths had ended. The rest never end, "
        "or too rarely to compute. Allow more time, or move the boundary nearer"
    )
