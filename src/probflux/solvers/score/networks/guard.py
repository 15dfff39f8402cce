"""A guard on a fitted network, which means nothing away from the points where it was trained."""

from dataclasses import dataclass
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import TINY, AnyArray, Array, ArrayT, Points
from probflux.solvers.score.networks.base import Network, values


@dataclass(frozen=True)
class GuardSettings:
    """How far a network is trusted beyond, and above, its values at the training points."""

    margin: float = 1.1  # the region reaches this many times as far as its points, so none is on its edge
    shells: int = 16  # the even steps of the gauge, each with a ceiling of its own
    outermost: float = 0.999  # the quantile of the gauge beyond which points are too few to set a ceiling
    headroom: float = 3.0  # the least gap, in log p, from points to their ceiling, so true peaks are not cut
    # The least fall in log p for each unit of gauge² outside, so that p decays even if it is high at the
    # edge. It is in the formula of a `guarded` record, and so is part of the saved format.
    least_drop: float = 5.0


GUARD = GuardSettings()
NO_CEILING = 1e30  # finite, so that it can be interpolated, even in float32


class TrainingRegion(eqx.Module):
    """The region of z in which a network is trained: a box on the user's axes, cut by a ball.

    It holds the origin. The rows of `axes` are the directions of the user's variables in z.
    """

    axes: Array
    lower: Array
    upper: Array
    radius: Array

    @classmethod
    def around(cls, z: Points, axes: Array) -> Self:
        """Return the region that holds the points `z`, with a margin."""
        along = GUARD.margin * z @ axes.T
        radius = GUARD.margin * np.linalg.norm(z, axis=1).max()
        return cls(axes, along.min(0), along.max(0), np.asarray(radius))

    def gauge(self, z: ArrayT) -> ArrayT:
        """Return the factor by which the region must grow to reach `z`, which is at most 1 inside it."""
        xp = z.__array_namespace__()
        along = z @ self.axes.T
        box = xp.maximum(along / self.lower, along / self.upper).max(-1)
        return xp.maximum(box, xp.sqrt((z * z).sum(-1) + TINY) / self.radius)


class GuardedNetwork(Network):
    """A network made safe to integrate over the whole space.

    Inside the region it is the network itself, cut off at a ceiling. Outside, it falls along each ray from
    the origin as a Gaussian would, from `peak` at the origin through its value at the region's edge.
    """

    network: Network
    region: TrainingRegion
    ceilings: Array  # falling bounds on the network, at even steps of the gauge from 0 to 1
    peak: Array

    @classmethod
    def by_points(cls, network: Network, region: TrainingRegion, z: Points) -> Self:
        """Return the network under ceilings, each set by the points `z` that lie as far out or farther.

        In many dimensions most of the region is empty of points, and a false bump there could outweigh the
        rest.
        """
        logs, gauge = values(network, z), region.gauge(z)
        edges = np.linspace(0, 1, GUARD.shells + 1) - 1 / GUARD.shells
        edges = np.minimum(edges, np.quantile(gauge, GUARD.outermost))
        ceilings = np.array([logs[gauge >= edge].max() for edge in edges])
        ceilings += max(GUARD.headroom, z.shape[1] / 2)
        ceilings[edges < np.median(gauge)] += z.shape[1]  # the peak stands far above all typical points
        return cls(network, region, ceilings, np.asarray(logs.max()))

    @classmethod
    def unbounded(cls, network: Network, region: TrainingRegion, peak: float = 0.0) -> Self:
        """Return the network with the decay outside `region`, but with no ceiling."""
        return cls(network, region, np.full(2, NO_CEILING), np.asarray(peak))

    def __call__(self, z: AnyArray) -> AnyArray:
        gauge = self.region.gauge(z)
        beyond = jnp.maximum(gauge, 1.0)
        ceiling = jnp.interp(gauge, np.linspace(0, 1, len(self.ceilings)), self.ceilings)
        edge = jnp.minimum(self.network(z / beyond), ceiling)
        return edge - jnp.maximum(self.peak - edge, GUARD.least_drop) * (beyond**2 - 1)
