"""An evolution from the moments method: a mixture of Gaussians that moves."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from probflux.distributions.gaussians import MixtureDensity
from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.numerics.arrays import Array
from probflux.numerics.mixture import GaussianMixture


class GaussianEvolution(TransientSolution):
    """A mixture with fixed weights, whose means and covariances are cubic Hermite splines in time."""

    weights: Array
    times: Array  # one that stands twice may have different rates on its two sides
    moments: Array  # (times, components, d, 1 + d): the mean, and then the covariance
    rates: Array  # their derivatives

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        return TimeSlice(MixtureDensity.of(self.mixture(t)[0]), 1.0, {})

    def mixture(self, t: float) -> tuple[GaussianMixture, Array]:
        """Return the mixture at time `t`, and the rates at which its moments change."""
        after = int(np.clip(np.searchsorted(self.times, t), 1, len(self.times) - 1))
        ends = slice(after - 1, after + 1)
        cubic = CubicHermiteSpline(self.times[ends], self.moments[ends], self.rates[ends])
        moments = cubic(t)
        return GaussianMixture(self.weights, moments[..., 0], moments[..., 1:]), cubic(t, 1)
