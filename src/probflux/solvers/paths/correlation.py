"""A correlation function in many variables, from the lagged products of steady paths."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import fft

from probflux.distributions.time_scales import SampledCovariance
from probflux.errors import ModelError
from probflux.numerics.arrays import Array, Points
from probflux.problems import CorrelationProblem
from probflux.solvers.paths.series import Estimator, Reading, estimate, steady_paths
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class WindowSettings:
    """Which lags are kept. The last are tapered to zero, lest their noise ripple through the spectrum."""

    mixing_times: float = 1.3  # in the first window, which is then about nine of the slowest time scales
    fewest_lags: int = 32
    most_lags: int = 2048  # beyond which they are spaced more widely
    tapered: float = 0.5  # of the window
    shorter: float = 0.7  # of the window, which shows what its end cuts off
    window_share: float = 0.6  # of the change on shortening is then the bias
    spacing_share: float = 0.3  # and this of the change on skipping every other lag
    growth: float = 1.5  # of a window that is too short


WINDOW = WindowSettings()


def solve(problem: CorrelationProblem, context: Context) -> Solution:
    """Return the covariance of f and g over a window that is long enough for it to fade."""
    swarm, mixing_time = steady_paths(problem.generator, context)
    return estimate(
        LaggedCovariance(problem, swarm.x, swarm.dt, WINDOW.mixing_times * mixing_time), swarm, context
    )


class LaggedCovariance(Estimator):
    """The products of f and g at every lag of a `window`. `x` are steady points, which give their scales."""

    standard_errors = 1.5  # a distance is already the largest of many

    def __init__(self, problem: CorrelationProblem, x: Points, dt: float, window: float) -> None:
        self._functions = list(dict.fromkeys([problem.f, problem.g]))
        self._centres, self._finest, self._window = np.zeros(()), dt, window
        values = self.features(x)
        if not np.isfinite(values).all():
            raise ModelError("f or g is not finite everywhere that paths go")
        if not np.ptp(values, axis=0).all():
            raise ModelError("f or g is the same everywhere that paths go, so it has no correlation")
        self._centres, self._sds = values.mean(0), values.std(0)
        self._lay_out()

    def features(self, x: Points) -> Array:
        return np.column_stack([function(x) for function in self._functions]) - self._centres

    def products(self, series: Array) -> Array:
        """Return the products of f with a later g and with an earlier one, and then the means and squares."""
        rows = np.ascontiguousarray((series / self._sds.astype(np.float32)).T)
        size = fft.next_fast_len(len(series) + self._lags, real=True)
        spectra = fft.rfft(rows, size)
        sums = fft.irfft((spectra[0].conj() * spectra[-1]).mean(0, complex), size)
        lags = np.arange(self._lags)
        moments = [np.mean(rows[i] ** power, dtype=float) for power in (1, 2) for i in (0, -1)]
        return np.r_[(sums[[lags, -lags]] / (len(series) - lags)).ravel(), moments]

    def readings(self, products: Array, noise: Array) -> list[Reading]:
        window, spacing = partial(self._read, share=WINDOW.shorter), partial(self._read, stride=2)
        return [
            Reading(
                self._read,
                {"window": (window, WINDOW.window_share), "spacing": (spacing, WINDOW.spacing_share)},
            )
        ]

    def mend(self, part: str) -> bool:
        if part == "window":
            self._window *= WINDOW.growth
        elif self._lags < WINDOW.most_lags:
            self._finest /= 2
        else:
            return False
        self._lay_out()
        return True

    def _lay_out(self) -> None:
        self.spacing = max(self._finest, self._window / WINDOW.most_lags)
        self._lags = max(round(self._window / self.spacing), WINDOW.fewest_lags)
        self.length = 3 * self._lags

    def _read(self, products: Array, share: float = 1.0, stride: int = 1) -> SampledCovariance:
        means, squares = products[-4:].reshape(2, 2)
        to_end = np.clip((1 - np.arange(self._lags) / (share * (self._lags - 2))) / WINDOW.tapered, 0, 1)
        values = (products[:-4].reshape(2, -1) - means.prod()) * np.sin(np.pi / 2 * to_end) ** 2
        units = self._sds[0] * self._sds[-1]
        scale = units * np.sqrt((squares - means**2).prod())
        return SampledCovariance(stride * self.spacing, units * values[:, ::stride], scale=scale)
