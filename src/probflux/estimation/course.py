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

    def velocity(self, t: float, x: Array) -> Array | None:
        """The velocity field, if it is the thing that was fitted."""
        return None
