"""The interface that every solver's evolution implements."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.numerics.arrays import Array, Points
from probflux.numerics.pytrees import Pytree

CONSTANT_SHARE = 1 / 16  # of `tol`: the standard error to which each time is normalised, so it adds little
DISTANCE_TOL = 0.01  # the `tol` at which two evolutions are normalised in order to compare them


class TimeSlice(NamedTuple):
    """An evolution at one time."""

    distribution: Distribution  # normalised over the paths that are left
    mass: float  # the share of the paths that has not been absorbed
    error_parts: dict[str, float]  # what this time adds to the evolution's error
    wall_rates: Array | None = None  # at which the events at walls fire, if the solver knows


class TransientSolution(Pytree):
    """A density over time that a solver has found. The user's `Evolution` wraps one."""

    @property
    @abstractmethod
    def end(self) -> float:
        """The last time that was solved for."""

    @abstractmethod
    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        """Return the density at time `t`. A solver that normalises it by sampling uses `tol` and `rng`."""

    def distance(self, other: "TransientSolution") -> float:
        """Return the L1 distance between the normalised densities of two evolutions, at their end."""
        one, two = (each.at(self.end, DISTANCE_TOL, np.random.default_rng(0)) for each in (self, other))
        return Distribution.distance(one.distribution, two.distribution)

    def velocity(self, t: float, x: Points) -> Array | None:
        """Return the velocity J/p at `x` if the solver fitted that field itself, and otherwise None."""
        return None


class WholeOfMarginal(TransientSolution):
    """An evolution of all the `variables`, behind a result that shows only some of them."""

    whole: TransientSolution
    variables: tuple[str, ...]

    @property
    def end(self) -> float:
        return self.whole.end

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        return self.whole.at(t, tol, rng)
