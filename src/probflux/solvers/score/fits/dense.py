"""A steady state in few dimensions: a dense network, and importance sampling from a fitted proposal."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from probflux.numerics.arrays import Array
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.training import Candidate
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.densities.importance import ScoreDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.densities.normalisation import by_importance
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork, polynomials
from probflux.solvers.score.networks.base import Network, SumNetwork

POINTS = 32 * CHUNK  # at which slow modes are sought
ROUGH = 0.02  # an aim for which half as many will do


class DenseScoreFit(SteadyScoreFit):
    _drawn = _focused = False

    @cached_property
    def proposal(self) -> Proposal:
        return Proposal.fit(*self.visits, self._rng)

    def fresh(self, rng: np.random.Generator) -> Network:
        z = self.training.z
        return AdaptiveNetwork.standard_normal(z, self.axes, rng, *polynomials(z, self.axes))

    def estimate_error(self, network: Network, aim: float) -> Candidate:
        """If slow modes alone keep a network from `aim`, take their error off and judge it again."""
        estimator = self._estimator
        if self.warm and not self._drawn:
            # Fewer points only raise the estimate's noise, which counts as error. Rare crossings need all.
            estimator.judge_at(*self.proposal.draw(POINTS // 4, self._rng))
            if (
                error := estimator.estimate_error(self.guard(network))
            ).total <= aim and error.crossing is None:
                return Candidate(network, error.total)
        if not self._drawn:
            estimator.judge_at(*self.proposal.draw(POINTS // (2 if aim > ROUGH else 1), self._rng))
        self._drawn, best, error, heights = True, network, estimator.estimate_error(self.guard(network)), 0.0
        if error.crossing is not None and error.slow <= 3 and not self._focused:
            self._focus(error.crossing)
            error = estimator.estimate_error(self.guard(network))
        for _ in range(4):
            if error.total <= aim or error.fast > aim or error.corrected < error.slow / 2:
                break
            heights = heights + error.correction.heights
            corrected = SumNetwork((network, replace(error.correction, heights=heights)))
            left = estimator.estimate_error(self.guard(corrected))
            if left.total >= error.total:
                break
            best, error = corrected, left
        return Candidate(best, error.total)

    def normalised(
        self, fit: NetworkFit, tol: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[ScoreDensity, float]:
        log_constant, noise = by_importance(fit.logpdf, self.proposal.draws(rng), tol / 8, budget.on_time)
        return ScoreDensity(replace(fit, log_constant=np.asarray(log_constant)), self.proposal), noise

    def _focus(self, crossing: Array) -> None:
        """Once, move most of the judging to where paths cross between wells, and train there too."""
        rng, self._focused = self._rng, True
        barriers = self.proposal.refitted(self._estimator.barrier_points(crossing, 4 * CHUNK), rng)
        self._estimator.judge_at(*self.proposal.blended(barriers, 0.6).draw(3 * POINTS, rng))
        z = self.frame.to_frame(self.chart.embed(self.chart.box.fold(barriers.draw(8 * CHUNK, rng)[0])))
        self.training = Collocation.join(
            [self.training, Collocation.at(self.operator, z, self.region.gauge(z) <= 1)]
        )

    def _clusters(self, z: Array, rng: np.random.Generator) -> GaussianMixture:
        count = max(12, 48 // max(2, len(self.chart.warps)))
        return GaussianMixture.fit(self.thickened(rng.choice(z, 4 * CHUNK), rng), count, rng)

    def _gaps(self) -> Array:
        chart, frame = self.chart, self.frame
        z = frame.to_frame(chart.embed(self.proposal.draw(8 * CHUNK, self._rng)[0]))
        z /= np.maximum(self.region.gauge(z), 1)[:, None]
        return frame.to_frame(chart.embed(chart.box.fold(chart.project(frame.from_frame(z)))))
