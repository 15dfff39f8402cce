"""The discrete generator of a mean-field model, whose coefficients follow the density on the mesh."""

from dataclasses import replace

import numpy as np

from probflux.model.domain import PERIODIC, REFLECTING
from probflux.model.generator import Generator
from probflux.model.terms.mean_field import MeanField, PairInteraction
from probflux.numerics.arrays import Array, lattice
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.mesh.axis import Axis, Mesh, along

CELLS_PER_NODE = 3  # on each axis, where a node for every cell would make a mean over pairs too dear


class MeshPopulation:
    """Turns values on a mesh into a `MeanField`.

    A mean over pairs is a convolution. It is taken over nodes, one for each `stride` cells on an axis, whose
    weights integrate a polynomial between them as the cells do. So finer cells bring finer nodes.
    """

    def __init__(self, generator: Generator, mesh: Mesh, stride: int) -> None:
        self._generator, self._centres = generator, lattice([axis.centres for axis in mesh])
        self.weights = along([axis.weights[:, None] for axis in mesh], np.ones([1] * len(mesh)))
        self._coarse = [_coarsened(axis, stride) for axis in mesh] if generator.terms(PairInteraction) else []
        self._spreading = [
            own.interpolation(axis.centres).T for own, axis in zip(self._coarse, mesh, strict=False)
        ]

    def field(self, p: Array, t: float = 0.0) -> MeanField:
        masses = self.weights * p.reshape(self.weights.shape)
        field = self._generator.field_of(self._centres, masses.ravel(), t)
        if not self._coarse:
            return field
        nodes, weights = (
            lattice([axis.centres for axis in self._coarse]),
            along(self._spreading, masses).ravel(),
        )
        return replace(field, nodes=nodes[None], weights=weights[None] / masses.sum())


class InteractingOperator(FiniteVolumeOperator):
    """A discrete generator that is not linear. Its matrices are those of the last density that it saw."""

    def __init__(self, generator: Generator, mesh: Mesh, rough: bool, p: Array, t: float) -> None:
        self._population = MeshPopulation(generator, mesh, 1 if len(mesh) == 1 else CELLS_PER_NODE)
        super().__init__(generator, mesh, rough=rough)
        self.time_dependent = True
        self._see(t, p)

    def apply(self, t: float, p: Array) -> tuple[Array, Array]:
        self._see(t, p)
        return super().apply(t, p)

    def _see(self, t: float, p: Array) -> None:
        self.change(self.generator.with_text_fields(population=self._population.field(p, t)))


def _coarsened(axis: Axis, stride: int) -> Axis:
    """Return an axis of wider cells, whose stencils take no value as given at a wall."""
    kept = np.linspace(0, len(axis), -(-len(axis) // stride) + 1).round().astype(int)
    return Axis(axis.faces[kept], tuple(end if end == PERIODIC else REFLECTING for end in axis.ends))
