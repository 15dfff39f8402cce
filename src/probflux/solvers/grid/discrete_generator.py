"""The interface between a discretisation of the generator and the algorithms that use it.

`wells.py` finds steady states and mean exit times through it, and `stepper.py` follows a density in time.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from probflux.errors import NotConverged
from probflux.numerics.arrays import Array, Mask, Points
from probflux.numerics.deadline import OutOfTime, check_deadline
from probflux.numerics.multifrontal import Multifrontal
from probflux.solvers.mesh.axis import REACH

COST_POWER = 1.35  # a factorisation's time is taken to grow as this power of the matrix's entries
LEAST_TIMED = 10**5  # entries: the time of a smaller factorisation is no guide to that of a large one
LEAST_DISSECTED = 2000  # nodes. With fewer, SuperLU is as fast
MOST_LAST_LINES = 10  # of nodes with far entries, which make one dense block


class DiscreteGenerator(ABC):
    """The forward equation mass @ dp/dt = A(t) p, for the density's values p at some nodes.

    The transpose of A is the generator itself. Mass that leaves is counted at each exit: the two ends of
    each axis, and then the region that ends paths.
    """

    mass: sparse.sparray  # turns values at the nodes into masses
    absorbed: Mask  # which nodes lie in the region that ends paths
    places: Array  # (nodes, d): the indices of each node along the axes
    time_dependent: bool

    @abstractmethod
    def apply(self, t: float, p: Array) -> tuple[Array, Array]:
        """Return A(t) p, and the rate of loss at each exit."""

    @abstractmethod
    def nodes_at(self, x: Points) -> Array:
        """Return the index of the node that is nearest to each point."""

    @abstractmethod
    def matrices(self, t: float) -> tuple[sparse.sparray, Array]:
        """Return the two results of `apply` as matrices. That of the exits is dense."""

    def shifted_solver(self, matrix: sparse.sparray, shift: float) -> Callable[[Array], Array]:
        """Return a function that solves (mass − shift × matrix) p = b, as an implicit step must."""
        return factorise(self._held_mass - shift * matrix, self.places).solve

    @cached_property
    def _held_mass(self) -> sparse.sparray:
        """The mass matrix, with a row that holds each absorbed node's value at zero."""
        return self.mass + sparse.diags_array(1.0 * self.absorbed) if self.absorbed.any() else self.mass


def _dissected(matrix: sparse.sparray, places: Array) -> Multifrontal | None:
    """Return the factors by nested dissection, unless the matrix is small, thin or has many far entries."""
    if places.shape[1] < 2 or len(places) < LEAST_DISSECTED:
        return None
    entries, last = sparse.csr_array(matrix).tocoo(), np.zeros(len(places), bool)
    entries.sum_duplicates()
    far = reduce(np.logical_or, (np.abs(own[entries.row] - own[entries.col]) > REACH for own in places.T))
    last[np.maximum(entries.row[far], entries.col[far])] = True  # such as round an angle, or by a reset
    if last.sum() > MOST_LAST_LINES * len(places) ** 0.5:
        return None
    return Multifrontal(entries, places, REACH, last)


_pace = [0.0]  # the seconds that SuperLU's last large factorisation took, for each unit of work


def factorise(matrix: sparse.sparray, places: Array) -> Multifrontal | SuperLU:
    """Return the sparse LU factors, or raise `OutOfTime` if they would come after the deadline.

    `places` are those of the matrix's own nodes, as in `DiscreteGenerator`. SuperLU's pivots stay on the
    diagonal, since others would fill the factors in and swamp the small values in the tails.
    """
    try:
        if dissected := _dissected(matrix, places):
            return dissected
        check_deadline(_pace[0] * (work := matrix.nnz**COST_POWER))  # since it can't be stopped
        began = time.monotonic()
        factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except OutOfTime:
        raise
    except (RuntimeError, np.linalg.LinAlgError):
        raise NotConverged("the grid's equations are singular. Some of its cells may lead nowhere") from None
    _pace[0] = (time.monotonic() - began) / work if matrix.nnz > LEAST_TIMED else _pace[0]
    return factors
