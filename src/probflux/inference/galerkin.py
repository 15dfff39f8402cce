"""A spectral Galerkin form of the generator on a box, in one or two variables.

It has few unknowns, and changes smoothly with the model, which is what a likelihood needs. A function is held
by its values at Gauss's nodes, and a law by the masses that give its means. So a point is held exactly, as
far as polynomials can tell, and the masses obey dm/dt = m A.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.linalg import toeplitz
from scipy.special import eval_jacobi, roots_jacobi

from probflux.model.coefficients import TRANSPORT
from probflux.model.domain import ABSORBING, OPEN, PERIODIC, REFLECTING
from probflux.model.draws import draw_rules
from probflux.model.events import landings, rates_as_drift
from probflux.model.features import boxes_between, find_features
from probflux.model.generator import Generator
from probflux.model.terms.events import Event, Jump
from probflux.numerics.arrays import TINY, Array, Numbers, Points, lattice


@dataclass(frozen=True)
class BoxSettings:
    """How far a box reaches where there is no wall, and how a singular wall is recognised."""

    probes: int = 8  # points, from which the margins are found
    rounds: int = 7  # of the iteration for a margin
    undiffused: float = (
        0.4  # of the reach in sds: the margin of a variable without noise, in its longest runs
    )
    near_wall: float = 0.15  # of the box. It reaches to a wall so near, where the density may be singular
    # Of a random jump for each node on an axis, so that ripples average out: with one draw, and two.
    draws: tuple[int, int] = (3, 2)
    least_chance: float = 1e-9  # of a draw that is worth its time
    finest_detail: float = 0.25  # of the gap between nodes: a rate that asks for finer cells is not seen
    inset: float = 1e-9  # of the box: where the density's power at a wall is read
    powers: tuple[float, float] = (-0.98, 12)  # outside these, Jacobi's weights would be too uneven
    least_power: float = 1e-5  # a smaller one is a regular wall's


BOX = BoxSettings()


class Basis(NamedTuple):
    """Lagrange polynomials on (−1, 1), which vanish at absorbing ends, or their like on a circle."""

    nodes: Array
    weights: Array
    slopes: Array  # gives a function's derivative at the nodes
    series: Array  # the polynomials, in Jacobi's
    ends: tuple[str, str]
    powers: tuple[float, float]  # the weight is (1 + s) and (1 − s) to these

    def at(self, s: Array) -> Array:
        """Return each function of the basis, on a last axis."""
        size = len(self.nodes)
        if self.ends[0] == PERIODIC:
            gaps = (s[..., None] - self.nodes + 1) % 2 - 1
            return np.sinc(size * gaps / 2) / np.sinc(gaps / 2)
        if any(self.powers):
            table = eval_jacobi(np.arange(size), *self.powers[::-1], s[..., None])
        else:  # Legendre's recurrence is far quicker
            table = legvander(s, size - 1).reshape(*s.shape, size)
        return table @ self.series * _fading(self.ends, s)[..., None]

    def weight(self, s: Array) -> Array:
        return (1 + s) ** self.powers[0] * (1 - s) ** self.powers[1]


@lru_cache(64)
def basis(size: int, ends: tuple[str, str], powers: tuple[float, float] = (0, 0)) -> Basis:
    """Return the basis with about `size` functions."""
    if ends[0] == PERIODIC:
        steps = np.arange(1, size := size | 1)
        column = np.r_[0, (-1.0) ** steps * np.pi / 2 / np.sin(np.pi * steps / size)]
        return Basis(
            2 * np.arange(size) / size - 1,
            np.full(size, 2 / size),
            toeplitz(column, -column),
            column,
            ends,
            powers,
        )
    s, weights = roots_jacobi(size, *powers[::-1])
    table, fading = eval_jacobi(np.arange(size), *powers[::-1], s[:, None]), _fading(ends, s)
    barycentric = (-1.0) ** np.arange(size) * np.sqrt((1 - s * s) * weights)
    slopes = barycentric / barycentric[:, None] / (s[:, None] - s + np.diag(np.full(size, np.inf)))
    own = (ends[0] == ABSORBING) / (1 + s) - (ends[1] == ABSORBING) / (1 - s)
    slopes = fading[:, None] * slopes / fading + np.diag(own - slopes.sum(1))
    series = table.T * weights / (weights @ table**2)[:, None] / fading
    return Basis(s, weights, slopes, series, ends, powers)


def _fading(ends: tuple[str, str], s: Array) -> Array:
    return (1 + s) ** (ends[0] == ABSORBING) * (1 - s) ** (ends[1] == ABSORBING)


@dataclass(frozen=True)
class Galerkin:
    """The generator on a `box`. Where that cuts the range, paths reflect, unless the drift is outward."""

    generator: Generator
    box: Array  # (d, 2)
    bases: tuple[Basis, ...]

    @classmethod
    def around(
        cls, generator: Generator, x: Points, times: Array, reach: float, size: int, whole: bool = False
    ) -> Self:
        """Return it on a box that paths from `x` would have to go `reach` standard deviations to leave.

        `times` are the first and the last. With `whole`, the box runs to every absorbing wall.
        """
        domain = generator.domain
        # A path may jump away and back within one gap, but seldom by the farthest jump.
        thrown = np.vstack([x, *(np.quantile(y, [0.2, 0.8], 0) for y in landings(generator, x, times[0]))])
        box = np.column_stack([thrown.min(0), thrown.max(0)])
        fixed = np.isin(domain.ends, [PERIODIC, ABSORBING] if whole else [PERIODIC])
        box = np.where(fixed, domain.bounds, box)
        if not fixed.all():
            box = box + _margins(generator, x, box, times, reach) * [-1, 1]
            box = np.where((domain.bounds - box) * [-1, 1] < BOX.near_wall * np.diff(box), domain.bounds, box)
        bases = []
        for axis, walled in enumerate(box == domain.bounds):
            lower, upper = (
                end if wall else OPEN for end, wall in zip(domain.ends[axis], walled, strict=True)
            )
            first, second = (
                _power_at(generator, box, axis, side, times[0]) if end == REFLECTING else 0.0
                for side, end in enumerate((lower, upper))
            )
            bases.append(basis(size, (lower, upper), (first, second)))
        return cls(generator, box, tuple(bases))

    @cached_property
    def nodes(self) -> Points:
        return self.box[:, 0] + (lattice([own.nodes for own in self.bases]) + 1) * self._halves

    @cached_property
    def weights(self) -> Array:
        return reduce(np.kron, [own.weights for own in self.bases])

    def masses(self, x: Points) -> Array:
        """Return the masses that stand for each point."""
        factors = [own.at(s) for own, s in zip(self.bases, self._scaled(x).T, strict=True)]
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(x), -1), factors)

    def readers(self, x: Points) -> Array:
        """Return the rows that turn masses into the density at each point."""
        weight = np.prod([own.weight(s) for own, s in zip(self.bases, self._scaled(x).T, strict=True)], 0)
        return self.masses(x) / self.weights * weight[:, None] / self._halves.prod()

    @np.errstate(all="ignore")
    def matrices(self, t: Array) -> tuple[Array, Array]:
        """Return A at each time, and the columns that turn masses into each absorbing wall's exit rate."""
        generator, size, dim = self.generator, len(self.nodes), len(self.bases)
        x, times = np.tile(self.nodes, (len(t), 1)), t.repeat(size)
        drift = generator.values(TRANSPORT, x, times).reshape(len(t), size, dim) / self._halves
        diffusion = generator.diffusion_at(x, times).reshape(len(t), size, dim, dim) / np.outer(
            *[self._halves] * 2
        )
        s, diagonal = lattice([own.nodes for own in self.bases]), np.arange(size)
        if (powers := np.array([own.powers for own in self.bases])).any():
            drift = drift - (diffusion @ (powers[:, 0] / (1 + s) - powers[:, 1] / (1 - s))[..., None])[..., 0]
        slopes = [self._along(i, own.slopes) for i, own in enumerate(self.bases)]
        parts, exits = [], []
        for i, own in enumerate(self.bases):
            # This acts on a function's slope along the axis, and integrates the second derivative by parts.
            part = reduce(
                np.add,
                (
                    -g.T / self.weights[:, None] * (self.weights * diffusion[..., j, i])[:, None]
                    for j, g in enumerate(slopes)
                ),
            )
            part[:, diagonal, diagonal] += drift[..., i]
            parts.append(part @ slopes[i])
            for side, end in enumerate(own.ends):
                sign = 2 * side - 1
                if (
                    end == ABSORBING
                ):  # what a function that is 1 on this wall gains, beyond what the basis holds
                    tilt = sign / 2 * (own.ends[1 - side] == ABSORBING)
                    exits.append(part @ (tilt - slopes[i] @ (1 + tilt * (s[:, i] - sign))))
                elif end == OPEN:
                    edge = own.at(np.array(float(sign)))
                    speeds = np.take(drift[..., i].reshape(len(t), *self._shape), [-side], 1 + i)
                    speeds = np.broadcast_to(np.maximum(sign * speeds, 0), (len(t), *self._shape)).reshape(
                        len(t), size, 1
                    )
                    parts[-1] -= speeds * self._along(
                        i, np.outer(edge * own.weight(np.array(float(sign))) / own.weights, edge)
                    )
        if generator.terms(Event):
            parts.append(np.array([self._events(time) for time in t]))
        return reduce(np.add, parts), np.stack(exits, -1) if exits else np.zeros((len(t), size, 0))

    def misses_rates(self, t: float) -> bool:
        """Say whether an event's rate has a peak that is narrower than the gaps between the nodes."""
        gaps = np.pi * self._halves / self._shape
        if not (rates := rates_as_drift(self.generator, self.nodes, t, self._halves)):
            return False
        boxes = boxes_between(*(np.linspace(a, b, BOX.probes) for a, b in self.box), np.array([t]))
        found = find_features(rates, *boxes, self._halves)
        return any(
            (details[:, 2] < BOX.finest_detail * gap).any() or (np.diff(jumps) < gap).any()
            for details, jumps, gap in zip(found.details, found.jumps, gaps, strict=False)
        )

    def _events(self, t: float) -> Array:
        """Return what the events at a rate add to A. A path that jumps out of the box is lost."""
        size = len(self.nodes)
        whole = np.zeros((size, size))
        for event in self.generator.terms(Event):
            count = BOX.draws[len(event.draws) > 1] * max(self._shape)
            landed = np.zeros((size, size))
            for z, chance in zip(*draw_rules(event, t, self.nodes, count), strict=True) if event.axes else ():
                if chance < BOX.least_chance:
                    continue
                y = self.generator.domain.wrap(np.asarray(event.landing(t, self.nodes, z)))
                landed += (chance * ((self.box[:, 0] <= y) & (y <= self.box[:, 1])).all(1))[
                    :, None
                ] * self.masses(y)
            whole += np.maximum(event.rate_at(t, self.nodes), 0)[:, None] * (landed - np.eye(size))
        return whole

    @property
    def _halves(self) -> Array:
        return np.diff(self.box)[:, 0] / 2

    @property
    def _shape(self) -> list[int]:
        return [len(own.nodes) for own in self.bases]

    def _scaled(self, x: Points) -> Points:
        return np.clip((self.generator.domain.wrap(x) - self.box[:, 0]) / self._halves - 1, -1, 1)

    def _along(self, i: int, matrix: Array) -> Array:
        return reduce(np.kron, [matrix if j == i else np.eye(size) for j, size in enumerate(self._shape)])


