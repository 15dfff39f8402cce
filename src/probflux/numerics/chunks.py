"""Passing many points through compiled code, in chunks of one fixed size and on all cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.calls import in_worker_thread

CHUNK = 2048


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
    kernel: Callable[..., Any], calls: Iterable[Sequence[AnyArray]], fetch: Callable[[jax.Array], AnyArray]
) -> list[Any]:
    """Each call's results, fetched. XLA gives a small batch one core, so several run side by side."""
    return list(_threads().map(in_worker_thread(lambda call: jax.tree.map(fetch, kernel(*call))), calls))


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def over_points(function: Callable[..., Any], *arrays: AnyArray, together: int = 64) -> Any:
    """`vmap`, for compiled code. A CPU is up to three times faster on batches that fit in its cache."""
    together = min(len(arrays[0]), together * (1 if jax.default_backend() == "cpu" else 32))
    return jax.lax.map(lambda row: function(*row), arrays, batch_size=together)
