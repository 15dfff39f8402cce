"""A fence round the region where a network was trained, with Gaussian decay beyond it."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array
from probflux.networks.base import Network

MARGIN = 1.1
LEAST_DROP = 5.0  # so that the density decays even where it is high at the fence


class Region(eqx.Module):
    """A box on the user's axes, cut by a ball. It holds the origin."""

    axes: Array
    lower: Array
    upper: Array
    radius: Array

    @classmethod
    def around(cls, z: Array, axes: Array) -> Self:
        along, radius = MARGIN * z @ axes.T, MARGIN * np.linalg.norm(z, axis=1).max()
        return cls(axes, along.min(0), along.max(0), np.asarray(radius))

    def gauge(self, z: Array) -> Array:
        """The factor by which the region must grow to reach `z`: at most 1 inside."""
        xp = z.__array_namespace__()
        along = z @ self.axes.T
        box = xp.maximum(along / self.lower, along / self.upper).max(-1)
        return xp.maximum(box, xp.sqrt((z * z).sum(-1) + 1e-300) / self.radius)


class Guarded(Network):
    """The network itself inside the region. Outside, each ray continues as a Gaussian would."""

    network: Network
    region: Region
    peak: Array  # about the largest value of the network

    def __call__(self, z: Array) -> Array:
        gauge = jnp.maximum(self.region.gauge(z), 1.0)
        edge = self.network(z / gauge)
        return edge - jnp.maximum(self.peak - edge, LEAST_DROP) * (gauge**2 - 1)
