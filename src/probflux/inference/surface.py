"""The log-likelihood as a function of the free parameters: climbing it, and measuring its peak."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.inference.data import Observations, Terms
from probflux.inference.likelihood import Value, evaluate, total
from probflux.numerics.arrays import TINY, Array, Mask
from probflux.numerics.deadline import OutOfTime, check_deadline
from probflux.sde import SDE


@dataclass(frozen=True)
class ClimbSettings:
    """How the surface is differentiated and climbed. Pairs are for a smooth surface, and for a grid's."""

    log_ratio: float = 30  # a positive range whose ends differ by more is searched on a logarithmic scale
    first_steps: tuple[float, float] = (1e-6, 3e-3)  # for differences, as shares of the range
    steps: tuple[float, float] = (2e-3, 0.3)  # after that, in standard errors
    gains: tuple[float, float] = (1e-3, 0.02)  # a climb ends when it gains less
    iterations: int = 25  # before the scales are measured anew
    restarts: int = 8
    longest: float = 0.3  # of the ranges: the most that counts as one standard error, when steps are scaled
    near: float = 0.1  # of the ranges: a climb so near to a peak, and almost as high, is on its way there
    penalty: float = 1e6  # below the start, for parameters that the model refuses


CLIMB = ClimbSettings()


class Peak(NamedTuple):
    """A place in the unit cube of the ranges, and the log-likelihood there."""

    u: Array
    height: float
    settled: bool = True  # or else the climb to it was given up


