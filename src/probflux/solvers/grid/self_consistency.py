"""Steady states of a mean-field model on one mesh, and their stability.

Hold the population's field at some values c, and the model is an ordinary one, with a steady density. A state
is *self-consistent* if that density gives back the same c. This is a small system of equations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs
from scipy.special import entr

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.model.terms.fields import TextField
from probflux.model.terms.mean_field import PairInteraction, integrands
from probflux.numerics.arrays import TINY, Array, Points
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.interaction import CELLS_PER_NODE, MeshPopulation
from probflux.solvers.grid.wells import WellReduction
from probflux.solvers.mesh.axis import Mesh


@dataclass(frozen=True)
class ConsistencySettings:
    """How the equations are solved. A moment is measured in its integrand's standard deviation."""

    weight_unit: float = 0.2  # the same for a node's weight
    nudge: float = 1e-6  # for finite differences
    residual: float = 3e-4  # that a state may keep along a neutral direction, since cells break symmetries
    exact_residual: float = 1e-5  # the same for smooth moments in one variable, where cells hardly do
    soft: float = 3e-3  # a smaller singular value of the Jacobian may show such a direction
    excursion: float = 0.3  # along it, from which another state is sought
    flat: float = 2e-5  # and one under this does, as nearly as can be told
    same_entropy: float = 1e-3  # of two members of a family, since a symmetry keeps the entropy
    last_step: float = 1e-7  # of Newton's method
    jacobians: int = 16  # that it may take
    chord_steps: int = 4  # with each
    search_steps: int = 30  # of Anderson's method
    memory: int = 8  # of its earlier steps
    longest_step: float = 2.0  # beyond the way that has been come, or the plain iteration's
    most_pins: int = 8
    lightest_pin: float = 1e-4  # of the heaviest cell's mass, at a peak that is taken for a well
    settling: float = 1e3  # time scales, over which an even density is left to gather in the wells
    modes: int = 12  # that are tested for growth


CONSISTENCY = ConsistencySettings()


class State(NamedTuple):
    """A self-consistent density on a mesh."""

    p: Array
    neutral: int  # directions in which it can move and stay self-consistent, as a symmetry allows


