"""The coordinates in which the autoregressive network sees points: warped, centred and decorrelated.

Each variable is standardised given those before it, by a triangular matrix, so that the order of the
conditionals is kept. Over time, that frame follows the cloud of paths.
"""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.paths.network import Standardised

# These two are part of the saved format.
FEATURE_REACH = 8.0  # in sds. Features level off there, so that far points can't drive the network wild
NO_WALL = 1e3  # in sds: where an open end lies, so that arithmetic on it stays finite
LEAST_PERIOD = 6.0  # in sds, so that one image of a component on each side is enough
LEAST_RESULTANT = 0.3  # of an angle's mean unit vector. Under it, the angle has no centre worth following
RIDGE = 1e-12  # on the correlation matrix, so that a flat cloud still has a Cholesky factor


class MovingFrame(eqx.Module):
    """A frame and a clock that are cubic splines in time. A steady state has constant ones."""

    times: Array  # (n + 1,)
    coefficients: Array  # (n, 4, numbers), highest power first. `_numbers` gives the order of the last axis

    @classmethod
    def through(
        cls, chart: Chart, sequence: Array, times: Array, clocks: Array, moments: Sequence["Moments"]
    ) -> Self:
        """Return the frame that standardises the chart's y at each of the `times`."""
        centres = np.array([own.centre for own in moments])
        for axis in chart.angles:  # an angle's centre must not jump, whether by a period or at random
            firm = np.array([own.resultants[axis] > LEAST_RESULTANT for own in moments])
            firm[0] = True
            unwrapped = np.unwrap(centres[firm, axis], period=chart.domain.periods[axis])
            centres[:, axis] = np.interp(times, times[firm], unwrapped)
        numbers = [_numbers(chart, sequence, *each) for each in zip(clocks, centres, moments, strict=True)]
        return cls(times, CubicSpline(times, numbers).c.transpose(1, 0, 2))

    @classmethod
    def fixed(cls, chart: Chart, sequence: Array, y: Points) -> Self:
        return cls.through(chart, sequence, np.arange(2.0), np.zeros(2), [Moments(chart, y)] * 2)

    def parts(self, t: AnyArray, dim: int) -> tuple[AnyArray, ...]:
        """Return the clock, the centre, the scale and the whitening matrix at one time."""
        xp = self.times.__array_namespace__()
        piece = (self.times[1:-1] <= t).sum()
        numbers = xp.polyval(self.coefficients[piece], t - self.times[piece])
        clock, centre, log_scale, whitening = xp.split(numbers, [1, 1 + dim, 1 + 2 * dim])
        return clock[0], centre, xp.exp(log_scale), whitening.reshape(dim, dim)

    def at(self, t: float, dim: int) -> tuple[Frame, Array]:
        """Return the frame and the clock at one time."""
        clock, centre, scale, whitening = map(np.asarray, self.parts(np.asarray(t), dim))
        return Frame(centre, scale, np.linalg.inv(whitening), whitening), clock

    def standardised(self, chart: Chart, t: AnyArray, x: AnyArray) -> Standardised:
        """Return the user's points, of shape (d, n), as the network sees them at the time `t`."""
        clock, centre, scale, whitening = self.parts(t, len(x))
        points = standardised(chart, clock, centre, scale, whitening, chart.warp(x.T).T)
        return points._replace(log_slope=points.log_slope + chart.log_slopes(x.T).sum(1))


class Moments:
    """The centre and covariance of a cloud of the chart's y. An angle's are taken round its circle."""

    def __init__(self, chart: Chart, y: Points) -> None:
        self.centre, self.resultants = y.mean(0), np.ones(y.shape[1])
        mean_vectors = np.exp(1j * chart.wavenumbers * y[:, chart.angles]).mean(0)
        self.centre[chart.angles] = np.angle(mean_vectors) / chart.wavenumbers
        self.resultants[chart.angles] = np.abs(mean_vectors)
        offsets = chart.domain.nearest_image(y - self.centre) if len(chart.angles) else y - self.centre
        self.covariance = offsets.T @ offsets / len(y)


def standardised(
    chart: Chart, clock: AnyArray, centre: AnyArray, scale: AnyArray, whitening: AnyArray, y: AnyArray
) -> Standardised:
    """Return the chart's points `y`, of shape (d, n), as the network sees them. This is for compiled code."""
    offsets, slopes = y - centre[:, None], (jnp.diag(whitening) / scale)[:, None]
    periodic, (lower, upper) = chart.domain.periodic[:, None], warped_bounds(chart)
    period = jnp.where(periodic, upper - lower, 1)
    if periodic.any():
        offsets -= periodic * period * jnp.round(offsets / period)
    z = whitening @ (offsets / scale[:, None])
    below, above = (
        jnp.where(periodic, sign * slopes * period / 2, jnp.clip(z + slopes * (end - y), -NO_WALL, NO_WALL))
        for sign, end in ((-1, lower), (1, upper))
    )
    features = FEATURE_REACH * jnp.tanh(z / FEATURE_REACH)
    if periodic.any():
        radius = slopes * period / (2 * np.pi)
        features = jnp.where(periodic, radius * jnp.sin(z / radius), features)
        features = jnp.concatenate([features, (radius * (1 - jnp.cos(z / radius)))[chart.angles]])
    ones = jnp.ones(y.shape[1])
    return Standardised(z, below, above, features, clock * ones, jnp.log(slopes).sum() * ones)


def warped_bounds(chart: Chart) -> AnyArray:
    """Return the bounds of y in shape (2, d, 1), in compiled code. Open ends lie far off, but are finite."""
    bounds = jnp.asarray(chart.domain.bounds)
    far = jnp.isinf(bounds) | chart.logarithmic
    return jnp.where(far, np.array([-1e100, 1e100]), chart.warp(jnp.nan_to_num(bounds).T).T).T[..., None]


def _numbers(chart: Chart, sequence: Array, clock: float, centre: Array, moments: Moments) -> Array:
    """Return the clock, the centre, the logarithms of the scales, and the whitening matrix, in one row."""
    scale, straight = np.sqrt(np.diag(moments.covariance)), ~chart.domain.periodic
    correlation = moments.covariance / scale / scale[:, None] * straight * straight[:, None]
    np.fill_diagonal(correlation, 1 + RIDGE)
    scale = np.where(straight, scale, np.minimum(scale, chart.domain.periods / LEAST_PERIOD))
    whitening, ordered = np.zeros_like(correlation), np.ix_(sequence, sequence)
    whitening[ordered] = np.tril(np.linalg.inv(np.linalg.cholesky(correlation[ordered])))
    return np.r_[clock, centre, np.log(scale), whitening.ravel()]
