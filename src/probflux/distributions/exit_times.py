"""When and where paths end."""

import equinox as eqx
import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from probflux.numerics.arrays import Array, Numbers


class ExitSolution(eqx.Module):
    times: Array
    shares: Array  # (times, ways out): the probability of having left by each
    rates: Array  # their derivatives
    mean_time: float  # inf if some paths never leave, or leave too late to have a mean
    mean_square: float | None = None  # of the time, where that is known apart from the curves

    @property
    def dense_times(self) -> Array:
        """From 0, and close enough together for the trapezoidal rule."""
        return np.r_[
            0, np.linspace(self.times[:-1], self.times[1:], 32, False, axis=1).ravel(), self.times[-1]
        ]

    def left(self, t: Numbers) -> Array:
        return np.clip(CubicHermiteSpline(self.times, self.shares, self.rates)(self._within(t)), 0, 1)

    def rate(self, t: Numbers) -> Array:
        covered = (self.times[0] <= t) & (t <= self.times[-1])
        return np.maximum(CubicSpline(self.times, self.rates)(self._within(t)), 0) * covered[..., None]

    def distance(self, other: "ExitSolution") -> float:
        """The largest difference in any probability, or relative one in the mean time."""
        gap = np.abs(self.shares - other.left(self.times)).max()
        if self.mean_time == other.mean_time:
            return float(gap)
        return float(np.fmin(np.maximum(gap, abs(other.mean_time / self.mean_time - 1)), 2.0))

    def _within(self, t: Numbers) -> Array:
        return np.clip(t, self.times[0], self.times[-1])