@np.errstate(all="ignore")
def _margins(generator: Generator, x: Points, box: Array, times: Array, reach: float) -> Array:
    """Return how far beyond each side of a box the noise may carry paths, against the drift's pull."""
    dim, span, domain = generator.dim, times[-1] - times[0], generator.domain
    probes = x[np.linspace(0, len(x) - 1, BOX.probes).astype(int)]
    t: Numbers = np.tile(np.linspace(times[0], times[-1], BOX.probes), 2 * dim)
    own, signs = np.eye(dim, dtype=bool)[:, None, None], np.array([-1, 1])

    room, jumping = np.abs(domain.bounds - box), np.zeros(dim)
    for jump in generator.terms(Jump):  # many jumps in one span may carry a path out and back, as noise does
        normals, chances = draw_rules(jump, times[0], probes, BOX.probes * 4)
        moves = (
            jump.landing(times[0], np.broadcast_to(probes, (len(normals), *probes.shape)), normals[:, None])
            - probes
        )
        squares = (
            np.tensordot(chances, np.nan_to_num(moves) ** 2, 1) * jump.rate_at(times[0], probes)[:, None]
        )
        jumping += squares.mean(0) * [name in jump.values.names for name in generator.names]

    def margins_at(distances: Array) -> Array:
        y = np.where(own, (box + signs * np.minimum(distances, room) / 2)[..., None, None], probes).reshape(
            -1, dim
        )
        drift = (np.nan_to_num(generator.drift_at(y, t)).reshape(dim, 2, -1, dim) * own).sum(-1)
        variance = (
            (np.nan_to_num(generator.noise_at(y, t) ** 2).sum(2).reshape(dim, 2, -1, dim) * own)
            .sum(-1)
            .max(2)
        ) + jumping[:, None]
        inward = np.maximum(-signs[:, None] * drift, 0).mean(2)
        return reach * np.sqrt(variance / (1 / span + 16 * inward**2 / (reach**2 * variance + TINY)))

    margins = margins_at(np.zeros((dim, 2)))
    for _ in range(BOX.rounds):
        margins = np.sqrt(np.maximum(margins, margins.max(1, keepdims=True) / reach**2) * margins_at(margins))
    if not margins.any(1).all():  # such a variable goes as far as the others drive it
        corners = np.clip(lattice(list(box + signs * margins / 2)), *domain.bounds.T)
        jacobians, drift = generator.linearised(corners, np.ones(dim), t=times[0])
        time = min(span, 1 / (np.abs(np.linalg.eigvals(np.nan_to_num(jacobians))).max() + TINY))
        runs = BOX.undiffused * reach * time * np.abs(np.nan_to_num(drift)).max(0)
        margins = np.where(margins.any(1, keepdims=True), margins, runs[:, None] + TINY)
    return margins


@np.errstate(all="ignore")
def _power_at(generator: Generator, box: Array, axis: int, side: int, t: float) -> float:
    """Return the power of the distance from a reflecting wall, as which the density goes there."""
    x, inset = box.mean(1)[None], (1 - 2 * side) * BOX.inset * np.ptp(box[axis])
    x[0, axis] = box[axis, side] + inset
    power = inset * generator.values(TRANSPORT, x, t)[0, axis] / generator.diffusion_at(x, t)[0, axis, axis]
    return float(power) if BOX.powers[0] < power < BOX.powers[1] and abs(power) > BOX.least_power else 0.0
