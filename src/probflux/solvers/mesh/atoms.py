"""Densities from a mesh that have atoms: mass on the sticky walls, at which paths die out."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.errors import ModelError
from probflux.model.domain import STICKY, Domain, Face
from probflux.numerics.arrays import TINY, AnyArray, Array, Mask, Points
from probflux.solvers.mesh.axis import Axis, Mesh, along
from probflux.solvers.mesh.spline import MeshDensity, SplineDensity

FREE = -1  # in place of a side, for a variable that is not on a wall
LEAST_SHARE = 1e-280  # is left inside when all paths have died, since `logpdf` needs a density there
NEGLIGIBLE_ATOMS = 1e-6  # the mass that may lie on walls if this is to serve as a start


class DensityWithAtoms(MeshDensity):
    """A mixture of a density inside the domain, densities along its sticky walls, and points in its corners.

    `logpdf` is of the inside alone. Samples, means and the marginals of the other variables count every part.
    """

    sides: Array  # (parts, d): the wall that each variable is on, or FREE. The first part is the inside
    shares: Array  # the probability of each part
    tables: tuple[SplineDensity | None, ...]  # the density of each part's free variables, if it has any

    @classmethod
    def of(cls, domain: Domain, mesh: Mesh, p: Array) -> Self:
        """Build the mixture from a scheme's values, in which a sticky end's cell holds what has died out."""
        choices = ([FREE, *(side for side in (0, 1) if ends[side] == STICKY)] for ends in domain.ends)
        sides = np.array(list(product(*choices)))
        splits = list(map(_split, mesh))
        shares, tables = [], []
        for own in sides:
            free = np.flatnonzero(own == FREE).tolist()
            part = tuple(mesh[i] for i in free)
            values = along([split[side] for split, side in zip(splits, own, strict=True)], p)
            values = values.reshape(list(map(len, part)))
            share = max(float(along([axis.weights[None] for axis in part], values).sum()), 0.0)
            if len(part) == len(mesh) and not share > LEAST_SHARE:
                values, share = np.abs(values) + LEAST_SHARE, LEAST_SHARE
            tables.append(SplineDensity.of(domain.part(free), part, values) if part and share else None)
            shares.append(share)
        return cls(domain, sides, np.array(shares) / sum(shares), tuple(tables))

    @property
    def continuous(self) -> SplineDensity:
        assert self.tables[0] is not None
        return self.tables[0]

    @property
    def continuous_share(self) -> float:
        return float(self.shares[0])

    @property
    def wall_shares(self) -> dict[Face, float]:
        return {
            face: float(self.shares[self.sides[:, face[0]] == face[1]].sum())
            for face in self.space.faces(STICKY)
        }

    def log_density(self, x: AnyArray) -> AnyArray:
        return self._as_start.log_density(x)

    def log_densities(self, x: Points) -> Array:
        return self._as_start.log_densities(x)

    @property
    def _as_start(self) -> SplineDensity:
        if self.shares[0] < 1 - NEGLIGIBLE_ATOMS:
            raise ModelError("a start must be a density, and some of this one has died out at a wall")
        return self.continuous

    def logpdf(self, x: Points) -> Array:
        return self.continuous.logpdf(x) + np.log(self.shares[0])

    def score(self, x: Points) -> Array:
        return self.continuous.score(x)

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        # Only these parts have a density of the given variables. The inside gets over a third of the points.
        parts = np.flatnonzero((self.sides[:, list(axes)] == FREE).all(1) & (self.shares > 0))
        chances = (self.shares[parts] / self.shares[parts].sum() + (parts == 0) + 1 / len(parts)) / 3
        chosen = np.searchsorted(chances.cumsum()[:-1], uniforms[:, -1])
        x = np.empty((len(given), len(uniforms), len(self.space.ends)))
        logs = np.zeros(x.shape[:2])
        for k, (part, chance) in enumerate(zip(parts, chances, strict=True)):
            rows = np.flatnonzero(chosen == k)
            free = np.flatnonzero(self.sides[part] == FREE)
            spline = self.tables[part]
            x[:, rows] = self._corner(part)
            if spline is not None and len(rows):
                own = [free.tolist().index(axis) for axis in axes]
                x[:, rows[:, None], free], logs[:, rows] = spline.complete(own, given, uniforms[rows])
            logs[:, rows] += np.log(self.shares[part] / chance)
        return x, logs

    def beyond(self, x: Points) -> Mask:
        found = np.zeros(len(x), bool)
        for part, rows, free in self._members(x):
            if (spline := self.tables[part]) is not None:
                found[rows] = spline.beyond(x[rows][:, free])
        return found

    def distance(self, other: Distribution, mass: float = 1.0, other_mass: float = 1.0) -> float:
        """Return the L1 distance, part by part, to another of the same model."""
        if not isinstance(other, DensityWithAtoms):
            inside = self.shares[0]
            return self.continuous.distance(other, mass * inside, other_mass) + mass * (1 - inside)
        pairs = zip(self.tables, other.tables, mass * self.shares, other_mass * other.shares, strict=True)
        return sum(
            a.distance(b, own, theirs) if a and b else abs(own - theirs) for a, b, own, theirs in pairs
        )

    def _corner(self, part: int | np.integer) -> Array:
        """Return a point whose variables lie on a part's walls. Its free variables mean nothing."""
        return self.space.bounds[np.arange(len(self.space.ends)), self.sides[part]]

    def _members(self, x: Points) -> list[tuple[int, Mask, Array]]:
        """Return each part, which of the points lie in it, and its free variables."""
        on_wall = (x[..., None] == self.space.bounds) & (np.array(self.space.ends) == STICKY)
        sides = np.where(on_wall.any(2), on_wall.argmax(2), FREE)
        return [(part, (sides == own).all(1), own == FREE) for part, own in enumerate(self.sides)]

    def log_weights(self, x: Points) -> Array:
        """Return the log-density of each point, within its own part."""
        logs = np.zeros(len(x))
        for part, rows, free in self._members(x):
            spline = self.tables[part]
            logs[rows] = np.log(self.shares[part] + TINY) + (spline.logpdf(x[rows][:, free]) if spline else 0)
        return logs


def _split(axis: Axis) -> dict[int, Array]:
    """Return the matrices that take values along an axis to the living density, and to each wall's mass.

    The cell at a wall also holds a sliver of the living density, which is taken to be its neighbour's.
    """
    identity = np.eye(len(axis))
    living = identity[np.clip(np.arange(len(axis)), axis.living.start, axis.living.stop - 1)]
    return {
        FREE: living,
        **{side: (axis.widths[-side] * (identity - living)[-side])[None] for side in (0, 1)},
    }
