"""A steady state in one variable, which is a formula: p = exp(∫μ/D)/D, up to its constant.

The integral is taken over the whole domain, so no well is too far or too deep to be weighed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import logsumexp

from probflux.arrays import Array
from probflux.estimation.extinction import FREE, Extinction
from probflux.estimation.shape import Shape
from probflux.estimation.table import RICHARDSON, Table
from probflux.fitting.budget import Budget
from probflux.grid.axis import Axis, halved
from probflux.methods.cross_check import if_resolved, stays_put
from probflux.methods.grid.ranges import SLOWEST, SLOWEST_AT_WALL
from probflux.methods.request import Declined, Outcome
from probflux.model.checks import require_continuous_noise, require_finite, require_precision
from probflux.model.coefficients import TERMS, values
from probflux.model.domain import STICKY, Domain
from probflux.model.ends import collapse, escape, require_held, require_no_absorption, require_no_extinction
from probflux.model.features import Features, boxes_between, find_features
from probflux.model.sde import SDE
from probflux.simulation.burn_in import origin_of
from probflux.simulation.degeneracy import refuse_repeating

DECADES = 60  # the line is searched from 10⁻⁶⁰ to 10⁶⁰ away from the origin, and from each wall
PER_DECADE, FOR_FUNCTIONS = 4, 256  # first panels. A model of functions is seen only at their samples
DEPTH = 600.0  # e-folds under the heaviest place, to which the density is kept. Numbers end at 745
BULK = 30.0  # the same, for all that an L1 error can show
FLOOR = -900.0  # of log p
STEEPEST = 5.0  # e-folds in a panel or cell
ROUNDING = 1e-13  # of a place: what lies nearer to it can't be told apart
FINEST = 1e-4  # the error of log p that is aimed at, unless `tol` asks for less
MOST_PANELS = 200_000
ROUNDS = 80  # of halving
NO_NOISE = "the noise vanishes inside the domain, so there is no formula for the steady state"
NODES, WEIGHTS = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True)
class Potential:
    """∫μ/D, known at the edges of panels over each of which Gauss's rule is accurate."""

    sde: SDE
    edges: Array
    rises: Array  # over each panel

    @cached_property
    def logs(self) -> Array:
        """log p at each edge, roughly normalised. Sums run outwards from the top, where precision matters."""
        top, log_diffusion = np.abs(self.edges).argmin(), _log_diffusion(self.sde, self.edges)
        for _ in range(2):
            logs = np.r_[-self.rises[:top][::-1].cumsum()[::-1], 0, self.rises[top:].cumsum()] - log_diffusion
            top = (masses := logs[:-1] + np.log(np.diff(self.edges))).argmax()
        return logs - logsumexp(masses)

    @cached_property
    def log_masses(self) -> Array:
        """The mass of each panel, roughly and from above."""
        return np.maximum(self.logs[1:], self.logs[:-1]) + np.log(np.diff(self.edges))

    def above(self, level: float) -> "Potential":
        """Return the stretch from the first panel to the last whose log-mass passes `level`."""
        first, last = np.flatnonzero(self.log_masses > level)[[0, -1]]
        return Potential(self.sde, self.edges[first : last + 2], self.rises[first : last + 1])

    def at(self, x: Array) -> Array:
        """Return log p at any points, levelled off smoothly where no number could hold p."""
        panel = np.clip(np.searchsorted(self.edges, x) - 1, 0, len(self.rises) - 1)
        start = self.edges[panel]
        logs = self.logs[panel] + _integrals(self.sde, start, x)
        logs += _log_diffusion(self.sde, start) - _log_diffusion(self.sde, x)
        return FLOOR + 20 * np.logaddexp((logs - FLOOR) / 20, 0)


