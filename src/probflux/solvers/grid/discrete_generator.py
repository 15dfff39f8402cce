"""What a discretisation makes of a generator. Each question is written once against this.

`wells.py` finds steady states and mean exit times from it, and `stepper.py` follows a density through time.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from scipy import sparse
from scipy.sparse.linalg import splu

from probflux.numerics.arrays import Array
from probflux.numerics.deadline import check_deadline


class DiscreteGenerator(ABC):
    """The forward equation mass @ dp/dt = A(t) p, for the density's values p at some nodes.

    The transpose of A is the generator itself. Mass that leaves is counted at each exit: the two ends of
    each axis, and then the region that ends paths.
    """

    mass: Array  # a sparse matrix
    absorbed: Array  # which nodes lie in the region that ends paths
    time_dependent: bool

    @abstractmethod
    def apply(self, t: float, p: Array) -> tuple[Array, Array]:
        """Return A(t) p, and the rate of loss at each exit, for each column of `p`."""

    @abstractmethod
    def nodes_at(self, x: Array) -> Array:
        """Return the index of the node that is nearest to each point."""

    def matrices(self, t: float) -> tuple[Array, Array]:
        """Return the two results of `apply` as sparse matrices."""
        return self.apply(t, sparse.diags_array(1.0 - self.absorbed).tocsr())

    def shifted_solver(self, matrix: Array, shift: float) -> Callable[[Array], Array]:
        """Return a function that solves (mass − shift × matrix) p = b, as an implicit step must."""
        return factorise(self.mass + sparse.diags_array(1.0 * self.absorbed) - shift * matrix).solve


_pace = [0.0]  # the seconds that the last large factorisation took, for its size. One can't be stopped


def factorise(matrix: Array) -> Array:
    """Sparse LU. Pivoting off the diagonal would fill it in, and swamp the small values in the tails."""
    check_deadline(_pace[0] * (work := matrix.nnz**1.35))
    began = time.monotonic()
    factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    _pace[0] = (time.monotonic() - began) / work if matrix.nnz > 10**5 else _pace[0]
    return factors
