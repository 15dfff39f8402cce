"""What solvers return for the questions about time scales: modes, correlation functions and committors.

Each has a `distance` to another, in the sense of `tol`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.interpolate import BSpline, NdBSpline, make_interp_spline
from scipy.special import expit, softmax

from probflux.model.domain import Domain
from probflux.numerics.arrays import TINY, AnyArray, Array, Points, lattice, namespace
from probflux.numerics.frame import Frame
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.pytrees import Pytree

LEAST_POWER = 1e-3  # of a spectrum's peak. Where it is lower, its relative error does not count
PROBES = 200  # times, and frequencies, at which two correlation functions are compared
LONGEST = 1e250  # stands for an infinite time, which would turn a complex exponential into NaN
PADDING = 4  # values that are repeated at each end of a periodic axis, so that a spline joins up
COMPONENTS = 16  # of a `MixtureField`: enough for a bent channel or a cycle
DRAWN_SDS, DRAWN_POINTS = 3.5, 81  # how far its projection reaches, and the points on each axis of that
LEAST_DRAWN = 3e-3  # of the peak of the transitions' density, within which they are drawn
COVERED_SDS = 10  # beyond the typical distance of its points, up to which a fitted committor is given
SUBSAMPLES = 4  # of a sampled covariance's spacing, between which it is straight when it is transformed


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


class MixtureField(Pytree):
    """Rough functions in many variables: each component of a density, times a linear function of its own.

    `coefficients` has shape (components, 1 + d, functions), and multiplies 1 and the offset from the mean.
    """

    domain: Domain
    mixture: GaussianMixture
    coefficients: Array

    @classmethod
    def fit(cls, domain: Domain, x: Points, values: Array, rng: np.random.Generator) -> Self:
        """Return the density of the points `x`, times the mean of their `values` at each place."""
        mixture, scale = GaussianMixture.fit(x, COMPONENTS, rng), np.r_[1, x.std(0)]
        coefficients = []
        for mean, shares in zip(mixture.means, softmax(mixture.log_components(x), 1).T, strict=True):
            design = np.column_stack([np.ones(len(x)), x - mean]) / scale
            weighted = design.T * shares
            coefficients.append(np.linalg.lstsq(weighted @ design, weighted @ values)[0] / scale[:, None])
        return cls(domain, mixture, np.array(coefficients))

    def __call__(self, x: Points) -> Array:
        x = self.domain.wrap(x)
        heights, slopes = np.exp(self.mixture.log_components(x)), self.coefficients[:, 1:]
        levels = self.coefficients[:, 0] - np.einsum("ki,kif->kf", self.mixture.means, slopes)
        return heights @ levels + np.einsum("nk,ni,kif->nf", heights, x, slopes, optimize=True)

    def covers(self, x: Points) -> Array:
        return self.domain.contains(self.domain.wrap(x))

    def projected(self) -> Table:
        """Return the functions of the first two variables alone, with the others integrated out."""
        mixture, domain = self.mixture.marginal([0, 1]), self.domain.part([0, 1])
        regression = np.linalg.solve(mixture.covariances, self.mixture.covariances[:, :2])
        coefficients = np.concatenate([self.coefficients[:, :1], regression @ self.coefficients[:, 1:]], 1)
        reach = DRAWN_SDS * np.sqrt(np.diagonal(mixture.covariances, 0, 1, 2))
        ends = np.clip([(mixture.means - reach).min(0), (mixture.means + reach).max(0)], *domain.bounds.T)
        lines = tuple(np.linspace(ends[0], ends[1], DRAWN_POINTS + 2)[1:-1].T)
        values = MixtureField(domain, mixture, coefficients)(lattice(lines))
        return Table(domain, lines, values.reshape(DRAWN_POINTS, DRAWN_POINTS, -1))


def slowest_first(rates: Array, alike: float) -> Array:
    """Return the indices of rates, slowest first. Of those that fade `alike`, the least frequency leads."""
    order = np.argsort(-rates.real)
    groups = np.r_[0, np.diff(np.log(-rates.real[order])) > alike].cumsum()
    return order[np.lexsort((-np.sign(rates.imag[order]), np.abs(rates.imag[order]), groups))]


def eigenvalue_distance(own: Array, theirs: Array) -> float:
    """Return the largest relative change in one of the `own` eigenvalues, or in its real part.

    Each is compared with the nearest of `theirs`, since those that fade equally fast have no order.
    """
    nearest = np.abs(theirs / own[:, None] - 1).min(1, initial=np.inf)
    count = min(len(own), len(theirs))
    return float(max(nearest.max(), np.abs(theirs.real[:count] / own.real[:count] - 1).max()))


def parts(numbers: Array) -> Array:
    """Return complex numbers as real and imaginary parts on a last axis, as a file can hold them."""
    return np.stack([numbers.real, numbers.imag], -1)


class Modes(Pytree):
    """The slowest eigenvalues of the Fokker–Planck operator, and a table of their modes, in `parts`."""

    rates: Array
    table: Table | MixtureField

    @property
    def eigenvalues(self) -> Array:
        return self.rates @ [1, 1j]

    def distance(self, other: Self) -> float:
        return eigenvalue_distance(self.eigenvalues, other.eigenvalues)


class Covariance(Pytree):
    """The covariance C of f(X₀) and g(Xₜ). `scale` is the product of their standard deviations."""

    scale: float = field(kw_only=True)

    @abstractmethod
    def at(self, t: Array) -> Array: ...

    @abstractmethod
    def spectrum(self, omega: Array) -> Array: ...

    @property
    @abstractmethod
    def integral(self) -> float:
        """The integral over positive times."""

    @abstractmethod
    def band(self, count: int) -> Array:
        """Return about `count` rising positive frequencies that span the spectrum, and hit its peaks."""

    def frequencies(self, count: int = PROBES) -> Array:
        """Return the `band`, up to where the spectrum counts."""
        power = np.abs(self.spectrum(omega := self.band(count)))
        return omega[: np.flatnonzero(power >= LEAST_POWER * power.max())[-1] + 2]

    def distance(self, other: "Covariance") -> float:
        """Return the largest change in C(t), its integral or the spectrum, each beside its own size."""
        omega = np.r_[0, self.frequencies()]
        t = np.r_[0, np.geomspace(0.1 / omega[-1], 10 / omega[1], PROBES)] * [[1], [-1]]
        power = np.abs(own := self.spectrum(omega))
        floor = LEAST_POWER * power.max()
        changes = (
            np.abs(self.at(t) - other.at(t)).max() / self.scale,
            (np.abs(own - other.spectrum(omega)) / power)[power >= floor].max(),
            abs(self.integral - other.integral) / max(abs(self.integral), floor),
        )
        return float(np.max(changes))


class ExponentialSum(Covariance):
    """A covariance as Σ aₖ exp(λₖ|t|).

    `later` and `earlier`, for t ≥ 0 and t < 0, hold the `parts` of the λₖ and then of the aₖ.
    """

    later: Array
    earlier: Array

    def at(self, t: Array) -> Array:
        span = np.minimum(np.abs(t), LONGEST)[..., None]
        return np.where(t >= 0, *(np.exp(span * rates) @ sizes for rates, sizes in self._terms)).real

    def spectrum(self, omega: Array) -> Array:
        sides = zip(self._terms, (1j, -1j), strict=True)
        return np.sum([1 / (i * omega[..., None] - rates) @ sizes for (rates, sizes), i in sides], 0)

    @property
    def integral(self) -> float:
        rates, sizes = self._terms[0]
        return float(-(sizes / rates).sum().real)

    def band(self, count: int) -> Array:
        rates = np.concatenate([own for own, _ in self._terms])
        span = np.geomspace(-rates.real.max() / 10, 30 * np.abs(rates).max(), count)
        omega = np.unique(np.abs(np.r_[span, rates.imag, rates.imag + rates.real, rates.imag - rates.real]))
        return omega[omega >= span[0]]

    @property
    def _terms(self) -> Sequence[Array]:
        return self.later @ [1, 1j], self.earlier @ [1, 1j]


class SampledCovariance(Covariance):
    """A covariance at times `spacing` apart, with cubic splines between. It is 0 after the last.

    `values` has a row for the times from 0 up, and one for those from 0 down.
    """

    spacing: float
    values: Array

    def at(self, t: Array) -> Array:
        sides = self._spline(np.minimum(np.abs(t) / self.spacing, self.values.shape[1] - 1))
        return np.where(t >= 0, *sides)

    def spectrum(self, omega: Array) -> Array:
        # The transform of straight pieces is that of their ends, times that of one triangle.
        step, (later, earlier) = self.spacing / SUBSAMPLES, self._dense
        turn = np.exp(-1j * omega * step)
        sums = polyval(turn, later) + polyval(turn.conj(), earlier) - later[0]
        return sums * step * np.sinc(omega * step / (2 * np.pi)) ** 2

    @property
    def integral(self) -> float:
        return float(np.trapezoid(self._dense[0]) * self.spacing / SUBSAMPLES)

    def band(self, count: int) -> Array:
        size = self.values.shape[1]
        power = np.abs(np.fft.rfft(np.r_[self.values[0], np.zeros(2 * size), self.values[1, :0:-1]]))
        peak = np.pi * max(int(power.argmax()), 1) / (2 * size)
        return np.union1d(np.geomspace(1 / size, 2 * np.pi, count), peak) / self.spacing

    @cached_property
    def _spline(self) -> BSpline:
        return make_interp_spline(np.arange(self.values.shape[1]), self.values, axis=1)

    @cached_property
    def _dense(self) -> Array:
        return self._spline(np.arange(SUBSAMPLES * (self.values.shape[1] - 1) + 1) / SUBSAMPLES)


class Committor(Pytree):
    """A transition's rate, the share of the time since last being in the source, and a `table`.

    That holds the committor, whether paths go there often enough for it to count, and the reactive current.
    """

    rate: float
    share: float
    table: Table

    def at(self, x: Points) -> Array:
        """Return the committor, or NaN beyond the solved range."""
        return np.where(self.table.covers(x), np.clip(self.table(x)[:, 0], 0, 1), np.nan)

    def distance(self, other: Self) -> float:
        """Return the larger of the rate's relative change, and the committor's wherever it counts."""
        x = lattice(self.table.lines)[self.table.values[..., 1].ravel() > 0]
        mine, theirs = (np.clip(own.table(x)[:, 0], 0, 1) for own in (self, other))
        return float(max(abs(other.rate / (self.rate + TINY) - 1), np.abs(mine - theirs).max(initial=0)))


class CommittorNetwork(Pytree):
    """The logit of a committor: a linear function plus a perceptron of the `embedded` point in a `frame`."""

    frame: Frame
    slope: Array
    layers: tuple[tuple[Array, Array], ...]  # the weights and biases of each

    def logits(self, z: AnyArray) -> AnyArray:
        """Return the logit at points of the frame, on NumPy or JAX arrays."""
        hidden = z
        for weights, biases in self.layers[:-1]:
            hidden = namespace(z).tanh(hidden @ weights + biases)
        return z @ self.slope + (hidden @ self.layers[-1][0] + self.layers[-1][1])[..., 0]

    def __call__(self, domain: Domain, x: Points) -> Array:
        """Return the committor, or NaN far from all the points that it was fitted to."""
        z = self.frame.to_frame(domain.embedded(x))
        near = np.linalg.norm(z, axis=1) < np.sqrt(z.shape[1]) + COVERED_SDS
        return np.where(near, expit(self.logits(z)), np.nan)


class FittedCommittor(Pytree):
    """A transition in many variables. The `table` is the density of the paths that are on their way.

    Its functions are the committor, 1, and the mean velocity times the probability of being on the way.
    """

    rate: float
    share: float
    table: MixtureField
    network: CommittorNetwork

    def at(self, x: Points) -> Array:
        """Return the committor, or NaN beyond the solved range. The caller knows it within both regions."""
        return np.where(self.table.covers(x), self.network(self.table.domain, x), np.nan)

    def projected(self) -> Committor:
        """Return the transition as it is seen in the first two variables, with the committor's mean."""
        table = self.table.projected()
        weighted, density, *current = np.moveaxis(table.values, -1, 0)
        values = [weighted / (density + TINY), density > LEAST_DRAWN * density.max(), *current[:2]]
        return Committor(self.rate, self.share, replace(table, values=np.stack(values, -1)))
