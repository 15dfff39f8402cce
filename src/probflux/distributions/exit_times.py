"""The solution of a first-passage problem: when and where paths end."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from probflux.numerics.arrays import Array, Numbers
from probflux.numerics.pytrees import Pytree

SUBSTEPS = 32  # of each stored step, so that the trapezoidal rule follows the cubic between its ends
RINGING = 2e-3  # the share of a step's exits by which a spline through the rates may miss them
UNRESOLVED = 1e-6  # a probability under which the steps of the shares are less exact than the rates


class ExitSolution(Pytree):
    """The probability of having left by each exit, as curves over time. The user's `Passage` wraps one."""

    times: Array
    shares: Array  # (times, exits): the probability of having left by each
    rates: Array  # the derivatives of `shares` in time
    mean_time: float  # inf if some paths never leave, or leave too late to have a mean
    mean_square: float | None = None  # of the time, where that is known apart from the curves

    @property
    def dense_times(self) -> Array:
        """Times from 0 to the last, close enough together for the trapezoidal rule."""
        inner = np.linspace(self.times[:-1], self.times[1:], SUBSTEPS, endpoint=False, axis=1)
        return np.r_[0, inner.ravel(), self.times[-1]]

    def left(self, t: Numbers) -> Array:
        """Return the probability of having left by time `t`, with a last axis over the exits."""
        return np.clip(CubicHermiteSpline(self.times, self.shares, self.rates)(self._within(t)), 0, 1)

    def rate(self, t: Numbers) -> Array:
        """Return each exit's density of exit times at `t`, which is 0 outside the stored times."""
        covered = (self.times[0] <= t) & (t <= self.times[-1])
        spline, t = CubicSpline(self.times, self.rates), self._within(t)
        # A spline rings beside a sudden change in the model. There, the slope of the shares is taken.
        steps = np.diff(self.shares, axis=0)
        rings = (
            np.abs(np.diff(spline.antiderivative()(self.times), axis=0) - steps)
            > RINGING * steps + UNRESOLVED
        )
        step = np.searchsorted(self.times[1:-1], t, "right")
        slopes = CubicHermiteSpline(self.times, self.shares, self.rates)(t, 1)
        return np.maximum(np.where(rings[step], slopes, spline(t)), 0) * covered[..., None]

    def distance(self, other: "ExitSolution") -> float:
        """Return the largest difference in any probability, or relative one in the mean time, up to 2."""
        gap = np.abs(self.shares - other.left(self.times)).max()
        if self.mean_time == other.mean_time:
            return float(gap)
        return float(np.fmin(np.maximum(gap, abs(other.mean_time / self.mean_time - 1)), 2.0))

    def _within(self, t: Numbers) -> Array:
        return np.clip(t, self.times[0], self.times[-1])