def solve(sde: SDE, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    require_no_absorption(sde)
    if sde.domain.periodic[0]:
        raise Declined('quadrature does not serve a periodic variable. Use method="auto"')
    require_no_extinction(sde, origin_of(sde)[0][None])
    budget.stage("integrating")
    aim = float(np.clip(tol / 30, 1000 * ROUNDING, FINEST))
    with np.errstate(all="ignore"):
        # The whole line is searched roughly, and then the stretch that has any mass with care.
        edges, _ = _with_features(sde, _whole_line(sde), aim, MOST_PANELS // 40)
        ends = _refined(sde, edges, 0.1).above(-DEPTH).edges[[0, -1]]
        edges = np.union1d(edges[(ends[0] < edges) & (edges < ends[1])], ends)
        edges, features = _with_features(sde, edges, aim, MOST_PANELS // 4)
        potential = _refined(sde, edges, aim)
        # Even boxes, since a jump in the noise would look harmless between the crowded edges at the origin.
        bulk = np.linspace((heavy := potential.above(-BULK).edges)[0], heavy[-1], 65)
        for found in (features, find_features(sde, *boxes_between(bulk, np.zeros(1)), np.ones(1))):
            require_continuous_noise(sde, found)
        beyond = [_beyond(potential, side) for side in (0, 1)]
        _require_one_piece(potential)
        faces, rounds = _faces(potential, aim, budget)
        coarse, fine = (
            Table.of_logs(sde.domain, (axis,), potential.at(axis.centres))
            for axis in (Axis(line, sde.domain.ends[0]) for line in (faces, halved(faces)))
        )
    shape: Shape = replace(fine, coarse=coarse)
    if crowded := [side for side in (0, 1) if beyond[side] > tol / 8 and _reaches_wall(potential, side)]:
        (own, doubts), (other, _) = (_with_atoms(potential, table, crowded) for table in (fine, coarse))
        shape = replace(own, coarse=other)
        beyond = [doubts.get(side, beyond[side]) for side in (0, 1)]
    parts = {
        "cells": RICHARDSON * shape.distance(other if crowded else coarse),
        "range": 2 * sum(beyond),
        "links": 1e-15 * np.abs(potential.above(np.log(aim)).rises).sum(),  # rounding on the barriers
    }
    outcome = Outcome("quadrature", shape, parts, fine.cells, rounds)
    require_precision(sde, x := fine.draw(512, rng))
    require_held(sde, np.median(x), np.ptp(np.quantile(x, [0.16, 0.84])))
    rough = features.discontinuous or bool((features.details[0][:, 2] < x.std() / 20).any())
    return outcome.checked(lambda: if_resolved(stays_put(sde, shape, outcome.error, rng), rough), budget)


def _whole_line(sde: SDE) -> Array:
    """Return edges at all distances, over the stretch round the origin in which the model has values."""
    count = 2 * DECADES * (PER_DECADE if sde.equations else FOR_FUNCTIONS) + 1
    distances, [walls], [origin] = np.logspace(-DECADES, DECADES, count), sde.domain.bounds, origin_of(sde)[0]
    centres = np.union1d(walls[np.isfinite(walls)], [0.0])
    x = np.concatenate(
        [c + sign * distances[distances > ROUNDING * abs(c)] for c in centres for sign in (-1, 1)]
    )
    x = np.union1d(x, np.linspace(walls[0], walls[1], count // 8)[1:-1] if np.isfinite(walls).all() else [])
    x = x[(walls[0] < x) & (x < walls[1])]
    home = np.clip(np.searchsorted(x, origin), 1, len(x) - 1)
    require_finite(sde, x[home - 1 : home + 1, None])
    gaps = np.flatnonzero(~(np.abs(_slope(sde, x) * x) < 1e280) | ~np.isfinite(_log_diffusion(sde, x)))
    x = x[gaps[gaps < home].max(initial=-1) + 1 : gaps[gaps >= home].min(initial=len(x))]
    if len(x) < count // 100:
        raise Declined(NO_NOISE)
    return x


def _with_features(sde: SDE, edges: Array, aim: float, most: int) -> tuple[Array, Features]:
    """Add edges on the model's jumps, and up to `most` across its narrow features."""
    # Any scale will do, since it cancels in one variable.
    features = find_features(sde, *boxes_between(edges, np.zeros(1)), np.ones(1), least=aim / 10)
    lower, upper, spacing = features.details[0].T
    counts = np.minimum((upper - lower) / spacing / 2, most / (len(spacing) + 1))
    marks = [np.linspace(a, b, int(count) + 2) for a, b, count in zip(lower, upper, counts, strict=True)]
    return np.unique(np.concatenate([edges, features.jumps[0], *marks])), features


def _refined(sde: SDE, edges: Array, aim: float) -> Potential:
    """Halve the panels that are steep, or whose integral is in doubt, wherever that might matter."""
    for _ in range(ROUNDS):
        halves = _integrals(sde, (fine := halved(edges))[:-1], fine[1:])
        if not np.isfinite((potential := Potential(sde, fine, halves)).logs).all():
            raise Declined(NO_NOISE)
        doubts = np.abs(_integrals(sde, edges[:-1], edges[1:]) - halves[::2] - halves[1::2])
        masses, falls = potential.log_masses.reshape(-1, 2).max(1), np.abs(halves).reshape(-1, 2).sum(1)
        # Each panel's mass may be higher by the doubts on the way from the top, and by a peak inside it.
        top, slopes = masses.argmax(), _slope(sde, edges)
        heights = masses + 10 * np.r_[doubts[:top][::-1].cumsum()[::-1], doubts[top:].cumsum()]
        heights += (
            (slopes[:-1] > 0) * (slopes[1:] < 0) * np.diff(edges) * np.minimum(slopes[:-1], -slopes[1:])
        )
        # A barrier counts as much as the lighter of the wells that it parts.
        level = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
        split = (level > -DEPTH) & (doubts > aim / 100 * (1 - np.minimum(level, 0)) + ROUNDING * falls)
        split |= (heights > -DEPTH) & (falls > STEEPEST)
        if not (split := split & (np.diff(edges) > ROUNDING * np.abs(edges[1:]))).any():
            return potential
        if len(edges := np.union1d(edges, fine[1::2][split])) > MOST_PANELS:
            break
    raise Declined("the model has finer detail than quadrature can resolve")


def _beyond(potential: Potential, side: int) -> float:
    """Return the share that lies beyond the last edge on one side. Refuse if it has no bound."""
    sde, (end, other), wall = (
        potential.sde,
        potential.edges[[-side, side - 1]],
        potential.sde.domain.bounds[0, side],
    )
    at_wall = _reaches_wall(potential, side)
    distances = (end - wall) * np.array([1, 4]) if at_wall else (end - other) * np.array([1, 0.9])
    logs = potential.at((wall if at_wall else other) + distances) + np.log(np.abs(distances))
    power = (logs[1] - logs[0]) / abs(np.log(distances[1] / distances[0]))
    if power < (slowest := SLOWEST_AT_WALL if at_wall else SLOWEST) and logs[0] > np.log(1e-4):
        if at_wall:
            raise collapse(sde, (0, side))
        if abs(end) < 10.0 ** (DECADES - 1) and abs(_slope(sde, np.array([end]))[0] * end) < 1e100:
            require_finite(sde, end * np.array([[2], [0.5]]))  # the line was cut short by a gap in the model
            raise Declined(NO_NOISE)
        refuse_repeating(sde, np.linspace(-1, 1, 64)[:, None], 0)
        raise escape(sde.names[0])
    return float(np.exp(logs[0]) / max(power, slowest))


def _with_atoms(potential: Potential, table: Table, sides: list[int]) -> tuple[Extinction, dict[int, float]]:
    """Put on each of these walls the mass that lies nearer to it than numbers can tell, and say its doubt.

    The density follows a power law there, so that mass is a formula.
    """
    (x, weights), [faces], walls = table.quadrature(), table.faces, table.domain.bounds[0]
    masses, shares, doubts = weights * np.exp(table.logpdf(x)), [1.0], {}
    for side in sides:
        rim = faces[-12 if side else 11]  # clear of the cells that rounding has touched
        places = walls[side] + (rim - walls[side]) * np.array([1, 30, 900])
        distances = np.abs(places - walls[side])
        powers = 1 + np.diff(potential.at(places)) / np.diff(np.log(distances))
        within = np.exp(table.logpdf(places[:1, None]))[0] * distances[0] / powers
        shares.append(max(within[0] - masses[np.abs(x[:, 0] - walls[side]) < distances[0]].sum(), 0))
        # A power that drifts will go on drifting, over all the e-folds that hold the mass.
        doubts[side] = abs(powers[1] / powers[0] - 1) / abs(powers[0]) * abs(within[0])
    ends = tuple(STICKY if side in sides else end for side, end in enumerate(table.domain.ends[0]))
    shape = Extinction(
        Domain(table.domain.bounds, ((ends[0], ends[1]),)),
        np.array([FREE, *sides])[:, None],
        np.array(shares) / sum(shares),
        (table, *[None] * len(sides)),
    )
    return shape, {side: doubt / sum(shares) for side, doubt in doubts.items()}


def _reaches_wall(potential: Potential, side: int) -> bool:
    end, wall = potential.edges[-side], potential.sde.domain.bounds[0, side]
    return bool(abs(wall - end) < 1e-9 * np.ptp(potential.edges) + 10 * ROUNDING * abs(end))


def _require_one_piece(potential: Potential) -> None:
    """Paths don't cross a place where the noise vanishes, so the formula does not weigh its two sides."""
    logs = _log_diffusion(potential.sde, potential.above(-BULK).edges)
    if (np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1]) - logs).max() > 35:
        raise Declined(NO_NOISE)


def _faces(potential: Potential, aim: float, budget: Budget) -> tuple[Array, int]:
    """Choose cells on which a spline holds log p, and count the rounds that this took."""
    edges, logs = potential.edges, potential.at(potential.edges)
    ends = [potential.sde.domain.bounds[0, s] if _reaches_wall(potential, s) else edges[-s] for s in (0, 1)]
    # Start from the edges between which log p changes noticeably.
    variation = np.r_[0, np.minimum(np.abs(np.diff(logs)), 1).cumsum()]
    faces = np.union1d(
        edges[np.unique(variation // 0.5, return_index=True)[1]][1:-1], np.linspace(ends[0], ends[1], 8)
    )
    for rounds in range(1, ROUNDS + 1):  # noqa: B007
        axis = Axis(faces, ())
        centres, widths, inner = potential.at(axis.centres), axis.widths, np.clip(faces, *edges[[0, -1]])
        spline, at_faces = make_interp_spline(axis.centres, centres), potential.at(inner)
        gaps = np.abs(spline(inner) - at_faces)
        gaps = np.maximum(gaps[1:], gaps[:-1])
        np.maximum.at(gaps, axis.cells_of(edges), np.abs(spline(edges) - logs))
        # The rarer a cell is, the less exact it need be.
        depths = np.maximum(-np.max([at_faces[1:], at_faces[:-1], centres], 0) - np.log(widths) - 4, 0)
        falls = np.abs(at_faces[1:] - centres) + np.abs(at_faces[:-1] - centres)
        split = (gaps > aim * (1 + depths)) | (
            falls > np.minimum((1000 * aim) ** 0.25 * (1 + depths / 2), STEEPEST)
        )
        split &= (depths < DEPTH) | (gaps > 1)
        split |= widths > 3 * np.minimum(np.r_[widths[1:], np.inf], np.r_[np.inf, widths[:-1]])
        split &= widths > 10 * ROUNDING * np.abs(faces[1:])
        split[[0, -1]] &= widths[[0, -1]] > 16 * np.abs(edges[[0, -1]] - ends)
        if not split.any() or len(faces) > MOST_PANELS or not budget.on_time():
            break
        faces = np.union1d(faces, axis.centres[split])
    return faces, rounds


def _slope(sde: SDE, x: Array) -> Array:
    return np.divide(*values(sde, TERMS, x[:, None]).T)


def _integrals(sde: SDE, lower: Array, upper: Array) -> Array:
    x = (lower + upper)[:, None] / 2 + (upper - lower)[:, None] / 2 * NODES
    return _slope(sde, x.ravel()).reshape(x.shape) @ WEIGHTS * (upper - lower) / 2


def _log_diffusion(sde: SDE, x: Array) -> Array:
    return np.log(values(sde, TERMS, x[:, None])[:, 1])
