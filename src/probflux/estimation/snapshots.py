"""An evolution from a grid: its values at every step, and polynomials in time between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from probflux.arrays import Array
from probflux.estimation.course import Course, Still
from probflux.estimation.table import Table
from probflux.grid.axis import Axis, Mesh, lagrange, transfer
from probflux.grid.march import Moment
from probflux.model.domain import ABSORBING, Domain

NODES = 5


class Snapshots(Course):
    domain: Domain
    times: Array
    masses: Array
    values: tuple[Array, ...]  # in float32, as shares of the peak
    log_peaks: Array
    faces: tuple[tuple[Array, ...], ...]  # of each mesh
    meshes: Array  # which one each time has
    coarse: "Snapshots | None" = None

    @classmethod
    def of(cls, domain: Domain, moments: Sequence[Moment]) -> Self:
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

    def at(self, t: float, tol: float, rng: np.random.Generator) -> Still:
        table, mass = self.table(t)
        return Still(replace(table, coarse=self.coarse.table(t)[0] if self.coarse else None), mass, {})

    def table(self, t: float) -> tuple[Table, float]:
        after = min(int(np.searchsorted(self.times, t)), len(self.times) - 1)
        first = max(0, min(after - NODES // 2, len(self.times) - NODES))
        near = np.arange(len(self.times))[first : first + NODES]
        mesh, [weights] = self._mesh(after), lagrange(self.times[near][None] - t)
        heights = weights * np.exp(self.log_peaks[near] - self.log_peaks[after])
        p = sum(
            h * transfer(self.values[k].astype(float), self._mesh(k), mesh)
            for h, k in zip(heights, near, strict=True)
        )
        mass = np.exp(weights @ np.log(self.masses[near])) if self.domain.faces(ABSORBING) else 1.0
        return Table.of(self.domain, mesh, p), float(min(mass, 1))

    def _mesh(self, k: int) -> Mesh:
        return tuple(map(Axis, self.faces[self.meshes[k]], self.domain.ends))
