"""Conditional densities, which fix some variables of a `Distribution`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probflux.distributions.averages import BLOCK
from probflux.distributions.distribution import Distribution
from probflux.model.domain import Domain, Face
from probflux.numerics.arrays import AnyArray, Array, Mask, Points
from probflux.numerics.lazy_jax import jnp


class Conditional(Distribution):
    """The density of the free variables of `joint`, given that the variables `axes` equal `values`."""

    joint: Distribution
    axes: tuple[int, ...]
    values: Array
    log_marginal: Array  # log p of the given variables at those values, which normalises the slice

    @property
    def domain(self) -> Domain:
        return self.joint.domain.part(self._free)

    @property
    def on_mesh(self) -> bool:
        return self.joint.on_mesh

    @property
    def rough_tails(self) -> bool:
        return self.joint.rough_tails

    @property
    def continuous(self) -> Distribution:
        if not self.joint.wall_shares:
            return self
        inside = replace(self, joint=self.joint.continuous)
        return replace(inside, log_marginal=self.log_marginal + np.log(inside._quadrature[1].mean()))

    @property
    def wall_shares(self) -> dict[Face, float]:
        faces = [
            (self._free.index(axis), side) for axis, side in self.joint.wall_shares if axis in self._free
        ]
        if not faces:
            return {}
        x, weights = self._quadrature
        return {
            face: float(np.average(x[:, face[0]] == self.domain.bounds[face], weights=weights))
            for face in faces
        }

    def log_density(self, x: AnyArray) -> AnyArray:
        return self.joint.log_density(jnp.concatenate([self.values, x])[self._order]) - self.log_marginal

    def logpdf(self, x: Points) -> Array:
        return self.joint.logpdf(self._whole(x)) - self.log_marginal

    def score(self, x: Points) -> Array:
        return self.joint.score(self._whole(x))[:, self._free]

    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        known = [*self.axes, *(self._free[i] for i in axes)]
        x, logs = self.joint.complete(known, self._after_values(given), uniforms)
        return x[..., self._free], logs - self.log_marginal

    def beyond(self, x: Points) -> Mask:
        return self.joint.beyond(self._whole(x))

    def local_error(self, x: Points) -> Array | None:
        return self.joint.local_error(self._whole(x))

    @property
    def _quadrature(self) -> tuple[Points, Array]:
        """Quasi-random points of the free variables, with their importance weights."""
        return self._weighted(self.quasi_random(len(self._free) + 1, BLOCK, np.random.default_rng(0)))

    @property
    def _free(self) -> list[int]:
        return [i for i in range(len(self.joint.domain.ends)) if i not in self.axes]

    @property
    def _order(self) -> Array:
        """The permutation from the given variables, followed by the free ones, to the joint's order."""
        return np.argsort([*self.axes, *self._free])

    def _after_values(self, x: Points) -> Points:
        return np.hstack([np.tile(self.values, (len(x), 1)), x])

    def _whole(self, x: Points) -> Points:
        """Return the joint's points, for points of the free variables."""
        return self._after_values(x)[:, self._order]
