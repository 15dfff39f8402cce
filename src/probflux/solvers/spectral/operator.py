"""The Fokker-Planck operator by Fourier collocation, and steps in time with it.

The density is held at evenly spaced nodes of a box, and taken to repeat beyond it. That is exact for an
angle, and harmless where the box holds all the mass. A derivative is then one matrix product along an axis,
whose error falls faster than any power of the spacing (Trefethen, "Spectral Methods in MATLAB", 2000).
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import equinox as eqx
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, Points, lattice
from probflux.numerics.deadline import check_deadline

# These are part of the saved format, since a result is carried on from its last checkpoint.
STABLE = 2.4  # the step times the operator's largest rate. The classical Runge–Kutta scheme allows 2.6
DAMPING_ORDER = (
    16  # the shortest waves are damped as this power of the wavenumber, or aliasing would feed them
)
DAMPING = 0.5  # that damping, over one step, of the shortest wave of all
CAP_MARGIN = 1.2  # coefficients are cut down where they are this many times faster than at any path


@dataclass(frozen=True)
class Box:
    """A box with an odd number of nodes along each axis, at the centres of equal cells."""

    bounds: Array  # (d, 2)
    shape: tuple[int, ...]

    @property
    def faces(self) -> list[Array]:
        return [np.linspace(low, high, n + 1) for (low, high), n in zip(self.bounds, self.shape, strict=True)]

    @property
    def nodes(self) -> Points:
        return lattice([(faces[1:] + faces[:-1]) / 2 for faces in self.faces])

    @property
    def spacings(self) -> Array:
        return np.ptp(self.bounds, axis=1) / self.shape


class FourierOperator(eqx.Module):
    """The adjoint generator on a box. It acts on the cells' masses, in single precision.

    Its coefficients are in units of the cells' widths and of the longest stable step, so any units are safe.
    """

    bounds: Array
    step: float
    drifts: Array  # (d, *shape)
    spreads: Array  # (d,): the constant entries of D's diagonal, which act exactly, between the steps
    pairs: Array  # (k, 2): the other entries of D, on and above its diagonal, that are not zero
    diffusions: tuple[Array, ...]  # those entries, doubled off the diagonal. A constant one has no axes

    @classmethod
    def of(cls, generator: Generator, box: Box, visited: Points) -> Self:
        """Return the operator, slowed down where it is faster than at any of the `visited` points."""

        def scaled(x: Points) -> tuple[Array, ...]:
            drift = np.nan_to_num(generator.drift_at(x)) / box.spacings
            diffusion = generator.diffusion_at(x[:1] if generator.diffusion.additive else x)
            diffusion = np.nan_to_num(diffusion) / box.spacings / box.spacings[:, None]
            spreads = np.diag(diffusion[0]) * (
                generator.diffusion.additive and not np.triu(diffusion[0], 1).any()
            )
            rest = diffusion - np.diag(spreads)
            rates = np.hypot(np.pi * np.abs(drift).sum(1), np.pi**2 * np.abs(rest).sum((1, 2)))
            return (
                drift,
                spreads,
                rest,
                np.maximum(rates, spreads.max()),
            )  # the splitting needs short steps too

        drift, spreads, diffusion, rates = scaled(box.nodes)
        fastest = min(CAP_MARGIN * scaled(visited)[3].max(), rates.max())
        step = STABLE / fastest
        slowing = np.minimum(fastest / (rates + TINY), 1)
        pairs = np.argwhere(np.triu(diffusion.any(0)))
        entries = (step * (1 + (i != j)) * diffusion[:, i, j] for i, j in pairs)
        diffusions = (own[0] if len(own) == 1 else (slowing * own).reshape(box.shape) for own in entries)
        drifts = np.ascontiguousarray(step * slowing * drift.T, np.float32).reshape(-1, *box.shape)
        return cls(
            box.bounds,
            float(step),
            drifts,
            step * spreads,
            pairs,
            tuple(np.asarray(own, np.float32) for own in diffusions),
        )

    @property
    def box(self) -> Box:
        return Box(self.bounds, self.drifts.shape[1:])

    def apply(self, masses: Array) -> Array:
        """Return the change of the masses over one longest step, at their present rate, but for `spreads`."""
        change = np.zeros_like(masses)
        for axis, drift in enumerate(self.drifts):
            change -= along(axis, _derivative(masses.shape[axis], 1), drift * masses)
        for (i, j), diffusion in zip(self.pairs, self.diffusions, strict=True):
            spread = (
                diffusion * masses
                if i == j
                else along(j, _derivative(masses.shape[j], 1), diffusion * masses)
            )
            change += along(i, _derivative(masses.shape[i], 1 + (i == j)), spread)
        return change

    def advance(self, masses: Array, span: float) -> Array:
        """Return the masses a time `span` later."""
        count = int(np.ceil(span / self.step))
        share = span / self.step / max(count, 1)
        pairs = zip(map(_waves, masses.shape), self.spreads, strict=True)
        decays = [share * (spread * k**2 + DAMPING * (k / np.pi) ** DAMPING_ORDER) for k, spread in pairs]
        halves, wholes = ([_circulant(np.exp(-part * decay)) for decay in decays] for part in (0.5, 1))
        for step in range(count + (count > 0)):  # Strang's splitting, with half a decay at each end
            check_deadline()
            later = masses
            for stage in (4, 3, 2, 1) * (step > 0):  # for a linear equation, Runge–Kutta is Taylor's series
                later = masses + np.float32(share / stage) * self.apply(later)
            masses = later
            for axis, matrix in enumerate(halves if step in (0, count) else wholes):
                masses = along(axis, matrix, masses)
        return masses


def along(axis: int, matrix: Array, values: Array) -> Array:
    """Apply a matrix along one axis of an array."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if not after:
        return (values.reshape(-1, values.shape[-1]) @ matrix.T).reshape(*before, -1)
    return (matrix @ values.reshape(*before, values.shape[axis], -1)).reshape(*before, -1, *after)


def resampled(masses: Array, shape: tuple[int, ...]) -> Array:
    """Return the masses of the same box with another number of cells, by Fourier interpolation."""
    for axis, (old, new) in enumerate(zip(masses.shape, shape, strict=True)):
        offsets = (np.arange(new)[:, None] + 0.5) * old / new - (np.arange(old) + 0.5)
        matrix = np.cos(offsets[..., None] * _waves(old)).sum(2) / new
        masses = along(axis, matrix.astype(np.float32), masses)
    return masses


def _waves(count: int) -> Array:
    """Return the wavenumbers on `count` nodes, in radians for each cell."""
    return 2 * np.pi * np.fft.fftfreq(count)


def _circulant(factors: Array) -> Array:
    """Return the matrix that multiplies each wave by its factor."""
    return np.fft.ifft(factors[:, None] * np.fft.fft(np.eye(len(factors)), axis=0), axis=0).real.astype(
        np.float32
    )


@lru_cache(32)
def _derivative(count: int, order: int) -> Array:
    return _circulant((1j * _waves(count)) ** order)
