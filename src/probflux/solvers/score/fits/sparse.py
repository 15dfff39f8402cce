"""A steady state in many dimensions: a sparse network, and annealing in place of a proposal."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.special import softmax

from probflux.errors import ModelError
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.selection import select_columns
from probflux.solvers.meshfree.training import Candidate
from probflux.solvers.score.densities.annealing import annealed
from probflux.solvers.score.densities.mcmc import MCMCDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.densities.normalisation import by_importance
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.base import Network, SumNetwork, values
from probflux.solvers.score.networks.guard import GuardedNetwork
from probflux.solvers.score.networks.products import Monomial, Products, polynomial_terms
from probflux.solvers.score.networks.pursuit import Pursuit

MANY = 31  # variables
MOST_TERMS = 7000
OFFERED = 2048  # terms at a time
CURVES = 2  # along the least Gaussian directions, for wells that involve all variables


class SparseScoreFit(SteadyScoreFit):
    _points: tuple[Array, Array] | None = None  # from the last annealing, with their log-density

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
        terms = polynomial_terms(z, 1, 2 * z.shape[1])
        heights = [-(0.5**0.5) * (len(term) == 1 and term[0][1] == 2) for term in terms]  # a standard normal
        return SumNetwork(
            (Products.of(self.axes, terms, heights), Pursuit.along_independent_components(z, CURVES))
        )

    def grown(self, network: Network, first: bool, rng: np.random.Generator) -> Network:
        """Add the products that would lower the loss by more than chance does."""
        assert isinstance(network, SumNetwork) and isinstance(products := network.terms[0], Products)
        if first or len(products.heights) > 0.9 * MOST_TERMS:
            return network
        loss = self.score_loss(
            self.importance(network), (3 * len(network.parameters) // CHUNK + 4) * CHUNK, rng
        )
        known, residuals = loss.jacobian(network).rows(), loss.residuals(network)
        candidates, new = products.successors(), list[Monomial]()
        for start in rng.permutation(range(0, len(candidates), OFFERED))[:12]:
            terms = candidates[start : start + OFFERED]
            offered = loss.jacobian(network, Products.of(self.axes, terms)).rows()
            room = min(len(terms), MOST_TERMS - len(products.heights) - len(new))
            new += [terms[k] for k in select_columns(known, offered, residuals, room, least=6.0)]
        return SumNetwork((products.extended(new), *network.terms[1:]))

    def estimate_error(self, network: Network, aim: float) -> Candidate:
        if (fast := self.error_indicator(network)) > max(4 * aim, 0.2):  # too far off to be worth annealing
            return Candidate(network, min(2 * fast, 2.0))
        guarded, before = self.guard(network), self._points
        self._points = next(self._draws(guarded, self._rng))
        if self._points is not before:
            self._estimator.judge_at(*self._in_x(self._points))
        error = self._estimator.estimate_error(guarded)
        # No point lies on the barriers between wells that paths seldom leave, so their weights are unchecked.
        return Candidate(network, error.total if error.crossing is None else max(error.total, 1.0))

    def normalised(
        self, fit: NetworkFit, tol: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[MCMCDensity, float]:
        z, log_density = first = next(draws := self._draws(fit.network, rng))
        log_constant, noise = by_importance(
            fit.logpdf, map(self._in_x, chain([first], draws)), tol / 5, budget.on_time
        )
        fit = replace(fit, log_constant=np.asarray(log_constant))
        return MCMCDensity.of(fit, self.clusters, z, values(fit.network, z) - log_density, rng), noise

    def guard(self, network: Network) -> GuardedNetwork:
        """With no ceiling, since the peaks lie far from all points. Annealing would find a false one."""
        return GuardedNetwork.unbounded(network, self.region, values(network, self.training.z[:CHUNK]).max())

    def _draws(self, network: GuardedNetwork, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Annealing is costly, so the last points serve again while their weights stay even enough."""
        if self._points is not None:
            weights = softmax(values(network, self._points[0]) - self._points[1])
            if weights @ weights * len(weights) < 5:
                yield self._points
        yield from annealed(network, self.clusters, rng)

    def _in_x(self, points: tuple[Array, Array]) -> tuple[Array, Array]:
        return self.frame.from_frame(points[0]), points[1] - self.chart.log_volume(self.frame)

    def _clusters(self, z: Array, rng: np.random.Generator) -> GaussianMixture:
        return GaussianMixture.fit(rng.permutation(z)[: 8 * CHUNK], 2, rng, steps=12)

    def _gaps(self) -> Array:
        """The rough density's points, at which annealing starts."""
        return self.clusters.draw(4 * CHUNK, self._rng)
