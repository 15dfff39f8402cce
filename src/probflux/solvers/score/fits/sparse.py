"""The steady fit in many variables, where a dense network costs too much and no fixed proposal will do."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.special import softmax

from probflux.errors import ModelError
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.error_budget import WORST
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.selection import select_columns
from probflux.solvers.score.densities.annealing import annealed
from probflux.solvers.score.densities.mcmc import MCMCDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.densities.normalisation import by_importance
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.base import Network, SumNetwork, values
from probflux.solvers.score.networks.guard import GuardedNetwork
from probflux.solvers.score.networks.products import Monomial, Products, polynomial_terms
from probflux.solvers.score.networks.pursuit import Pursuit
from probflux.solvers.score.options import MANY


@dataclass(frozen=True)
class SparseSettings:
    """How a sparse network gains terms, and when it is worth annealing."""

    first_pairs: int = 2  # for each variable: the pairs with polynomial terms at first, enough for a chain
    curves: int = 2  # along the least Gaussian directions, for wells that involve all variables
    most_terms: int = 7000  # a Gauss-Newton step costs the cube of their number
    full_share: float = 0.9  # of `most_terms`, from which there is too little room to be worth a search
    points_per_parameter: int = 3  # in the batch that chooses terms, so that they don't fit its noise ...
    spare_chunks: int = 4  # ... and this many chunks more, for the candidates
    offered: int = 2048  # candidate terms at a time, which bounds the memory
    offers: int = 12  # at each growth, which bounds the time
    least_gain: float = 6.0  # a term must explain this many times as much as a random one would
    annealed_aims: float = 4  # annealing is not worth its cost if the fast error is over this many aims ...
    annealed_error: float = 0.2  # ... and over this
    error_per_fast: float = 2  # the whole error is then taken as this many times its fast part
    unchecked_wells: float = 1.0  # the least error while the weights of wells are unchecked
    reuse_thinning: float = 5  # annealed points serve again while one in this many is effective
    constant_divisor: float = 5  # the constant's standard error is brought under `tol` over this
    clusters: int = 2  # Gaussians in the mixture from which annealing starts. Each costs d² at every move
    cluster_points: int = 8 * CHUNK  # to which it is fitted
    cluster_steps: int = 12  # of EM, since a rough fit will do
    gap_points: int = 4 * CHUNK  # training points from it, so that u is sound where annealing starts


SPARSE = SparseSettings()


class SparseScoreFit(SteadyScoreFit):
    """A steady fit of a sum of products, validated and normalised by annealed importance sampling."""

    _points: tuple[Points, Array] | None = None  # from the last annealing, with their log-density

    def __init__(self, generator: Generator, rng: np.random.Generator, budget: Budget) -> None:
        if generator.domain.bounded or not generator.diffusion.additive:
            raise ModelError(
                f"from {MANY} variables on, there may be no bounds, and the noise may not depend on the state"
            )
        super().__init__(generator, False, rng, budget)
        if not self.chart.plain:
            raise ModelError(f"from {MANY} variables on, a density may not have a power-law tail")

    def fresh(self, rng: np.random.Generator) -> Network:
        z = self.training.z[: self.typical]
        terms = polynomial_terms(z, 1, SPARSE.first_pairs * z.shape[1])
        # These heights on the Hermite polynomials of degree 2 make a standard normal.
        heights = np.array([-(0.5**0.5) * (len(term) == 1 and term[0][1] == 2) for term in terms])
        products = Products.of(self.axes, terms, heights)
        return SumNetwork((products, Pursuit.along_independent_components(z, SPARSE.curves)))

    def grown(self, network: Network, first: bool, rng: np.random.Generator) -> Network:
        """Return the network with any new products that would lower the loss by more than chance does."""
        assert isinstance(network, SumNetwork) and isinstance(products := network.terms[0], Products)
        if first or len(products.heights) > SPARSE.full_share * SPARSE.most_terms:
            return network
        chunks = SPARSE.points_per_parameter * len(network.parameters) // CHUNK + SPARSE.spare_chunks
        loss = self.score_loss(self.importance(network), chunks * CHUNK, rng)
        known, residuals = loss.jacobian(network).rows(), loss.residuals(network)
        candidates = products.successors()
        new: list[Monomial] = []
        for start in rng.permutation(range(0, len(candidates), SPARSE.offered))[: SPARSE.offers]:
            terms = candidates[start : start + SPARSE.offered]
            offered = loss.jacobian(network, Products.of(self.axes, terms)).rows()
            room = min(len(terms), SPARSE.most_terms - len(products.heights) - len(new))
            new += [terms[k] for k in select_columns(known, offered, residuals, room, SPARSE.least_gain)]
        return SumNetwork((products.extended(new), *network.terms[1:]))

    def estimate_error(self, network: Network, aim: float) -> float:
        fast = self.error_indicator(network)
        if fast > max(SPARSE.annealed_aims * aim, SPARSE.annealed_error):
            return min(SPARSE.error_per_fast * fast, WORST)
        guarded, before = self.guard(network), self._points
        self._points = next(self._draws(guarded, self._rng))
        if self._points is not before:
            self._estimator.validate_at(*self._in_x(self._points))
        error = self._estimator.estimate_error(guarded)
        # No point lies on the barriers between wells that paths seldom leave, so their weights are unchecked.
        return error.total if error.crossing is None else max(error.total, SPARSE.unchecked_wells)

    def normalised(
        self, fit: NetworkFit, tol: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[MCMCDensity, float]:
        draws = self._draws(fit.network, rng)
        z, log_density = first = next(draws)
        log_constant, noise = by_importance(
            fit.logpdf, map(self._in_x, chain([first], draws)), tol / SPARSE.constant_divisor, budget.on_time
        )
        fit = replace(fit, log_constant=np.asarray(log_constant))
        return MCMCDensity.of(fit, self.clusters, z, values(fit.network, z) - log_density, rng), noise

    def guard(self, network: Network) -> GuardedNetwork:
        """Return the network guarded with no ceiling, since in many variables peaks lie far from all points.

        A false peak is not missed, because annealing would find it.
        """
        return GuardedNetwork.unbounded(network, self.region, values(network, self.training.z[:CHUNK]).max())

    def _draws(self, network: GuardedNetwork, rng: np.random.Generator) -> Iterator[tuple[Points, Array]]:
        """Yield annealed points z, with their log-proposal.

        Annealing is costly, so the last points come first if their weights are still even enough.
        """
        if self._points is not None:
            weights = softmax(values(network, self._points[0]) - self._points[1])
            if weights @ weights * len(weights) < SPARSE.reuse_thinning:
                yield self._points
        yield from annealed(network, self.clusters, rng)

    def _in_x(self, points: tuple[Points, Array]) -> tuple[Points, Array]:
        """Return points z and their log-density in the user's variables, which here are also the chart's."""
        return self.frame.from_frame(points[0]), points[1] - self.chart.log_volume(self.frame)

    def _clusters(self, z: Points, rng: np.random.Generator) -> GaussianMixture:
        points = rng.permutation(z)[: SPARSE.cluster_points]
        return GaussianMixture.fit(points, SPARSE.clusters, rng, steps=SPARSE.cluster_steps)

    def _gaps(self) -> Array:
        return self.clusters.draw(SPARSE.gap_points, self._rng)
