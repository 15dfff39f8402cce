"""What the score method's two problems share: losses at training points, and growth."""

from collections.abc import Iterator

import numpy as np

from probflux.numerics.arrays import Array
from probflux.numerics.chunks import CHUNK
from probflux.numerics.gauss_newton import MOST_PARAMETERS, Batch
from probflux.solvers.meshfree.operator import ScoreOperator
from probflux.solvers.meshfree.training import FitProblem
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.fits.growth import useful_ridges
from probflux.solvers.score.fits.losses import ScoreLoss
from probflux.solvers.score.networks.base import Growing, Network, values

NEW_RIDGES = 16
NEW_UNITS = 6
TEMPERING = 0.25  # a point in the tails counts by this power of its density


class ScoreFit(FitProblem):
    operator: ScoreOperator
    axes: Array  # the features, as directions in the frame
    training: Collocation
    typical: int  # this many training points, at the front, follow the density ...
    visited: int  # ... and this many are known not to lie in a void

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        importance = self.importance(network)
        while True:
            yield self.score_loss(importance, size, rng)

    def importance(self, network: Network) -> Array:
        """Each training point is weighted by the density that `network` gives it."""
        logs = values(network, self.training.z)
        importance = np.exp(TEMPERING * np.minimum(0, logs - np.quantile(logs[: self.typical], 0.1)))
        importance[: self.visited] += 0.02  # paths went there, whatever the fit says
        return importance * self.training.usable

    def score_loss(self, importance: Array, size: int, rng: np.random.Generator) -> ScoreLoss:
        rows = rng.integers(len(importance), size=size)
        points = self.training.take(rows)
        return ScoreLoss.at(points.z, points.coefficients, importance[rows], rng)

    def grown(self, network: Network, first: bool, rng: np.random.Generator) -> Network:
        def residual_at(z: Array) -> Array:
            return Collocation.at(self.operator, z).velocity_and_residual(network)[1]

        if not isinstance(network, Growing) or len(network.parameters) > 0.8 * MOST_PARAMETERS:
            return network
        loss = self.score_loss(self.importance(network), 4 * CHUNK, rng)
        ridges = useful_ridges(network, loss, residual_at, self.axes, NEW_RIDGES, rng)
        return network.grown(ridges, 0 if first else NEW_UNITS, rng)

    def thickened(self, z: Array, rng: np.random.Generator) -> Array:
        """Points moved off the circles of periodic variables, so that a mixture can be fitted to them."""
        chart, z = self.operator.chart, z.copy()
        circles = np.flatnonzero(chart.domain.periodic[chart.sources])
        z[:, circles] += 0.25 * rng.standard_normal((len(z), len(circles)))
        return z
