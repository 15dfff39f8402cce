"""A distribution from a grid, some of whose paths have died out and lie on a wall."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.errors import ModelError
from probflux.model.domain import STICKY, Domain, Face
from probflux.numerics.arrays import TINY, AnyArray, Array
from probflux.solvers.mesh.axis import Axis, Mesh, along
from probflux.solvers.mesh.spline import MeshDensity, SplineDensity

FREE = -1  # in place of a side, for a variable that is not on a wall


class DensityWithAtoms(MeshDensity):
    """A mixture of a density inside the domain, densities along its sticky walls, and points in its corners.

    `logpdf` is of the inside alone. Samples, means and the marginals of the other variables count every part.
    """

    sides: Array  # (parts, d): the wall that each variable is on, or FREE. The first part is the inside
    shares: Array
    tables: tuple[SplineDensity | None, ...]  # of each part's free variables, if it has any

    @classmethod
    def of(cls, domain: Domain, mesh: Mesh, p: Array) -> Self:
        """Make it from a scheme's values, in which the cell at a sticky end holds what has died out."""
        choices = ([FREE, *(side for side in (0, 1) if ends[side] == STICKY)] for ends in domain.ends)
        sides, splits, shares, tables = np.array(list(product(*choices))), list(map(_split, mesh)), [], []
        for own in sides:
            free = np.flatnonzero(own == FREE).tolist()
            part = tuple(mesh[i] for i in free)
            values = along([split[side] for split, side in zip(splits, own, strict=True)], p)
            values = values.reshape(list(map(len, part)))
            share = max(float(along([axis.integral.sum(0)[None] for axis in part], values).sum()), 0.0)
            if len(part) == len(mesh) and not share > 1e-280:  # all have died, but `logpdf` needs a shape
                values, share = np.abs(values) + 1e-280, 1e-280
            tables.append(SplineDensity.of(domain.part(free), part, values) if part and share else None)
            shares.append(share)
        return cls(domain, sides, np.array(shares) / sum(shares), tuple(tables))

    @property
    def continuous(self) -> SplineDensity:
        assert self.tables[0] is not None
        return self.tables[0]

    @property
    def wall_shares(self) -> dict[Face, float]:
        return {
            face: float(self.shares[self.sides[:, face[0]] == face[1]].sum())
            for face in self.space.faces(STICKY)
        }

    def log_density(self, x: AnyArray) -> AnyArray:
        if self.shares[0] < 1 - 1e-6:
            raise ModelError("a start must be a density, and some of this one has died out at a wall")
        return self.continuous.log_density(x)

    def logpdf(self, x: Array) -> Array:
        return self.continuous.logpdf(x) + np.log(self.shares[0])

    def score(self, x: Array) -> Array:
        return self.continuous.score(x)

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        # The parts that have a density of the given variables. The inside gets at least half of the points.
        parts = np.flatnonzero((self.sides[:, list(axes)] == FREE).all(1) & (self.shares > 0))
        chances = (self.shares[parts] / self.shares[parts].sum() + (parts == 0) + 1 / len(parts)) / 3
        chosen = np.searchsorted(chances.cumsum()[:-1], uniforms[:, -1])
        x, logs = (
            np.empty((len(given), len(uniforms), len(self.space.ends))),
            np.zeros((len(given), len(uniforms))),
        )
        for k, (part, chance) in enumerate(zip(parts, chances, strict=True)):
            rows, free, table = (
                np.flatnonzero(chosen == k),
                np.flatnonzero(self.sides[part] == FREE),
                self.tables[part],
            )
            x[:, rows] = self._corner(part)
            if table is not None and len(rows):
                own = [free.tolist().index(axis) for axis in axes]
                x[:, rows[:, None], free], logs[:, rows] = table.complete(own, given, uniforms[rows])
            logs[:, rows] += np.log(self.shares[part] / chance)
        return x, logs

    def beyond(self, x: Array) -> Array:
        found = np.zeros(len(x), bool)
        for part, rows, free in self._members(x):
            if (table := self.tables[part]) is not None:
                found[rows] = table.beyond(x[rows][:, free])
        return found

    def distance(self, other: Distribution, mass: float = 1.0, other_mass: float = 1.0) -> float:
        """Return the L1 distance, part by part, to another of the same model."""
        if not isinstance(other, DensityWithAtoms):
            return self.continuous.distance(other, mass * self.shares[0], other_mass) + mass * (
                1 - self.shares[0]
            )
        pairs = zip(self.tables, other.tables, mass * self.shares, other_mass * other.shares, strict=True)
        return sum(
            a.distance(b, own, theirs) if a and b else abs(own - theirs) for a, b, own, theirs in pairs
        )

    def _corner(self, part: Array) -> Array:
        return self.space.bounds[np.arange(len(self.space.ends)), self.sides[part]]

    def _members(self, x: Array) -> list[tuple[int, Array, Array]]:
        """Return each part, which of the points lie in it, and its free variables."""
        on_wall = (x[..., None] == self.space.bounds) & (np.array(self.space.ends) == STICKY)
        sides = np.where(on_wall.any(2), on_wall.argmax(2), FREE)
        return [(part, (sides == own).all(1), own == FREE) for part, own in enumerate(self.sides)]

    def log_weights(self, x: Array) -> Array:
        """Return the log-density of each point, within its own part."""
        logs = np.zeros(len(x))
        for part, rows, free in self._members(x):
            table = self.tables[part]
            logs[rows] = np.log(self.shares[part] + TINY) + (table.logpdf(x[rows][:, free]) if table else 0)
        return logs


def _split(axis: Axis) -> dict[int, Array]:
    """Matrices that take values along an axis to the living density, and to the mass on each wall.

    The cell at a wall also holds a sliver of the living density, which is taken to be its neighbour's.
    """
    identity = np.eye(len(axis))
    living = identity[np.clip(np.arange(len(axis)), axis.living.start, axis.living.stop - 1)]
    return {
        FREE: living,
        **{side: (axis.widths[-side] * (identity - living)[-side])[None] for side in (0, 1)},
    }
