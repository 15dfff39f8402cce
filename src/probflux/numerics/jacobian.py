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
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probflux.numerics.arrays import AnyArray, Array, Numbers
from probflux.numerics.chunks import chunks, on_all_cores
from probflux.numerics.compilation import compiled

BLOCK = 512  # rows in one call of a kernel. Each has an entry for every parameter, so a CHUNK is too many


@dataclass(frozen=True)
class Jacobian:
    """The derivatives J of residuals (rows) by parameters (columns), with products for least squares.

    The matrix is in float32, which halves the cost of the normal equations. Residuals stay in float64.
    """

    matrix: jax.Array
    places: Array  # the index of each point's row. The other rows are padding

    @classmethod
    def of(cls, kernel: Callable[..., AnyArray], points: Array, *others: Array) -> Self:
        """Build the Jacobian from a compiled `kernel(points, *others)` that gives a row for each point.

        Each device computes and keeps a run of consecutive blocks of rows.
        """
        calls = list(chunks(points, *others, size=BLOCK))
        devices = jax.devices()
        each = -(-len(calls) // len(devices))
        calls += calls[-1:] * (each * len(devices) - len(calls))  # so that all devices have as many
        shards = []
        for device in jax.local_devices():
            own = (jax.device_put(call, device) for call in calls[each * devices.index(device) :][:each])
            shards.append(_joined(on_all_cores(kernel, own, jax.block_until_ready)))
        shape = len(calls) * BLOCK, shards[0].shape[1]
        matrix = jax.make_array_from_single_device_arrays(shape, _sharding("points"), shards)
        return cls(matrix, np.arange(len(points)))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Return one Jacobian with the rows of all the `parts`, in order."""
        starts = np.cumsum([0] + [len(part.matrix) for part in parts])
        places = [start + part.places for start, part in zip(starts, parts, strict=False)]
        return cls(_joined([part.matrix for part in parts]), np.concatenate(places))

    def gram(self, weights: Numbers = 1.0) -> Array:
        """Return JᵀJ, after each row of J is multiplied by its weight."""
        return np.array(_gram(self.matrix, self._padded(weights)))

    def times(self, vector: Array) -> Array:
        return np.asarray(_times(self.matrix, vector.astype(np.float32)), float)[self.places]

    def transposed_times(self, vector: Array) -> Array:
        return np.asarray(_times(self._padded(vector), self.matrix), float)

    def rows(self) -> Array:
        """Return the whole matrix on the host, without its padding."""
        return np.asarray(_gathered(self.matrix))[self.places].astype(float)

    def _padded(self, values: Numbers) -> Array:
        """Spread a value for each point over the rows of the matrix, with zeros for the padding."""
        padded = np.zeros(len(self.matrix), np.float32)
        padded[self.places] = values
        return padded


@cache
def _sharding(*axes: str) -> NamedSharding:
    """Return the sharding that splits rows over all devices if given "points", and else copies to each."""
    return NamedSharding(Mesh(np.array(jax.devices()), ("points",)), PartitionSpec(*axes))


def _replicated(array: AnyArray) -> AnyArray:
    return jax.lax.with_sharding_constraint(array, _sharding())


def _product(a: AnyArray, b: AnyArray) -> AnyArray:
    return _replicated(a @ b)


@compiled
def _gram(matrix: AnyArray, weights: AnyArray) -> AnyArray:
    rows = matrix * weights[:, None]
    return _product(rows.T, rows)


_times, _gathered = compiled(_product), compiled(_replicated)
_joined = compiled(lambda blocks: jnp.concatenate(blocks).astype(np.float32))
