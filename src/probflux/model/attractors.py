"""The search for the drift's attractors: the wells, cycles and walls at which mass can gather unseen.

Paths from one place may never cross to them. So the noiseless flow is followed from seeds at every distance,
and from the places where interval bounds allow the drift to vanish or show a narrow feature. The drift meant
here is b = μ − ∇·D at t = 0, which also has wells where the noise is weak.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probflux.model.coefficients import TRANSPORT
from probflux.model.domain import ABSORBING
from probflux.model.events import with_mean_jumps
from probflux.model.features import boxes_between, find_features
from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.numerics.arrays import TINY, Array, Mask, Points


@dataclass(frozen=True)
class SearchSettings:
    """How far the search goes, and how much it reports. Lengths are in widths of the density."""

    farthest: float = 1e9  # the seeds lie out to this distance
    nearby: float = 1e3  # only seeds this near say where paths linger or end
    gone: float = 1e25  # a flow that gets this far has escaped
    # So has one that passes (swing_factor × its seed's distance)^swing_power. A steep oscillator swings out
    # to a power of the distance that it started from, and comes back.
    swing_factor: float = 10
    swing_power: int = 5
    most_flow_variables: int = 10  # above this the flow is not followed, and only fixed points are sought
    wall_inset: float = 1e-9  # the flow stops this short of a wall, since a model may be singular on it
    exit_reach: float = 1e-4  # from this near to an exit, the least noise ends a path
    # Solvers must account for all that is reported, so it is thinned to a few distinct places.
    most_points: int = 64
    same_point: float = 1e-4  # fixed points this close together count as one
    most_orbits: int = 8  # cycles, escapes or lingering places
    same_orbit: float = 0.1  # two cycles or lingering places this close together count as one


@dataclass(frozen=True)
class SeedSettings:
    """Where the search starts from. Boxes are measured in asinh(distance / width)."""

    counts: tuple[int, ...] = (384, 192, 64)  # random seeds; fewer in many variables, as each costs solves
    count_limits: tuple[int, ...] = (3, 30)  # the most variables that get each count but the last
    same_seed: float = 1e-7  # seeds this close together count as one
    # Boxes multiply with each variable, so the two searches that use them are for few.
    most_interval_variables: int = 4
    most_feature_variables: int = 2
    zero_box: float = 0.2  # the first boxes of the search for zeros have this side, times d^zero_box_power
    zero_box_power: float = 2.5  # gives about as many first boxes in any dimension
    halvings: int = 32  # along each axis, which decides how closely a zero is located
    most_boxes: int = 1024  # kept after a halving, which bounds the cost where the bounds are loose
    most_zeros: int = 256  # seeds from that search
    feature_box: float = 0.7  # the side of the first boxes of the search for features
    least_feature: float = 0.01  # a feature that changes log p by less holds no mass worth finding
    most_features: int = 128  # seeds from that search


@dataclass(frozen=True)
class StepSettings:
    """How the steps along the flow are controlled. An orbit's shape matters, and its timing does not."""

    first: float = 0.05  # the first step, as a share of the flow's fastest time scale
    move: float = 0.3  # the move aimed at, as a share of the distance from the centre or of a quarter period
    error: float = 0.02  # the local error aimed at, as a share of the move
    turn: float = 0.35  # the angle aimed at between two moves, in radians, so that a cycle is resolved
    most_excess: float = 2  # a step whose move or error is this many times its aim is rejected
    least_growth: float = 0.2  # limits on the ratio of one step to the last, which keep the control steady
    most_growth: float = 1.6
    after_rejection: float = 0.5  # a further factor, so that the next try succeeds
    at_rest: float = 1e-6  # an orbit has stopped if it moves by this share of its distance and slows down


@dataclass(frozen=True)
class CycleSettings:
    """What counts as an attracting cycle. One that attracts by under about 2% in a window is missed."""

    window: int = 128  # steps over which an orbit is measured: about seven turns. Three windows are followed
    least_length: float = 1.9  # in widths of the orbit: it must go there and back
    onward_cosine: float = 0.5  # two moves at a wider angle are a zigzag, as across a jump of the drift
    onward_share: float = 0.7  # of the moves must be no zigzag
    kept_size: float = 0.98  # an orbit that falls below this share of its size in a window is dying
    least_contraction: float = 1  # e-folds of volume in a window, which a conservative orbit does not lose
    grown_size: float = 1.02  # an orbit that grows by this factor in a window is on its way out to a cycle
    least_expansion: float = 0.02  # if volumes also gain this many e-folds
    push: float = 0.2  # the share of its size by which an orbit is pushed inward, to see if it returns
    returned: float = 0.04  # it has, if it comes within this share of its old size


