"""How NumPy arrays go through compiled code: in float64, and in chunks of one fixed size."""

import contextvars
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, ParamSpec, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax._src.xla_bridge import backends_are_initialized  # the public calls would start a backend

from probflux.deadline import check_deadline
from probflux.errors import ModelError

# A NumPy array on the host, or a JAX array inside compiled code.
Array = Any

CHUNK = 2048
# Executables kept for each compiled function once the calls that used them have ended. Each takes megabytes,
# and every new model brings its own. This many let a program go to and fro between four models.
KEPT_EXECUTABLES = 12

# JAX settings that our code is written for: it broadcasts, mixes precisions and probes for NaN on purpose.
_REQUIRED_SETTINGS = {
    "enable_x64": True,
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "debug_nans": False,
    "debug_infs": False,
    "transfer_guard": "allow",
}
# JAX settings that are the caller's to choose. They are per thread, so our workers must be handed them.
_INHERITED_SETTINGS = (
    *("default_device", "default_prng_impl", "threefry_partitionable"),
    *("disable_jit", "log_compiles", "explain_cache_misses"),
)
# On a CPU, XLA's reduction fusions slow small per-point arrays up to sixfold, and its newer emitters take
# twice as long to compile.
_COMPILER_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT",
    "xla_cpu_use_fusion_emitters": False,
}

_LOOKUP = threading.Lock()  # so that threads which want the same kernel get the same one
_clock = itertools.count()  # orders the starts of public calls and the uses of kernels
_running: set[int] = set()  # when each public call that is under way started
_jax_was_running = False  # at the last fork
_lost_threads = False  # whether this process was forked from one in which JAX was running

P = ParamSpec("P")
R = TypeVar("R")


def _before_fork() -> None:
    global _jax_was_running
    _jax_was_running = backends_are_initialized()  # it takes a lock, which the child might find held


def _after_fork_in_child() -> None:
    global _lost_threads
    _lost_threads = _jax_was_running


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)


def float64(function: Callable[P, R]) -> Callable[P, R]:
    """Run a public call in double precision, leaving the user's JAX settings as they were."""
    return _with_settings(_REQUIRED_SETTINGS, function)


def _with_settings(settings: dict[str, Any], function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        if _lost_threads:
            raise ModelError(
                "this process was forked from one that had used JAX, and JAX would hang in it. "
                'Start workers with multiprocessing.get_context("spawn")'
            )
        with ExitStack() as stack:
            _running.add(start := next(_clock))
            stack.callback(_running.discard, start)
            for name, value in settings.items():
                stack.enter_context(getattr(jax, name)(value))
            return function(*args, **kwargs)

    return wrapped


@cache
def _compiler_options() -> dict[str, Any]:
    """Return those of our compiler options that the installed XLA knows."""
    known = {}
    for name, value in _COMPILER_OPTIONS.items():
        with suppress(jax.errors.JaxRuntimeError), jax.disable_jit(False):
            jax.jit(lambda: 0).lower().compile({name: value})  # type: ignore[dict-item]
            known[name] = value
    return known


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Signature:
    """Everything about a pytree but the values in its arrays. Each signature needs its own executable."""

    structure: Any
    others: tuple[Any, ...]  # the leaves that are not arrays, with None in the place of each array
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def split(cls, tree: Any) -> tuple[Self, list[Array]]:
        leaves, structure = jax.tree.flatten(tree)
        arrays = [leaf for leaf in leaves if eqx.is_array(leaf)]
        others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        return cls(structure, others, tuple(array.shape for array in arrays)), arrays

    def filled(self, arrays: Sequence[Array]) -> Any:
        rest = iter(arrays)
        return self.structure.unflatten([next(rest) if leaf is None else leaf for leaf in self.others])


_Kernel = Callable[[list[Array]], tuple[_Signature, list[Array]]]


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function of pytrees: arrays are traced, and all else is static, as in `equinox.filter_jit`.

    JAX keeps an executable for as long as the jitted function lives. So each signature gets a function of
    its own, and the least recently used are dropped. One that a call under way has used is never dropped,
    so a solve compiles nothing twice. Don't call the result from compiled code.
    """
    kept: dict[_Signature, tuple[int, _Kernel]] = {}  # each with the time of its last use, the oldest first

    def drop_old() -> None:
        earliest_start = min(_running.copy(), default=math.inf)
        for signature, (used, _) in list(kept.items())[:-KEPT_EXECUTABLES]:
            if used < earliest_start:
                del kept[signature]

    def new_kernel(signature: _Signature) -> _Kernel:
        def kernel(arrays: list[Array]) -> tuple[_Signature, list[Array]]:
            args, kwargs = signature.filled(arrays)
            # Left to itself, a GPU would round the operands of a float32 product to ten bits.
            with jax.default_matmul_precision("highest"):
                return _Signature.split(function(*args, **kwargs))

        kernel.__name__ = function.__name__  # for profiles, and for the files of the compilation cache
        return jax.jit(kernel, compiler_options=_compiler_options())

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        check_deadline()
        signature, arrays = _Signature.split((args, kwargs))
        with _LOOKUP:
            known = kept.pop(signature, None)
            kept[signature] = next(_clock), (kernel := known[1] if known else new_kernel(signature))
            if not known:
                drop_old()
        signature, arrays = kernel(arrays)
        return signature.filled(jax.block_until_ready(arrays))

    return wrapped


def require_real(value: Any, what: str) -> None:
    """Refuse complex numbers, in any nest of lists and arrays: a cast would drop their imaginary parts."""
    if any(map(np.iscomplexobj, jax.tree.leaves(value))):
        raise ModelError(
            f"{what} is complex, and probflux works in real numbers. If the real part is meant, take .real; "
            "if a complex variable is, write its real and imaginary parts as two variables"
        )


def as_numbers(value: Any, what: str) -> Array:
    """Return a user's number, or nest of numbers, as an array of floats."""
    require_real(value, what)
    try:
        return np.asarray(value if value is not None else "", float)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"{what} must be given in numbers, not {value!r:.80}") from None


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
    inherited = {name: getattr(jax.config, f"jax_{name}") for name in _INHERITED_SETTINGS}
    run = _with_settings(_REQUIRED_SETTINGS | inherited, lambda call: jax.tree.map(fetch, kernel(*call)))
    context = contextvars.copy_context()  # which holds the deadline
    return list(_threads().map(lambda call: context.copy().run(run, call), calls))


@cache
def _threads() -> ThreadPoolExecutor:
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
