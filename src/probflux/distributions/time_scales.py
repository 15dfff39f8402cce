"""What solvers return for the questions about time scales: modes, correlation functions and committors.

Each has a `distance` to another, in the sense of `tol`.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.interpolate import NdBSpline, make_interp_spline

from probflux.model.domain import Domain
from probflux.numerics.arrays import TINY, Array, Points, lattice
from probflux.numerics.pytrees import Pytree

LEAST_POWER = 1e-3  # of a spectrum's peak. Where it is lower, its relative error does not count
PROBES = 200  # times, and frequencies, at which two correlation functions are compared
PADDING = 4  # values that are repeated at each end of a periodic axis, so that a spline joins up


class Table(Pytree):
    """Functions, on the last axis of `values`, at the lattice of `lines`. Cubic splines lie between."""

    domain: Domain
    lines: tuple[Array, ...]
    values: Array

    def __call__(self, x: Points) -> Array:
        """Return the values at points. Beyond the lines, they are those at the nearest place on them."""
        coefficients, knots, inner = self.values, [], self.domain.wrap(x).copy()
        for i, line in enumerate(self.lines):
            count = PADDING * self.domain.periodic[i]
            turns, cells = np.divmod(np.arange(-count, len(line) + count), len(line))
            places = line[cells] + turns * (np.ptp(self.domain.bounds[i]) if count else 0)
            spline = make_interp_spline(places, coefficients.take(cells, i), axis=i)
            coefficients, inner[:, i] = np.moveaxis(spline.c, 0, i), np.clip(inner[:, i], *places[[0, -1]])
            knots.append(spline.t)
        return NdBSpline(tuple(knots), coefficients, 3)(inner)

    def covers(self, x: Points) -> Array:
        """Say which points lie in the domain, and no further than the lines' last spacing beyond them."""
        ends = np.array([2 * line[[0, -1]] - line[[1, -2]] for line in self.lines])
        return ((ends[:, 0] <= x) & (x <= ends[:, 1]) | self.domain.periodic).all(1) & self.domain.contains(x)


def parts(numbers: Array) -> Array:
    """Return complex numbers as real and imaginary parts on a last axis, as a file can hold them."""
    return np.stack([numbers.real, numbers.imag], -1)


class Modes(Pytree):
    """The slowest eigenvalues of the Fokker–Planck operator, and a table of their modes, in `parts`."""

    rates: Array
    table: Table

    @property
    def eigenvalues(self) -> Array:
        return self.rates @ [1, 1j]

    def distance(self, other: Self) -> float:
        """Return the largest relative change in an eigenvalue, or in its real part.

        Each is compared with the other's nearest, since those that fade equally fast have no order.
        """
        own, theirs = self.eigenvalues[:, None], other.eigenvalues
        nearest = np.abs(theirs / own - 1).min(1, initial=np.inf)
        count = min(len(own), len(theirs))
        return float(max(nearest.max(), np.abs(theirs.real[:count] / own.real[:count, 0] - 1).max()))


class ExponentialSum(Pytree):
    """The covariance of f(X₀) and g(Xₜ), as Σ aₖ exp(λₖ|t|).

    `later` and `earlier`, for t ≥ 0 and t < 0, hold the `parts` of the λₖ and then of the aₖ. `scale` is the
    product of the two standard deviations.
    """

    later: Array
    earlier: Array
    scale: float

    def at(self, t: Array) -> Array:
        sides = (np.exp(np.abs(t)[..., None] * rates) @ sizes for rates, sizes in self._terms)
        return np.where(t >= 0, *sides).real

    def spectrum(self, omega: Array) -> Array:
        sides = zip(self._terms, (1j, -1j), strict=True)
        return np.sum([1 / (i * omega[..., None] - rates) @ sizes for (rates, sizes), i in sides], 0)

    @property
    def integral(self) -> float:
        """The integral over positive times."""
        rates, sizes = self._terms[0]
        return float(-(sizes / rates).sum().real)

    def frequencies(self, count: int = PROBES) -> Array:
        """Return rising positive frequencies that span the spectrum where it counts, and hit its peaks."""
        rates = np.concatenate([own for own, _ in self._terms])
        span = np.geomspace(-rates.real.max() / 10, 30 * np.abs(rates).max(), count)
        omega = np.unique(np.abs(np.r_[span, rates.imag, rates.imag + rates.real, rates.imag - rates.real]))
        omega = omega[omega >= span[0]]
        power = np.abs(self.spectrum(omega))
        return omega[: np.flatnonzero(power >= LEAST_POWER * power.max())[-1] + 2]

    def distance(self, other: Self) -> float:
        """Return the largest change in C(t), its integral or the spectrum, each beside its own size."""
        omega = np.r_[0, self.frequencies()]
        t = np.r_[0, np.geomspace(0.1 / omega[-1], 10 / omega[1], PROBES)] * [[1], [-1]]
        power, floor = np.abs(self.spectrum(omega)), LEAST_POWER * np.abs(self.spectrum(omega)).max()
        changes = (
            np.abs(self.at(t) - other.at(t)).max() / self.scale,
            (np.abs(self.spectrum(omega) - other.spectrum(omega)) / power)[power >= floor].max(),
            abs(self.integral - other.integral) / max(abs(self.integral), floor),
        )
        return float(np.max(changes))

    @property
    def _terms(self) -> Sequence[Array]:
        return self.later @ [1, 1j], self.earlier @ [1, 1j]


class Committor(Pytree):
    """A transition's rate, the share of the time since last being in the source, and a `table`.

    That holds the committor, whether paths go there often enough for it to count, and the reactive current.
    """

    rate: float
    share: float
    table: Table

    def at(self, x: Points) -> Array:
        return np.clip(self.table(x)[:, 0], 0, 1)

    def distance(self, other: Self) -> float:
        """Return the larger of the rate's relative change, and the committor's wherever it counts."""
        x = lattice(self.table.lines)[self.table.values[..., 1].ravel() > 0]
        return float(max(abs(other.rate / (self.rate + TINY) - 1), np.abs(self.at(x) - other.at(x)).max()))
