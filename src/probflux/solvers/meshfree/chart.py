"""The coordinates in which the mesh-free methods see a domain.

Each variable x is *warped* to a y, in which singular ends and power-law tails become exponential tails.
Networks see the *features* of y: the y themselves, but the cosine and sine of a periodic one. At an
absorbing wall, a fixed factor takes the density to zero, and the network gives the rest.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Self

import equinox as eqx
import numpy as np

from probflux.model.domain import ABSORBING, OPEN, Domain
from probflux.numerics.arrays import AnyArray, Array, ArrayT, Points
from probflux.numerics.frame import Frame

# The names of the warps are part of the saved format.
STRAIGHT, LOGIT, ASINH = "straight", "logit", "asinh"
LOG, SOFTPLUS = ("log-lower", "log-upper"), ("softplus-lower", "softplus-upper")  # by the wall's side
NEAREST = 1e-150  # a point counts as at least this far from a wall, so that logarithms stay finite
LARGEST_EXPONENT = 300  # keeps an exponential, and its square, from overflowing

_FORWARD, _INVERSE, _LOG_SLOPE, _LOG_SLOPE_GRADIENT = range(4)  # the order of `_formulas`


class Chart(eqx.Module):
    """A change of variables that warps each x to a y by itself. Points have their variables on the last axis.

    A logarithm, inverse softplus or logit serves a wall where the noise vanishes, and asinh a power law.
    """

    domain: Domain
    warps: tuple[str, ...] = eqx.field(static=True)
    centre: Array  # of each asinh
    width: Array  # of each asinh and softplus, and of the fading at each absorbing wall

    @classmethod
    def straight(cls, domain: Domain) -> Self:
        """Return the chart in which y = x."""
        dim = len(domain.ends)
        return cls(domain, (STRAIGHT,) * dim, np.zeros(dim), np.ones(dim))

    def part(self, axes: Sequence[int]) -> Self:
        """Return the chart of the variables `axes`, in that order."""
        axes = list(axes)
        warps = tuple(self.warps[i] for i in axes)
        return type(self)(self.domain.part(axes), warps, self.centre[axes], self.width[axes])

    @property
    def warped(self) -> bool:
        """Whether any variable is warped."""
        return any(warp != STRAIGHT for warp in self.warps)

    @property
    def logarithmic(self) -> Array:
        """Which ends, in shape (d, 2), are warped away to infinity."""
        return np.array(
            [[warp in (LOG[side], SOFTPLUS[side], LOGIT) for side in (0, 1)] for warp in self.warps]
        )

    @property
    def box(self) -> Domain:
        """The domain of y."""
        gone = self.logarithmic
        with np.errstate(all="ignore"):
            bounds = np.where(gone, [-np.inf, np.inf], self.warp(self.domain.bounds.T).T)
        ends = np.where(gone, OPEN, self.domain.ends).tolist()
        return Domain(bounds, tuple(map(tuple, ends)))

    def warp(self, x: ArrayT) -> ArrayT:
        """Return y, given x."""
        return self._each(x, _FORWARD) if self.warped else x

    def unwarp(self, y: ArrayT) -> ArrayT:
        """Return x, given y."""
        return self._each(y, _INVERSE) if self.warped else y

    def log_slopes(self, x: ArrayT) -> ArrayT:
        """Return log dy/dx for each variable."""
        return self._each(x, _LOG_SLOPE)

    def log_slope_gradients(self, x: ArrayT) -> ArrayT:
        """Return the derivative of log dy/dx for each variable."""
        return self._each(x, _LOG_SLOPE_GRADIENT)

    def log_wall_factor(self, x: ArrayT, floor: float = NEAREST) -> ArrayT:
        """Return the log of the factor tanh(distance/width), which falls to `floor` at absorbing walls."""
        xp = x.__array_namespace__()
        total = xp.zeros(x.shape[:-1])
        for axis, side in self.domain.faces(ABSORBING):
            room = (x[..., axis] - self.domain.bounds[axis, side]) / self.width[axis]
            total += xp.log(xp.tanh(room) ** 2 + floor**2) / 2
        return total

    @property
    def plain(self) -> bool:
        """Whether networks see x itself, and give the whole of its log-density."""
        return not (self.warped or len(self.angles) or self.domain.faces(ABSORBING))

    def _each(self, points: ArrayT, formula: int) -> ArrayT:
        """Apply one of the `_formulas` to each variable, by that variable's own warp."""
        xp, columns = points.__array_namespace__(), []
        for i, warp in enumerate(self.warps):
            formulas = _formulas(xp, warp, self.domain.bounds[i], self.centre[i], self.width[i])
            columns.append(formulas[formula](points[..., i]))
        return xp.stack(columns, axis=-1)

    @property
    def angles(self) -> Array:
        """The indices of the periodic variables."""
        return np.flatnonzero(self.domain.periodic)

    @property
    def sources(self) -> Array:
        """The variable behind each feature. Cosines stand in their variables' places, and sines follow."""
        return np.concatenate([np.arange(len(self.warps)), self.angles])

    @property
    def wavenumbers(self) -> Array:
        """2π over the period, for each periodic variable."""
        return 2 * np.pi / (self.domain.bounds[self.angles, 1] - self.domain.bounds[self.angles, 0])

    def embed(self, y: ArrayT) -> ArrayT:
        """Return the features of y."""
        if not len(self.angles):
            return y
        xp, phases = y.__array_namespace__(), y[..., self.angles] * self.wavenumbers
        return xp.concatenate([self.with_angles(y, xp.cos(phases)), xp.sin(phases)], axis=-1)

    def project(self, features: ArrayT) -> ArrayT:
        """Return the y whose features are nearest to these, which may lie off their circles."""
        if not len(self.angles):
            return features
        xp, dim = features.__array_namespace__(), len(self.warps)
        phases = xp.atan2(features[..., dim:], features[..., self.angles])
        return self.domain.wrap(self.with_angles(features[..., :dim], phases / self.wavenumbers))

    def with_angles(self, y: ArrayT, values: AnyArray) -> ArrayT:
        """Return `y` with `values` in the places of the periodic variables."""
        places = np.arange(len(self.warps))
        places[self.angles] = len(places) + np.arange(len(self.angles))
        return y.__array_namespace__().concatenate([y, values], axis=-1)[..., places]

    def features(self, x: ArrayT) -> ArrayT:
        """Return the features of points in the user's variables."""
        return self.embed(self.warp(x))

    def frame(self, y: Points) -> Frame:
        """Return the frame that whitens the features of points `y`, but leaves each circle round."""
        return Frame.whiten(self.embed(y), list(enumerate(self.angles, len(self.warps))))

    def log_volume(self, frame: Frame) -> Array:
        """Return the log of the volume in y of a unit cube in the frame."""
        xp, dim = frame.scale.__array_namespace__(), len(self.warps)
        circles = xp.log(self.wavenumbers).sum()
        return xp.log(frame.scale[:dim]).sum() + xp.linalg.slogdet(frame.axes)[1] - circles


