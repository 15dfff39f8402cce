"""Events: the terms that make a path jump or end, at a rate or at a wall."""

from dataclasses import field
from typing import Any, ClassVar

import numpy as np
import scipy.special

from probflux.language.expression import operations_for
from probflux.language.formulas import Formulas
from probflux.language.intervals import INTERVALS, Interval, ends
from probflux.model.domain import Face
from probflux.model.terms.term import Exit, Term
from probflux.numerics.arrays import AnyArray, Array, Points, namespace
from probflux.numerics.lazy_jax import jax
from probflux.numerics.pytrees import STATIC, Pytree


class Event(Pytree, Term):
    """What all events have. Their methods take NumPy or JAX arrays, with the variables on the last axis."""

    number: int = field(metadata=STATIC)  # its place among the user's events, from 1
    names: tuple[str, ...] = field(metadata=STATIC)  # of the variables, and then of the parameters
    parameters: Array
    rate: Formulas = field(metadata=STATIC)  # or the delay, of an event at a wall
    axes: tuple[int, ...] = field(metadata=STATIC)  # that it sets
    values: Formulas = field(metadata=STATIC)  # that it gives them
    draws: tuple[str, ...] = field(metadata=STATIC)  # the names of the random numbers in those

    def rate_at(self, t: Any, x: AnyArray) -> AnyArray:
        return self._evaluated(self.rate, t, x, {})[0]

    def highest_rate(self, t: Interval, lower: Points, upper: Points) -> Array:
        """Return a bound on the rate over the boxes with these corners, and the times `t`."""
        sides = zip(lower.T, upper.T, strict=True)
        given = {"t": t} | dict(zip(self.names, (*sides, *self.parameters), strict=True))
        return ends(self.rate.evaluate(given, INTERVALS)[0])[1] + np.zeros(len(lower))

    def landing(self, t: Any, x: AnyArray, normals: AnyArray) -> AnyArray:
        """Return where it takes the points, with the values that are `drawn` from the `normals`."""
        values = dict(zip(self.axes, self._evaluated(self.values, t, x, self.drawn(normals)), strict=True))
        return namespace(x).stack([values.get(i, x[..., i]) for i in range(x.shape[-1])], -1)

    def drawn(self, normals: AnyArray) -> dict[str, AnyArray]:
        """Return each of the `draws`, as a rising function of one of some standard normals."""
        special = special_for(normals)
        standard = {
            "normal": lambda z: z,
            "uniform": special.ndtr,
            "exponential": lambda z: -special.log_ndtr(-z),
        }
        return {name: standard[name.split()[0]](normals[..., k]) for k, name in enumerate(self.draws)}

    @np.errstate(all="ignore")
    def _evaluated(self, formulas: Formulas, t: Any, x: AnyArray, draws: dict[str, Any]) -> list[AnyArray]:
        xp = namespace(x)
        given = (
            {"t": t} | dict(zip(self.names, (*xp.moveaxis(x, -1, 0), *self.parameters), strict=True)) | draws
        )
        return [own + xp.zeros(x.shape[:-1]) for own in formulas.evaluate(given, operations_for(x))]


class Jump(Event):
    """An event that sets variables, at a rate."""

    name: ClassVar[str] = "events at a rate"


class Killing(Event, Exit):
    """An event that ends paths, at a rate. It has no place, so its clearance is the same everywhere."""

    name: ClassVar[str] = "killing"

    def clearance(self, x: AnyArray) -> AnyArray:
        return 1 + 0 * x[..., 0]

    def normal(self, x: AnyArray) -> AnyArray:
        return 0 * x


class Reset(Event):
    """An event that sets variables when a path reaches the wall `face`. One that sets none ends the path."""

    name: ClassVar[str] = "events at walls"
    face: Face = field(metadata=STATIC)


class DelayedReset(Reset):
    """A reset after which the wall's variable is held for a time. No event fires while a path waits."""

    name: ClassVar[str] = "events with a delay"

    @property
    def delay(self) -> float:
        return float(self.rate_at(0.0, np.zeros(len(self.names) - len(self.parameters))))


def special_for(x: AnyArray) -> Any:
    """Return SciPy's special functions, for arrays of this one's kind."""
    return scipy.special if isinstance(x, np.ndarray) else jax.scipy.special
