"""The steady fit in up to 30 variables, where one proposal can cover the whole density."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.densities.importance import ScoreDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.densities.normalisation import by_importance
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork, polynomials
from probflux.solvers.score.networks.base import Network, compile_ahead


@dataclass(frozen=True)
class DenseSettings:
    """The sizes of a dense fit's samples."""

    validation_points: int = 32 * CHUNK  # at which slow modes are sought. Their noise counts as error
    rough_aim: float = 0.02  # for a larger aim than this, ...
    rough_points: int = 16 * CHUNK  # ... fewer will do
    first_points: int = 8 * CHUNK  # are tried first, after a warm start or if there is only one well
    doubtful_aims: float = 2  # and all only if their error is over the aim by less than this factor
    focused_points: int = 96 * CHUNK  # if paths seldom cross between wells, whose weights rest on few points
    barrier_share: float = 0.6  # of those, on the barriers
    barrier_sample: int = 4 * CHUNK  # points to which the barriers' proposal is fitted
    barrier_training: int = 8 * CHUNK  # training points that are added on the barriers
    barrier_weight: float = (
        0.3  # the least importance of those, whose low density does not make them harmless
    )
    most_focused_error: float = 3  # with a larger slow error, the fit is too wrong to show the barriers
    constant_divisor: float = 8  # the constant's standard error is brought under `tol` over this
    cluster_points: int = 4 * CHUNK  # to which the rough mixture is fitted
    cluster_budget: int = 48  # its components × variables, since each component costs more in more variables
    fewest_clusters: int = 12  # so that separate wells still get components of their own
    gap_points: int = 8 * CHUNK  # training points from the proposal, which reach where no path went


DENSE = DenseSettings()


class DenseScoreFit(SteadyScoreFit):
    """A steady fit of the default network, which is validated and normalised by importance sampling."""

    _drawn = False  # whether the estimator has its full set of points
    _on_barriers = slice(0)  # the training points that were added there

    @staticmethod
    def prepare(generator: Generator) -> None:
        """Start compiling for the default network, whose shape is known before any path is simulated."""
        rng, dim = np.random.default_rng(0), generator.dim + generator.domain.periodic.sum()
        z, axes = rng.standard_normal((CHUNK, dim)), np.eye(dim)
        network = AdaptiveNetwork.standard_normal(z, axes, rng, *polynomials(z, axes))
        compile_ahead(network, dim, generator.diffusion.additive and not generator.domain.bounded)

    @cached_property
    def proposal(self) -> Proposal:
        """A law of y that covers the simulated points. It serves the error, the constant and the result."""
        return Proposal.fit(*self.visits, self._rng)

    def fresh(self, rng: np.random.Generator) -> Network:
        z = self.training.z
        return AdaptiveNetwork.standard_normal(z, self.axes, rng, *polynomials(z, self.axes))

    def importance(self, network: Network) -> Array:
        importance = super().importance(network)
        importance[self._on_barriers] += DENSE.barrier_weight * self.training.usable[self._on_barriers]
        return importance

    def estimate_error(self, network: Network, aim: float) -> float:
        estimator, guarded = self._estimator, self.guard(network)
        if not self._drawn and (self.warm or len(self.cloud.wells) < 2):
            # Fewer points only raise the estimate's noise, which counts as error. Rare crossings need all.
            estimator.validate_at(*self.proposal.draw(DENSE.first_points, self._rng))
            error = estimator.estimate_error(guarded)
            if error.crossing is None and not aim < error.total < DENSE.doubtful_aims * aim:
                return error.total
        if not self._drawn:
            count = DENSE.rough_points if aim > DENSE.rough_aim else DENSE.validation_points
            estimator.validate_at(*self.proposal.draw(count, self._rng))
            self._drawn = True
        error = estimator.estimate_error(guarded)
        if error.crossing is not None and error.slow <= DENSE.most_focused_error and not self.rarely_crosses:
            self._focus(error.crossing)
            error = estimator.estimate_error(guarded)
        return error.total

    def normalised(
        self, fit: NetworkFit, tol: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[ScoreDensity, float]:
        precision = tol / DENSE.constant_divisor
        log_constant, noise = by_importance(fit.logpdf, self.proposal.draws(rng), precision, budget.on_time)
        return ScoreDensity(replace(fit, log_constant=np.asarray(log_constant)), self.proposal), noise

    def _focus(self, crossing: Array) -> None:
        """Move most of the validation points to where paths cross between wells, and train there too."""
        rng = self._rng
        self.rarely_crosses = True
        barriers = self.proposal.refitted(self._estimator.barrier_points(crossing, DENSE.barrier_sample), rng)
        blend = self.proposal.blended(barriers, DENSE.barrier_share)
        self._estimator.validate_at(*blend.draw(DENSE.focused_points, rng))
        y = self.chart.box.fold(barriers.draw(DENSE.barrier_training, rng)[0])
        z = self.frame.to_frame(self.chart.embed(y))
        self._on_barriers = slice(len(self.training.z), None)
        added = Collocation.at(self.operator, z, self.region.gauge(z) <= 1)
        self.training = Collocation.join([self.training, added])

    def _clusters(self, z: Points, rng: np.random.Generator) -> GaussianMixture:
        count = max(DENSE.fewest_clusters, DENSE.cluster_budget // max(2, len(self.chart.warps)))
        return GaussianMixture.fit(self.thickened(rng.choice(z, DENSE.cluster_points), rng), count, rng)

    def _gaps(self) -> Array:
        chart, frame = self.chart, self.frame
        z = frame.to_frame(chart.embed(self.proposal.draw(DENSE.gap_points, self._rng)[0]))
        z /= np.maximum(self.region.gauge(z), 1)[:, None]
        return frame.to_frame(chart.embed(chart.box.fold(chart.project(frame.from_frame(z)))))
