"""Tools for passing many points through compiled code, in chunks of one fixed size and on all cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.calls import in_worker_thread
from probflux.numerics.lazy_jax import JaxArray, jax
from probflux.numerics.processes import is_distributed

CHUNK = 2048  # points in one call of a kernel. More would spread the call's overhead, but take more memory
MOST_THREADS = 8  # bounds the chunks in progress at once, and so the memory that they take
CPU_BATCH = 64  # points that `over_points` vectorises at once, so that their arrays fit in a CPU's cache
ACCELERATOR_FACTOR = 32  # an accelerator needs batches this many times larger to keep it busy


def chunks(points: Array, *others: Array, size: int) -> Iterator[list[Array]]:
    """Yield `size` rows of each array at a time, with the last chunk padded by zeros.

    One of the `others` that has a single row is shared by all points, and comes whole with every chunk.
    """

    def rows(array: Array, start: int) -> Array:
        part = array[start : start + size]
        if len(part) == size:
            return part
        return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])

    for start in range(0, max(len(points), 1), size):
        yield [rows(points, start), *(a if len(a) == 1 < len(points) else rows(a, start) for a in others)]


def in_chunks(kernel: Callable[..., Any], points: Array, *others: Array, size: int = CHUNK) -> Any:
    """Return `kernel(points, *others)` as NumPy arrays, computed chunk by chunk.

    The kernel then compiles once for any number of points, and its memory is bounded. It may return a pytree.
    A result with a single row is taken to be shared by all points, and is returned once.
    """

    def join(*parts: Array) -> Array:
        return parts[0] if len(parts[0]) == 1 else np.concatenate(parts)[: len(points)]

    return jax.tree.map(join, *on_all_cores(kernel, chunks(points, *others, size=size), np.asarray))


def on_all_cores(
    kernel: Callable[..., Any], calls: Iterable[Sequence[Any]], fetch: Callable[[JaxArray], AnyArray]
) -> list[Any]:
    """Return `kernel(*call)` for each of the `calls`, with `fetch` applied to each array of its results.

    XLA gives a small batch only one core, so the calls run side by side in threads.
    """

    def fetched(call: Sequence[Any]) -> Any:
        return jax.tree.map(fetch, kernel(*call))

    calls = list(calls)
    work = in_worker_thread(fetched)
    return [work(calls[0])] if len(calls) == 1 else list(_threads().map(work, calls))


def in_background(work: Callable[[], object]) -> None:
    """Start work whose result and failure don't matter, such as compiling a kernel that will be needed."""
    if not is_distributed():  # processes must make their calls in one order
        threading.Thread(target=in_worker_thread(partial(_quietly, work))).start()


def _quietly(work: Callable[[], object]) -> None:
    with suppress(Exception):
        work()


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1))


def over_points(function: Callable[..., Any], *arrays: AnyArray, batch_size: int = CPU_BATCH) -> Any:
    """Map a function of one point over the rows of `arrays`, inside compiled code.

    It is `jax.vmap` on `batch_size` rows at a time, since a CPU is up to three times faster on batches that
    fit in its cache.
    """
    batch_size = min(
        len(arrays[0]), batch_size * (1 if jax.default_backend() == "cpu" else ACCELERATOR_FACTOR)
    )
    return jax.lax.map(lambda row: function(*row), arrays, batch_size=batch_size)
