"""LU factors of a sparse matrix whose unknowns lie on a plane lattice, by nested dissection (George, 1973).

The lattice is cut in two by a strip as wide as the stencil's reach, and so is each half, again and again.
Each strip is eliminated after its halves, within a dense *front* that holds it and the unknowns that it
touches (Duff and Reid, 1983). So nearly all the work is in products of dense matrices, which SuperLU does
not use.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probflux.numerics.arrays import Array, Mask
from probflux.numerics.blas import one_blas_thread
from probflux.numerics.deadline import check_deadline

LEAF = 128  # unknowns, under which a part is not cut. Smaller ones save arithmetic, but cost more calls


class Front(NamedTuple):
    """One step of the block elimination, for the matrix [[A, B], [C, D]] of `own` and `border` unknowns."""

    own: slice
    border: Array
    inverse: Array  # A⁻¹
    right: Array  # A⁻¹B
    below: Array  # C


class Multifrontal:
    """The factors of a matrix whose entries join `places` that are at most `reach` apart along each axis.

    The unknowns that are marked `last` may be joined to any. A singular front raises `LinAlgError`.
    """

    @one_blas_thread()
    def __init__(self, matrix: sparse.coo_array, places: Array, reach: int, last: Mask) -> None:
        parts = [*_dissected(np.flatnonzero(~last), places.T.copy(), reach), (np.flatnonzero(last), 1)]
        self._order = np.concatenate([own for own, _ in parts])
        ranks = np.argsort(self._order)
        rows, columns = ranks[matrix.row], ranks[matrix.col]
        # An entry belongs to the front of whichever of its two unknowns goes first.
        sizes = [len(own) for own, _ in parts]
        owners = np.arange(len(parts), dtype=np.min_scalar_type(len(parts))).repeat(sizes)[
            np.minimum(rows, columns)
        ]
        entries = np.argsort(owners, kind="stable")
        rows, columns, values = rows[entries], columns[entries], matrix.data[entries]
        ends, cuts = np.cumsum(sizes), np.r_[0, np.bincount(owners, minlength=len(parts)).cumsum()]
        self._fronts: list[Front] = []
        waiting: list[tuple[Array, Array]] = []  # the border and the Schur complement of each finished part
        where = np.zeros(len(ranks), int)
        for k, (end, size, (_, count)) in enumerate(zip(ends, sizes, parts, strict=True)):
            check_deadline()
            i, j, entry = (own[cuts[k] : cuts[k + 1]] for own in (rows, columns, values))
            children = [waiting.pop() for _ in range(count)]
            touched = np.concatenate([np.maximum(i, j), *(border for border, _ in children)])
            border = np.unique(touched[touched >= end])
            total = size + len(border)
            where[end - size : end], where[border] = np.arange(size), np.arange(size, total)
            front = np.zeros((total, total))
            front[where[i], where[j]] = entry
            for own, complement in children:
                _add_at(front, where[own], complement)
            inverse = np.linalg.inv(front[:size, :size])
            right, below = inverse @ front[:size, size:], front[size:, :size].copy()
            waiting.append((border, front[size:, size:] - below @ right))
            self._fronts.append(Front(slice(end - size, end), border, inverse, right, below))

    @one_blas_thread()
    def solve(self, b: Array, trans: str = "N") -> Array:
        """Solve for one or more columns `b`, with the matrix or, if `trans` is "T", with its transpose."""
        x = b[self._order].astype(float)
        for own, border, inverse, right, below in self._fronts:
            if trans == "N":
                x[own] = inverse @ x[own]
            x[border] -= (below if trans == "N" else right.T) @ x[own]
        for own, border, inverse, right, below in reversed(self._fronts):
            x[own] -= (right if trans == "N" else below.T) @ x[border]
            if trans != "N":
                x[own] = inverse.T @ x[own]
        found = np.empty_like(x)
        found[self._order] = x
        return found


def _dissected(unknowns: Array, places: Array, reach: int) -> Iterator[tuple[Array, int]]:
    """Yield the parts in the order of their elimination, each with the number of those that it joins."""
    if len(unknowns) <= LEAF:
        yield unknowns, 0
        return
    own = places[:, unknowns]
    lower, upper = own.min(1), own.max(1)
    axis = (upper - lower).argmax()
    offsets = own[axis] - (lower[axis] + upper[axis] + 1 - reach) // 2
    yield from _dissected(unknowns[offsets < 0], places, reach)
    yield from _dissected(unknowns[offsets >= reach], places, reach)
    strip = (offsets >= 0) & (offsets < reach)
    yield unknowns[strip][np.argsort(own[1 - axis, strip], kind="stable")], 2


def _add_at(front: Array, places: Array, values: Array) -> None:
    """Add to the rows and columns `places`, which come in a few runs. Slices are faster than indices."""
    cuts = [0, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist(), len(places)] * bool(len(places))
    runs = [(slice(a, b), slice(places[a], places[a] + b - a)) for a, b in pairwise(cuts)]
    for rows, to_rows in runs:
        for columns, to_columns in runs:
            front[to_rows, to_columns] += values[rows, columns]