class SelfConsistency:
    """The equations for the steady states of an interacting `generator`. Densities are flat arrays."""

    def __init__(self, generator: Generator, mesh: Mesh, rough: bool) -> None:
        self._generator, self.mesh = generator, mesh
        self._population = MeshPopulation(generator, mesh, CELLS_PER_NODE)
        self.weights = self._population.weights.ravel()
        exact = len(mesh) == 1 and not (rough or generator.terms(PairInteraction))
        self._slack = CONSISTENCY.exact_residual if exact else CONSISTENCY.residual
        self._field = self._population.field(np.ones(len(self.weights)))
        self.operator = FiniteVolumeOperator(generator.frozen(self._field), mesh, rough=rough)

    def hold(self, p: Array) -> None:
        """Give the `operator` the coefficients of the population `p`."""
        self._hold(self._values(p))

    def response(self, p: Array) -> Array:
        """Return the steady density of one path in the population `p`."""
        return self._steady(self._values(p), self._pins(p))

    def sought_from(self, p: Array, plain_steps: int) -> Array:
        """Return the density to which Anderson's method leads, which may or may not be self-consistent.

        It comes after some steps of plain iteration, which lead away from unstable states.
        """
        pins = self._pins(p)
        units = self._units(self._steady(self._values(p), pins))
        places, residuals = [self._values(p) / units], list[Array]()
        for count in range(plain_steps + CONSISTENCY.search_steps):
            p = self._steady(units * places[-1], pins)
            residuals.append(step := self._values(p) / units - places[-1])
            if not np.linalg.norm(step) > CONSISTENCY.residual / 2:
                break
            if count > plain_steps:
                kept = slice(max(plain_steps, count - min(CONSISTENCY.memory, len(step))), None)
                moves, changes = (np.diff(part[kept], axis=0).T for part in (places, residuals))
                longest = CONSISTENCY.longest_step + np.linalg.norm([step, places[-1] - places[0]])
                step = step - (moves + changes) @ np.linalg.lstsq(changes, step, CONSISTENCY.nudge)[0]
                step *= min(1, longest / (np.linalg.norm(step) + TINY))
            places.append(places[-1] + step)
            pins = self._peaks(p, pins)
        return p

    def settled(self, p: Array) -> State | None:
        """Return the state that Newton's method finds from a density that is near one, or None.

        A soft direction is neutral if there are like states further along it. Otherwise a transition is near.
        """

        def residual(c: Array) -> Array:
            return self._values(self._steady(units * c, pins)) / units - c

        pins, units = self._pins(p), self._units(p)
        found = _newton(residual, self._values(p) / units, CONSISTENCY.soft)
        if found and len(found[1]):
            c, [direction, *_] = found
            other = _newton(residual, c + CONSISTENCY.excursion * direction, CONSISTENCY.soft)
            far = other and np.linalg.norm(other[0] - c) > CONSISTENCY.excursion / 2
            far = far and other and max(np.linalg.norm(residual(own)) for own in (c, other[0])) < self._slack
            if not (
                far and other and self.are_alike(*(self._steady(units * own, pins) for own in (c, other[0])))
            ):
                found = _newton(residual, c, CONSISTENCY.flat)
        return found and State(self._steady(units * found[0], pins), len(found[1]))

    def is_stable(self, state: State) -> bool:
        """Say whether every small disturbance fades, but for those along the neutral directions.

        The disturbance obeys the held equation, plus a feedback of low rank through the field. Arnoldi's
        method finds the slowest modes from implicit steps of that, which are solved by Woodbury's formula.
        """
        p, operator = state.p, self.operator
        c, nudges = self._values(p), CONSISTENCY.nudge * np.diag(units := self._units(p))

        def gains(c: Array) -> Array:
            self._hold(c)
            return operator.apply(0.0, p)[0]

        def felt(change: Array) -> Array:
            size = CONSISTENCY.nudge / (self.weights @ np.abs(change) + TINY)
            return (self._values(p + size * change) - c) / size / units

        forcing = np.transpose([gains(c + nudge) for nudge in nudges])
        forcing = (forcing - gains(c)[:, None]) / CONSISTENCY.nudge
        feedback = np.abs(np.linalg.eigvals([felt(column / self.weights) for column in forcing.T])).max()
        dt = 1 / (self.operator.pace(p) + feedback)
        solve = operator.shifted_solver(operator.matrices(0.0)[0], dt)
        forced = dt * solve(forcing)
        closing = forced @ np.linalg.inv(np.eye(len(c)) - np.transpose(list(map(felt, forced.T))))

        def stepped(change: Array) -> Array:
            change = solve(operator.mass @ change)
            change = change + closing @ felt(change)
            return change - p * (self.weights @ change)

        first, count = (
            p * np.random.default_rng(0).standard_normal(len(p)),
            min(CONSISTENCY.modes, len(p) - 2),
        )
        try:
            factors = eigs(LinearOperator((len(p),) * 2, stepped, dtype=float), count, v0=first, tol=1e-6)[0]
        except ArpackNoConvergence:
            raise NotConverged("the stability of a steady state could not be found") from None
        rates = (1 - 1 / factors) / dt
        return bool(rates[np.argsort(np.abs(rates))[state.neutral :]].real.max() < 0)

    def distance(self, p: Array, other: Array) -> float:
        return float(self.weights @ np.abs(p - other))

    def are_alike(self, p: Array, other: Array) -> bool:
        """Say whether one density may be the other, shifted or turned."""
        return bool(abs(self.weights @ (entr(np.abs(p)) - entr(np.abs(other)))) < CONSISTENCY.same_entropy)

    def _values(self, p: Array) -> Array:
        field = self._population.field(p)
        return np.r_[field.moments[0], field.weights[0]]

    def _hold(self, c: Array) -> None:
        moments, weights = np.split(c[None], [self._field.moments.size], 1)
        self.operator.change(self._generator.frozen(replace(self._field, moments=moments, weights=weights)))

    def _steady(self, c: Array, pins: Points) -> Array:
        self._hold(c)
        return WellReduction(self.operator, pins).steady()

    def _units(self, p: Array) -> Array:
        field, shares = self._generator.drift.field, self.weights * np.abs(p) / (self.weights @ np.abs(p))
        assert isinstance(field, TextField)
        rows = np.asarray(integrands(field.equations, field.parameters, self.operator.centres, shares, 0.0))
        sds = (
            np.sqrt((rows - (rows @ shares)[:, None]) ** 2 @ shares)
            + CONSISTENCY.nudge * np.abs(rows) @ shares
        )
        return np.r_[np.where(sds > 0, sds, 1), np.full(self._field.weights.size, CONSISTENCY.weight_unit)]

    def _pins(self, p: Array) -> Points:
        """Return the wells of one path in the population `p`."""
        self.hold(p)
        solve = self.operator.shifted_solver(
            self.operator.matrices(0.0)[0], CONSISTENCY.settling / self.operator.pace(p)
        )
        return self._peaks(solve(self.weights), self.operator.centres[:0])

    def _peaks(self, p: Array, others: Points) -> Points:
        """Return the highest peaks of a density, and the `others` too if there are several of those."""
        masses, shaped = self.weights * p, p.reshape(self.operator.shape)
        heavy = masses >= CONSISTENCY.lightest_pin * masses.max()
        peaks = np.r_[masses.argmax(), np.flatnonzero((maximum_filter(shaped, 5) == shaped).ravel() & heavy)]
        peaks = peaks[len(peaks) > 1 :]
        found = self.operator.centres[peaks[np.argsort(-p[peaks])]]
        return np.vstack([found, others[: len(others) * (len(others) > 1)]])[: CONSISTENCY.most_pins]


def _newton(residual: Callable[[Array], Array], c: Array, soft: float) -> tuple[Array, Array] | None:
    """Return a root, and the directions along which no step was taken, since their slope is under `soft`."""
    nudges = CONSISTENCY.nudge * np.eye(len(c))
    for _ in range(CONSISTENCY.jacobians):
        own = residual(c)
        jacobian = np.transpose([residual(c + nudge) - own for nudge in nudges]) / CONSISTENCY.nudge
        if not np.isfinite(jacobian).all():
            break
        left, sizes, right = np.linalg.svd(jacobian)
        firm, last = sizes > soft, np.inf
        for _ in range(CONSISTENCY.chord_steps):
            step = -(own @ left[:, firm] / sizes[firm]) @ right[firm]
            length = float(np.linalg.norm(step))
            if length < CONSISTENCY.last_step:
                return (c, right[~firm][::-1]) if np.linalg.norm(own) < CONSISTENCY.residual else None
            if length > last / 2:
                break
            c, last = c + step / max(length, 1), length
            own = residual(c)
    return None
