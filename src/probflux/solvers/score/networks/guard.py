"""A fence round the region where a network was trained, with Gaussian decay beyond it."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import TINY, AnyArray, Array
from probflux.solvers.score.networks.base import Network, values

MARGIN = 1.1
HEADROOM = 3.0
LEAST_DROP = 5.0  # so that the density decays even where it is high at the fence


class TrainingRegion(eqx.Module):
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
        return xp.maximum(box, xp.sqrt((z * z).sum(-1) + TINY) / self.radius)


class GuardedNetwork(Network):
    """The network itself inside the region. Outside, each ray continues as a Gaussian would."""

    network: Network
    region: TrainingRegion
    ceilings: Array  # falling bounds on the network, at even steps of the gauge from 0 to 1
    peak: Array

    @classmethod
    def by_points(cls, network: Network, region: TrainingRegion, z: Array) -> Self:
        """Bound the network by its values at the points `z` that lie as far out or farther.

        In many dimensions most of the region is empty of points, where a false bump could outweigh the rest.
        """
        logs, gauge = values(network, z), region.gauge(z)
        edges = np.minimum(np.linspace(0, 1, 17) - 1 / 16, np.quantile(gauge, 0.999))
        ceilings = np.array([logs[gauge >= edge].max() for edge in edges])
        ceilings += max(HEADROOM, z.shape[1] / 2)
        ceilings[edges < np.median(gauge)] += z.shape[1]  # the peak stands far above all typical points
        return cls(network, region, ceilings, np.asarray(logs.max()))

    @classmethod
    def unbounded(cls, network: Network, region: TrainingRegion, peak: float = 0.0) -> Self:
        return cls(network, region, np.full(2, 1e30), np.asarray(peak))

    def __call__(self, z: AnyArray) -> AnyArray:
        gauge = self.region.gauge(z)
        beyond = jnp.maximum(gauge, 1.0)
        ceiling = jnp.interp(gauge, np.linspace(0, 1, len(self.ceilings)), self.ceilings)
        edge = jnp.minimum(self.network(z / beyond), ceiling)
        return edge - jnp.maximum(self.peak - edge, LEAST_DROP) * (beyond**2 - 1)