def _formulas(
    xp: ModuleType, warp: str, bounds: Array, centre: float, width: float
) -> tuple[Callable[[AnyArray], AnyArray], ...]:
    """Return one variable's y(x), x(y), log dy/dx and the derivative of that, in the namespace `xp`."""
    lower, upper = bounds

    def above(x: AnyArray) -> AnyArray:
        return xp.maximum(x - lower, NEAREST)

    def below(x: AnyArray) -> AnyArray:
        return xp.maximum(upper - x, NEAREST)

    def exp(y: AnyArray) -> AnyArray:
        return xp.exp(xp.clip(y, -LARGEST_EXPONENT, LARGEST_EXPONENT))

    def filled(x: AnyArray) -> AnyArray:
        return -xp.expm1(-room(x) / width)

    sign, wall, room = (-1, upper, below) if warp.endswith("upper") else (1, lower, above)
    return {
        STRAIGHT: (lambda x: x, lambda y: y, xp.zeros_like, xp.zeros_like),
        "log": (
            lambda x: sign * xp.log(room(x)),
            lambda y: wall + sign * exp(sign * y),
            lambda x: -xp.log(room(x)),
            lambda x: -sign / room(x),
        ),
        "softplus": (
            lambda x: sign * (room(x) / width + xp.log(filled(x))),
            lambda y: wall + sign * width * xp.logaddexp(sign * y, 0),
            lambda x: -xp.log(width * filled(x)),
            lambda x: -sign * exp(-room(x) / width) / (width * filled(x)),
        ),
        LOGIT: (
            lambda x: xp.log(above(x) / below(x)),
            lambda y: (
                xp.where(y < 0, lower, upper) + (upper - lower) * xp.where(y < 0, 1, -1) / (1 + exp(abs(y)))
            ),
            lambda x: xp.log(1 / above(x) + 1 / below(x)),
            lambda x: 1 / below(x) - 1 / above(x),
        ),
        ASINH: (
            lambda x: xp.asinh((x - centre) / width),
            lambda y: centre + width * xp.sinh(xp.clip(y, -LARGEST_EXPONENT, LARGEST_EXPONENT)),
            lambda x: -xp.log(xp.hypot(x - centre, width)),
            lambda x: (centre - x) / ((x - centre) ** 2 + width**2),
        ),
    }[warp.partition("-")[0]]
