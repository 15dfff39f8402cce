"""The terms that act at the ends of a domain."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from probflux.model.domain import ABSORBING, PERIODIC, REFLECTING, SIDES, STICKY, Face
from probflux.model.terms.term import Exit, Step, Term
from probflux.numerics.arrays import TINY, AnyArray, ArrayT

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

    def __str__(self) -> str:
        return f"the {SIDES[self.side]} wall of {self.variable}"


class ReflectingWall(Wall):
    """A wall through which no probability flows."""

    name = "reflecting walls"

    def move(self, step: Step, y: jax.Array) -> jax.Array:
        # Zero flux means a bounce along D n, not along the normal n.
        own = step.noise[self.axis]
        along = (step.noise @ own / (own @ own + TINY)).at[self.axis].set(1)
        return y + 2 * self.outward * jnp.minimum(self.depth(y), 0) * along


class StickyWall(Wall):
    """A wall at which the drift and the noise both vanish, so that paths which reach it stay there.

    A population that dies out is the usual case. Feller calls such a wall an exit boundary. Users state it
    as reflecting, and `with_sticky_walls` finds it out.
    """

    name = "walls at which paths die out"

    def hold(self, step: Step, y: jax.Array) -> jax.Array:
        inside = self.place - self.outward * (HAIR + HAIR_SHARE * jnp.abs(self.place))
        return y.at[self.axis].set(jnp.where(self.depth(step.x) == 0, inside, y[self.axis]))

    def move(self, step: Step, y: jax.Array) -> jax.Array:
        stuck = (self.depth(step.x) == 0) | (self.depth(y) < 0)
        return y.at[self.axis].set(jnp.where(stuck, self.place, y[self.axis]))


class AbsorbingWall(Wall, Exit):
    """A wall that ends the paths which reach it."""

    name = "absorbing walls"

    def clearance(self, x: AnyArray) -> AnyArray:
        return self.depth(x)


class PeriodicWall(Wall):
    """An end that is joined to the opposite one. Paths pass through, and `Domain.fold` brings them round."""

    name = "periodic variables"


# The term for each kind of end that a domain can have. Terms act on a step in this order.
WALLS: dict[str, type[Wall]] = {
    REFLECTING: ReflectingWall,
    STICKY: StickyWall,
    ABSORBING: AbsorbingWall,
    PERIODIC: PeriodicWall,
}
