"""The coordinates in which the mesh-free methods see a domain.

Each variable x is warped to a y, in which singular ends and power-law tails become exponential tails.
Networks see features of y: the y themselves, but the cosine and sine of a periodic one. At an absorbing
wall, a fixed factor takes the density to zero, and the network gives the rest.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Self

import equinox as eqx
import numpy as np

from probflux.model.domain import ABSORBING, OPEN, Domain
from probflux.numerics.arrays import AnyArray, Array, ArrayT, Points
from probflux.numerics.frame import Frame

STRAIGHT, LOGIT, ASINH = "straight", "logit", "asinh"
LOG, SOFTPLUS = ("log-lower", "log-upper"), ("softplus-lower", "softplus-upper")  # by the wall's side
NEAREST = 1e-150  # to a warped end


class Chart(eqx.Module):
    domain: Domain
    warps: tuple[str, ...] = eqx.field(static=True)
    centre: Array  # of each asinh
    width: Array  # of each asinh and softplus, and of the fading at each absorbing wall

    @classmethod
    def straight(cls, domain: Domain) -> Self:
        dim = len(domain.ends)
        return cls(domain, (STRAIGHT,) * dim, np.zeros(dim), np.ones(dim))

    def part(self, axes: Sequence[int]) -> Self:
        axes = list(axes)
        warps = tuple(self.warps[i] for i in axes)
        return type(self)(self.domain.part(axes), warps, self.centre[axes], self.width[axes])

    @property
    def bent(self) -> bool:
        return set(self.warps) - {STRAIGHT} != set()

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
        return self._each(x, 0) if self.bent else x

    def unwarp(self, y: ArrayT) -> ArrayT:
        return self._each(y, 1) if self.bent else y

    def log_slopes(self, x: ArrayT) -> ArrayT:
        """log dy/dx, for each variable."""
        return self._each(x, 2)

    def log_slope_gradients(self, x: ArrayT) -> ArrayT:
        return self._each(x, 3)

    def log_fading(self, x: ArrayT, floor: float = 1e-150) -> ArrayT:
        """The log of a factor that falls linearly to `floor` at each absorbing wall."""
        xp, total = x.__array_namespace__(), x.__array_namespace__().zeros(x.shape[:-1])
        for axis, side in self.domain.faces(ABSORBING):
            room = (x[..., axis] - self.domain.bounds[axis, side]) / self.width[axis]
            total += xp.log(xp.tanh(room) ** 2 + floor**2) / 2
        return total

    @property
    def plain(self) -> bool:
        """Whether networks see x itself, and give the whole of its log-density."""
        return not (self.bent or len(self.angles) or self.domain.faces(ABSORBING))

    def _each(self, points: ArrayT, what: int) -> ArrayT:
        xp, columns = points.__array_namespace__(), []
        for i, warp in enumerate(self.warps):
            (lower, upper), centre, width = self.domain.bounds[i], self.centre[i], self.width[i]
            columns.append(_formulas(xp, warp, lower, upper, centre, width)[what](points[..., i]))
        return xp.stack(columns, axis=-1)

    @property
    def angles(self) -> Array:
        return np.flatnonzero(self.domain.periodic)

    @property
    def sources(self) -> Array:
        """The variable behind each feature. Cosines stand in their variables' places, and sines follow."""
        return np.concatenate([np.arange(len(self.warps)), self.angles])

    @property
    def wavenumbers(self) -> Array:
        return 2 * np.pi / (self.domain.bounds[self.angles, 1] - self.domain.bounds[self.angles, 0])

    def embed(self, y: ArrayT) -> ArrayT:
        if not len(self.angles):
            return y
        xp, phases = y.__array_namespace__(), y[..., self.angles] * self.wavenumbers
        return xp.concatenate([self.with_angles(y, xp.cos(phases)), xp.sin(phases)], axis=-1)

    def project(self, features: ArrayT) -> ArrayT:
        """The y whose features are nearest."""
        if not len(self.angles):
            return features
        xp, dim = features.__array_namespace__(), len(self.warps)
        phases = xp.atan2(features[..., dim:], features[..., self.angles])
        return self.domain.wrap(self.with_angles(features[..., :dim], phases / self.wavenumbers))

    def with_angles(self, y: ArrayT, values: AnyArray) -> ArrayT:
        """`y`, with `values` in the places of the periodic variables."""
        places = np.arange(len(self.warps))
        places[self.angles] = len(places) + np.arange(len(self.angles))
        return y.__array_namespace__().concatenate([y, values], axis=-1)[..., places]

    def features(self, x: ArrayT) -> ArrayT:
        return self.embed(self.warp(x))

    def frame(self, y: Points) -> Frame:
        """The frame that whitens the features of points `y`, but leaves each circle round."""
        return Frame.whiten(self.embed(y), list(enumerate(self.angles, len(self.warps))))

    def log_volume(self, frame: Frame) -> Array:
        """The log of the volume in y of a unit cube in the frame."""
        xp, dim = frame.scale.__array_namespace__(), len(self.warps)
        circles = xp.log(self.wavenumbers).sum()
        return xp.log(frame.scale[:dim]).sum() + xp.linalg.slogdet(frame.axes)[1] - circles


def _formulas(
    xp: ModuleType, warp: str, lower: Array, upper: Array, centre: Array, width: Array
) -> tuple[Callable[[Any], Any], ...]:
    """y(x), x(y), log dy/dx and its derivative."""

    def above(x: Array) -> Array:
        return xp.maximum(x - lower, NEAREST)

    def below(x: Array) -> Array:
        return xp.maximum(upper - x, NEAREST)

    def exp(y: Array) -> Array:
        return xp.exp(xp.clip(y, -300, 300))

    def filled(x: Array) -> Array:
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
            lambda y: centre + width * xp.sinh(xp.clip(y, -300, 300)),
            lambda x: -xp.log(xp.hypot(x - centre, width)),
            lambda x: (centre - x) / ((x - centre) ** 2 + width**2),
        ),
    }[warp.partition("-")[0]]
