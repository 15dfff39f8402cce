"""Fourier collocation with explicit steps, which serves noise that depends on the state.

A derivative is one matrix product along an axis, whose error falls faster than any power of the spacing
(Trefethen, "Spectral Methods in MATLAB", 2000). The steps must be short, lest mass cross a cell in one.
"""

from functools import lru_cache
from typing import Self

import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.deadline import check_deadline
from probflux.solvers.spectral.box import Box, along, circulant, waves
from probflux.solvers.spectral.operator import Operator, Stepper, damping

STABLE = 2.4  # the step times the operator's largest rate. The classical Runge–Kutta scheme allows 2.6
CAP_MARGIN = 1.2  # coefficients are cut down where they are this many times faster than at any path
WRAPPED = 20  # no mass is lost, but about this many times that at an open end goes round to the far one
PROBES = 2**17  # at most, of the paths' points, at which the model's speed is read


class Collocation(Operator):
    """The drift and D at every node, in units of the cells and of the longest stable step."""

    drifts: Array  # (d, *shape)
    spreads: Array  # (d,): the least of each entry of a diagonal D, which acts exactly, between the steps
    pairs: Array  # (k, 2): the entries of the rest of D, on and above its diagonal, that are not zero
    diffusions: tuple[Array, ...]  # those entries, doubled off the diagonal

    @classmethod
    def of(cls, generator: Generator, box: Box, visited: Points) -> Self:
        """Return the operator, slowed down where it is faster than at any of the `visited` points."""
        x, size = np.concatenate([box.nodes, visited[:: 1 + len(visited) // PROBES]]), np.prod(box.shape)
        drift = np.nan_to_num(generator.drift_at(x)) / box.spacings
        diffusion = np.nan_to_num(generator.diffusion_at(x)) / box.spacings / box.spacings[:, None]
        spreads = np.diag(diffusion.min(0)) * (not np.triu(diffusion.any(0), 1).any())
        diffusion -= np.diag(spreads)
        rates = np.hypot(np.pi * np.abs(drift).sum(1), np.pi**2 * np.abs(diffusion).sum((1, 2)))
        rates = np.maximum(rates, spreads.max())  # the splitting needs short steps too
        fastest = min(CAP_MARGIN * rates[size:].max(), rates.max())
        step, (i, j) = STABLE / fastest, np.nonzero(np.triu(diffusion.any(0)))
        slowing = step * np.minimum(fastest / (rates[:size] + TINY), 1)
        drifts, diffusions = (
            np.ascontiguousarray(slowing * own[:size].T, np.float32).reshape(-1, *box.shape)
            for own in (drift, (1 + (i != j)) * diffusion[:, i, j])
        )
        return cls(box.bounds, float(step), drifts, step * spreads, np.c_[i, j], tuple(diffusions))

    @property
    def box(self) -> Box:
        return Box(self.bounds, self.drifts.shape[1:])

    @property
    def nodes(self) -> Array:
        return np.arange(self.drifts[0].size)

    def stepper(self) -> Stepper:
        return self._advance

    def _change(self, masses: Array) -> Array:
        """Return the change of the masses over one longest step, at their present rate, but for `spreads`."""
        change = np.zeros_like(masses)
        for axis, drift in enumerate(self.drifts):
            change -= along(axis, _derivative(masses.shape[axis], 1), drift * masses)
        for (i, j), diffusion in zip(self.pairs, self.diffusions, strict=True):
            spread = diffusion * masses
            spread = spread if i == j else along(j, _derivative(masses.shape[j], 1), spread)
            change += along(i, _derivative(masses.shape[i], 1 + (i == j)), spread)
        return change

    def _advance(self, masses: Array, span: float) -> Array:
        count, masses = int(np.ceil(span / self.step)), masses.reshape(self.box.shape)
        share = span / self.step / count
        pairs = zip(map(waves, masses.shape), self.spreads, strict=True)
        decays = [share * (spread * k**2 + damping(k)) for k, spread in pairs]
        halves, wholes = ([circulant(np.exp(-part * decay)) for decay in decays] for part in (0.5, 1))
        for step in range(count + 1):  # Strang's splitting, with half a decay at each end
            check_deadline()
            later = masses
            for stage in (4, 3, 2, 1) * (step > 0):  # for a linear equation, Runge–Kutta is Taylor's series
                later = masses + np.float32(share / stage) * self._change(later)
            masses = later
            for axis, matrix in enumerate(halves if step in (0, count) else wholes):
                masses = along(axis, matrix, masses)
        return masses.ravel()


@lru_cache(32)
def _derivative(count: int, order: int) -> Array:
    return circulant((1j * waves(count)) ** order)
