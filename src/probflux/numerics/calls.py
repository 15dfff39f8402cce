"""The wrapper round every public call, which sets JAX up if the call uses it, and notes its start."""

import contextvars
import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from probflux.numerics.lazy_jax import before_use, jax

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
P = ParamSpec("P")
R = TypeVar("R")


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
        with ExitStack() as stack:
            _running.add(start := next(_clock))
            stack.callback(_running.discard, start)
            with before_use(lambda: [stack.enter_context(getattr(jax, k)(v)) for k, v in settings.items()]):
                return function(*args, **kwargs)

    return wrapped
