"""The terms that act at the ends of a domain."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from probflux.model.domain import ABSORBING, PERIODIC, REFLECTING, RESETTING, SIDES, STICKY, Face
from probflux.model.terms.term import Exit, Step, Term
from probflux.numerics.arrays import TINY, AnyArray, ArrayT, dot, namespace
from probflux.numerics.pytrees import STATIC, Pytree

# A path on a sticky wall reads the coefficients a hair inside it, where the noise's slope is still finite.
# The hair is the sum of a length, for a wall at zero, and a share of the wall's place, to outlast rounding.
HAIR, HAIR_SHARE = 1e-100, 1e-15


@dataclass(frozen=True)
class Wall(Term):
    """A finite end of one variable's range. `side` is 0 for the lower end, and 1 for the upper."""

    variable: str
    axis: int
    side: int
    place: Any  # a float, or its tracer in compiled code

    @property
    def outward(self) -> int:
        """The sign of the direction that leaves the domain here."""
        return 2 * self.side - 1

    @property
    def face(self) -> Face:
        return self.axis, self.side

    def depth(self, x: ArrayT) -> ArrayT:
        """Return how far inside the wall the points lie, which is negative for those beyond it."""
        return self.outward * (self.place - x[..., self.axis])

    def placed(self, x: AnyArray, value: Any, where: Any = True) -> AnyArray:
        """Return the points with this wall's variable set to `value`, in those that are marked."""
        xp = namespace(x)
        return xp.where(xp.asarray(where)[..., None] & (np.arange(x.shape[-1]) == self.axis), value, x)

    def __str__(self) -> str:
        return f"the {SIDES[self.side]} wall of {self.variable}"


class ReflectingWall(Wall):
    """A wall through which no probability flows."""

    name = "reflecting walls"

    def move(self, step: Step, y: AnyArray) -> AnyArray:
        # Zero flux means a bounce along D n, not along the normal n.
        xp, own = namespace(y), step.noise[..., self.axis, None, :]
        along = self.placed(dot(step.noise, own) / (dot(own, own) + TINY), 1.0)
        return y + 2 * self.outward * xp.minimum(self.depth(y), 0)[..., None] * along


class StickyWall(Wall):
    """A wall at which the drift and the noise both vanish, so that paths which reach it stay there.

    A population that dies out is the usual case. Feller calls such a wall an exit boundary. Users state it
    as reflecting, and `with_sticky_walls` finds it out.
    """

    name = "walls at which paths die out"

    def hold(self, step: Step, y: AnyArray) -> AnyArray:
        inside = self.place - self.outward * (HAIR + HAIR_SHARE * abs(self.place))
        return self.placed(y, inside, self.depth(step.x) == 0)

    def move(self, step: Step, y: AnyArray) -> AnyArray:
        return self.placed(y, self.place, (self.depth(step.x) == 0) | (self.depth(y) < 0))


class FadingNoise(Pytree, Term):
    """Marks a reflecting wall at which the noise vanishes, as √x does. A bounce there would bias paths."""

    name: ClassVar[str] = "walls at which the noise vanishes"
    face: Face = field(metadata=STATIC)


class AbsorbingWall(Wall, Exit):
    """A wall that ends the paths which reach it."""

    name = "absorbing walls"

    def clearance(self, x: AnyArray) -> AnyArray:
        return self.depth(x)

    def normal(self, x: AnyArray) -> AnyArray:
        return self.placed(namespace(x).zeros_like(x), -self.outward)


class ResettingWall(Wall):
    """A wall at which an event fires. The `Reset` among the generator's terms says what becomes of a path."""

    name = "events at walls"


class PeriodicWall(Wall):
    """An end that is joined to the opposite one. Paths pass through, and `Domain.fold` brings them round."""

    name = "periodic variables"


# The term for each kind of end that a domain can have. Terms act on a step in this order.
WALLS: dict[str, type[Wall]] = {
    REFLECTING: ReflectingWall,
    STICKY: StickyWall,
    ABSORBING: AbsorbingWall,
    RESETTING: ResettingWall,
    PERIODIC: PeriodicWall,
}
