"""Walls that move, and the frame in which they stand still."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from probflux.errors import ModelError
from probflux.language.expression import JUMPING, names_in, operations_for, parts_of, substituted
from probflux.language.formulas import Formulas
from probflux.language.indices import by_variable
from probflux.language.parser import Scope, parse, plain, tokens
from probflux.model.domain import SIDES, Domain, as_mapping
from probflux.model.terms.term import Term
from probflux.numerics.arrays import AnyArray, Array, namespace
from probflux.numerics.pytrees import STATIC, Pytree

MET = 1e-6  # of their first distance: walls that have met are held this far apart, so no path lasts


class MovingWalls(Pytree, Term):
    """The motion of the walls of the variables `axes`. The generator's domain has them as they are at t = 0.

    No solver serves this term. Problems are posed for y, where x = shift(t) + scale(t) y, whose walls stay.
    """

    name: ClassVar[str] = "walls that move"
    axes: tuple[int, ...] = field(metadata=STATIC)
    bounds: tuple[tuple[str, str], ...] = field(metadata=STATIC)  # as text
    names: tuple[str, ...] = field(metadata=STATIC)  # of the parameters
    parameters: Array

    @classmethod
    def read(
        cls, entries: Any, names: Sequence[str], parameters: Mapping[str, float], domain: Domain
    ) -> Self | None:
        """Return the motion in a user's mapping, from which `domain` was read, or None if no wall moves."""
        entries, bounds = by_variable(entries, names), {}
        for axis, name in enumerate(names):
            stated = [as_mapping(entries.get(name, {})).get(side) for side in SIDES]
            if "t" not in parameters and any(
                isinstance(own, str) and "t" in tokens(plain(own)) for own in stated
            ):
                if domain.periodic[axis]:
                    raise ModelError(f"the bounds of {name} can't depend on t, since it is periodic")
                lower, upper = (
                    own if isinstance(own, str) and np.isfinite(place) else repr(float(place))
                    for own, place in zip(stated, domain.bounds[axis], strict=True)
                )
                _frame_of(((lower, upper),), tuple(parameters))
                bounds[axis] = lower, upper
        values = np.array(list(parameters.values()))
        return cls(tuple(bounds), tuple(bounds.values()), tuple(parameters), values) if bounds else None

    @property
    def formulas(self) -> Formulas:
        """The shift, the scale and their two rates of change, for each of the `axes` in turn."""
        return _frame_of(self.bounds, self.names)

    @np.errstate(all="ignore")
    def frame(self, t: AnyArray, dim: int) -> AnyArray:
        """Return the shift, the scale and their rates at some times, in shape (4, *times, dim)."""
        xp, given = namespace(t), {"t": t} | dict(zip(self.names, self.parameters, strict=True))
        values = iter(self.formulas.evaluate(given, operations_for(t)))
        columns = [[next(values) for _ in range(4)] if i in self.axes else [0, 1, 0, 0] for i in range(dim)]
        return xp.stack([xp.stack([own + 0.0 * t for own in column]) for column in columns], -1)


@lru_cache(16)
def _frame_of(bounds: tuple[tuple[str, str], ...], parameters: tuple[str, ...]) -> Formulas:
    expressions = []
    for pair in bounds:
        walls = [parse(text, Scope([*parameters, "t"])) for text in pair if text not in ("inf", "-inf")]
        if any(part[0] in JUMPING and "t" in names_in(part) for wall in walls for part in parts_of(wall)):
            raise ModelError("a wall can't jump. Let it move smoothly, as with tanh")
        firsts = [substituted(wall, {"t": 0.0}) for wall in walls]
        gaps = [("+", own[-1], ("neg", own[0])) for own in (walls, firsts)]
        scale = ("max", ("/", *gaps), MET) if len(walls) == 2 else 1.0
        frame = Formulas((), (("+", walls[0], ("neg", ("*", scale, firsts[0]))), scale))
        expressions += [*frame.expressions, *frame.derivative("t").expressions]
    return Formulas((), tuple(expressions))
