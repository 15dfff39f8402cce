"""An evolution from a grid: its values at every step, and polynomials in time between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.domain import ABSORBING, OPEN, STICKY, Domain
from probflux.numerics.arrays import Array
from probflux.solvers.grid.march import GridState
from probflux.solvers.mesh.atoms import DensityWithAtoms
from probflux.solvers.mesh.axis import Axis, Mesh, lagrange, transfer
from probflux.solvers.mesh.spline import SplineDensity

NODES = 5
AMPLIFICATION = 6.0  # the most by which interpolating in time may magnify the errors of the steps


class GridEvolution(TransientSolution):
    domain: Domain
    times: Array
    masses: Array
    values: tuple[Array, ...]  # in float32, as shares of the peak
    log_peaks: Array
    faces: tuple[tuple[Array, ...], ...]  # of each mesh
    meshes: Array  # which one each time has
    coarse: "GridEvolution | None" = None

    @classmethod
    def of(cls, domain: Domain, moments: Sequence[GridState]) -> Self:
        meshes = {mesh: i for i, mesh in enumerate(dict.fromkeys(moment.mesh for moment in moments))}
        return cls(
            domain,
            np.array([moment.t for moment in moments]),
            np.array([moment.mass for moment in moments]),
            tuple((moment.p / moment.p.max()).astype(np.float32) for moment in moments),
            np.log([moment.p.max() / moment.mass for moment in moments]),
            tuple(tuple(axis.faces for axis in mesh) for mesh in meshes),
            np.array([meshes[moment.mesh] for moment in moments]),
        )

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        shape, mass = self.table(t)
        coarse: Any = self.coarse.table(t)[0] if self.coarse else None
        return TimeSlice(replace(shape, coarse=coarse), mass, {})

    def table(self, t: float) -> tuple[SplineDensity | DensityWithAtoms, float]:
        """Return the density at one time, and the mass that has not been absorbed."""
        after = min(int(np.searchsorted(self.times, t)), len(self.times) - 1)
        near, weights = self._stencil(t, after)
        mesh, heights = self._mesh(after), weights * np.exp(self.log_peaks[near] - self.log_peaks[after])
        p = sum(
            h * transfer(self.values[k].astype(float), self._mesh(k), mesh)
            for h, k in zip(heights, near, strict=True)
        )
        mass = np.exp(weights @ np.log(self.masses[near])) if self.domain.faces(ABSORBING) else 1.0
        kind = DensityWithAtoms if self.domain.faces(STICKY) else SplineDensity
        return kind.of(self.domain, mesh, p), float(min(mass, 1))

    def _stencil(self, t: float, after: int) -> tuple[Array, Array]:
        """Choose the steps between which to interpolate, and their weights.

        They lie on both sides of `t`, unless the steps shrink sharply on one, as they do at a pulse.
        """
        # A time that stands twice is a jump in the model.
        seams = np.flatnonzero(np.diff(self.times) == 0) + 1
        lowest, highest = (
            seams[seams <= after].max(initial=0),
            seams[seams > after].min(initial=len(self.times)),
        )
        for size, shift in ((n, k) for n in range(NODES, 1, -1) for k in (n // 2, *range(1, n))):
            first = max(lowest, min(after - shift, highest - size))
            near = np.arange(first, min(first + size, highest))
            if np.abs(weights := lagrange(self.times[near][None] - t)[0]).sum() < AMPLIFICATION:
                break
        return near, weights

    def _mesh(self, k: int) -> Mesh:
        """An end is sticky only where the range has reached the wall."""
        return tuple(
            Axis(
                faces,
                tuple(
                    OPEN if end == STICKY and at != wall else end
                    for end, at, wall in zip(ends, faces[[0, -1]], walls, strict=True)
                ),
            )
            for faces, ends, walls in zip(
                self.faces[self.meshes[k]], self.domain.ends, self.domain.bounds, strict=True
            )
        )
