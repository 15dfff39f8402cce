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


def cast(tree: Any, dtype: type) -> Any:
    """All of a pytree's floating-point arrays, in another precision."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtype) if eqx.is_inexact_array(leaf) else leaf, tree)


def take(array: ArrayT, rows: AnyArray) -> ArrayT:
    """Select rows, unless the array has a single shared one."""
    return array if len(array) == 1 else array[rows]


def dot(a: ArrayT, b: AnyArray) -> ArrayT:
    """The scalar product along the last axis."""
    return (a * b).sum(-1)


def apply(matrices: AnyArray, vectors: ArrayT) -> ArrayT:
    """Matrices (n or 1, d, m) times vectors (n, m)."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return (matrices @ vectors[..., None])[..., 0]  # type: ignore[return-value]


@jax.custom_jvp
def inverse_and_log_det(matrix: AnyArray) -> tuple[jax.Array, jax.Array]:
    """The inverse and log|det| of a small matrix that needs no pivoting, for use in compiled code.

    On a CPU, two batched LAPACK calls in one program can wait for each other's threads for ever.
    """
    size = len(matrix)

    def clear(table: jax.Array, k: AnyArray) -> tuple[jax.Array, jax.Array]:
        pivot, row = table[k, k], table[k] / table[k, k]
        return (table - table[:, k, None] * row).at[k].set(row), pivot

    table, pivots = jax.lax.scan(
        clear, jnp.hstack([matrix, jnp.eye(size)]), np.arange(size), unroll=size <= 3
    )
    return table[:, size:], jnp.log(jnp.abs(pivots)).sum()


@inverse_and_log_det.defjvp
def _inverse_and_log_det_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
    (inverse, log_size), [change] = inverse_and_log_det(*primals), tangents
    return (inverse, log_size), (-inverse @ change @ inverse, (inverse.T * change).sum())


def lattice(lines: Sequence[Array]) -> Points:
    """Every combination of the values on `lines`, as rows."""
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(lines))


def valley_levels(heights: Array) -> Array:
    """Return the heights with each valley filled to the lower of the highest peaks on its two sides."""
    return np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
