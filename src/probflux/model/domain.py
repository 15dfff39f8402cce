"""The domain of a model: a box whose ends are open, reflecting, absorbing or periodic."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, Self

import numpy as np

from probflux.arguments import require_real
from probflux.errors import ModelError, unknown
from probflux.language.indices import by_variable
from probflux.language.parser import constant
from probflux.numerics.arrays import AnyArray, Array, ArrayT, Points, namespace
from probflux.numerics.pytrees import STATIC, Pytree

OPEN, REFLECTING, ABSORBING, PERIODIC = "open", "reflecting", "absorbing", "periodic"
STICKY = "sticky"  # what a solver makes of a reflecting wall at which paths die out, and then stay
RESETTING = "resetting"  # a wall at which an event fires. It takes paths as an absorbing one does
SIDES = ("lower", "upper")
KEYS = (*SIDES, "lower_wall", "upper_wall", "periodic")

Face = tuple[int, int]  # an axis, and 0 for its lower end or 1 for its upper


class Domain(Pytree):
    """The range of each variable, and the kind of each of its two ends.

    `Generator.terms` makes the walls from it. The bounds are a pytree leaf and the kinds are static, so
    moving a wall compiles nothing again.
    """

    bounds: Array  # (d, 2), infinite at open ends
    ends: tuple[tuple[str, str], ...] = field(metadata=STATIC)

    @classmethod
    def read(cls, entries: Any, names: Sequence[str], parameters: Mapping[str, float]) -> Self:
        """Return the domain that a user's mapping states. Variables that it leaves out are unbounded.

        A bound that moves has its place at t = 0.
        """
        if not isinstance(entries, Mapping):
            raise ModelError("the domain is a mapping such as {'x': {'lower': 0}}")
        entries = by_variable(entries, names)
        for name in entries.keys() - set(names):
            raise ModelError("in the domain: " + unknown("variable", name, names))
        axes = []
        for name in names:
            try:
                axes.append(_axis(entries.get(name, {}), parameters))
            except ModelError as error:
                raise ModelError(f"in the domain of {name}: {error}") from None
        return cls(np.array([bounds for bounds, _ in axes]), tuple(ends for _, ends in axes))

    @classmethod
    def unbounded(cls, dim: int) -> Self:
        return cls(np.tile([-np.inf, np.inf], (dim, 1)), ((OPEN, OPEN),) * dim)

    def faces(self, *kinds: str) -> list[Face]:
        """Return the faces whose ends are of these kinds, axis by axis and with the lower one first."""
        return [(i, side) for i, ends in enumerate(self.ends) for side in (0, 1) if ends[side] in kinds]

    @cached_property
    def periodic(self) -> Array:
        """Whether each variable is periodic."""
        return np.array([ends[0] == PERIODIC for ends in self.ends])

    @cached_property
    def bounded(self) -> bool:
        """Whether any end is not open."""
        return len(self.faces(OPEN)) < 2 * len(self.ends)

    def part(self, axes: Sequence[int]) -> Self:
        """Return the domain of some of the variables."""
        return type(self)(self.bounds[np.array(axes, int)], tuple(self.ends[i] for i in axes))

    @property
    def periods(self) -> Array:
        """Each variable's period, which is 0 if it is not periodic."""
        return np.where(self.periodic, np.ptp(self.bounds, axis=1), 0)

    def nearest_image(self, offsets: Array) -> Array:
        """Return offsets between points, taken the short way round each periodic variable."""
        return offsets - self.periods * np.round(offsets / np.where(self.periodic, self.periods, 1))

    def embedded(self, x: Points) -> Points:
        """Return the points with a cosine and a sine, after the other variables, for each periodic one."""
        angles = 2 * np.pi * x[:, self.periodic] / self.periods[self.periodic]
        return np.hstack([x[:, ~self.periodic], np.cos(angles), np.sin(angles)]) if self.periodic.any() else x

    def with_ends(self, kind: str, faces: Collection[Face]) -> Self:
        """Return the same box, with the ends at some faces changed to another kind."""
        ends = (
            [kind if (i, side) in faces else own[side] for side in (0, 1)] for i, own in enumerate(self.ends)
        )
        return type(self)(self.bounds, tuple((lower, upper) for lower, upper in ends))

    def contains(self, x: AnyArray) -> Any:
        """Say which points are not beyond a bound. Periodic variables must have been wrapped."""
        return ~((x < self.bounds[:, 0]) | (x > self.bounds[:, 1])).any(-1)

    def wrap(self, x: ArrayT) -> ArrayT:
        """Return the points with each periodic variable brought within its bounds."""
        return self._modulo(x, self.periodic, 1)

    def fold(self, x: ArrayT) -> ArrayT:
        """Return the points brought into the domain: wrapped, and mirrored in any wall that they passed."""
        if not self.bounded:
            return x
        xp, (lower, upper) = namespace(x), self.bounds.T
        # Mirroring between two walls repeats with a period of twice their distance.
        between = np.array([OPEN not in ends and PERIODIC not in ends for ends in self.ends])
        x = self._modulo(self.wrap(x), between, 2)
        return xp.where(x < lower, 2 * lower - x, xp.where(x > upper, 2 * upper - x, x))

    def _modulo(self, x: ArrayT, axes: Array, widths: int) -> ArrayT:
        """Reduce the coordinates that are out of range on `axes`, modulo `widths` times that range."""
        if not axes.any():
            return x
        xp = namespace(x)
        lower, upper = (xp.where(axes, self.bounds[:, side], side) for side in (0, 1))
        inside = (x >= lower) & (x <= upper) | ~axes
        period, offset = widths * (upper - lower), xp.where(inside, 0, x - lower)
        # Compiled code can't vectorise the operator %.
        return xp.where(inside, x, lower + xp.clip(offset - period * xp.floor(offset / period), 0, period))


