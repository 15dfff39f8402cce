"""Cells along one axis, and the stencils that interpolate, differentiate and integrate values on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from probflux.model.domain import ABSORBING, PERIODIC, REFLECTING, STICKY
from probflux.numerics.arrays import Array, Mask, Numbers, Points

# Nodes on each side of a face. Derivatives are then of sixth order, and upwind values of fifth, which adds
# little numerical diffusion.
REACH = 3


@dataclass(frozen=True, eq=False)
class Axis:
    """The cells of one variable, given by their `faces` and the kinds of their two `ends`.

    Values are held at the cells' centres, and stencils are sparse matrices that act on them. Stencils shrink
    towards the ends and stay centred, since one-sided ones can be unstable. The cell at a sticky end holds
    the paths that have died out, and its neighbours see it as an absorbing wall.
    """

    faces: Array
    ends: tuple[str, ...]

    @cached_property
    def centres(self) -> Array:
        return (self.faces[1:] + self.faces[:-1]) / 2

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.faces)

    def __len__(self) -> int:
        return len(self.widths)

    @cached_property
    def living(self) -> slice:
        """The cells that are not at a sticky end."""
        return slice(int(self.ends[0] == STICKY), len(self) - (self.ends[1] == STICKY))

    @cached_property
    def interior(self) -> "Axis":
        """The axis of the living cells."""
        ends = tuple(REFLECTING if end == STICKY else end for end in self.ends)
        return Axis(self.faces[self.living.start : self.living.stop + 1], ends)

    def padded(self, count: int) -> tuple[Array, Array]:
        """Return the centres and their cells' indices, with `count` more at each end of a periodic axis."""
        count *= self.ends[0] == PERIODIC
        turns, cells = np.divmod(np.arange(-count, len(self) + count), len(self))
        return self.centres[cells] + turns * np.ptp(self.faces), cells

    def cells_of(self, x: Numbers) -> Array:
        """Return the index of the cell that holds each value, or else of the nearest."""
        return np.clip(np.searchsorted(self.faces, x) - 1, 0, len(self) - 1)

    def subdivided(self, count: int) -> Array:
        """Return `count` places from end to end, which are as crowded as the cells."""
        return np.interp(np.linspace(0, len(self), count), np.arange(len(self) + 1), self.faces)

    def at_faces(self, reach: int) -> tuple[Array, Array]:
        """Return the cells round each face, and their weights in three stencils, of shape (3, faces, cells).

        The stencils give the left-biased value, the right-biased value and the slope. Each uses up to `reach`
        nodes on either side of the face.
        """
        nodes, _, offset = self._nodes
        after = np.arange(len(self) + 1) + offset
        half = np.minimum(reach, np.minimum(after, len(nodes) - after))
        steps = np.arange(-REACH, REACH)[:, None]
        used = (steps >= [[-half], [1 - half], [-half]]) & (steps < [[half - 1], [half], [half]])
        cells, weights = self._weights(self.faces, after + steps, used, 1)
        return cells.T, np.stack([weights[0, 0], weights[0, 1], weights[1, 2]]).mT

    @cached_property
    def slope(self) -> sparse.sparray:
        """The matrix that gives the derivative at each centre."""
        nodes, _, offset = self._nodes
        own = np.arange(len(self)) + offset
        half = np.clip(np.minimum(own, len(nodes) - 1 - own), 1, 2)
        return self._stencil(self.centres, np.clip(own - half, 0, len(nodes) - 3), 2 * half + 1, 1)

    @cached_property
    def integral(self) -> sparse.sparray:
        """The matrix that gives the integral over each cell: the midpoint rule, corrected for curvature."""
        own, half = np.arange(len(self)), np.ones(len(self), int)
        half[[0, self.living.start, self.living.stop - 1, -1]] = self.ends[0] == PERIODIC
        steps = np.arange(-1, 2)[:, None]
        cells, weights = self._weights(self.centres, own + self._nodes[2] + steps, abs(steps) <= half, 2)
        cells[1] = own  # a sticky end's cell is no node, and yet holds mass
        return from_rows(
            cells.T, (self.widths * ((steps == 0) + self.widths**2 / 24 * weights[2])).T, len(self)
        )

    @cached_property
    def weights(self) -> Array:
        """The weight of each value in the integral over the whole axis."""
        return np.bincount(self.integral.indices, self.integral.data, len(self))

    def interpolation(self, x: Array) -> sparse.sparray:
        """Return the matrix that interpolates to the points `x`. Those beyond the ends get zero."""
        nodes = self._nodes[0]
        inside = (self.faces[0] <= x) & (x <= self.faces[-1])
        x = np.clip(x, nodes[0], nodes[-1])
        after = np.clip(np.searchsorted(nodes, x), 1, len(nodes) - 1)
        half = np.minimum(REACH, np.minimum(after, len(nodes) - after))
        return self._stencil(x, after - half, 2 * half * inside, 0)

    def onto(self, other: "Axis") -> sparse.sparray:
        """Return the matrix that takes values to another axis's cells. What has died out keeps its mass."""
        if STICKY not in (*self.ends, *other.ends):
            return self.interpolation(other.centres)
        matrix, x = sparse.lil_array((len(other), len(self))), other.interior.centres
        ends = np.where(np.array(self.ends) == STICKY, self.interior.faces[[0, -1]], [-np.inf, np.inf])
        matrix[other.living, self.living] = self.interior.interpolation(np.clip(x, *ends))
        for end, next_to in ((0, 1), (-1, -2)):
            if self.ends[end] == other.ends[end] == STICKY:
                share = self.widths[end] / other.widths[end]
                matrix[end, end], matrix[end, next_to] = share, 1 - share
        return matrix.tocsr()

    @cached_property
    def _nodes(self) -> tuple[Array, Array, int]:
        """The places where values are known, the cell of each (−1 for a wall's zero), and cell 0's index."""
        if self.ends[0] == PERIODIC:
            return *self.padded(REACH), REACH
        kept = slice(int(self.ends[0] != ABSORBING), len(self) + 1 + (self.ends[1] == ABSORBING))
        nodes, cells = np.r_[self.faces[0], self.centres, self.faces[-1]], np.r_[-1, : len(self), -1]
        for cell, wall in ((1, 0), (-2, -1)):
            if self.ends[wall] == STICKY:
                nodes[cell], cells[cell] = nodes[wall], -1
        return nodes[kept], cells[kept], 1 - kept.start

    def _stencil(self, x: Array, first: Array, count: Array, derivative: int) -> sparse.sparray:
        """Return the matrix for a derivative at each `x`, from the `count` nodes that begin at `first`."""
        steps = np.arange(count.max(initial=1))[:, None]
        cells, weights = self._weights(x, first + steps, steps < count, derivative)
        return from_rows(cells.T, weights[derivative].T, len(self))

    def _weights(self, x: Array, places: Array, used: Array, most: int) -> tuple[Array, Array]:
        """Return the cells at some `places` among the nodes, and their `lagrange` weights at each `x`."""
        nodes, cells, _ = self._nodes
        cells = cells.take(places, mode="clip")
        return np.maximum(cells, 0), lagrange(nodes.take(places, mode="clip") - x, used, most) * (cells >= 0)


