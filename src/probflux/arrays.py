"""How NumPy arrays go through compiled code: in float64, and in chunks of one fixed size."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array on the host, or a JAX array inside compiled code.
Array = Any

CHUNK = 2048

P = ParamSpec("P")
R = TypeVar("R")


def float64(function: Callable[P, R]) -> Callable[P, R]:
    """Run a public call in double precision, leaving the user's JAX settings as they were."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


@cache
def _compiler_options() -> dict[str, Any]:
    """On a CPU, XLA's reduction fusions slow small per-point arrays up to sixfold: turn them off."""
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT"}
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """`equinox.filter_jit`, with our compiler options. Don't call the result from compiled code."""
    jitted = cache(lambda: eqx.filter_jit(function, compiler_options=_compiler_options()))  # type: ignore[call-overload]

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        return jitted()(*args, **kwargs)

    return wrapped


def in_chunks(kernel: Callable[..., Any], points: Array, *others: Array, size: int = CHUNK) -> Any:
    """Apply `kernel` to `size` rows at a time, so that it compiles once and its memory is bounded.

    An argument or output with a single row is shared by all points.
    """
    count = len(points)

    def rows(array: Array, start: int) -> Array:
        part = array[start : start + size]
        if len(part) == size:
            return part
        return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]))])

    def join(*parts: Array) -> Array:
        return parts[0] if len(parts[0]) == 1 else np.concatenate(parts)[:count]

    results = []
    for start in range(0, max(count, 1), size):
        result = kernel(rows(points, start), *(a if len(a) == 1 < count else rows(a, start) for a in others))
        results.append(jax.tree.map(np.asarray, result))
    return jax.tree.map(join, *results)


def take(array: Array, rows: Array) -> Array:
    """Select rows, unless the array has a single shared one."""
    return array if len(array) == 1 else array[rows]


def dot(a: Array, b: Array) -> Array:
    """The scalar product along the last axis."""
    return (a * b).sum(-1)


def apply(matrices: Array, vectors: Array) -> Array:
    """Matrices (n or 1, d, m) times vectors (n, m)."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return (matrices @ vectors[..., None])[..., 0]


@jax.custom_jvp
def eliminated(matrix: Array) -> tuple[Array, Array]:
    """The inverse and log|det| of a small matrix that needs no pivoting, for use in compiled code.

    On a CPU, two batched LAPACK calls in one program can wait for each other's threads for ever.
    """
    size = len(matrix)

    def clear(table: Array, k: Array) -> tuple[Array, Array]:
        pivot, row = table[k, k], table[k] / table[k, k]
        return (table - table[:, k, None] * row).at[k].set(row), pivot

    table, pivots = jax.lax.scan(
        clear, jnp.hstack([matrix, jnp.eye(size)]), np.arange(size), unroll=size <= 3
    )
    return table[:, size:], jnp.log(jnp.abs(pivots)).sum()


@eliminated.defjvp
def _eliminated_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    (inverse, log_size), [change] = eliminated(*primals), tangents
    return (inverse, log_size), (-inverse @ change @ inverse, (inverse.T * change).sum())