def as_mapping(entry: Any) -> Any:
    """Return a user's entry for one variable, with a pair of bounds written as a mapping."""
    return (
        dict(zip(SIDES, entry, strict=True)) if isinstance(entry, tuple | list) and len(entry) == 2 else entry
    )


def _axis(entry: Any, parameters: Mapping[str, float]) -> tuple[list[float], tuple[str, str]]:
    """Return one variable's bounds and the kinds of its ends, from a user's mapping or pair of bounds."""
    entry = as_mapping(entry)
    if not isinstance(entry, Mapping):
        raise ModelError(f"expected {{ lower = ..., upper = ... }}, not {entry!r:.80}")
    for key in entry.keys() - set(KEYS):
        raise ModelError(unknown("key", key, KEYS))
    periodic = entry.get("periodic", False)
    if not isinstance(periodic, bool):
        raise ModelError("periodic must be true or false, without quotes")
    if periodic and entry.keys() == {"periodic"}:
        entry = {"lower": 0, "upper": 2 * math.pi}
    bounds = [_bound(entry.get(side), sign, parameters) for side, sign in zip(SIDES, (-1, 1), strict=True)]
    if not bounds[0] < bounds[1]:
        raise ModelError(f"the lower bound, {bounds[0]:g}, must lie under the upper, {bounds[1]:g}")
    if periodic:
        if math.isinf(bounds[1] - bounds[0]) or entry.keys() & {"lower_wall", "upper_wall"}:
            raise ModelError("a periodic variable has both bounds, and no walls")
        return bounds, (PERIODIC, PERIODIC)
    ends = []
    for side, bound in zip(SIDES, bounds, strict=True):
        wall = str(entry.get(f"{side}_wall", REFLECTING)).strip().lower()
        if wall not in (REFLECTING, ABSORBING):
            raise ModelError(unknown("wall", wall, (REFLECTING, ABSORBING)))
        if math.isinf(bound) and f"{side}_wall" in entry:
            raise ModelError(f"{side}_wall needs a place: give {side} too")
        ends.append(OPEN if math.isinf(bound) else wall)
    return bounds, (ends[0], ends[1])


def _bound(value: Any, sign: int, parameters: Mapping[str, float]) -> float:
    """Return a user's bound as a number. One that is left out is infinite, with the given sign."""
    if value is None:
        return sign * math.inf
    if isinstance(value, str):
        value = constant(value, {"inf": math.inf, "t": 0.0, **parameters})
    require_real(value, "a bound")
    try:
        bound = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        bound = math.nan
    if math.isnan(bound):
        raise ModelError('a bound is a number, or an expression in quotes such as "2*pi"')
    return bound