@dataclass(frozen=True)
class NewtonSettings:
    """How fixed points are found and tested. Lengths are shares of the distance from the centre."""

    most_steps: int = 50  # seeds that have not converged by then are dropped
    tolerance: float = 1e-8  # a step this short has converged
    test_steps: int = 8  # must all be short, since on a slow manifold one may be short by chance
    difference: float = 1e-7  # the spacing of the finite differences that give the Jacobian in the test
    short_step: float = 4  # in such spacings
    near_wall: float = 8  # in such spacings: this near a wall, only a variable with no drift is at rest
    jump: float = 1e-3  # the ratio of second to first difference from which the drift is taken to jump
    coarse: float = 0.01  # in widths: a longer spacing is not trusted by itself
    neutral: float = 1e-6  # a growth rate under this share of the fastest decay is not an instability


SEARCH = SearchSettings()
SEEDS = SeedSettings()
STEPS = StepSettings()
CYCLES = CycleSettings()
NEWTON = NewtonSettings()


class Attractors(NamedTuple):
    """The places that `find_attractors` found. Any of the sets may be empty."""

    points: Points  # one on each attractor
    orbits: Points  # those, and more points along each attractor that is not a fixed point
    escapes: Points  # the nearest seeds from which the flow leaves for infinity
    lingering: Points  # a few places that the flow comes to from nearby without being absorbed
    exits: Points  # at most one: where the flow ends, from the nearest seed that it carries to an exit

    @property
    def traps(self) -> Points:
        """The places from which paths may be slow to end."""
        return self.points if len(self.points) else self.lingering


@np.errstate(all="ignore")
def find_attractors(
    generator: Generator,
    centre: Array,
    scale: Array,
    rng: np.random.Generator,
    region: Callable[[Points], Mask] | None = None,
) -> Attractors:
    """Search for attractors, near to and far from a density with this `centre` and these widths (`scale`).

    The flow ends at absorbing walls and in `region`, so no attractor is reported there.
    """
    if generator.terms(Event):  # which may bring back a path that the flow carries off
        found = find_attractors(with_mean_jumps(generator), centre, scale, rng, region)
        return Attractors(found.points, found.orbits, *[found.points[:0]] * 3)
    flow, wrap = _Flow(generator, centre, scale, region), generator.domain.wrap
    seeds = flow.seeds(rng)
    if generator.dim <= SEARCH.most_flow_variables:
        history, contraction = flow.integrate(seeds)
        candidates = flow.zeros_near(np.concatenate([seeds, history[-1]]))
    else:
        history, contraction = seeds[None], 0 * seeds[:, 0]
        candidates = flow.zeros_near(seeds)
    if generator.dim <= SEEDS.most_interval_variables:
        # Newton's method can't settle on a jump, but a seed may lie on one.
        candidates = np.concatenate([candidates, seeds])
    points = wrap(flow.stable_among(candidates))
    points = points[_farthest_apart(points / scale, SEARCH.most_points, SEARCH.same_point)]

    cycles = wrap(history[-CYCLES.window :, flow.on_cycle(history, contraction)])
    boxes = np.hstack([cycles.min(0), cycles.max(0)]) / np.tile(scale, 2)
    cycles = cycles[:, _farthest_apart(np.arcsinh(boxes - boxes[:1]), SEARCH.most_orbits, SEARCH.same_orbit)]

    distances, last = flow.distance(seeds), history[-1]
    swing = np.minimum((SEARCH.swing_factor * distances) ** SEARCH.swing_power, SEARCH.gone)
    escaped = np.flatnonzero((flow.distance(last) > swing) & (distances < SEARCH.farthest**0.5))

    near = flow.distance(history.reshape(-1, generator.dim)).reshape(history.shape[:2]) < SEARCH.nearby
    rows = np.flatnonzero(near[0] & ~flow.at_exit(last))
    carried = np.flatnonzero(near[0] & near[-1] & flow.ended(last) & ~flow.ended(seeds))
    # Each orbit is taken at its last step before it first leaves the neighbourhood.
    lingering = wrap(history[np.minimum.accumulate(near).sum(0)[rows] - 1, rows])
    return Attractors(
        np.concatenate([points, cycles[-1]]),
        np.concatenate([points, *cycles[::-2]]),
        seeds[escaped[np.argsort(distances[escaped])[: SEARCH.most_orbits]]],
        lingering[_farthest_apart(lingering / scale, SEARCH.most_orbits, SEARCH.same_orbit)],
        wrap(last[carried[np.argsort(distances[carried])[:1]]]),
    )


