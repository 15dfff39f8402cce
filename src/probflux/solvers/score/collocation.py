"""Collocation points, at which the equation is fitted or tested. The package defines z, v and r."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from probflux.numerics.arrays import Array, Mask, Points
from probflux.solvers.meshfree.operator import Coefficients, ScoreOperator
from probflux.solvers.score.networks.base import Network, derivatives


@dataclass(frozen=True)
class Collocation:
    """Points with the operator's coefficients at them, which are kept because a drift can be costly."""

    z: Points
    coefficients: Coefficients
    # False where the model is not finite or the point is unwanted; those rows repeat a usable one
    usable: Mask

    @classmethod
    def at(cls, operator: ScoreOperator, z: Points, wanted: Mask | bool = True) -> Self:
        """Evaluate the operator at the points `z`. Those that are not `wanted` are marked unusable."""
        coefficients = operator.at(z)
        with np.errstate(all="ignore"):
            usable = coefficients.finite() & wanted
        rows = np.where(usable, np.arange(len(z)), usable.argmax())
        if not usable.any():  # such rows get no weight, but NaN would survive that
            coefficients = Coefficients(*map(np.ones_like, coefficients))
        return cls(z[rows], coefficients.take(rows), usable)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate sets of points. A coefficient that they all share stays a single row."""

        def joined(arrays: Sequence[Array]) -> Array:
            if all(len(array) == 1 and (array == arrays[0]).all() for array in arrays):
                return arrays[0]
            rows = (np.broadcast_to(a, (len(p.z), *a.shape[1:])) for a, p in zip(arrays, parts, strict=True))
            return np.concatenate(list(rows))

        z, usable, *coefficients = map(
            joined, zip(*((p.z, p.usable, *p.coefficients) for p in parts), strict=True)
        )
        return cls(z, Coefficients(*coefficients), usable)

    def take(self, rows: Array) -> Self:
        return type(self)(self.z[rows], self.coefficients.take(rows), self.usable[rows])

    def velocity_and_residual(self, network: Network) -> tuple[Array, Array]:
        """Return the network's velocity v and residual r at each point."""
        score, laplacian = derivatives(network, self.z, self.coefficients.diffusion)
        return self.coefficients.velocity(score), self.coefficients.residual(score, laplacian)
