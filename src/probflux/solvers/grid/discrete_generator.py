"""The interface between a discretisation of the generator and the algorithms that use it.

`wells.py` finds steady states and mean exit times through it, and `stepper.py` follows a density in time.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from probflux.errors import NotConverged
from probflux.numerics.arrays import Array, Mask, Points
from probflux.numerics.deadline import check_deadline

COST_POWER = 1.35  # a factorisation's time is taken to grow as this power of the matrix's entries
LEAST_TIMED = 10**5  # entries: the time of a smaller factorisation is no guide to that of a large one


class DiscreteGenerator(ABC):
    """The forward equation mass @ dp/dt = A(t) p, for the density's values p at some nodes.

    The transpose of A is the generator itself. Mass that leaves is counted at each exit: the two ends of
    each axis, and then the region that ends paths.
    """

    mass: sparse.sparray  # turns values at the nodes into masses
    absorbed: Mask  # which nodes lie in the region that ends paths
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
        return factorise(self._held_mass - shift * matrix).solve

    @cached_property
    def _held_mass(self) -> sparse.sparray:
        """The mass matrix, with a row that holds each absorbed node's value at zero."""
        return self.mass + sparse.diags_array(1.0 * self.absorbed) if self.absorbed.any() else self.mass


_pace = [0.0]  # the seconds that the last large factorisation took, for each unit of work


def factorise(matrix: sparse.sparray) -> SuperLU:
    """Return the sparse LU factors, or raise `OutOfTime` at once if they would come after the deadline.

    Pivots stay on the diagonal, since others would fill the factors in and swamp the small values in the
    tails.
    """
    check_deadline(_pace[0] * (work := matrix.nnz**COST_POWER))
    began = time.monotonic()
    try:
        factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:
        raise NotConverged("the grid's equations are singular. Some of its cells may lead nowhere") from None
    _pace[0] = (time.monotonic() - began) / work if matrix.nnz > LEAST_TIMED else _pace[0]
    return factors
