"""The equation on a mesh: each cell's mass changes by the fluxes μp − ∇·(Dp) through its faces."""

from functools import lru_cache, reduce

import numpy as np
from scipy import sparse

from probflux.model.checks import require_finite
from probflux.model.domain import ABSORBING, PERIODIC
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, lattice
from probflux.solvers.grid.discrete_generator import DiscreteGenerator
from probflux.solvers.mesh.axis import REACH, Mesh, Region

# A Fibonacci lattice in a cell, which has few points on any one line. It is symmetric about the centre.
LATTICE = (np.outer(np.arange(34) + 0.5, [1, 21]) / 34) % 1 - 0.5
ROUGH = 0.02  # of the drift's range round a face: a smooth drift's mean is nearer than this to its value


class FiniteVolumeOperator(DiscreteGenerator):
    """A finite-volume scheme, whose nodes are the centres of a mesh's cells. Cells in `region` absorb.

    A `rough` drift is one that jumps, or changes within a cell.
    """

    def __init__(
        self, generator: Generator, mesh: Mesh, region: Region | None = None, rough: bool = False
    ) -> None:
        self.generator, self.mesh, self._region, self.rough = generator, mesh, region, rough
        self.time_dependent = generator.time_dependent
        self.centres = lattice([axis.centres for axis in mesh])
        self.absorbed = region(self.centres) if region else np.zeros(len(self.centres), bool)
        self._free = sparse.diags_array(1.0 - self.absorbed)
        integrals = [axis.integral for axis in mesh]
        self.mass = self._free @ _product(integrals) @ self._free
        self._stencils = [self._stencils_along(i) for i in range(len(mesh))]
        self._slopes = [self._along(i, axis.slope) for i, axis in enumerate(mesh)]
        self._gains, self._exits = [], []
        for i, axis in enumerate(mesh):
            size = len(axis)
            gain = sparse.eye_array(size, size + 1) - sparse.eye_array(size, size + 1, k=1)
            self._gains.append(_product([*integrals[:i], gain, *integrals[i + 1 :]]))
            ends = np.zeros((len(mesh), 2, size + 1))
            ends[i, 0, 0], ends[i, 1, -1] = -1 * (axis.ends[0] == ABSORBING), axis.ends[1] == ABSORBING
            totals = [sparse.csr_array(part.sum(0)[None]) for part in integrals]
            walls = _product([*totals[:i], sparse.csr_array(ends.reshape(-1, size + 1)), *totals[i + 1 :]])
            self._exits.append(sparse.vstack([walls, sparse.csr_array(self.absorbed[None] @ self._gains[i])]))
        self._coefficients = lru_cache(2)(self._evaluate)

    def apply(self, t: float, p: Array) -> tuple[Array, Array]:
        gains = exits = 0
        drifts, diffusion = self._coefficients(t if self.time_dependent else 0.0)
        for i, ((left, right, slope), (with_left, with_right)) in enumerate(
            zip(self._stencils, drifts, strict=True)
        ):
            flux = (left @ p) * with_left + (right @ p) * with_right - slope @ (p * diffusion[:, i, i, None])
            if len(self.mesh) == 2 and diffusion[:, 0, 1].any():
                across = self._slopes[1 - i] @ (p * diffusion[:, 0, 1, None])
                flux = flux - (left @ across + right @ across) / 2
            gains, exits = self._gains[i] @ flux + gains, self._exits[i] @ flux + exits
        return self._free @ gains, exits

    def nodes_at(self, x: Array) -> Array:
        return np.ravel_multi_index(
            [axis.cells_of(own) for axis, own in zip(self.mesh, x.T, strict=True)], self.shape
        )

    def _evaluate(self, t: float) -> tuple[list[Array], Array]:
        def finite(values: Array, x: Array) -> Array:
            if not np.isfinite(values).all():
                require_finite(self.generator, x[~self._region(x)] if self._region else x, t)
            return np.nan_to_num(values, posinf=0, neginf=0)

        diffusion, drifts = finite(self.generator.diffusion_at(self.centres, t), self.centres), []
        for i, axis in enumerate(self.mesh):
            # A model may be singular on its wall, so the end faces are moved in a little.
            lines = [other.centres for other in self.mesh]
            periodic = axis.ends[0] == PERIODIC
            inset = axis.widths[[0, -1]] * [0.05, -0.05] * (not periodic)
            lines[i] = np.clip(axis.faces, *(axis.faces[[0, -1]] + inset))
            drift = finite(self._drift_across(i, x := lattice(lines), t), x)
            # Lean upwind only where the drift outruns diffusion over a cell.
            lines[i] = np.gradient(axis.faces)
            carried = (drift * lattice(lines)[:, i]) ** 2
            nearby = np.take(diffusion[:, i, i].reshape(self.shape), np.r_[0, : len(axis)], i).ravel()
            lean = np.abs(drift) * carried / (carried + 4 * nearby**2 + TINY)
            pair = np.stack([drift + lean, drift - lean]).reshape(2, *map(len, lines)) / 2
            if periodic:  # the last face is the first
                pair = np.take(pair, np.r_[: len(axis), 0], 1 + i)
            drifts.append(pair.reshape(2, -1, 1))
        return drifts, diffusion

    def _drift_across(self, i: int, x: Array, t: float) -> Array:
        """The drift through the faces at `x`. Where it is rough, its mean round each stands for it."""
        drift = self.generator.drift_at(x, t)[:, i]
        if not self.rough:
            return drift
        sizes, widths = [axis.widths for axis in self.mesh], self.mesh[i].widths
        ends = widths[[0, -1]].min() * (self.mesh[i].ends[0] == PERIODIC)
        sizes[i] = np.r_[ends, np.minimum(widths[1:], widths[:-1]), ends]
        around = self.generator.domain.wrap(x + LATTICE[:, None, [i, 1 - i][: len(sizes)]] * lattice(sizes))
        samples = self.generator.drift_at(around.reshape(-1, len(sizes)), t)[:, i].reshape(len(LATTICE), -1)
        mean = samples.mean(0)
        return np.where(np.abs(mean - drift) > ROUGH * np.ptp(samples, axis=0), mean, drift)

    @property
    def shape(self) -> list[int]:
        return list(map(len, self.mesh))

    def _along(self, i: int, matrix: Array) -> Array:
        return _product([matrix if j == i else sparse.eye_array(size) for j, size in enumerate(self.shape)])

    def _stencils_along(self, i: int) -> list[Array]:
        """The widest stencils that keep out of the region. At its edge the slope runs to the true edge."""
        stencils = [self._along(i, part) for part in self.mesh[i].at_faces(REACH)]
        if not self.absorbed.any():
            return stencils
        for reach in range(REACH - 1, 0, -1):
            touching = abs(stencils[2]) @ self.absorbed > 0
            keep, swap = sparse.diags_array(1.0 - touching), sparse.diags_array(1.0 * touching)
            narrow = [self._along(i, part) for part in self.mesh[i].at_faces(reach)]
            stencils = [keep @ old + swap @ new for old, new in zip(stencils, narrow, strict=True)]
        sides = abs(narrow[2]).sign()
        cut = np.flatnonzero((sides @ self.absorbed == 1) & (sides.sum(1) == 2))
        outer, inner = (
            sides[cut] @ (self.centres * part[:, None]) for part in (~self.absorbed, self.absorbed)
        )
        steepening = np.ones(sides.shape[0])
        steepening[cut] = 1 / self._fraction(outer, inner)
        return [*stencils[:2], sparse.diags_array(steepening) @ stencils[2]]

    def _fraction(self, outer: Array, inner: Array) -> Array:
        """How far along each segment the region begins, by bisection."""
        assert self._region
        fraction = np.full(len(outer), 0.5)
        for step in 0.5 ** np.arange(2, 14):
            fraction += np.where(self._region(outer + fraction[:, None] * (inner - outer)), -step, step)
        return fraction


def _product(matrices: list[Array]) -> Array:
    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, "csr"), matrices))
