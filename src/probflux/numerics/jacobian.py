"""Jacobians, with their rows split over all the devices that JAX sees, on all machines.

Every process runs the same solve from the same seed. Only sums over these rows, and the clock, are shared.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probflux.numerics.arrays import AnyArray, Array, Numbers
from probflux.numerics.chunks import chunks, on_all_cores
from probflux.numerics.compilation import compiled

BLOCK = 512  # rows


@dataclass(frozen=True)
class Jacobian:
    """In float32, which halves the cost of the normal equations. Residuals stay in float64."""

    matrix: jax.Array
    places: Array  # of each point's row. The other rows only fill blocks

    @classmethod
    def of(cls, kernel: Callable[..., AnyArray], points: Array, *others: Array) -> Self:
        """From a compiled `kernel` that gives a row for each point. Each device takes a run of blocks."""
        calls, devices, shards = list(chunks(points, *others, size=BLOCK)), jax.devices(), []
        each = -(-len(calls) // len(devices))
        calls += calls[-1:] * (each * len(devices) - len(calls))
        for device in jax.local_devices():
            own = (jax.device_put(call, device) for call in calls[each * devices.index(device) :][:each])
            shards.append(_joined(on_all_cores(kernel, own, jax.block_until_ready)))
        shape = len(calls) * BLOCK, shards[0].shape[1]
        matrix = jax.make_array_from_single_device_arrays(shape, _sharding("points"), shards)
        return cls(matrix, np.arange(len(points)))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        starts = np.cumsum([0] + [len(part.matrix) for part in parts])
        places = [start + part.places for start, part in zip(starts, parts, strict=False)]
        return cls(_joined([part.matrix for part in parts]), np.concatenate(places))

    def gram(self, weights: Numbers = 1.0) -> Array:
        """JᵀJ, with each row multiplied by its weight."""
        return np.array(_gram(self.matrix, self._padded(weights)))

    def times(self, vector: Array) -> Array:
        return np.asarray(_times(self.matrix, vector.astype(np.float32)), float)[self.places]

    def transposed_times(self, vector: Array) -> Array:
        return np.asarray(_times(self._padded(vector), self.matrix), float)

    def rows(self) -> Array:
        return np.asarray(_gathered(self.matrix))[self.places].astype(float)

    def _padded(self, values: Numbers) -> Array:
        padded = np.zeros(len(self.matrix), np.float32)
        padded[self.places] = values
        return padded


def latest(values: Array) -> Array:
    """The largest of each value over all processes, so that they all take the same turns."""
    return multihost_utils.process_allgather(values).max(0) if jax.process_count() > 1 else values


@cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("points",)), PartitionSpec(*axes))


def _everywhere(array: AnyArray) -> AnyArray:
    return jax.lax.with_sharding_constraint(array, _sharding())


def _product(a: AnyArray, b: AnyArray) -> AnyArray:
    return _everywhere(a @ b)


@compiled
def _gram(matrix: AnyArray, weights: AnyArray) -> AnyArray:
    rows = matrix * weights[:, None]
    return _product(rows.T, rows)


_times, _gathered = compiled(_product), compiled(_everywhere)
_joined = compiled(lambda blocks: jnp.concatenate(blocks).astype(np.float32))
