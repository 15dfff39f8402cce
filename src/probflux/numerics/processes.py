"""Keeping the processes of a distributed solve in step."""

from probflux.numerics.arrays import Array
from probflux.numerics.lazy_jax import is_usable, jax


def is_distributed() -> bool:
    """Say whether the user has joined this process to others, with `jax.distributed.initialize`."""
    return is_usable() and jax.distributed.is_initialized()


def max_over_processes(values: Array) -> Array:
    """Return the largest of each value over all processes, so that they all take the same branches."""
    if not is_distributed():
        return values
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(values).max(0)
