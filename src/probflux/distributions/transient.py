"""What every method's evolution must offer."""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.numerics.arrays import Array, Points

CONSTANT_SHARE = 1 / 16  # of `tol`: the standard error to which each time is normalised


class TimeSlice(NamedTuple):
    """The density at one time."""

    distribution: Distribution
    mass: float  # that has not been absorbed
    error_parts: dict[str, float]  # of its own


class TransientSolution(eqx.Module):
    @property
    @abstractmethod
    def end(self) -> float: ...

    @abstractmethod
    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice: ...

    def distance(self, other: "TransientSolution") -> float:
        """Return the L1 distance between the shapes of two evolutions, at their end."""
        one, two = (
            course.at(self.end, 0.01, np.random.default_rng(0)).distribution for course in (self, other)
        )
        return Distribution.distance(one, two)

    def velocity(self, t: float, x: Points) -> Array | None:
        """The velocity field, if it is the thing that was fitted."""
        return None
