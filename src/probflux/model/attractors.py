"""Searching for the drift's attractors: the wells, cycles and walls at which mass can gather unseen.

Paths from one place may never cross to them. So the noiseless flow is followed from seeds at every distance,
and from the places where interval bounds allow the drift to vanish or show a narrow feature. The drift meant
here is b = μ − ∇·D, which also has wells where the noise is weak.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probflux.model.coefficients import TRANSPORT
from probflux.model.features import boxes_between, find_features
from probflux.model.generator import Generator
from probflux.model.terms.walls import AbsorbingWall
from probflux.numerics.arrays import TINY, Array

FARTHEST = 1e9  # in units of the scale: how far the seeds lie
NEARBY = 1e3
GONE = 1e25  # a flow that gets this far has escaped
FLOWING = 10  # variables, up to which the flow is followed. Above, only fixed points are sought
BOUNDED = 4  # variables, up to which interval bounds look for zeros of the drift
WINDOW = 180  # steps, over which an orbit's size is measured. The flow is followed for three of these
TURN = 0.25  # the angle between two steps, in radians, that is aimed at
MOST_BOXES = 1024
MOST_POINTS, MOST_CYCLES = 64, 8


class Attractors(NamedTuple):
    """What a search found."""

    points: Array  # (k, d): one on each attractor
    orbits: Array  # (n, d): those, and more points along each that is not a fixed point
    escapes: Array  # (m, d): the nearest seeds from which the flow leaves for infinity
    lingering: Array  # (l, d): a few places that the flow comes to from nearby without being absorbed
    exits: Array  # (0 or 1, d): where the flow ends, from the nearest seed that it carries to an exit

    @property
    def traps(self) -> Array:
        """The places from which paths may be slow to end."""
        return self.points if len(self.points) else self.lingering


def find_attractors(
    generator: Generator,
    centre: Array,
    scale: Array,
    rng: np.random.Generator,
    region: Callable[[Array], Array] | None = None,
) -> Attractors:
    """Search out to FARTHEST times `scale` from `centre`. The flow ends in `region` or at absorbing walls."""
    with np.errstate(all="ignore"):
        flow = _Flow(generator, centre, scale, region)
        seeds = flow.seeds(rng)
        history, shrinkage = (
            flow.followed(seeds) if generator.dim <= FLOWING else (seeds[None], 0 * seeds[:, 0])
        )
        candidates = flow.zeros_near(np.concatenate([seeds, history[-1]][: len(history)]))
        if generator.dim <= BOUNDED:  # Newton's method can't settle on a jump, but a seed may lie on one
            candidates = np.concatenate([candidates, seeds])
        points = generator.domain.wrap(flow.stable_among(candidates))
        points = points[_spread_out(points / scale, MOST_POINTS, 1e-4)]
        cycles = generator.domain.wrap(history[-WINDOW:, flow.recurs(history, shrinkage)])
        boxes = np.hstack([cycles.min(0), cycles.max(0)]) / np.tile(scale, 2)
        cycles = cycles[:, _spread_out(np.arcsinh(boxes - boxes[:1]), MOST_CYCLES, 0.1)]
        # A steep oscillator swings out to a power of the distance that it started from, and comes back.
        distances = flow.distance(seeds)
        leaves = flow.distance(history[-1]) > np.minimum((10 * distances) ** 5, GONE)
        escaped = np.flatnonzero(leaves & (distances < FARTHEST**0.5))
        near = flow.distance(history.reshape(-1, generator.dim)).reshape(history.shape[:2]) < NEARBY
        rows = np.flatnonzero(near[0] & ~flow.at_exit(history[-1]))
        carried = np.flatnonzero(near[0] & near[-1] & flow.ended(history[-1]) & ~flow.ended(seeds))
        lingering = generator.domain.wrap(history[np.minimum.accumulate(near).sum(0)[rows] - 1, rows])
    return Attractors(
        np.concatenate([points, cycles[-1]]),
        np.concatenate([points, *cycles[::-2]]),
        seeds[escaped[np.argsort(distances[escaped])[:8]]],
        lingering[_spread_out(lingering / scale, MOST_CYCLES, 0.1)],
        generator.domain.wrap(history[-1, carried[np.argsort(distances[carried])[:1]]]),
    )


@dataclass(frozen=True)
class _Flow:
    """The noiseless flow, which a reflecting wall stops. Lengths are in units of `scale`."""

    generator: Generator
    centre: Array
    scale: Array
    region: Callable[[Array], Array] | None

    @cached_property
    def limits(self) -> Array:
        """The walls, moved in a little, since a model may be singular on them."""
        lower, upper = np.where(
            self.generator.domain.periodic, [[-np.inf], [np.inf]], self.generator.domain.bounds.T
        )
        inset = 1e-9 * np.minimum(self.scale, upper - lower)
        return np.array([lower + inset, upper - inset])

    @cached_property
    def periods(self) -> Array:
        return np.where(
            self.generator.domain.periodic, np.ptp(self.generator.domain.bounds, axis=1) / self.scale, np.inf
        )

    def distance(self, x: Array) -> Array:
        return 1 + np.abs((self._wrapped(x) - self.centre) / self.scale).max(1)

    def ended(self, x: Array) -> Array:
        """Say which points have been absorbed."""
        ended = self.region(self._wrapped(x)) if self.region else np.zeros(len(x), bool)
        for wall in self.generator.terms(AbsorbingWall):
            ended |= x[:, wall.axis] == self.limits[wall.side, wall.axis]
        return ended

    def at_exit(self, x: Array) -> Array:
        """Say which points lie so near to where paths end that the least noise takes them there."""
        steps = 1e-4 * self.scale * np.concatenate([np.eye(x.shape[1]), -np.eye(x.shape[1])])
        around = np.clip(x[:, None] + steps, *self.limits).reshape(-1, x.shape[1])
        return self.ended(x) | self.ended(around).reshape(len(x), len(steps)).any(1)

    def at(self, x: Array) -> tuple[Array, Array]:
        """Return the flow's Jacobian, and the flow."""
        return self._stopped(x, *self.generator.linearised(self._wrapped(x), self.scale, TRANSPORT))

    def seeds(self, rng: np.random.Generator) -> Array:
        """Points at all distances, a third of them within 16 widths; and wherever bounds or features hint."""
        generator = self.generator
        count = 384 if generator.dim <= 3 else 192 if generator.dim <= 30 else 64  # each costs linear solves
        directions = rng.standard_normal((count, generator.dim))
        directions[::3] *= np.eye(generator.dim)[rng.integers(generator.dim, size=len(directions[::3]))]
        x = self.centre + self.scale * (FARTHEST ** (np.arange(count) / count) ** 2)[:, None] * directions
        lower, upper = generator.domain.bounds.T
        between = np.isfinite(upper - lower) & (np.arange(count) % 2 == 1)[:, None]
        found = [np.where(between, lower + (upper - lower) * rng.random(x.shape), generator.domain.fold(x))]
        if generator.dim <= BOUNDED and generator.equations:
            found.append(self._possible_zeros())
        if generator.dim <= 2:
            places = find_features(generator, *self._boxes(0.7), self.scale, least=0.01).places[:, :-1]
            found.append(places[_spread_out(self._stretched(places), 2 * MOST_POINTS, 1e-7)])
        return np.clip(np.concatenate(found), *self.limits)

    def followed(self, x: Array) -> tuple[Array, Array]:
        """Return the points after each step, and by how many e-folds volumes shrank over the last window.

        The scheme is an exponential Rosenbrock one, so a stiff flow takes no more steps than another.
        """
        scale, identity, x = self.scale, np.eye(x.shape[1]), x.copy()
        history, shrinkage, live = np.repeat(x[None], 3 * WINDOW, 0), np.zeros(len(x)), np.arange(len(x))
        step, heading = np.zeros(len(x)), 0 * x
        for count in range(3 * WINDOW):
            slope, drift = self.at(x)
            step = step if count else 0.05 / (np.abs(slope).max((1, 2)) + np.abs(drift).max(1) + TINY)
            z = step[:, None, None] * slope
            system = identity - 2 * z / 3 + z @ z / 6  # of Padé's approximant to (exp z − 1)/z
            usable = np.isfinite(np.linalg.slogdet(system)[1] + drift.sum(1))
            system[~usable] = identity
            phi = step[:, None, None] * np.linalg.solve(system, identity - z / 6)
            move = _times(phi, drift)
            trial = np.clip(x + scale * move, *self.limits)
            later = self._velocity(trial) * (drift != 0)
            free = (trial == x + scale * move).all(1, keepdims=True)
            bend = np.where(free, _times(phi, later - drift - _times(slope, move)) / 3, 0)
            length, room = (
                np.linalg.norm(move, axis=1),
                np.minimum(self.distance(x)[:, None], self.periods / 4),
            )
            strain = np.maximum(
                np.abs(move / room).max(1) / 0.3, np.linalg.norm(bend, axis=1) / (0.01 * length)
            )
            taken = usable & (strain < 2)
            turn = np.linalg.norm(move / length[:, None] - heading, axis=1) * heading.any(1) * taken
            heading[taken], x[taken] = (
                (move / length[:, None])[taken],
                np.clip(trial + scale * bend, *self.limits)[taken],
            )
            shrinkage[live] -= np.where(taken & (count >= 2 * WINDOW), np.trace(z, axis1=1, axis2=2), 0)
            growth = np.clip(1 / np.maximum(strain**0.5, turn / TURN), 0.2, 1.6)
            step = step * np.nan_to_num(growth, nan=0.2) * np.where(taken, 1, 0.5)
            resting = (length < 1e-6 * room.max(1)) & ((growth < 1) | (length == 0))
            done = ~usable | resting | self.ended(x) | (self.distance(x) > GONE)
            history[count, live], history[count:, live[done]] = x, x[done]
            live, x, step, heading = (part[~done] for part in (live, x, step, heading))
            if not len(live):
                break
        return history, shrinkage

    def recurs(self, history: Array, shrinkage: Array) -> Array:
        """Say which orbits go round, and keep their size while volumes shrink, or grow while volumes do."""
        if len(history) < 3 * WINDOW:
            return np.zeros(len(shrinkage), bool)
        last = history[-WINDOW:]
        before, after = self._size(history[WINDOW:-WINDOW]), self._size(last)
        moves = np.diff(last / self.scale, axis=0)
        lengths = np.linalg.norm(moves, axis=2)
        onward = (moves[1:] * moves[:-1]).sum(2) > 0.5 * lengths[1:] * lengths[:-1]  # and not zigzagging
        stays = (lengths.sum(0) > 1.9 * after[0]) & (onward.mean(0) > 0.7) & (after > 0.98 * before).all(0)
        holds = stays & (shrinkage > 1)
        if self.generator.dim > 2 and holds.any():
            # Volumes also shrink round a spiral that dies slowly, if a third variable dies fast.
            # But only an attractor takes an orbit back that is pushed inward.
            orbits = last[:, holds]
            rotates = (np.ptp(orbits / self.scale, axis=0) > self.periods).any(1, keepdims=True)
            pushed = 0.8 * orbits[-1] + 0.2 * np.where(rotates, self.centre, orbits.mean(0))
            again = self.followed(np.clip(pushed, *self.limits))[0][-WINDOW:]
            holds[holds] = (np.abs(self._size(again) / after[:, holds] - 1) < 0.04).all(0)
        return holds | (stays & (after[0] > 1.02 * before[0]) & (shrinkage < -0.02))

    def zeros_near(self, x: Array) -> Array:
        """Return the points at which Newton's method ends."""
        found = [x[:0]]
        for _ in range(50):
            slope, drift = self.at(x)
            step = _newton_step(slope, drift)
            usable = np.isfinite(step).all(1) & (self.distance(x) < FARTHEST)
            x, step = np.clip(x - self.scale * step, *self.limits)[usable], step[usable]
            done = np.abs(step).max(1) < 1e-8 * self.distance(x)
            found, x = [*found, x[done]], x[~done]
            if not len(x):
                break
        return np.concatenate(found)

    def stable_among(self, x: Array) -> Array:
        """Keep the points that are stable zeros of the flow. Slopes are differences, so a jump can be one."""
        for _ in range(8):  # on a slow manifold, one step of Newton's method may be short by chance
            reach = 1e-7 * self.distance(x)[:, None]
            shifts = np.array([1, -1])[:, None, None, None] * reach[..., None] * np.eye(x.shape[1])
            around = np.clip(x[:, None] + self.scale * shifts, *self.limits).reshape(-1, x.shape[1])
            ahead, behind = self._velocity(around).reshape(shifts.shape)
            # Only on a jump does the mean stand for the flow: its rounding can hide a slow drift.
            own, mean = self._velocity(x), (ahead + behind).mean(1) / 2
            drift = np.where(np.abs(mean - own) < 1e-3 * np.abs(ahead - behind).max(1), own, mean)
            slope, drift = self._stopped(x, (ahead - behind).mT / (2 * reach[..., None]), drift)
            step, room = _newton_step(slope, drift), np.abs(x[:, None] - self.limits).min(1) / self.scale
            rests = ((np.abs(step) < 4 * reach) & ((room > 8 * reach) | (drift == 0))).all(1)
            rests &= np.isfinite(slope).all((1, 2)) & ~self.at_exit(x)
            x, slope = np.clip(x - self.scale * step, *self.limits)[rests], slope[rests]
        rates = np.linalg.eigvals(slope).real
        return x[(rates.min(1) < 0) & (rates.max(1) < -1e-6 * rates.min(1))]

    def _size(self, orbits: Array) -> Array:
        """Return how wide each orbit is, and how far out it goes."""
        widths = np.linalg.norm(np.minimum(np.ptp(orbits / self.scale, axis=0), self.periods), axis=1)
        offsets = np.where(self.generator.domain.periodic, 0, (orbits - self.centre) / self.scale)
        return np.array([widths, 1 + np.abs(offsets).max((0, 2))])

    def _velocity(self, x: Array) -> Array:
        return self.generator.values(TRANSPORT, self._wrapped(x)) / self.scale

    def _wrapped(self, x: Array) -> Array:
        return self.generator.domain.wrap(x) if np.isfinite(self.periods).any() else x

    def _stopped(self, x: Array, slope: Array, drift: Array) -> tuple[Array, Array]:
        """Make a wall hold the variables that are pushed against it."""
        held = ((x <= self.limits[0]) & (drift < 0)) | ((x >= self.limits[1]) & (drift > 0))
        own = -np.eye(x.shape[1]) * np.abs(drift)[:, None]
        return np.where(held[..., None] | held[:, None], own, slope), np.where(held, 0, drift)

    def _stretched(self, x: Array) -> Array:
        return np.arcsinh((x - self.centre) / self.scale)

    def _boxes(self, step: float) -> tuple[Array, Array]:
        """Boxes that cover the domain at t = 0, and are larger the further out they lie."""
        reach = np.clip(self._stretched(self.generator.domain.bounds.T), *np.arcsinh([-FARTHEST, FARTHEST]))
        lines = (np.linspace(low, high, int((high - low) / step) + 3) for low, high in reach.T)
        edges = (
            np.clip(middle + width * np.sinh(line), *ends)
            for middle, width, line, ends in zip(self.centre, self.scale, lines, self.limits.T, strict=True)
        )
        return boxes_between(*edges, np.zeros(1))

    def _possible_zeros(self) -> Array:
        """Branch and prune: halve boxes, and drop those in which some part of the drift keeps one sign."""
        dim = self.generator.dim
        lower, upper = self._boxes(0.2 * dim**2.5)  # about as many first boxes in any dimension
        roots = np.arange(len(lower))
        for axis in np.arange(32 * dim) % dim:
            least, most = self.generator.bounds(TRANSPORT, lower, upper)
            rows = np.flatnonzero(((least <= 0) & (most >= 0)).all(1) & (least < most).any(1))
            # Loose bounds keep many boxes in some places. Those must not crowd out a lone one elsewhere.
            _, firsts, counts = np.unique(roots[rows], return_index=True, return_counts=True)
            ranks = np.arange(len(rows)) - firsts.repeat(counts)
            rows = rows[ranks % np.ceil(counts * len(counts) / MOST_BOXES).repeat(counts) == 0]
            lower, upper, roots = (part[rows].repeat(2, 0) for part in (lower, upper, roots))
            halfway = (self._stretched(lower[::2, :-1]) + self._stretched(upper[::2, :-1])) / 2
            upper[::2, axis] = lower[1::2, axis] = (self.centre + self.scale * np.sinh(halfway))[:, axis]
        return lower[_spread_out(self._stretched(lower[:, :-1]), 4 * MOST_POINTS, 1e-7), :-1]


def _newton_step(slope: Array, drift: Array) -> Array:
    """A variable that nothing moves makes the slope singular, so it is held where it is."""
    idle = (drift == 0) & ~slope.any(2)
    slope, step = slope + idle[..., None] * np.eye(drift.shape[1]), np.full(drift.shape, np.inf)
    regular = np.isfinite(np.linalg.slogdet(slope)[1] + drift.sum(1))
    step[regular] = np.linalg.solve(slope[regular], drift[regular, :, None])[..., 0]
    return step


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _spread_out(z: Array, most: int, apart: float) -> Array:
    """Choose rows one by one, each as far as can be from those before, until the rest are copies of them."""
    chosen, distances = list[int](), np.full(len(z), np.inf)
    while len(chosen) < most and distances.max(initial=0) > apart:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.abs(z - z[chosen[-1]]).max(1))
    return np.array(chosen, int)
