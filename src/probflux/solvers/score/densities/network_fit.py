"""The log-density that a fitted network stands for."""

import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Mask, Points
from probflux.solvers.meshfree.density import LogDensityFit
from probflux.solvers.score.networks.base import values
from probflux.solvers.score.networks.guard import GuardedNetwork


class NetworkFit(LogDensityFit):
    """The log-density log p(y) = network(z) − log_constant, plus the log of the fading at absorbing walls."""

    network: GuardedNetwork
    log_constant: Array

    def log_density(self, y: AnyArray) -> AnyArray:
        z = self.frame.to_frame(self.chart.embed(y))
        return self.network(z) + self.chart.log_wall_factor(self.chart.unwarp(y)) - self.log_constant

    def logpdf(self, y: Points) -> Array:
        logs = values(self.network, self._standardise(y)) + self.chart.log_wall_factor(self.chart.unwarp(y))
        return np.where(self.chart.box.contains(y), logs - self.log_constant, -np.inf)

    def beyond(self, y: Points) -> Mask:
        return self.network.region.gauge(self._standardise(y)) > 1

    def _standardise(self, y: Points) -> Array:
        return self.frame.to_frame(self.chart.embed(self.within_reach(y)))