@dataclass(frozen=True)
class _Flow:
    """The noiseless flow dx/dt = b(x), which slides along reflecting walls.

    Points are in the model's own units. Distances, velocities and Jacobians are in units of `scale`.
    """

    generator: Generator
    centre: Array
    scale: Array
    region: Callable[[Points], Mask] | None

    @cached_property
    def limits(self) -> Array:
        """The lower and upper walls, moved in a little, with shape (2, d). A periodic variable has none."""
        domain = self.generator.domain
        lower, upper = np.where(domain.periodic, [[-np.inf], [np.inf]], domain.bounds.T)
        inset = SEARCH.wall_inset * np.minimum(self.scale, upper - lower)
        return np.array([lower + inset, upper - inset])

    @cached_property
    def periods(self) -> Array:
        """Each variable's period, which is infinite if it has none."""
        domain = self.generator.domain
        return np.where(domain.periodic, np.ptp(domain.bounds, axis=1) / self.scale, np.inf)

    def distance(self, x: Points) -> Array:
        """Return each point's distance from the centre, plus one, so that it can serve as a local scale."""
        return 1 + np.abs((self._wrapped(x) - self.centre) / self.scale).max(1)

    def ended(self, x: Points) -> Mask:
        """Say which points have been absorbed."""
        ended = self.region(self._wrapped(x)) if self.region else np.zeros(len(x), bool)
        for axis, side in self.generator.domain.faces(ABSORBING):
            ended |= x[:, axis] == self.limits[side, axis]
        return ended

    def at_exit(self, x: Points) -> Mask:
        """Say which points lie so near to where paths end that the least noise takes them there."""
        steps = SEARCH.exit_reach * self.scale * np.concatenate([np.eye(x.shape[1]), -np.eye(x.shape[1])])
        around = np.clip(x[:, None] + steps, *self.limits).reshape(-1, x.shape[1])
        return self.ended(x) | self.ended(around).reshape(len(x), len(steps)).any(1)

    def linearised(self, x: Points) -> tuple[Array, Array]:
        """Return the flow's Jacobian and its velocity at each point."""
        return self._held_by_walls(x, *self.generator.linearised(self._wrapped(x), self.scale, TRANSPORT))

    def seeds(self, rng: np.random.Generator) -> Points:
        """Return the points to search from: random ones, and those that bounds or features point to.

        The random ones lie at all distances, with about a third of them within 16 widths.
        """
        generator = self.generator
        count = SEEDS.counts[bisect_left(SEEDS.count_limits, generator.dim)]
        directions = rng.standard_normal((count, generator.dim))
        # Every third seed lies along an axis.
        directions[::3] *= np.eye(generator.dim)[rng.integers(generator.dim, size=len(directions[::3]))]
        radii = SEARCH.farthest ** (np.arange(count) / count) ** 2
        x = self.centre + self.scale * radii[:, None] * directions
        # Along an axis of finite length, every other seed is uniform.
        lower, upper = generator.domain.bounds.T
        uniform = np.isfinite(upper - lower) & (np.arange(count) % 2 == 1)[:, None]
        found = [np.where(uniform, lower + (upper - lower) * rng.random(x.shape), generator.domain.fold(x))]
        if generator.dim <= SEEDS.most_interval_variables and generator.equations:
            found.append(self._possible_zeros())
        if generator.dim <= SEEDS.most_feature_variables:
            boxes = self._boxes(SEEDS.feature_box)
            places = find_features(generator, *boxes, self.scale, SEEDS.least_feature).places[:, :-1]
            found.append(self._thinned(places, SEEDS.most_features))
        return np.clip(np.concatenate(found), *self.limits)

    def integrate(self, x: Points) -> tuple[Array, Array]:
        """Follow the flow from each point, with steps of its own length.

        Return the points after each step, with shape (steps, n, d), and the e-folds by which volumes shrank
        along each orbit in the last window. The scheme is an exponential Rosenbrock one, so a stiff flow
        takes no more steps than another.
        """
        # NumPy is several times faster when the points lie along the axis that is contiguous in memory.
        scale, identity, x = self.scale, np.eye(x.shape[1]), np.array(x, order="F")
        history, contraction = np.empty((3 * CYCLES.window, *x.shape[::-1])).mT, np.zeros(len(x))
        live, step, heading = np.arange(len(x)), np.zeros(len(x)), 0 * x
        latest, distance = x.copy("F"), self.distance(x)
        for count in range(len(history)):
            jacobian, drift = self.linearised(x)
            if count == 0:
                step = STEPS.first / (np.abs(jacobian).max((1, 2)) + np.abs(drift).max(1) + TINY)
            z = step[:, None, None] * jacobian
            # This is Padé's approximant to (exp z − 1)/z.
            phi = step[:, None, None] * _product(
                _inverse(_product(z, z / 6) - 2 / 3 * z + identity), identity - z / 6
            )
            move = _times(phi, drift)
            trial = self._inside(x + scale * move)
            # What the linearisation missed corrects the move, and is the estimate of its error.
            later = self._velocity(trial) * (drift != 0)
            correction = _times(phi, later - drift - _times(jacobian, move)) / 3
            if self._walled:
                correction[(trial != x + scale * move).any(1)] = 0

            length = _norms(move)
            room = np.minimum(distance, self.periods[:, None] / 4).T
            excess = np.maximum(
                np.abs(move / room).max(1) / STEPS.move, _norms(correction) / (STEPS.error * length)
            )
            taken = excess < STEPS.most_excess
            direction = move / length[:, None]
            turn = _norms(direction - heading) * heading.any(1) * taken
            np.copyto(heading, direction, where=taken[:, None])
            np.copyto(x, self._inside(trial + scale * correction), where=taken[:, None])
            if count >= 2 * CYCLES.window:
                contraction[live] -= np.where(taken, np.einsum("nii->n", z), 0)

            growth = 1 / np.maximum(np.sqrt(excess), turn / STEPS.turn)
            step *= np.minimum(np.fmax(growth, STEPS.least_growth), STEPS.most_growth)
            step *= np.where(taken, 1, STEPS.after_rejection)
            resting = (length < STEPS.at_rest * room.max(1)) & ((growth < 1) | (length == 0))
            distance = self.distance(x)
            done = ~np.isfinite(length) | resting | self.ended(x) | (distance > SEARCH.gone)
            latest[live] = x
            history[count] = latest
            if done.any():
                kept = (part.T.compress(~done, -1).T for part in (live, x, step, heading, distance))
                live, x, step, heading, distance = kept
            if not len(live):
                history[count:] = latest
                break
        return history, contraction

    def on_cycle(self, history: Array, contraction: Array) -> Mask:
        """Say which of the orbits that `integrate` returned go round an attractor, or spiral out to one.

        The first kind keep their size while volumes shrink. The second kind grow while volumes do.
        """
        window = CYCLES.window
        if len(history) < 3 * window:
            return np.zeros(len(contraction), bool)
        last = history[-window:]
        before, after = self._size(history[window:-window]), self._size(last)
        moves = np.diff(last / self.scale, axis=0)
        lengths = np.linalg.norm(moves, axis=2)
        onward = (moves[1:] * moves[:-1]).sum(2) > CYCLES.onward_cosine * lengths[1:] * lengths[:-1]
        circles = (lengths.sum(0) > CYCLES.least_length * after[0]) & (onward.mean(0) > CYCLES.onward_share)
        persists = circles & (after > CYCLES.kept_size * before).all(0)
        attracts = persists & (contraction > CYCLES.least_contraction)
        if self.generator.dim > 2 and attracts.any():
            # Volumes also shrink round a spiral that dies slowly, if a third variable dies fast.
            # But only an attractor takes an orbit back that is pushed inward.
            orbits = last[:, attracts]
            rotates = (np.ptp(orbits / self.scale, axis=0) > self.periods).any(1, keepdims=True)
            middle = np.where(rotates, self.centre, orbits.mean(0))
            pushed = (1 - CYCLES.push) * orbits[-1] + CYCLES.push * middle
            again = self.integrate(np.clip(pushed, *self.limits))[0][-window:]
            attracts[attracts] = (np.abs(self._size(again) / after[:, attracts] - 1) < CYCLES.returned).all(0)
        grows = (after[0] > CYCLES.grown_size * before[0]) & (contraction < -CYCLES.least_expansion)
        return attracts | (persists & grows)

    def zeros_near(self, x: Points) -> Points:
        """Return the zeros of the flow to which Newton's method converges from the points."""
        found = [x[:0]]
        for _ in range(NEWTON.most_steps):
            step = _newton_step(*self.linearised(x))
            usable = np.isfinite(step).all(1) & (self.distance(x) < SEARCH.farthest)
            x, step = np.clip(x - self.scale * step, *self.limits)[usable], step[usable]
            done = np.abs(step).max(1) < NEWTON.tolerance * self.distance(x)
            found.append(x[done])
            x = x[~done]
            if not len(x):
                break
        return np.concatenate(found)

    def stable_among(self, x: Points) -> Points:
        """Return the points that are stable zeros of the flow.

        The Jacobian comes from finite differences, so a jump across which the drift changes sign counts too.
        """
        for _ in range(NEWTON.test_steps):
            h = NEWTON.difference * self.distance(x)[:, None]
            shifts = np.array([1, -1])[:, None, None, None] * h[..., None] * np.eye(x.shape[1])
            around = np.clip(x[:, None] + self.scale * shifts, *self.limits).reshape(-1, x.shape[1])
            ahead, behind = self._velocity(around).reshape(shifts.shape)
            # Only on a jump does the mean stand for the flow: its rounding can hide a slow drift.
            own, mean = self._velocity(x), (ahead + behind).mean(1) / 2
            drift = np.where(np.abs(mean - own) < NEWTON.jump * np.abs(ahead - behind).max(1), own, mean)
            jacobian, drift = self._held_by_walls(x, (ahead - behind).mT / (2 * h[..., None]), drift)
            step = _newton_step(jacobian, drift)
            clear = np.abs(x[:, None] - self.limits).min(1) / self.scale > NEWTON.near_wall * h
            rests = ((np.abs(step) < NEWTON.short_step * h) & (clear | (drift == 0))).all(1)
            rests &= np.isfinite(jacobian).all((1, 2)) & ~self.at_exit(x)
            if (coarse := rests & (h[:, 0] > NEWTON.coarse)).any():
                rests[coarse] = self._confirmed(x[coarse], jacobian[coarse])
            x, jacobian = np.clip(x - self.scale * step, *self.limits)[rests], jacobian[rests]
        rates = np.linalg.eigvals(jacobian).real
        return x[(rates.min(1) < 0) & (rates.max(1) < -NEWTON.neutral * rates.min(1))]

    def _confirmed(self, x: Points, differences: Array) -> Mask:
        """Say which far points are zeros by the exact Jacobian too, since `differences` skip detail there.

        At a jump the differences are much the steeper, and only they can tell.
        """
        exact, drift = self.linearised(x)
        on_jump = np.abs(exact).max((1, 2)) < np.abs(differences).max((1, 2)) / 2
        return on_jump | (np.abs(_newton_step(exact, drift)) < NEWTON.coarse).all(1)

    def _size(self, orbits: Array) -> Array:
        """Return two rows: how wide each orbit is, and how far out it goes."""
        widths = np.linalg.norm(np.minimum(np.ptp(orbits / self.scale, axis=0), self.periods), axis=1)
        offsets = np.where(self.generator.domain.periodic, 0, (orbits - self.centre) / self.scale)
        return np.array([widths, 1 + np.abs(offsets).max((0, 2))])

    @cached_property
    def _walled(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    def _inside(self, x: Points) -> Points:
        return np.minimum(np.maximum(x, self.limits[0]), self.limits[1]) if self._walled else x

    def _velocity(self, x: Points) -> Array:
        return self.generator.values(TRANSPORT, self._wrapped(x)) / self.scale

    def _wrapped(self, x: Points) -> Points:
        return self.generator.domain.wrap(x)

    def _held_by_walls(self, x: Points, jacobian: Array, drift: Array) -> tuple[Array, Array]:
        """Return the Jacobian and the drift, with variables that are pushed against a wall made stable."""
        if not self._walled:
            return jacobian, drift
        held = ((x <= self.limits[0]) & (drift < 0)) | ((x >= self.limits[1]) & (drift > 0))
        decay = -np.eye(x.shape[1]) * np.abs(drift)[:, None]
        return np.where(held[..., None] | held[:, None], decay, jacobian), np.where(held, 0, drift)

    def _stretched(self, x: Points) -> Points:
        """Return coordinates that are linear near the centre, and logarithmic far from it."""
        return np.arcsinh((x - self.centre) / self.scale)

    def _thinned(self, seeds: Points, most: int) -> Points:
        return seeds[_farthest_apart(self._stretched(seeds), most, SEEDS.same_seed)]

    def _boxes(self, side: float) -> tuple[Array, Array]:
        """Return the corners of boxes that cover the domain at t = 0, and are equal when `_stretched`."""
        widest = np.arcsinh([-SEARCH.farthest, SEARCH.farthest])
        reach = np.clip(self._stretched(self.generator.domain.bounds.T), *widest)
        lines = (np.linspace(low, high, int((high - low) / side) + 3) for low, high in reach.T)
        edges = (
            np.clip(middle + width * np.sinh(line), *ends)
            for middle, width, line, ends in zip(self.centre, self.scale, lines, self.limits.T, strict=True)
        )
        return boxes_between(*edges, np.zeros(1))

    def _possible_zeros(self) -> Points:
        """Return points at which interval bounds allow the flow to vanish.

        The method is branch and prune: halve boxes, and drop those in which a component keeps one sign.
        """
        dim = self.generator.dim
        lower, upper = self._boxes(SEEDS.zero_box * dim**SEEDS.zero_box_power)
        roots = np.arange(len(lower))  # the first box that each lies in
        for axis in np.arange(SEEDS.halvings * dim) % dim:
            least, most = self.generator.bounds(TRANSPORT, lower, upper)
            rows = np.flatnonzero(((least <= 0) & (most >= 0)).all(1) & (least < most).any(1))
            # Loose bounds keep many boxes in some places. Those must not crowd out a lone one elsewhere.
            _, firsts, counts = np.unique(roots[rows], return_index=True, return_counts=True)
            ranks = np.arange(len(rows)) - firsts.repeat(counts)
            rows = rows[ranks % np.ceil(counts * len(counts) / SEEDS.most_boxes).repeat(counts) == 0]
            lower, upper, roots = (part[rows].repeat(2, 0) for part in (lower, upper, roots))
            halfway = (self._stretched(lower[::2, :-1]) + self._stretched(upper[::2, :-1])) / 2
            upper[::2, axis] = lower[1::2, axis] = (self.centre + self.scale * np.sinh(halfway))[:, axis]
        return self._thinned(lower[:, :-1], SEEDS.most_zeros)


def _newton_step(jacobian: Array, drift: Array) -> Array:
    """Return the step of Newton's method at each point, which is infinite where the Jacobian is singular."""
    # A variable that nothing moves would make it singular, so that one is held where it is.
    idle = (drift == 0) & ~jacobian.any(2)
    jacobian = jacobian + idle[..., None] * np.eye(drift.shape[1])
    regular = np.isfinite(np.linalg.slogdet(jacobian)[1] + drift.sum(1))
    step = np.full(drift.shape, np.inf)
    step[regular] = np.linalg.solve(jacobian[regular], drift[regular, :, None])[..., 0]
    return step


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _product(one: Array, other: Array) -> Array:
    return np.einsum("nij,njk->nik", one, other) if one.shape[1] <= 2 else one @ other


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ni,ni->n", vectors, vectors))


def _inverse(matrices: Array) -> Array:
    """Return the inverse of each matrix, which is not finite if there is none."""
    if matrices.shape[1] == 2:  # LAPACK would take ten times as long
        (a, b), (c, d) = matrices.T
        return (np.array([[d, -b], [-c, a]]) / (a * d - b * c)).T
    regular = np.isfinite(np.linalg.slogdet(matrices)[1])[:, None, None]
    return np.where(regular, np.linalg.inv(np.where(regular, matrices, np.eye(matrices.shape[1]))), np.nan)


def _farthest_apart(z: Array, most: int, apart: float) -> Array:
    """Return the indices of up to `most` rows that differ by over `apart`, by farthest-point sampling."""
    chosen, distances = list[int](), np.full(len(z), np.inf)
    while len(chosen) < most and distances.max(initial=0) > apart:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.abs(z - z[chosen[-1]]).max(1))
    return np.array(chosen, int)
