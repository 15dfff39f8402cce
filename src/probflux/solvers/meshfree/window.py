"""A stretch of time, seen from a frame that moves with the density.

A point of a window is (z, s), where z is a place in the frame and the clock s runs from −EDGE to EDGE. With
s as one more variable, of drift 1 and no noise, the time-dependent equation is a steady one. So the losses
and networks of a steady state serve it too.
"""

from collections.abc import Sequence
from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Numbers, Points
from probflux.numerics.chunks import in_chunks, over_points
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.numerics.small_matrices import inverse_and_log_det
from probflux.solvers.meshfree.operator import Coefficients, ScoreOperator, batch_for, pulled_back

EDGE = 1.5  # makes s about as wide as z. It is part of the saved format
# The degrees of a frame's polynomials. Higher ones could follow a cloud for longer, but also its noise.
CENTRE_DEGREE = 4
SHAPE_DEGREE = 3


class Window(eqx.Module):
    """The times from `start` to `end`, with a clock s and a frame that keeps the density standardised.

    s is linear in log(t + age), so it resolves the fast changes of a young, narrow density. The frame's
    centre is a polynomial in t, and its log-scale and axes are polynomials in s, each rescaled to [0, 1].
    """

    start: Array
    end: Array
    age: Array  # how long diffusion would have taken to make the initial law as narrow as it is
    centre: Array  # coefficients, by rising power
    log_scale: Array
    axes: Array

    @classmethod
    def following(cls, times: Array, frames: Sequence[Frame], age: float) -> Self:
        """Return the window whose frame begins exactly at `frames[0]`, and passes near the rest."""
        bare = cls(*map(np.asarray, (times[0], times[-1], age, 0, 0, 0)))
        warped = (bare.coordinate(times) / EDGE + 1) / 2
        linear = (times - times[0]) / np.ptp(times)
        centres = np.stack([frame.centre for frame in frames])
        scales = np.stack([frame.scale for frame in frames])
        centre = [_fit(linear, c, CENTRE_DEGREE, 1 / s) for c, s in zip(centres.T, scales.T, strict=True)]
        log_scale = _fit(warped, np.log(scales), SHAPE_DEGREE)
        axes = _fit(warped, np.stack([frame.axes for frame in frames]), SHAPE_DEGREE)
        return cls(bare.start, bare.end, bare.age, np.stack(centre, 1), log_scale, axes)

    def coordinate(self, t: Numbers) -> Array:
        """Return the clock s at time t."""
        span = np.log1p((self.end - self.start) / (self.start + self.age))
        return EDGE * (2 * np.log1p((t - self.start) / (self.start + self.age)) / span - 1)

    def time(self, s: float) -> float:
        """Return the time t at which the clock shows s."""
        return float(_moment(self, np.asarray(s))[0])

    def pace(self, s: AnyArray | float) -> AnyArray:
        """Return dt/ds, in code that JAX can trace."""
        return jax.grad(lambda s: self.time_and_frame(s)[0])(s)

    def frame_at(self, t: float) -> Frame:
        """Return the frame at time t, in NumPy arrays."""
        return jax.tree.map(np.asarray, _moment(self, np.asarray(self.coordinate(t)))[1])

    def time_and_frame(self, s: AnyArray | float) -> tuple[AnyArray, Frame]:
        """Return the time and the frame at s, in code that JAX can trace."""
        warped, span = (s / EDGE + 1) / 2, self.end - self.start
        elapsed = (self.start + self.age) * jnp.expm1(warped * jnp.log1p(span / (self.start + self.age)))
        axes = _polynomial(self.axes, warped)
        centre = _polynomial(self.centre, elapsed / span)
        scale = jnp.exp(_polynomial(self.log_scale, warped))
        frame = Frame(centre, scale, axes, inverse_and_log_det(axes)[0])  # type: ignore[arg-type]  # traced
        return self.start + elapsed, frame


class WindowOperator(ScoreOperator):
    """The operator at the points (z, s) of a window. Its residual is ∂ₛu plus the steady residual."""

    window: Window

    def at(self, points: Points) -> Coefficients:
        return Coefficients(*in_chunks(partial(_coefficients, self), points))

    def features(self, z: AnyArray) -> AnyArray:
        return self.window.time_and_frame(z[-1])[1].from_frame(z[:-1])

    def moved(self, z: AnyArray, features: AnyArray) -> AnyArray:
        return jnp.append(self.window.time_and_frame(z[-1])[1].to_frame(features), z[-1])


_moment = compiled(Window.time_and_frame)


@compiled
def _coefficients(operator: WindowOperator, points: AnyArray) -> tuple[AnyArray, ...]:
    """Return the fields of `Coefficients`. The frame's motion adds to the drift, and s has drift 1."""

    def at_point(point: AnyArray) -> tuple[AnyArray, ...]:
        z, s, dim = point[:-1], point[-1], len(operator.chart.warps)
        (t, frame), (pace, change) = jax.jvp(operator.window.time_and_frame, (s,), (jnp.ones(()),))
        expansion = (change.scale / frame.scale)[:dim].sum() + (frame.whitening.T * change.axes).sum()
        b, b_divergence, divergence, noise = pulled_back(operator, frame, t, z)
        return (
            jnp.append(pace * b - frame.jacobian @ _motion(frame, change, z), 1.0),
            pace * b_divergence - expansion,
            jnp.append(pace * divergence, 0.0),
            jnp.pad(pace * noise @ noise.T / 2, (0, 1)),
        )

    return over_points(at_point, points, batch_size=batch_for(operator.generator, points.shape[1]))


def _motion(frame: Frame, change: Frame, z: AnyArray) -> AnyArray:
    """Return the velocity of the point that stays at z, in a frame whose fields change at these rates."""
    return change.centre + change.scale * (frame.axes @ z) + frame.scale * (change.axes @ z)


def _fit(x: Array, values: Array, degree: int, weights: Numbers = 1.0) -> Array:
    """Return the coefficients of the least-squares polynomial whose value at x = 0 is `values[0]`."""
    weights = np.reshape(weights, (-1, 1))
    rises = (values - values[0]).reshape(len(x), -1)
    higher = np.linalg.lstsq(weights * x[:, None] ** np.arange(1, degree + 1), weights * rises)[0]
    return np.concatenate([values[:1], higher.reshape(degree, *values.shape[1:])])


def _polynomial(coefficients: Array, x: AnyArray | float) -> AnyArray:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value
