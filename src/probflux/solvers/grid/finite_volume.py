"""The finite-volume scheme, in which each cell's mass changes by the fluxes μp − ∇·(Dp) through its faces."""

from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np
from scipy import sparse

from probflux.model.checks import require_finite
from probflux.model.domain import ABSORBING, PERIODIC, Face
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, Mask, Points, lattice
from probflux.solvers.grid.discrete_generator import DiscreteGenerator
from probflux.solvers.mesh.axis import REACH, Mesh, Region, from_rows

# A Fibonacci lattice in a cell, which has few points on any one line. It is symmetric about the centre.
LATTICE = (np.outer(np.arange(34) + 0.5, [1, 21]) / 34) % 1 - 0.5
ROUGH = 0.02  # of the drift's range round a face: a smooth drift's mean is nearer than this to its value
WALL_INSET = 0.05  # of a cell: the drift at an end face is taken this far in, as it may be singular on a wall
BISECTIONS = 12  # that place a region's edge between two centres


class FiniteVolumeOperator(DiscreteGenerator):
    """The discrete generator on a mesh, whose nodes are the cells' centres. Cells in `region` absorb.

    Pass `rough` if the drift jumps, or changes within a cell, so that it is averaged round each face.
    """

    def __init__(
        self, generator: Generator, mesh: Mesh, region: Region | None = None, rough: bool = False
    ) -> None:
        self.generator, self.mesh, self._region, self.rough = generator, mesh, region, rough
        self.time_dependent = generator.time_dependent
        self.centres = lattice([axis.centres for axis in mesh])
        self.places = lattice([np.arange(len(axis), dtype=np.int32) for axis in mesh])
        self.absorbed = region(self.centres) if region else np.zeros(len(self.centres), bool)
        self.mass = self._without_region(_kronecker([axis.integral for axis in mesh]), True)
        self._stencils = [self._stencils_along(i) for i in range(len(mesh))]
        gains = [self._gains_along(i) for i in range(len(mesh))]
        self._exits = np.hstack([self._exits_along(i, own) for i, own in enumerate(gains)])
        self._gains = self._without_region(gains[0] if len(mesh) == 1 else sparse.hstack(gains, "csr"))
        self._fluxes = lru_cache(2)(self._fluxes_at)

    def change(self, generator: Generator) -> None:
        """Take other coefficients, on the same mesh."""
        self.generator = generator
        self._fluxes.cache_clear()

    def apply(self, t: float, p: Array) -> tuple[Array, Array]:
        flux = self._fluxes(t if self.generator.time_dependent else 0.0) @ p
        return self._gains @ flux, self._exits @ flux

    def matrices(self, t: float) -> tuple[sparse.sparray, Array]:
        fluxes = self._fluxes(t if self.generator.time_dependent else 0.0)
        return self._gains @ fluxes, self._exits @ fluxes

    def pace(self, p: Array) -> float:
        """Return the rate at which the model moves or spreads the density `p`, beside its own width."""
        x, shares = self.centres, np.abs(p * self.mass.sum(0))
        sds = np.sqrt(np.diag(np.atleast_2d(np.cov(x.T, aweights=shares, ddof=0))))
        spreading = np.diagonal(self.generator.diffusion_at(x), 0, 1, 2) / sds**2
        return float(shares @ (np.abs(self.generator.drift_at(x)) / sds + spreading).sum(1) / shares.sum())

    def averaged(self, function: Callable[[Points], Array]) -> Array:
        """Return a function at the centres, or its mean over those cells in which it jumps."""
        sizes = lattice([axis.widths for axis in self.mesh])
        return _averaged(lambda x: function(self.generator.domain.wrap(x)), self.centres, sizes, [0, 1])

    def slope_along(self, i: int, values: Array) -> Array:
        return self._along(i, self.mesh[i].slope) @ values

    def tilts_along(self, i: int) -> sparse.sparray:
        """Return the matrix that gives the rise of the density across each cell, times the cell's volume."""
        factors = [axis.integral for axis in self.mesh]
        factors[i] = sparse.diags_array(self.mesh[i].widths ** 2) @ self.mesh[i].slope
        return self._without_region(_kronecker(factors), True)

    def flow_into(self, cells: Mask) -> Array:
        """Return the row that gives the rate at which mass enters some of the region's cells."""
        return np.concatenate([cells @ self._gains_along(i) for i in range(len(self.mesh))]) @ self._fluxes(
            0.0
        )

    def line_of(self, face: Face) -> Array:
        """Return the cells that lie along one end of an axis."""
        return np.arange(len(self.centres)).reshape(self.shape).take([-face[1]], face[0]).ravel()

    def outflow(self, t: float, face: Face) -> sparse.sparray:
        """Return the matrix that gives the rate at which mass leaves each cell along a wall, through that."""
        (i, side), at_wall = face, self.mesh[face[0]].faces[-face[1]] == self.generator.domain.bounds[face]
        rows = self._fluxes(t)[self._faces_across(i).take([-side], i).ravel()] * ((2 * side - 1) * at_wall)
        return self.mesh[1 - i].integral @ rows if len(self.mesh) > 1 else rows

    def along_line(self, t: float, i: int, row: int) -> Array:
        """Return the dense rates of change of masses in one `row` along axis `i`, which no mass leaves."""
        cells = np.arange(len(self.centres)).reshape(self.shape).take(row, 1 - i)
        fluxes = self._fluxes(t)[self._faces_across(i).take(row, 1 - i)][:, cells].toarray()
        fluxes[[0, -1]] *= self.mesh[i].ends[0] == PERIODIC
        return -np.diff(fluxes, axis=0) @ np.linalg.inv(self.mesh[i].integral.toarray())

    def _faces_across(self, i: int) -> Array:
        """Return the rows of the fluxes through the faces across an axis, in those faces' own shape."""
        shapes = np.add(self.shape, np.eye(len(self.mesh), dtype=int))
        return shapes[:i].prod(1).sum() + np.arange(shapes[i].prod()).reshape(shapes[i])

    def nodes_at(self, x: Points) -> Array:
        cells = [axis.cells_of(own) for axis, own in zip(self.mesh, x.T, strict=True)]
        return np.ravel_multi_index(cells, self.shape)

    def _fluxes_at(self, t: float) -> sparse.sparray:
        """Return the matrix that gives the flux through every face, those across the first axis first."""
        drifts, diffusion = self._coefficients(t)
        size, blocks = len(self.centres), []
        for i, (with_left, with_right) in enumerate(drifts):
            cells, (left, right, slope) = self._stencils[i]
            flux = from_rows(
                cells, left * with_left + right * with_right - slope * diffusion[:, i, i][cells], size
            )
            if len(self.mesh) == 2 and diffusion[:, 0, 1].any():
                slopes = self._along(1 - i, self.mesh[1 - i].slope) @ sparse.diags_array(diffusion[:, 0, 1])
                flux = flux - from_rows(cells, (left + right) / 2, size) @ slopes
            blocks.append(flux)
        fluxes = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, "csr")
        return fluxes @ sparse.diags_array(1.0 - self.absorbed) if self._region else fluxes

    def _without_region(self, matrix: sparse.sparray, square: bool = False) -> sparse.sparray:
        """Return a matrix without the rows of the region's cells, and without their columns if `square`."""
        if not self._region:
            return matrix
        free = sparse.diags_array(1.0 - self.absorbed)
        return free @ matrix @ free if square else free @ matrix

    def _coefficients(self, t: float) -> tuple[list[Array], Array]:
        """Return the drift at each axis's faces, and the diffusion at the centres.

        The drift comes in two parts, which multiply the left-biased and the right-biased value.
        """

        def finite(values: Array, x: Points) -> Array:
            if np.isfinite(values).all():
                return values
            require_finite(self.generator, x[~self._region(x)] if self._region else x, t)
            return np.nan_to_num(values, posinf=0, neginf=0)

        diffusion, drifts = finite(self.generator.diffusion_at(self.centres, t), self.centres), []
        for i, axis in enumerate(self.mesh):
            lines = [other.centres for other in self.mesh]
            periodic = axis.ends[0] == PERIODIC
            inset = axis.widths[[0, -1]] * [WALL_INSET, -WALL_INSET] * (not periodic)
            lines[i] = np.clip(axis.faces, *(axis.faces[[0, -1]] + inset))
            drift = finite(self._drift_across(i, x := lattice(lines), t), x)
            # Lean upwind only where the drift outruns diffusion over a cell.
            lines[i] = np.gradient(axis.faces)
            advection = (drift * lattice(lines)[:, i]) ** 2
            nearby = np.take(diffusion[:, i, i].reshape(self.shape), np.r_[0, : len(axis)], i).ravel()
            upwinding = np.abs(drift) * advection / (advection + 4 * nearby**2 + TINY)
            pair = np.stack([drift + upwinding, drift - upwinding]).reshape(2, *map(len, lines)) / 2
            if periodic:  # the last face is the first
                pair = np.take(pair, np.r_[: len(axis), 0], 1 + i)
            drifts.append(pair.reshape(2, -1, 1))
        return drifts, diffusion

    def _drift_across(self, i: int, x: Points, t: float) -> Array:
        """Return the drift along axis `i` at the faces `x`, or its mean round those at which it is rough."""

        def drift(x: Points) -> Array:
            return self.generator.drift_at(self.generator.domain.wrap(x) if self.rough else x, t)[:, i]

        if not self.rough:
            return drift(x)
        sizes, widths = [axis.widths for axis in self.mesh], self.mesh[i].widths
        ends = widths[[0, -1]].min() * (self.mesh[i].ends[0] == PERIODIC)
        sizes[i] = np.r_[ends, np.minimum(widths[1:], widths[:-1]), ends]
        return _averaged(drift, x, lattice(sizes), [i, 1 - i])

    @property
    def shape(self) -> list[int]:
        return list(map(len, self.mesh))

    def _along(self, i: int, matrix: sparse.sparray) -> sparse.sparray:
        """Extend a matrix that acts on axis `i` to the whole mesh."""
        return _kronecker([matrix if j == i else sparse.eye_array(size) for j, size in enumerate(self.shape)])

    def _gains_along(self, i: int) -> sparse.sparray:
        """Return the matrix that turns fluxes at the faces across axis `i` into each cell's gain of mass."""
        size = len(self.mesh[i])
        factors = [axis.integral for axis in self.mesh]
        factors[i] = from_rows(np.arange(size)[:, None] + [0, 1], np.tile([1.0, -1.0], (size, 1)), size + 1)
        return _kronecker(factors)

    def _exits_along(self, i: int, gains: sparse.sparray) -> Array:
        """Return the matrix that turns the same fluxes into the rate of loss at each exit."""
        axis = self.mesh[i]
        ends = np.zeros((2 * len(self.mesh), len(axis) + 1))
        ends[2 * i, 0] = -1 * (axis.ends[0] == ABSORBING)
        ends[2 * i + 1, -1] = axis.ends[1] == ABSORBING
        factors = [ends if other is axis else other.weights[None] for other in self.mesh]
        return np.vstack(
            [reduce(np.kron, factors), self.absorbed @ gains if self._region else np.zeros(gains.shape[1])]
        )

    def _stencils_along(self, i: int) -> tuple[Array, Array]:
        """Return `Axis.at_faces` for the whole mesh, with the stencils narrowed to keep out of the region.

        Across the region's edge, the slope runs to zero at the true edge and not at the next centre.
        """
        own, weights = self.mesh[i].at_faces(REACH)
        around = np.moveaxis(np.arange(len(self.centres)).reshape(self.shape).take(own, i), i + 1, -1)
        cells, rows = around.reshape(-1, 2 * REACH), np.indices(around.shape[:-1])[i].ravel()
        weights = weights[:, rows]
        if not self.absorbed.any():
            return cells, weights
        absorbed = self.absorbed[cells]
        for reach in range(REACH - 1, 0, -1):
            touching = (absorbed & (weights[2] != 0)).any(1)
            weights[:, touching] = self.mesh[i].at_faces(reach)[1][:, rows[touching]]
        sides = slice(REACH - 1, REACH + 1)
        cut = np.flatnonzero((absorbed[:, sides].sum(1) == 1) & weights[2, :, sides].all(1))
        outer, inner = (cells[cut, sides][part] for part in (~absorbed[cut, sides], absorbed[cut, sides]))
        weights[2, cut] /= self._edge_fraction(self.centres[outer], self.centres[inner])[:, None]
        return cells, weights

    def _edge_fraction(self, outer: Points, inner: Points) -> Array:
        """Return how far from `outer` to `inner` the region begins, by bisection."""
        assert self._region
        fraction = np.full(len(outer), 0.5)
        for step in 0.5 ** np.arange(2, 2 + BISECTIONS):
            fraction += np.where(self._region(outer + fraction[:, None] * (inner - outer)), -step, step)
        return fraction


def _averaged(function: Callable[[Points], Array], x: Points, sizes: Array, columns: list[int]) -> Array:
    """Return a function at the points, or its mean over boxes of these `sizes` where it is rough in them."""
    around = x + LATTICE[:, None, columns[: x.shape[1]]] * sizes
    own, samples = function(x), function(around.reshape(-1, x.shape[1])).reshape(len(LATTICE), -1)
    mean = samples.mean(0)
    return np.where(np.abs(mean - own) > ROUGH * np.ptp(samples, axis=0), mean, own)


def _kronecker(matrices: list[sparse.sparray]) -> sparse.sparray:
    return reduce(lambda a, b: sparse.kron(a, b, "csr"), matrices)
