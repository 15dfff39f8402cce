"""What the fits of a steady state and of a window share: batches of training points, and growth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import Array, Points
from probflux.numerics.chunks import CHUNK
from probflux.numerics.gauss_newton import MOST_PARAMETERS, Batch
from probflux.solvers.meshfree.operator import ScoreOperator
from probflux.solvers.meshfree.training import FitProblem
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.fits.growth import useful_ridges
from probflux.solvers.score.fits.losses import ScoreLoss
from probflux.solvers.score.networks.base import Growing, Network, compile_ahead, values


@dataclass(frozen=True)
class FitSettings:
    """How training points are weighted, and how fast the default network grows."""

    bulk_quantile: float = 0.1  # of u at the typical points. Above it is the bulk, and below it the tails
    tempering: float = 0.25  # a point in the tails counts by this power of its density, so tails still count
    visited_weight: float = 0.02  # is added where paths went, lest a fit ignore a place by emptying it
    new_ridges: int = 16  # at each growth. More would take fewer rounds, but make each step dearer
    new_units: int = 6  # in each layer of the perceptron, at each growth but the first
    full_share: float = 0.8  # of MOST_PARAMETERS, at which growth stops so that the next can't pass that
    growth_points: int = 4 * CHUNK  # at which new ridges are chosen: well over the number of parameters
    circle_blur: float = 0.25  # in z: the noise that gives the circle of a periodic variable a thickness


FIT = FitSettings()


class ScoreFit(FitProblem):
    """A fit of the score residual at fixed training points, which subclasses choose."""

    operator: ScoreOperator
    axes: Array  # each row is the direction of one of the chart's features in z
    training: Collocation
    typical: int  # this many training points, at the front, follow the density ...
    visited: int  # ... and this many lie where paths went, or in the tails beyond them

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        importance = self.importance(network)
        while True:
            yield self.score_loss(importance, size, rng)

    def importance(self, network: Network) -> Array:
        """Return each training point's weight: 1 in the bulk of the network's density, and less outside."""
        logs = values(network, self.training.z)
        bulk = np.quantile(logs[: self.typical], FIT.bulk_quantile)
        importance = np.exp(FIT.tempering * np.minimum(0, logs - bulk))
        importance[: self.visited] += FIT.visited_weight
        return importance * self.training.usable

    def score_loss(self, importance: Array, size: int, rng: np.random.Generator) -> ScoreLoss:
        """Return the score loss on a random batch of `size` training points."""
        rows = rng.integers(len(importance), size=size)
        points = self.training.take(rows)
        return ScoreLoss.at(points.z, points.coefficients, importance[rows], rng)

    def grown(self, network: Network, first: bool, rng: np.random.Generator) -> Network:
        """Return the network with ridges where they help most and, but for the `first` time, more units."""

        def residual_at(z: Points) -> Array:
            return Collocation.at(self.operator, z).velocity_and_residual(network)[1]

        if not isinstance(network, Growing) or len(network.parameters) > FIT.full_share * MOST_PARAMETERS:
            return network
        loss = self.score_loss(self.importance(network), FIT.growth_points, rng)
        ridges = useful_ridges(network, loss, residual_at, self.axes, FIT.new_ridges, rng)
        network = network.grown(ridges, 0 if first else FIT.new_units, rng)
        compile_ahead(network, self.training.z.shape[1], len(self.training.coefficients.diffusion) == 1)
        return network

    def thickened(self, z: Points, rng: np.random.Generator) -> Array:
        """Return the points, moved off the circles of periodic variables so that a mixture can fit them."""
        chart, z = self.operator.chart, z.copy()
        circles = np.flatnonzero(chart.domain.periodic[chart.sources])
        z[:, circles] += FIT.circle_blur * rng.standard_normal((len(z), len(circles)))
        return z
