"""A box of evenly spaced nodes, and Fourier series through the masses that are held at them.

The density is taken to repeat beyond the box. That is exact for an angle, and harmless where the box holds
all the mass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import Array, Points, lattice

SHORT = 0.75  # of the largest wavenumber, over which a wave counts as short


@dataclass(frozen=True)
class Box:
    """A box with a node at the centre of each of its equal cells."""

    bounds: Array  # (d, 2)
    shape: tuple[int, ...]

    @property
    def faces(self) -> list[Array]:
        return [np.linspace(low, high, n + 1) for (low, high), n in zip(self.bounds, self.shape, strict=True)]

    @property
    def lines(self) -> list[Array]:
        """The nodes' places along each axis."""
        return [(faces[1:] + faces[:-1]) / 2 for faces in self.faces]

    @property
    def nodes(self) -> Points:
        return lattice(self.lines)

    @property
    def spacings(self) -> Array:
        return np.ptp(self.bounds, axis=1) / self.shape

    def part(self, axes: Sequence[int]) -> "Box":
        return Box(self.bounds[list(axes)], tuple(self.shape[i] for i in axes))

    def places(self, nodes: Array) -> Points:
        """Return the places of the nodes that have these flat indices."""
        return (
            self.bounds[:, 0] + (np.column_stack(np.unravel_index(nodes, self.shape)) + 0.5) * self.spacings
        )


def along(axis: int, matrix: Array, values: Array) -> Array:
    """Apply a matrix along one axis of an array."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if not after:
        return (values.reshape(-1, values.shape[-1]) @ matrix.T).reshape(*before, -1)
    return (matrix @ values.reshape(*before, values.shape[axis], -1)).reshape(*before, -1, *after)


def resampled(masses: Array, shape: tuple[int, ...]) -> Array:
    """Return the masses of the same box with another number of cells, by Fourier interpolation."""
    for axis, (old, new) in enumerate(zip(masses.shape, shape, strict=True)):
        if old != new:
            to, back = (np.exp(1j * np.outer((np.arange(n) + 0.5) * old / n, waves(old))) for n in (new, old))
            masses = along(axis, ((to @ back.conj().T).real / new).astype(np.float32), masses)
    return masses


def summed_to(axes: Sequence[int], masses: Array) -> Array:
    """Return the masses of the variables `axes`, in that order."""
    return np.einsum(masses, range(masses.ndim), list(axes))


def short_waves(masses: Array) -> Array:
    """Return the L1 size of the short waves along each axis, which shows where nodes are too few."""
    filters = (circulant(np.abs(waves(n)) > SHORT * np.pi) for n in masses.shape)
    return np.array([np.abs(along(axis, own, masses)).sum() for axis, own in enumerate(filters)], float)


def waves(count: int) -> Array:
    """Return the wavenumbers on `count` nodes, in radians for each cell."""
    return 2 * np.pi * np.fft.fftfreq(count)


def circulant(factors: Array) -> Array:
    """Return the matrix that multiplies each wave by its factor."""
    matrix = np.fft.ifft(factors[:, None] * np.fft.fft(np.eye(len(factors)), axis=0), axis=0)
    return matrix.real.astype(np.float32)
