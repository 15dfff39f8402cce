"""Semi-Lagrangian steps, which serve additive noise, and are not limited by the speed of the drift.

A step carries each node's mass along the drift, and shares it out among the 4ᵈ nodes round where it lands.
That is one product with a sparse matrix. In Fourier space the blur of the sharing is then undone, and the
noise acts exactly. The two parts are joined by Strang's splitting. Only nodes near some path are carried,
and an oscillator's paths keep to a small part of its box.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import matmul
from typing import Self

import numpy as np
from scipy import fft, sparse

from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points
from probflux.numerics.deadline import check_deadline
from probflux.solvers.spectral.box import Box, waves
from probflux.solvers.spectral.operator import Operator, Stepper, damping

# Part of the saved format. Mass is shared by the cubic B-spline plus this times its second derivative. The
# 1/42 of O-MOMS (Blu, Thévenaz and Unser, 2001) blurs least, but feeds short waves where nodes hardly move.
SHARPENING = 1 / 60
PIECE = 2**14  # nodes that are worked on at once, so that their arrays fit in a CPU's cache
THREADS = 2  # each shares out its nodes over a box of its own, so more would add more than they save
ROUNDING = 1e-6  # of a step: what is left of a span after whole steps, if it is less, is no step


class Transport(Operator):
    """The moves of some nodes over one step, and the noise's spread. All are in units of the cells."""

    shape: tuple[int, ...]
    carried: Array
    moves: Array  # (d, nodes)
    drifts: Array  # the moves if the drift stayed as it is at the nodes, which give those of a shorter step
    diffusion: Array  # (d, d): D times the step

    @classmethod
    def of(cls, generator: Generator, box: Box, near: Array, step: float) -> Self:
        """Return the steps for the nodes `near` to paths, but for any that the drift takes out of the box."""
        x = box.places(near)
        parts = [_flow(generator, part, step) for part in np.split(x, range(PIECE, len(x), PIECE))]
        moves, drifts = np.concatenate(parts, 1)
        inside = (box.bounds[:, 0] <= x + moves) & (x + moves <= box.bounds[:, 1])
        kept = np.all(inside | generator.domain.periodic & np.isfinite(moves), 1)
        moves, drifts = (
            np.ascontiguousarray((a[kept] / box.spacings).T, np.float32) for a in (moves, drifts)
        )
        diffusion = step * generator.diffusion_at(x[:1])[0] / box.spacings / box.spacings[:, None]
        return cls(box.bounds, step, box.shape, near[kept].astype(np.int32), moves, drifts, diffusion)

    @property
    def box(self) -> Box:
        return Box(self.bounds, tuple(self.shape))

    @property
    def nodes(self) -> Array:
        return self.carried

    def stepper(self) -> Stepper:
        whole = self._stepper_for(1.0)

        def advance(masses: Array, span: float) -> Array:
            count = int(span / self.step + ROUNDING)
            masses, rest = whole(masses, count), span / self.step - count
            return self._stepper_for(rest)(masses, 1) if rest > ROUNDING else masses

        return advance

    def _stepper_for(self, share: float) -> Callable[[Array, int], Array]:
        """Return a function that takes a number of steps, each of this share of the usual length."""
        moves = share * self.drifts + share**2 * (self.moves - self.drifts)
        halves = partial(np.array_split, indices_or_sections=THREADS, axis=-1)
        with ThreadPoolExecutor(THREADS) as threads:
            matrices = list(threads.map(partial(_sharing, self.box), halves(self.nodes), halves(moves)))
        lines = [waves(n) for n in self.shape]
        k = np.ix_(*(own.astype(np.float32) for own in (*lines[:-1], lines[-1][: self.shape[-1] // 2 + 1])))
        spreading = (np.float32(entry) * k[i] * k[j] for (i, j), entry in np.ndenumerate(self.diffusion))
        half = np.exp(-share / 2 * (sum(spreading) + sum(map(damping, k))))
        blur = reduce(np.multiply, (1 - (1 - np.cos(own)) * (1 / 3 + 2 * SHARPENING) for own in k))
        between, last = half**2 / blur, half / blur

        def filtered(masses: Array, factors: Array) -> Array:
            spectrum = fft.rfftn(masses.reshape(self.shape), workers=THREADS)
            spectrum *= factors
            return fft.irfftn(spectrum, self.shape, overwrite_x=True, workers=THREADS).take(self.nodes)

        def advance(masses: Array, count: int) -> Array:
            masses = filtered(self.filled(masses), half) if count else masses
            with ThreadPoolExecutor(THREADS) as threads:
                for left in reversed(range(count)):
                    check_deadline()
                    landed = reduce(np.ndarray.__iadd__, threads.map(matmul, matrices, halves(masses)))
                    masses = filtered(landed, between if left else last)
            return masses

        return advance


@np.errstate(all="ignore")
def _flow(generator: Generator, x: Points, step: float) -> Array:
    """Return the moves of a classical Runge–Kutta step, and those of Euler's."""
    moves = [0 * x]
    for share in (0, 0.5, 0.5, 1):
        moves.append(step * generator.drift_at(generator.domain.wrap(x + share * moves[-1])))
    _, a, b, c, d = moves
    return np.stack([(a + 2 * (b + c) + d) / 6, a])


def _sharing(box: Box, nodes: Array, moves: Array) -> sparse.sparray:
    """Return the matrix that takes the masses at some nodes, after their moves, to all of the box's."""
    size = 4 ** len(box.shape)
    shares, targets = np.empty((len(nodes), size), np.float32), np.empty((len(nodes), size), np.int32)
    for first in range(0, len(nodes), PIECE):
        piece = slice(first, first + PIECE)
        # With the nodes on the last axis, NumPy's loops are long.
        weights, cells = np.ones((1, 1), np.float32), np.zeros((1, 1), np.int32)
        for n, start, move in zip(box.shape, np.unravel_index(nodes[piece], box.shape), moves, strict=True):
            whole = np.floor(move[piece])
            places = ((start + whole.astype(int) + np.arange(-1, 3)[:, None]) % n).astype(np.int32)
            weights = (weights[:, None] * _kernel(move[piece] - whole)).reshape(-1, len(start))
            cells = (n * cells[:, None] + places).reshape(-1, len(start))
        shares[piece], targets[piece] = weights.T, cells.T
    starts = np.arange(0, shares.size + 1, size, dtype=np.int32)
    return sparse.csc_array((shares.ravel(), targets.ravel(), starts), (np.prod(box.shape), len(nodes)))


def _kernel(t: Array) -> Array:
    """Return the shares of four nodes in a row, in a mass that lies a part `t` past the second of them."""
    u = np.stack([1 - t, t])
    near, far = 2 / 3 - u * u * (1 - u / 2) + SHARPENING * (3 * u - 2), u * (u * u / 6 + SHARPENING)
    return np.stack([far[0], near[1], near[0], far[1]])
