"""Projection pursuit: a curve along each of d directions, which start where the cloud is least Gaussian."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.solvers.score.networks.base import Network

NORMAL_CONTRAST = 1.0677  # E log(2 cosh z)
KNOTS = np.linspace(-3, 3, 8)  # in standard deviations


class Pursuit(Network):
    """u = Σᵢₖ heightsᵢₖ √(1 + (directionsᵢ·z − knotₖ)²).

    All knots of a curve turn together, so in many dimensions this costs far less than free ridges.
    """

    directions: Array
    heights: Array

    @classmethod
    def along_independent_components(cls, z: Array, most: int | None = None) -> Self:
        """Directions by FastICA (Hyvärinen), with the log cosh contrast. The least Gaussian are kept."""
        z = z - z.mean(0)
        whitening = np.linalg.inv(np.linalg.cholesky(z.T @ z / len(z)))
        z, turn = z @ whitening.T, np.eye(z.shape[1])
        for _ in range(30):
            contrast = np.tanh(z @ turn.T)
            left, _, right = np.linalg.svd(
                contrast.T @ z / len(z) - (1 - contrast**2).mean(0)[:, None] * turn
            )
            turn = left @ right
        oddness = np.abs(np.logaddexp(z @ turn.T, -z @ turn.T).mean(0) - NORMAL_CONTRAST)
        turn = turn[np.sort(np.argsort(-oddness)[:most])]
        return cls(turn @ whitening, np.zeros((len(turn), len(KNOTS))))

    def __call__(self, z: AnyArray) -> AnyArray:
        return jnp.vdot(self.heights, jnp.sqrt(1 + self._offsets(z) ** 2))

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        offsets = self._offsets(z)
        inverse = (1 + offsets**2) ** -0.5
        slopes, bends = (self.heights * offsets * inverse).sum(1), (self.heights * inverse**3).sum(1)
        return slopes @ self.directions, bends @ (self.directions @ diffusion * self.directions).sum(1)

    def _offsets(self, z: Array) -> Array:
        return (self.directions @ z)[:, None] - KNOTS.astype(z.dtype)
