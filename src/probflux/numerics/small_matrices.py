"""The inverse of a small matrix, inside compiled code."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray

LARGEST_UNROLLED = 3  # rows of a matrix inverted without a loop, which runs faster but compiles more slowly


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
