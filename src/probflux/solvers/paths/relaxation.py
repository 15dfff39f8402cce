"""The slowest eigenvalues in many variables, from the lagged covariances C(t) of many functions of the state.

They solve C(t + h) v = exp(λh) C(t) v. With t = 0 this is extended dynamic mode decomposition, whose bias
comes from all the modes that the functions can't hold. Those fade as t grows, so the change with t shows it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from probflux.distributions.time_scales import MixtureField, Modes, eigenvalue_distance, parts, slowest_first
from probflux.errors import NotConverged
from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.error_budget import WORST
from probflux.numerics.frame import Frame
from probflux.numerics.mixture import GaussianMixture, monomials
from probflux.problems import RelaxationProblem
from probflux.simulation.stationary_paths import Swarm
from probflux.solvers.paths.series import Estimator, Reading, estimate, series_of, steady_paths
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class BasisSettings:
    """Which functions are followed, and at which lags."""

    most_curved: int = 10  # variables, up to which the functions include quadratics and pieces of planes
    components: int = 8  # of a mixture, whose shares tell wells and the parts of a cycle apart
    pilot_snapshots: int = 128  # of one block, from which the slowest combinations of them are chosen
    sample_stride: int = 8  # of those are kept, to which the mixture and the modes are fitted
    spare: int = 10  # combinations beyond the modes that are asked for
    most_turn: float = 0.5  # in radians or e-folds, for the modes between two snapshots. More might alias
    faded: float = 0.6  # the last mode's correlation at the lag for which the combinations are chosen
    longest_lag: int = 32  # for that choice, in snapshots
    most_widenings: int = 4  # of the snapshots' spacing, by a factor of 2
    lags: tuple[float, ...] = (0.5, 1, 2, 3, 4.5, 7)  # the times t, in units of that lag
    least_variance: float = 1e-5  # of a combination, beside the largest: single precision holds no less
    noises: float = 10  # a combination counts while its correlation is this far above the noise
    longest_mixing: float = 200  # times the slowest mode's time scale. Paths take 10 to 50 if none is missed
    alike: float = 0.02  # real parts this near, as a share of themselves, are ordered by their frequency


BASIS = BasisSettings()


class Spectrum(NamedTuple):
    """Eigenvalues, of which `count` are asked for, and the combinations that are their modes over p."""

    rates: Array
    vectors: Array
    count: int  # type: ignore[assignment]

    def distance(self, other: Self) -> float:
        if min(len(self.rates), len(other.rates)) < self.count:
            return WORST
        return eigenvalue_distance(self.rates[: self.count], other.rates)


def solve(problem: RelaxationProblem, context: Context) -> Solution:
    """Return the slowest eigenvalues, and a rough picture of their modes."""
    swarm, mixing_time = steady_paths(problem.generator, context)
    basis = SlowBasis(swarm, problem.count, context.rng)
    solution = estimate(basis, swarm, context)
    rates, vectors, count = solution.value
    if len(rates) < count:
        raise NotConverged("the slowest modes could not be told apart. Ask for fewer, or allow more time")
    if -rates[0].real * mixing_time > BASIS.longest_mixing:
        raise NotConverged(
            f"paths took a time of {mixing_time:.3g} to mix, so there is a slower mode than can be seen in "
            "them. It may be that of a well which holds little mass: use transition for its rate"
        )
    ratios = basis.features(basis.sample)[:, 1 : 1 + len(vectors)]
    ratios = (ratios - ratios.mean(0)) @ vectors[:, :count]
    peaks = ratios[np.abs(ratios).argmax(0), np.arange(count)]  # a mode's size and phase are free
    ratios = parts(ratios * np.abs(peaks) / peaks / np.abs(ratios).mean(0)).reshape(len(ratios), -1)
    table = MixtureField.fit(problem.generator.domain, basis.sample, ratios, context.rng)
    return replace(solution, value=Modes(parts(rates[:count]), table))


class SlowBasis(Estimator):
    """The combinations of some functions that best predict the future, and those that are best predicted."""

    standard_errors = 3  # noise pushes near eigenvalues apart, alike in both halves of the paths

    def __init__(self, swarm: Swarm, count: int, rng: np.random.Generator) -> None:
        self._domain, self._count = swarm.generator.domain, count
        x = self._domain.embedded(swarm.x)
        self._frame = Frame.whiten(x)
        self._mixture = GaussianMixture.fit(self._frame.to_frame(x), BASIS.components, rng)
        for steps in (2**k for k in range(BASIS.most_widenings + 1)):
            pilot = series_of(
                Swarm(swarm.generator, swarm.x, swarm.dt, steps), 0, BASIS.pilot_snapshots, np.asarray, rng
            )
            lag, pace = self._choose(np.array([self._functions(x) for x in pilot], np.float32))
            if lag < BASIS.longest_lag // 4 or 2 * pace > BASIS.most_turn:
                break
        self.sample = pilot[:: BASIS.sample_stride].reshape(-1, swarm.generator.dim).astype(float)
        self.spacing, self._lags = steps * swarm.dt, np.unique(np.multiply(BASIS.lags, lag).astype(int))
        self.length = 4 * self._lags[-1] + BASIS.pilot_snapshots

    def features(self, x: Points) -> Array:
        """Return 1, the earlier combinations, 1 again, and the later ones."""
        return self._functions(x) @ self._combinations

    def products(self, series: Array) -> Array:
        count = len(series) - self._lags[-1] - 1  # the same starts for all, so that their noise cancels
        earlier, later = (np.ascontiguousarray(part) for part in np.split(series, 2, 2))
        sums = [
            (earlier[:count].mT @ later[t : t + count]).sum(0, float)
            for lag in self._lags
            for t in (lag, lag + 1)
        ]
        return np.reshape(sums, (len(self._lags), 2, *sums[0].shape)) / (count * series.shape[1])

    def readings(self, products: Array, noise: Array) -> list[Reading]:
        reads = []
        for level, (own, own_noise) in enumerate(zip(products[:, 0], noise[:, 0], strict=True)):
            sizes = np.linalg.svd(_centred(own), compute_uv=False)
            rank = max(np.sum(sizes > BASIS.noises * own_noise[1:, 1:].std()), self._count)
            reads.append(partial(self._read, level=level, rank=rank))
        # The lag before may be too near to show the whole bias, so it is compared with one half as long.
        halves = np.searchsorted(self._lags, self._lags / 2, "right") - 1
        return [
            Reading(read, {"modes": (reads[half], 1.0)})
            for read, half in zip(reads[1:], halves[1:], strict=True)
        ]

    def _read(self, products: Array, level: int, rank: int) -> Spectrum:
        now, next_ = map(_centred, products[level])
        left, sizes, right = np.linalg.svd(now)
        left, right = left[:, :rank], right[:rank].T
        factors, vectors = np.linalg.eig((left.T @ next_ @ right / sizes[:rank]).T)
        rates = np.log(factors.astype(complex)) / self.spacing
        order = np.flatnonzero(rates.real < 0)
        order = order[slowest_first(rates[order], BASIS.alike)] if len(order) else order
        return Spectrum(rates[order], left @ vectors[:, order], self._count)

    def _functions(self, x: Points) -> Array:
        z = self._frame.to_frame(self._domain.embedded(x))
        shares = softmax(self._mixture.log_components(z), 1).astype(np.float32)
        z = z.astype(np.float32)
        if z.shape[1] > BASIS.most_curved:
            return np.hstack([np.ones_like(z[:, :1]), z, z * z, shares])
        return np.hstack([monomials(z), shares, (shares[:, :, None] * z[:, None]).reshape(len(z), -1)])

    def _choose(self, series: Array) -> tuple[int, float]:
        """Choose the combinations. Return the lag for that, and the most that a slow mode changes in one."""
        mean = series.mean((0, 1), float)
        series = series - mean.astype(np.float32)

        def covariance(lag: int) -> Array:
            return (series[: len(series) - lag].mT @ series[lag:]).mean(0, float) / series.shape[1]

        variances, axes = np.linalg.eigh(covariance(0))
        kept = variances > BASIS.least_variance * variances[-1]
        whitening, lag = axes[:, kept] / np.sqrt(variances[kept]), 1
        while True:
            lag *= 2
            left, sizes, right = np.linalg.svd(whitening.T @ covariance(lag) @ whitening)
            if sizes[min(self._count, len(sizes)) - 1] < BASIS.faded or lag >= BASIS.longest_lag:
                break
        size, one = self._count + BASIS.spare, np.eye(len(mean))[:, :1]
        earlier, later = whitening @ left[:, :size], whitening @ right[:size].T
        self._combinations = np.hstack([own for c in (earlier, later) for own in (one, c - one * (mean @ c))])
        self._combinations = self._combinations.astype(np.float32)
        factors = np.linalg.eigvals(earlier.T @ covariance(1) @ earlier).astype(complex)
        slowest = factors[np.argsort(-np.abs(factors))[: self._count + 1]]
        return lag, float(np.abs(np.log(slowest + TINY)).max())


def _centred(products: Array) -> Array:
    """Return covariances from the products of functions whose first is 1."""
    return products[1:, 1:] - np.outer(products[1:, 0], products[0, 1:])
