"""A stretch of time, seen from a frame that moves with the density.

A point of a window is (z, s), where s runs from −EDGE to EDGE. With s as one more variable, of drift 1
and no noise, the time-dependent equation is a steady one, and all that solves the one solves the other.
"""

from collections.abc import Sequence
from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Numbers, Points, inverse_and_log_det
from probflux.numerics.chunks import in_chunks, over_points
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.operator import Coefficients, ScoreOperator, batch_for, pulled_back

EDGE = 1.5  # so that s is about as wide as z


class Window(eqx.Module):
    """s is linear in log(t + age). The frame's centre is a polynomial in t, and its shape one in s."""

    start: Array
    end: Array
    age: Array  # how long diffusion would have taken to make the initial law as narrow as it is
    centre: Array  # coefficients, by rising power
    log_scale: Array
    axes: Array

    @classmethod
    def following(cls, times: Array, frames: Sequence[Frame], age: float) -> Self:
        """The window that begins exactly at `frames[0]` and passes near the rest."""
        bare = cls(*map(np.asarray, (times[0], times[-1], age, 0, 0, 0)))
        warped, linear = (bare.coordinate(times) / EDGE + 1) / 2, (times - times[0]) / np.ptp(times)
        centres, scales, axes = (
            np.stack([getattr(f, part) for f in frames]) for part in ("centre", "scale", "axes")
        )
        centre = np.stack([_fit(linear, c, 4, 1 / s) for c, s in zip(centres.T, scales.T, strict=True)], 1)
        return cls(
            bare.start, bare.end, bare.age, centre, _fit(warped, np.log(scales), 3), _fit(warped, axes, 3)
        )

    def coordinate(self, t: Numbers) -> Array:
        """s at time t."""
        span = np.log1p((self.end - self.start) / (self.start + self.age))
        return EDGE * (2 * np.log1p((t - self.start) / (self.start + self.age)) / span - 1)

    def time(self, s: float) -> float:
        return float(_moment(self, np.asarray(s))[0])

    def pace(self, s: AnyArray) -> AnyArray:
        """dt/ds, in JAX."""
        return jax.grad(lambda s: self.moment(s)[0])(s)

    def frame_at(self, t: float) -> Frame:
        return jax.tree.map(np.asarray, _moment(self, np.asarray(self.coordinate(t)))[1])

    def moment(self, s: AnyArray) -> tuple[AnyArray, Frame]:
        """The time and the frame at s, in JAX."""
        warped, span = (s / EDGE + 1) / 2, self.end - self.start
        elapsed = (self.start + self.age) * jnp.expm1(warped * jnp.log1p(span / (self.start + self.age)))
        axes = _polynomial(self.axes, warped)
        centre, scale = _polynomial(self.centre, elapsed / span), jnp.exp(_polynomial(self.log_scale, warped))
        return self.start + elapsed, Frame(centre, scale, axes, inverse_and_log_det(axes)[0])


class WindowOperator(ScoreOperator):
    """The operator at the points of a window. Its residual is ∂ₛu plus the steady residual."""

    window: Window

    def at(self, points: Points) -> Coefficients:
        return in_chunks(partial(_coefficients, self), points)

    def features(self, z: AnyArray) -> AnyArray:
        return self.window.moment(z[-1])[1].from_frame(z[:-1])

    def moved(self, z: AnyArray, features: AnyArray) -> AnyArray:
        return jnp.append(self.window.moment(z[-1])[1].to_frame(features), z[-1])


_moment = compiled(Window.moment)


@compiled
def _coefficients(operator: WindowOperator, points: AnyArray) -> Coefficients:
    def at_point(point: AnyArray) -> Coefficients:
        z, s, dim = point[:-1], point[-1], len(operator.chart.warps)
        (t, frame), (pace, change) = jax.jvp(operator.window.moment, (s,), (jnp.ones(()),))
        swelling = (change.scale / frame.scale)[:dim].sum() + (frame.whitening.T * change.axes).sum()
        b, spreading, divergence, noise = pulled_back(operator, frame, t, z)
        return Coefficients(
            jnp.append(pace * b - frame.jacobian @ motion(frame, change, z), 1.0),
            pace * spreading - swelling,
            jnp.append(pace * divergence, 0.0),
            jnp.pad(pace * noise @ noise.T / 2, (0, 1)),
        )

    return over_points(at_point, points, together=batch_for(operator.generator, points.shape[1]))


def motion(frame: Frame, change: Frame, z: AnyArray) -> AnyArray:
    """The velocity of a point that is fixed in a frame."""
    return change.centre + change.scale * (frame.axes @ z) + frame.scale * (change.axes @ z)


def _fit(x: Array, values: Array, degree: int, weights: Numbers = 1.0) -> Array:
    """Least-squares polynomial coefficients, with the value at x = 0 held to `values[0]`."""
    weights = np.reshape(weights, (-1, 1))
    rises = (values - values[0]).reshape(len(x), -1)
    higher = np.linalg.lstsq(weights * x[:, None] ** np.arange(1, degree + 1), weights * rises)[0]
    return np.concatenate([values[:1], higher.reshape(degree, *values.shape[1:])])


def _polynomial(coefficients: Array, x: AnyArray) -> Array:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value
