"""How NumPy arrays go through compiled code: in float64, and in chunks of one fixed size."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array on the host, or a JAX array inside compiled code.
Array = Any

CHUNK = 2048
_FIRST_USE = threading.Lock()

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
    """On a CPU, XLA's reduction fusions slow small per-point arrays up to sixfold, and its newer emitters
    take twice as long to compile. Turn both off, in the versions of XLA that have them.
    """
    options: dict[str, Any] = {
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT",
        "xla_cpu_use_fusion_emitters": False,
    }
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
        with _FIRST_USE:
            kernel = jitted()
        return kernel(*args, **kwargs)

    return wrapped


def chunks(points: Array, *others: Array, size: int) -> Iterator[list[Array]]:
    """`size` rows of each array at a time, filled up with zeros. One with a single row is shared by all."""

    def rows(array: Array, start: int) -> Array:
        part = array[start : start + size]
        if len(part) == size:
            return part
        return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])

    for start in range(0, max(len(points), 1), size):
        yield [rows(points, start), *(a if len(a) == 1 < len(points) else rows(a, start) for a in others)]


def in_chunks(kernel: Callable[..., Any], points: Array, *others: Array, size: int = CHUNK) -> Any:
    """Apply `kernel` chunk by chunk, so that it compiles once and its memory is bounded."""

    def join(*parts: Array) -> Array:
        return parts[0] if len(parts[0]) == 1 else np.concatenate(parts)[: len(points)]

    return jax.tree.map(join, *on_all_cores(kernel, chunks(points, *others, size=size), np.asarray))


def on_all_cores(
    kernel: Callable[..., Any], calls: Iterator[list[Array]], fetch: Callable[[Array], Array]
) -> list[Any]:
    """Each call's results, fetched. XLA gives a small batch one core, so several run side by side."""
    return list(_threads(os.getpid()).map(float64(lambda call: jax.tree.map(fetch, kernel(*call))), calls))


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A forked process needs its own."""
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def over_points(function: Callable[..., Any], *arrays: Array, together: int = 64) -> Any:
    """`vmap`, for compiled code. A CPU is up to three times faster on batches that fit in its cache."""
    together = min(len(arrays[0]), together * (1 if jax.default_backend() == "cpu" else 32))
    return jax.lax.map(lambda row: function(*row), arrays, batch_size=together)


def cast(tree: Any, dtype: type) -> Any:
    """All of a pytree's floating-point arrays, in another precision."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtype) if eqx.is_inexact_array(leaf) else leaf, tree)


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
