"""The wrapper round every public call, which sets JAX up, refuses a forked process and notes its start."""

import contextvars
import itertools
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax._src.xla_bridge import backends_are_initialized

from probflux.errors import ModelError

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
    """Wrap a public call so that it runs in double precision, and leaves the user's JAX settings alone."""
    return _with_settings(_REQUIRED_SETTINGS, function)


def in_worker_thread(function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a function so that another thread runs it with this thread's JAX settings and deadline."""
    inherited = {name: getattr(jax.config, f"jax_{name}") for name in _INHERITED_SETTINGS}
    run, context = _with_settings(_REQUIRED_SETTINGS | inherited, function), contextvars.copy_context()
    return lambda *args, **kwargs: context.copy().run(run, *args, **kwargs)


def tick() -> int:
    """Return a number that is larger at each call, with which uses of kernels are put in order."""
    return next(_clock)


def earliest_start() -> float:
    """Return the `tick` at which the oldest public call that is still under way began."""
    return min(_running.copy(), default=math.inf)


def _with_settings(settings: dict[str, Any], function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a function so that it runs under the JAX `settings`, and counts as a call under way."""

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
