"""An evolution from the moments method: a mixture of Gaussians that moves."""

from functools import partial

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from probflux.distributions.gaussians import MixtureDensity
from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.numerics.arrays import Array
from probflux.numerics.mixture import GaussianMixture


class GaussianEvolution(TransientSolution):
    """Each component's mean and covariance, as cubics in time."""

    weights: Array
    times: Array
    moments: Array  # (times, components, d, 1 + d): the mean, and then the covariance
    rates: Array  # their derivatives

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        return TimeSlice(MixtureDensity.of(self.mixture(t)[0]), 1.0, {})

    def mixture(self, t: float) -> tuple[GaussianMixture, Array]:
        """At time `t`, and the rate at which its moments change."""
        after = int(np.clip(np.searchsorted(self.times, t), 1, len(self.times) - 1))
        cubic = partial(
            CubicHermiteSpline(*(a[after - 1 : after + 1] for a in (self.times, self.moments, self.rates))), t
        )
        return GaussianMixture(self.weights, cubic()[..., 0], cubic()[..., 1:]), cubic(1)