def lagrange(offsets: Array, used: Array | bool = True, most: int = 0) -> Array:
    """Return the Lagrange weights that give the value at 0 and its derivatives, up to the second.

    `offsets` has a column of nodes for each place, of which only those that are `used` count. The result has
    a first axis for the derivatives up to `most`.
    """
    used = np.broadcast_to(used, np.broadcast_shapes(offsets.shape, np.shape(used)))
    series = np.zeros((most + 1, *used.shape))  # the Taylor coefficients of each node's polynomial
    series[0] = used
    for k, node in enumerate(offsets):
        gaps = offsets - node
        factor = used[..., k, None, :] & (gaps != 0)
        slope = factor / np.where(gaps == 0, 1, gaps)
        carried = series[:-1] * slope
        series *= ~factor - node * slope
        series[1:] += carried
    series[2:] *= 2
    return series


def from_rows(columns: Array, weights: Array, width: int) -> sparse.sparray:
    """Return the sparse matrix whose rows have these `weights` in these `columns`, which may repeat."""
    starts = np.arange(0, weights.size + 1, weights.shape[1], dtype=np.int32)
    return sparse.csr_array(
        (weights.ravel(), columns.astype(np.int32).ravel(), starts), (len(weights), width)
    )


def halved(faces: Array) -> Array:
    """Return the faces, with another in the middle of each cell."""
    return np.interp(np.arange(2 * len(faces) - 1) / 2, np.arange(len(faces)), faces)


def along(matrices: list[Array | sparse.sparray], values: Array) -> Array:
    """Apply one matrix along each axis of `values`, which has one or two."""
    for matrix in matrices:
        values = (matrix @ values).T
    return values


Mesh = tuple[Axis, ...]
Region = Callable[[Points], Mask]  # says which points lie in the region that ends paths


def volumes(mesh: Mesh) -> Array:
    """Return the volume of each cell, in the mesh's shape."""
    return reduce(np.multiply.outer, [axis.widths for axis in mesh])


def transfer(values: Array, old: Mesh, new: Mesh) -> Array:
    """Interpolate values from one mesh to another."""
    return values if old == new else along([a.onto(b) for a, b in zip(old, new, strict=True)], values)
