"""The base classes of a generator's terms, through which the driver of paths lets each act on a step."""

from typing import ClassVar, NamedTuple

from probflux.numerics.arrays import AnyArray


class Step(NamedTuple):
    """The beginning of a step, of one path or of a row of them."""

    t: AnyArray
    x: AnyArray
    dt: AnyArray
    noise: AnyArray  # σ(t, x). Paths may share a single one


class Term:
    """One part of the generator of a process, such as its drift or one of its walls.

    The drift and the diffusion move a path together, by the scheme in `simulation/driver.py`. Every other
    term then acts on the path through the two methods here, which by default do nothing. They are given
    NumPy or JAX arrays, with the variables on the last axis.
    """

    name: ClassVar[str]  # how a message speaks of terms of this kind

    def hold(self, step: Step, y: AnyArray) -> AnyArray:
        """Return the point at which to read the coefficients, when the scheme asks for them at `y`."""
        return y

    def move(self, step: Step, y: AnyArray) -> AnyArray:
        """Return where a step ends, if without this term it would have ended at `y`."""
        return y


class Exit(Term):
    """A term that ends the paths which reach it."""

    def clearance(self, x: AnyArray) -> AnyArray:
        """Return a smooth function of the place, which is positive until the path has reached the exit."""
        raise NotImplementedError

    def normal(self, x: AnyArray) -> AnyArray:
        """Return the gradient of `clearance`."""
        raise NotImplementedError
