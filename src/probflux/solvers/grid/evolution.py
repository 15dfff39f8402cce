"""The grid's solution over time, as it is kept in a result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.domain import ABSORBING, OPEN, RESETTING, STICKY, Domain
from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.numerics.arrays import Array
from probflux.solvers.grid.march import GridState
from probflux.solvers.mesh.atoms import DensityWithAtoms
from probflux.solvers.mesh.axis import Axis, Mesh, Region, lagrange, transfer
from probflux.solvers.mesh.balance import check_balance
from probflux.solvers.mesh.spline import SplineDensity
from probflux.solvers.report import Balance

TIME_NODES = 5  # steps through which a polynomial in time is drawn, to match the stepper's fourth order
AMPLIFICATION = 6.0  # the most by which interpolating in time may magnify the errors of the steps
LEAST_LOSS = 1e-5  # with events, less is what leaks off the range, and is not shown as a loss of mass


class GridEvolution(TransientSolution):
    """The density at every step of a march, with polynomials in time between the steps."""

    domain: Domain
    times: Array
    masses: Array  # that have not been absorbed
    values: tuple[Array, ...]  # in float32, as shares of the peak
    log_peaks: Array  # of the normalised densities
    faces: tuple[tuple[Array, ...], ...]  # of each mesh
    meshes: Array  # which one each time has
    coarse: "GridEvolution | None" = None  # the solution at the resolution before, for local errors
    wall_rates: Array | None = None  # of the events at walls, at each time. Only a model with events has them

    @classmethod
    def of(cls, generator: Generator, states: Sequence[GridState]) -> Self:
        """Build the solution from the states of a march."""
        meshes = {mesh: i for i, mesh in enumerate(dict.fromkeys(state.mesh for state in states))}
        # While nearly all paths wait out a delay, what is left may be a ripple of either sign.
        peaks = [np.copysign(np.abs(state.p).max(), state.mass) for state in states]
        return cls(
            generator.domain,
            np.array([state.t for state in states]),
            np.abs([state.mass for state in states]),
            tuple((state.p / peak).astype(np.float32) for state, peak in zip(states, peaks, strict=True)),
            np.log([peak / state.mass for state, peak in zip(states, peaks, strict=True)]),
            tuple(tuple(axis.faces for axis in mesh) for mesh in meshes),
            np.array([meshes[state.mesh] for state in states]),
            wall_rates=np.array([state.wall_rates for state in states]) if generator.terms(Event) else None,
        )

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        density, mass = self.density_at(t)
        coarse = self.coarse.density_at(t)[0] if self.coarse else None
        near, weights = self._stencil(t, min(int(np.searchsorted(self.times, t)), len(self.times) - 1))
        rates = None if self.wall_rates is None else np.maximum(weights @ self.wall_rates[near], 0)
        return TimeSlice(replace(density, coarse=coarse), mass, {}, rates)

    def density_at(self, t: float, drains: bool = False) -> tuple[SplineDensity | DensityWithAtoms, float]:
        """Return the density at one time, and the mass that is left. Pass `drains` if a region takes some."""
        after = min(int(np.searchsorted(self.times, t)), len(self.times) - 1)
        near, weights = self._stencil(t, after)
        mesh = self._meshes[self.meshes[after]]
        heights = weights * np.exp(self.log_peaks[near] - self.log_peaks[after])
        p = np.zeros(self.values[after].shape)
        for own in np.unique(self.meshes[near]):
            part = sum(
                h * self.values[k].astype(float)
                for h, k in zip(heights, near, strict=True)
                if self.meshes[k] == own
            )
            p += transfer(np.asarray(part), self._meshes[own], mesh)
        drains = drains or bool(self.domain.faces(ABSORBING)) or self.wall_rates is not None
        mass = np.exp(weights @ np.log(self.masses[near])) if drains else 1.0
        mass = 1.0 if self.wall_rates is not None and mass > 1 - LEAST_LOSS else mass
        kind = DensityWithAtoms if self.domain.faces(STICKY) else SplineDensity
        return kind.of(self.domain, mesh, p), float(min(mass, 1))

    def balance(self, generator: Generator, error: float, region: Region | None = None) -> Balance | None:
        """Check the solution against the equation's weak form, within the longest of its middle steps."""
        steps = np.diff(self.times)
        k = len(steps) // 4 + steps[len(steps) // 4 : 3 * len(steps) // 4 + 1].argmax()
        density_at = partial(self.density_at, drains=region is not None)
        return check_balance(generator, density_at, error, self.times[k] + steps[k] / 2, steps[k], region)

    def _stencil(self, t: float, after: int) -> tuple[Array, Array]:
        """Choose the steps between which to interpolate, and their weights.

        They lie on both sides of `t`, unless the steps shrink sharply on one, as they do at a pulse.
        """
        # A time that stands twice is a jump in the model.
        jumps = np.flatnonzero(np.diff(self.times) == 0) + 1
        lowest = jumps[jumps <= after].max(initial=0)
        highest = jumps[jumps > after].min(initial=len(self.times))
        for size, shift in ((n, k) for n in range(TIME_NODES, 1, -1) for k in (n // 2, *range(1, n))):
            first = max(lowest, min(after - shift, highest - size))
            near = np.arange(first, min(first + size, highest))
            if np.abs(weights := lagrange(self.times[near, None] - t).ravel()).sum() < AMPLIFICATION:
                break
        return near, weights

    @cached_property
    def _meshes(self) -> list[Mesh]:
        return [tuple(map(self._axis, range(len(faces)), faces)) for faces in self.faces]

    def _axis(self, i: int, faces: Array) -> Axis:
        """Return the cells along axis `i`. An end is sticky only where the range has reached the wall."""
        ends = zip(self.domain.ends[i], faces[[0, -1]] != self.domain.bounds[i], strict=True)
        return Axis(
            faces,
            tuple(OPEN if end == STICKY and cut else end.replace(RESETTING, ABSORBING) for end, cut in ends),
        )
