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


class TimeStep(NamedTuple):
    p: Array
    error: float  # in L1, relative to the mass
    exits: Array  # the mass lost at each end and to the region
    rates: Array  # of those losses, at the step's end
    lifetime: float  # the integral of the mass over the step


class SDIRKStepper:
    """Keeps its factors while the step is the same, and while they serve a model that changes in time."""

    def __init__(self, operator: DiscreteGenerator) -> None:
        self.operator, self.weights = operator, operator.mass.sum(0)
        self._fixed = None if operator.time_dependent else operator.matrices(0.0)
        self._dt = 0.0

    def step(self, t: float, p: Array, dt: float) -> TimeStep:
        check_deadline()
        if dt != self._dt:
            self._factorise(t + dt / 2, dt)
        mass, slopes, rates, masses = self.operator.mass, list[Array](), list[Array](), list[Array]()
        start = mass @ p
        for row in TABLEAU:
            known = start + sum(a * slope for a, slope in zip(row, slopes, strict=True))
            p, rate = self._solve(t + dt * min(sum(row) + GAMMA, BEFORE_END), known, p)
            slopes = [*slopes, (mass @ p - known) / GAMMA]
            rates = [*rates, rate]
            masses = [*masses, self.weights @ p]
        error = self.weights @ np.abs(self._inverse((WEIGHTS - EMBEDDED) @ slopes)) / abs(start.sum())
        return TimeStep(
            p, float(np.nan_to_num(error, nan=1.0)), dt * WEIGHTS @ rates, rate, dt * WEIGHTS @ masses
        )

    def _solve(self, t: float, known: Array, p: Array) -> tuple[Array, Array]:
        if self._fixed:
            return (p := self._inverse(known)), self._fixed[1] @ p
        last = np.inf
        for _ in range(8):
            gains, exits = self.operator.apply(t, p[:, None])
            move = self._inverse(known + GAMMA * self._dt * gains[:, 0] - self.operator.mass @ p)
            size = self.weights @ np.abs(move)
            if size < 1e-8 * abs(known.sum()):
                break
            if size > last / 4:
                self._factorise(t, self._dt)
                size = np.inf
            else:
                p = p + move
            last = size
        return p + move * np.isfinite(size), exits[:, 0]

    def _factorise(self, t: float, dt: float) -> None:
        matrix = (self._fixed or self.operator.matrices(t))[0]
        self._dt, self._inverse = dt, self.operator.shifted_solver(matrix, GAMMA * dt)