class Surface:
    """The log-likelihood over the `ranges` of some parameters, each of which is mapped to (0, 1).

    `best` is the highest place that has been seen, at any level.
    """

    def __init__(
        self, sde: SDE, observations: Observations, ranges: Mapping[str, tuple[float, float]]
    ) -> None:
        self.sde, self.observations, self.names = sde, observations, tuple(ranges)
        self._ranges = lower, upper = np.transpose(list(ranges.values()))
        self._logs = (lower > 0) & (upper > CLIMB.log_ratio * lower)
        self._ends = self._warped(lower), self._warped(upper)
        self.noisy = observations.method(sde) == "grid"
        self.evaluations, self.best = 0, Peak(self.place_of(sde.parameters), -np.inf)
        self.interrupted = lambda: False

    def place_of(self, parameters: Mapping[str, float]) -> Array:
        values = self._warped(np.clip([parameters[name] for name in self.names], *self._ranges))
        return (values - self._ends[0]) / (self._ends[1] - self._ends[0])

    def values_at(self, u: Array) -> Array:
        own = self._ends[0] + u * (self._ends[1] - self._ends[0])
        return np.clip(np.where(self._logs, np.exp(own * self._logs), own), *self._ranges)

    def stretch_at(self, u: Array) -> Array:
        """Return the derivative of each parameter by its place."""
        return (self._ends[1] - self._ends[0]) * np.where(self._logs, self.values_at(u), 1)

    def model_at(self, u: Array) -> SDE:
        return self.sde.with_parameters(**dict(zip(self.names, self.values_at(u), strict=True)))

    def exactly(self, u: Array, tol: float) -> Value:
        """Return the log-likelihood to an error of `tol`. It is −inf where the model is refused."""
        try:
            return evaluate(self.observations, self.model_at(u), tol)
        except OutOfTime:
            raise
        except (ModelError, NoSteadyState, NotConverged):
            return Value(-np.inf, 0.0, 0)

    def terms(self, u: Array, level: int) -> Terms | None:
        """Return the terms at one level, or None where the model is refused or the data are impossible."""
        check_deadline()
        if self.interrupted():
            raise OutOfTime("the fit was interrupted")
        self.evaluations += 1
        try:
            terms = self.observations.terms(self.model_at(u), level)
        except OutOfTime:
            raise
        except (ModelError, NoSteadyState, NotConverged, np.linalg.LinAlgError):
            return None
        self.best = max(self.best, Peak(u.copy(), total(terms)), key=lambda peak: peak.height)
        return terms if total(terms) > -np.inf else None

    def height(self, u: Array, level: int) -> float:
        return total(terms) if (terms := self.terms(u, level)) else -np.inf

    def scores(self, u: Array, level: int, steps: Array, here: Terms) -> Array:
        """Return the derivatives of the terms `here` by each place, from differences over the `steps`."""
        columns = []
        for axis, step in zip(np.eye(len(u)), steps, strict=True):
            found = [(0.0, here)]
            for own in (step, -step):
                if (len(found) < 2 or self.noisy) and 0 <= (u + own * axis) @ axis <= 1 and own:
                    found += [(own, terms) for terms in [self.terms(u + own * axis, level)] if terms]
            (a, one), (b, other) = found[-2:] if len(found) > 1 else [(1.0, here), found[0]]
            columns.append((one.logs - other.logs) / (a - b))
        return np.transpose(columns)

    def information(self, u: Array, level: int, free: Mask) -> Array | None:
        """Return the sum of the terms' squared scores, which is the curvature if the model is right."""
        if not (here := self.terms(u, level)):
            return None
        scores = self.scores(u, level, CLIMB.first_steps[self.noisy] * free, here)
        return scores.T * np.abs(here.weights) @ scores

    def climb(
        self,
        u: Array,
        level: int,
        free: Mask | None = None,
        floor: float = -np.inf,
        known: Sequence[Peak] = (),
    ) -> Peak:
        """Return the peak above a place, by sequential quadratic programming in units of the standard errors.

        Only the `free` places change. A climb that slows down while it is under `floor` is given up, and one
        that comes near a `known` peak ends there.
        """
        free = np.ones(len(u), bool) if free is None else free
        peak = Peak(u, -np.inf)
        for _ in range(CLIMB.restarts):
            if (information := self.information(peak.u, level, free)) is None:
                break
            peak, gain, settled = self._climbed(peak.u, level, free, information, known)
            if (settled and gain < 1) or gain < CLIMB.gains[self.noisy] or any(peak is own for own in known):
                break
            if peak.height + 3 * gain < floor:
                return peak._replace(settled=False)
        return peak

    def curvature(self, u: Array, level: int, directions: Array) -> Array:
        """Return minus the second derivatives along some `directions`, which are the columns of a matrix."""

        def second(move: Array) -> float:
            middle = np.clip(u, np.abs(move), 1 - np.abs(move))
            base = centre if (middle == u).all() else self.height(middle, level)
            return 2 * base - self.height(middle + move, level) - self.height(middle - move, level)

        centre = self.height(u, level)
        found = np.diag([second(move) for move in directions.T])
        for i, j in combinations(range(len(found)), 2):
            found[i, j] = found[j, i] = (
                second(directions[:, i] + directions[:, j]) - found[i, i] - found[j, j]
            ) / 2
        return found

    def _climbed(
        self, u: Array, level: int, free: Mask, information: Array, known: Sequence[Peak]
    ) -> tuple[Peak, float, bool]:
        """Take some steps. Return the highest place, what it gained, and whether the steps had settled."""
        information = information + np.eye(len(u)) / CLIMB.longest**2
        basis = np.zeros((len(u), free.sum()))
        basis[free] = np.linalg.cholesky(np.linalg.inv(information[np.ix_(free, free)]))
        steps = free * CLIMB.steps[self.noisy] / np.sqrt(information.diagonal())
        seen: dict[bytes, Terms | None] = {}
        peaks: list[Peak] = []

        def at(z: Array) -> tuple[Array, Terms | None]:
            place = np.clip(u + basis @ z, 0, 1)
            if z.tobytes() not in seen:
                seen.clear()
                seen[z.tobytes()] = terms = self.terms(place, level)
                peaks.append(Peak(place, total(terms) if terms else -np.inf))
            return place, seen[z.tobytes()]

        def loss(z: Array) -> float:
            terms = at(z)[1]
            return min(peaks[0].height - total(terms), CLIMB.penalty) if terms else CLIMB.penalty

        def gradient(z: Array) -> Array:
            place, terms = at(z)
            return -terms.weights @ self.scores(place, level, steps, terms) @ basis if terms else 0 * z

        def reached() -> Peak | None:
            here = peaks[-1]
            near = (
                own
                for own in known
                if np.abs(own.u - here.u).max() < CLIMB.near
                and -CLIMB.gains[1] < own.height - here.height < 1
            )
            return next(near, None)

        def stop_if_known(_: Array) -> None:
            if reached():
                raise StopIteration

        limits = {
            "type": "ineq",
            "fun": lambda z: np.r_[u + basis @ z, 1 - u - basis @ z],
            "jac": lambda _: np.r_[basis, -basis],
        }
        options = {"maxiter": CLIMB.iterations, "ftol": CLIMB.gains[self.noisy]}
        found = minimize(
            loss,
            np.zeros(free.sum()),
            jac=gradient,
            method="SLSQP",
            constraints=limits,
            options=options,
            callback=stop_if_known,
        )
        best = reached() or max(peaks, key=lambda peak: peak.height)
        return best, best.height - peaks[0].height, found.success

    def _warped(self, values: Array) -> Array:
        return np.where(self._logs, np.log(np.abs(values) + TINY), values)
