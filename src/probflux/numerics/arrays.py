"""Array types, and small operations on arrays that many parts use."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # a NumPy array, on the host
AnyArray: TypeAlias = Array | jax.Array  # in code that JAX may compile, which is handed both kinds
Numbers: TypeAlias = float | Array  # one number, or an array of them
Points: TypeAlias = Float[np.ndarray, "points variables"]  # noqa: F722
Mask: TypeAlias = Bool[np.ndarray, "points"]  # noqa: F821
# For a function that works on both kinds of array, and returns the kind that it is given.
ArrayT = TypeVar("ArrayT", Array, jax.Array, AnyArray)

TINY = 1e-300  # is added where a zero would be divided by, or have its logarithm taken
LARGEST_UNROLLED = 3  # rows of a matrix inverted without a loop, which runs faster but compiles more slowly


def cast(tree: Any, dtype: type) -> Any:
    """Return a pytree with all its floating-point arrays as NumPy arrays of another precision."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtype) if eqx.is_inexact_array(leaf) else leaf, tree)


def take(array: ArrayT, rows: AnyArray) -> ArrayT:
    """Return the given rows of an array, or all of it if it has a single row that every point shares."""
    return array if len(array) == 1 else array[rows]


def dot(a: ArrayT, b: AnyArray) -> ArrayT:
    """Return the scalar product along the last axis."""
    return (a * b).sum(-1)


def apply(matrices: AnyArray, vectors: ArrayT) -> ArrayT:
    """Return each of the matrices (n, d, m) times its vector (n, m). A single matrix serves all vectors."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return (matrices @ vectors[..., None])[..., 0]  # type: ignore[return-value]


@jax.custom_jvp
def inverse_and_log_det(matrix: AnyArray) -> tuple[jax.Array, jax.Array]:
    """Return the inverse and log|det| of a small matrix that needs no pivoting, for use in compiled code.

    It is Gauss–Jordan elimination written in JAX, because on a CPU two batched LAPACK calls in one program
    can wait for each other's threads for ever.
    """
    size = len(matrix)

    def eliminate(rows: jax.Array, k: AnyArray) -> tuple[jax.Array, jax.Array]:
        pivot, row = rows[k, k], rows[k] / rows[k, k]
        return (rows - rows[:, k, None] * row).at[k].set(row), pivot

    augmented = jnp.hstack([matrix, jnp.eye(size)])
    reduced, pivots = jax.lax.scan(eliminate, augmented, np.arange(size), unroll=size <= LARGEST_UNROLLED)
    return reduced[:, size:], jnp.log(jnp.abs(pivots)).sum()


@inverse_and_log_det.defjvp
def _inverse_and_log_det_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
    (inverse, log_det), [change] = inverse_and_log_det(*primals), tangents
    return (inverse, log_det), (-inverse @ change @ inverse, (inverse.T * change).sum())


def lattice(lines: Sequence[Array]) -> Points:
    """Return the points of the product grid of some `lines`, with the last variable changing fastest."""
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(lines))


def valley_levels(heights: Array) -> Array:
    """Return the heights with each valley filled to the lower of the highest peaks on its two sides."""
    return np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
