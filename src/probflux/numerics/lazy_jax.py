"""JAX and the libraries built on it, imported when they are first used.

Importing JAX takes far longer than solving a small model in text, which needs only NumPy and SciPy. So every
file that such a solve loads takes `jax`, `jnp` and `eqx` from here. The mesh-free methods import them as
usual.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from probflux.errors import ModelError

__all__ = ["JaxArray", "eqx", "jax", "jnp", "optax"]

_LOCK = threading.RLock()
_for_process: list[Callable[[], object]] = []
_for_call: ContextVar[list[Callable[[], object]] | None] = ContextVar("for_call", default=None)
_was_running = False  # at the last fork
_lost_threads = False  # whether this process was forked from one in which JAX was running


def is_usable() -> bool:
    """Say whether JAX has been imported, by us or by the user, and can run in this process."""
    return "jax" in sys.modules and not _lost_threads


def start_jax() -> None:
    """Import JAX, and do what was waiting for it."""
    if _lost_threads:
        raise ModelError(
            "this process was forked from one that had used JAX, and JAX would hang in it. "
            'Start workers with multiprocessing.get_context("spawn")'
        )
    for waiting in filter(None, (_for_process, _for_call.get())):
        importlib.import_module("jax")
        with _LOCK:
            actions, waiting[:] = list(waiting), []
            for action in actions:
                action()


def once_imported(action: Callable[[], object]) -> None:
    """Do something to JAX for the whole process: now if it is imported, or else before its first use."""
    _for_process.append(action)
    if is_usable():
        start_jax()


@contextmanager
def before_use(action: Callable[[], object]) -> Iterator[None]:
    """Do something to JAX in this thread, before it is used inside the context."""
    if is_usable():
        start_jax()
        action()
    if is_usable() or _for_call.get():  # an outer context acts for this one
        yield
        return
    token = _for_call.set([action])
    try:
        yield
    finally:
        _for_call.reset(token)


class _Deferred:
    """A stand-in for a module that needs JAX."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # tools that inspect a module's globals must not set off the import
            raise AttributeError(attribute)
        start_jax()
        return getattr(importlib.import_module(self._name), attribute)


def _before_fork() -> None:
    global _was_running
    bridge = sys.modules.get("jax._src.xla_bridge")
    _was_running = bool(bridge and bridge.backends_are_initialized())  # the child might find its lock held


def _after_fork_in_child() -> None:
    global _lost_threads
    _lost_threads = _was_running


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)

if TYPE_CHECKING:
    import equinox as eqx
    import jax
    import jax.numpy as jnp
    import optax
    from jax import Array as JaxArray
else:
    jax, jnp, eqx, optax = map(_Deferred, ("jax", "jax.numpy", "equinox", "optax"))
    JaxArray = Any
