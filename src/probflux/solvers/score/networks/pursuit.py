"""Projection pursuit, which fits a curve along each of a few directions that are fitted too."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.solvers.score.networks.base import Network

NORMAL_CONTRAST = 1.0677  # E log(2 cosh z), for a standard normal z
ICA_STEPS = 30  # the directions are only a start for the fit, so they need not converge
KNOTS = np.linspace(-3, 3, 8)  # in standard deviations. Part of the saved format, here and in `Products`


class Pursuit(Network):
    """The sum of curves u = Σᵢₖ heightsᵢₖ √(1 + (directionsᵢ·z − knotₖ)²).

    All knots of a curve turn together, so in many dimensions this costs far less than free ridges.
    """

    directions: Array
    heights: Array

    @classmethod
    def along_independent_components(cls, z: Points, most: int | None = None) -> Self:
        """Return flat curves along the `most` directions in which the points `z` are least Gaussian.

        The directions come from FastICA (Hyvärinen), with the log cosh contrast.
        """
        z = z - z.mean(0)
        whitening = np.linalg.inv(np.linalg.cholesky(z.T @ z / len(z)))
        z = z @ whitening.T
        rotation = np.eye(z.shape[1])
        for _ in range(ICA_STEPS):
            contrast = np.tanh(z @ rotation.T)
            update = contrast.T @ z / len(z) - (1 - contrast**2).mean(0)[:, None] * rotation
            left, _, right = np.linalg.svd(update)
            rotation = left @ right
        non_gaussianity = np.abs(np.logaddexp(z @ rotation.T, -z @ rotation.T).mean(0) - NORMAL_CONTRAST)
        rotation = rotation[np.sort(np.argsort(-non_gaussianity)[:most])]
        return cls(rotation @ whitening, np.zeros((len(rotation), len(KNOTS))))

    def __call__(self, z: AnyArray) -> AnyArray:
        return jnp.vdot(self.heights, jnp.sqrt(1 + self._offsets(z) ** 2))

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        offsets = self._offsets(z)
        inverse = (1 + offsets**2) ** -0.5
        slopes = (self.heights * offsets * inverse).sum(1)
        bends = (self.heights * inverse**3).sum(1)
        return slopes @ self.directions, bends @ (self.directions @ diffusion * self.directions).sum(1)

    def _offsets(self, z: AnyArray) -> AnyArray:
        return (self.directions @ z)[:, None] - KNOTS.astype(z.dtype)
