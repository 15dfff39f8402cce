"""What every method's evolution must offer."""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import numpy as np

from probflux.arrays import Array
from probflux.estimation.shape import Shape

CONSTANT_SHARE = 1 / 16  # of `tol`: the standard error to which each time is normalised


class Still(NamedTuple):
    """The density at one time."""

    shape: Shape
    mass: float  # that has not been absorbed
    error_parts: dict[str, float]  # of its own


class Course(eqx.Module):
    @property
    @abstractmethod
    def end(self) -> float: ...

    @abstractmethod
    def at(self, t: float, tol: float, rng: np.random.Generator) -> Still: ...

    def distance(self, other: "Course") -> float:
        """Return the L1 distance between the shapes of two evolutions, at their end."""
        one, two = (course.at(self.end, 0.01, np.random.default_rng(0)).shape for course in (self, other))
        return Shape.distance(one, two)

    def velocity(self, t: float, x: Array) -> Array | None:
        """The velocity field, if it is the thing that was fitted."""
        return None
