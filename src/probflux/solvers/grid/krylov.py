"""How a disturbance of the steady density fades, as a sum of exponentials.

Arnoldi's method on an implicit time step finds the modes that lie nearest to the imaginary axis, however fast
they turn. Hops between deep wells are too slow to show in such a step, so they come from the wells' chain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from probflux.numerics.arrays import TINY, Array
from probflux.numerics.deadline import check_deadline
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.wells import WellReduction


@dataclass(frozen=True)
class KrylovSettings:
    """How far Arnoldi's method goes, and which modes are left to the chain."""

    sizes: tuple[int, ...] = (20, 30, 45, 65, 90, 125, 170, 230, 300)  # of the bases that are tried
    least_density: float = (
        1e-9  # of the wells' own, in the weight 1/p that keeps the projected equation stable
    )
    slowest: float = 1e-6  # times the rate at which wells are reached. A slower mode is the chain's
    exhausted: float = 1e-11  # a smaller new direction shows that the disturbance has no more modes


KRYLOV = KrylovSettings()


class Fading(NamedTuple):
    """A disturbance at the time t, as `basis.T @ mixing @ exp(rates t)`."""

    rates: Array
    basis: Array  # (vectors, cells)
    mixing: Array  # (vectors, rates)
    doubts: Array  # the residual of each rate, beside itself. One with a large doubt is no eigenvalue


class Disturbances:
    """The fading of disturbances on the mesh of some `wells`, whose steady density is `p`."""

    def __init__(self, wells: WellReduction) -> None:
        operator = wells.operator
        assert isinstance(operator, FiniteVolumeOperator)
        self._wells, self.p = wells, wells.steady()
        self.even = np.abs(wells.parts).sum(1)  # in which a light well counts as much as a heavy one
        self._dt = 1 / operator.pace(self.even)
        self._step = operator.shifted_solver(operator.matrices(0.0)[0], self._dt)
        self._weights = np.abs(wells.volumes) / (self.even + KRYLOV.least_density * self.even.max())
        rates, masses, functions = wells.chain.modes()
        slow = np.abs(rates) * wells.settling_time(0 * self.p) < KRYLOV.slowest
        self._hops = rates[slow], masses[slow], functions[:, slow]

    def of(self, change: Array) -> Iterator[Fading]:
        """Yield ever better forms of the fading of a `change` in the density, which must add no mass."""
        hops, masses, _ = self._hops
        wells, sizes = self._wells, self._slow_sizes(change)
        basis, hessenberg = (
            np.zeros((KRYLOV.sizes[-1] + 1, len(change))),
            np.zeros((KRYLOV.sizes[-1] + 1,) * 2),
        )
        basis[0] = self._fast(change)
        basis[0] /= (length := self._norm(basis[0]) + TINY)
        for k in range(1, len(basis)):
            check_deadline()
            new = self._fast(self._step(wells.operator.mass @ basis[k - 1]))
            for _ in range(2):  # once is not enough in floating point
                hessenberg[:k, k - 1] += (overlaps := basis[:k] @ (self._weights * new))
                new -= overlaps @ basis[:k]
            hessenberg[k, k - 1] = left = self._norm(new)
            done = left < KRYLOV.exhausted or k >= len(change) - 2 - len(hops)
            if done or k in KRYLOV.sizes:
                factors, vectors = np.linalg.eig(hessenberg[:k, :k])
                rates = (1 - 1 / (factors + TINY)) / self._dt
                doubts = left * np.abs(vectors[-1]) / (np.abs(factors * (1 - factors)) + TINY)
                fading = rates.real < 0  # the scheme's ripples in the far tails may seem to grow
                mixing = vectors * np.linalg.solve(vectors, length * np.eye(k)[0])
                found = Fading(
                    np.r_[hops, rates[fading]],
                    np.vstack([wells.parts.T, basis[:k]]),
                    block_diag(masses.T * sizes, mixing[:, fading]),
                    np.r_[0 * hops.real, doubts[fading]],
                )
                yield from [found] * (1 + done)  # twice, to show that it will change no more
            if done:
                return
            basis[k] = new / left

    def _norm(self, change: Array) -> float:
        return float(np.sqrt(self._weights @ change**2))

    def _slow_sizes(self, change: Array) -> Array:
        wells, functions = self._wells, self._hops[2]
        return wells.first_pins(wells.operator.mass @ change) @ functions if functions.size else np.zeros(0)

    def _fast(self, change: Array) -> Array:
        """Return a change without its mass, and without its part in the slow modes."""
        change = change - self.p * (self._wells.volumes @ change)
        return change - self._wells.parts @ (self._slow_sizes(change) @ self._hops[1]).real
