"""Implicit time steps, by Hairer and Wanner's L-stable SDIRK scheme of order 4."""

from typing import NamedTuple

import numpy as np

from probflux.numerics.arrays import Array
from probflux.numerics.deadline import check_deadline
from probflux.solvers.grid.discrete_generator import DiscreteGenerator

GAMMA = 1 / 4
TABLEAU = (
    (),
    (1 / 2,),
    (17 / 50, -1 / 25),
    (371 / 1360, -137 / 2720, 15 / 544),
    (25 / 24, -49 / 48, 125 / 16, -85 / 12),
)
WEIGHTS = np.array([*TABLEAU[-1], GAMMA])
EMBEDDED = np.array([59 / 48, -17 / 96, 225 / 32, -85 / 12, 0])
BEFORE_END = 1 - 1e-7  # a step may end on a jump, and must see the side that it came from

# A model that changes in time is solved at each stage by iterating with the factors of an earlier matrix.
MOST_ITERATIONS = 8
LEAST_CONTRACTION = 4  # if a correction shrinks by less than this factor, the matrix is factorised anew


class TimeStep(NamedTuple):
    """The density after one step, the step's estimated error, and the mass that left during it."""

    p: Array
    error: float  # in L1, relative to the mass
    exits: Array  # the mass lost at each end and to the region
    rates: Array  # of those losses, at the step's end
    lifetime: float  # the integral of the mass over the step


class SDIRKStepper:
    """Steps a discrete generator's density through time.

    It keeps its LU factors while the step is the same, and while they serve a model that changes in time.
    """

    def __init__(self, operator: DiscreteGenerator, precision: float = 1e-8) -> None:
        self._precision = precision  # a smaller correction, as a share of the mass, ends a stage's iteration
        self.operator, self.weights = operator, operator.mass.sum(0)
        self._fixed = None if operator.time_dependent else operator.matrices(0.0)
        self._dt = 0.0

    def step(self, t: float, p: Array, dt: float) -> TimeStep:
        """Take one step from `t`. The caller decides from its error whether to accept it."""
        check_deadline()
        if dt != self._dt:
            self._factorise(t + dt / 2, dt)
        mass = self.operator.mass
        slopes, rates, masses = list[Array](), list[Array](), list[Array]()
        start = mass @ p
        for row in TABLEAU:
            right_side = start + sum(a * slope for a, slope in zip(row, slopes, strict=True))
            p, rate = self._solve(t + dt * min(sum(row) + GAMMA, BEFORE_END), right_side, p)
            slopes.append((mass @ p - right_side) / GAMMA)
            rates.append(rate)
            masses.append(self.weights @ p)
        error = self.weights @ np.abs(self._inverse((WEIGHTS - EMBEDDED) @ slopes)) / abs(start.sum())
        return TimeStep(
            p, float(np.nan_to_num(error, nan=1.0)), dt * WEIGHTS @ rates, rate, dt * WEIGHTS @ masses
        )

    def _solve(self, t: float, right_side: Array, p: Array) -> tuple[Array, Array]:
        """Solve one implicit stage from the guess `p`, and return its density and rates of exit."""
        if self._fixed:
            return (p := self._inverse(right_side)), self._fixed[1] @ p
        last = np.inf
        for _ in range(MOST_ITERATIONS):
            gains, exits = self.operator.apply(t, p)
            move = self._inverse(right_side + GAMMA * self._dt * gains - self.operator.mass @ p)
            size = self.weights @ np.abs(move)
            if size < self._precision * abs(right_side.sum()):
                return p + move, exits
            if size > last / LEAST_CONTRACTION:
                self._factorise(t, self._dt)
                size = np.inf
            else:
                p = p + move
            last = size
        return p, exits  # what is left of the error shows in the step's own estimate

    def _factorise(self, t: float, dt: float) -> None:
        matrix = (self._fixed or self.operator.matrices(t))[0]
        self._dt, self._inverse = dt, self.operator.shifted_solver(matrix, GAMMA * dt)
