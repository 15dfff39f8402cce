"""A steady state, posed as a problem for `train` from what simulation shows."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, dot
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.frame import Frame
from probflux.numerics.gauss_newton import Batch
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.steady_sample import sample_steady_state
from probflux.simulation.wells import is_shallow
from probflux.solvers.meshfree.chart import STRAIGHT
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.charting import chart_for
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.error.estimator import ErrorEstimator
from probflux.solvers.score.fits.base import ScoreFit
from probflux.solvers.score.fits.losses import JointLoss, ProjectionLoss
from probflux.solvers.score.networks.base import Network, derivatives, values
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.walls import deeper, flux_rows

LIGHT = 5.0  # e-folds under the density's usual values, from which on the error estimate hardly sees a place
VOUCHED = 0.1  # the residual, beside the equation's terms, up to which a light well's weight is about right


class SteadyScoreFit(ScoreFit):
    """What is the same in few dimensions and in many."""

    warm = False  # whether the fit starts from an earlier one, and so is likely to pass at once

    def __init__(self, generator: Generator, whiten: bool, rng: np.random.Generator, budget: Budget) -> None:
        budget.stage("simulating")
        self._generator = generator
        self.cloud = cloud = sample_steady_state(generator, rng, budget.on_time)
        budget.stage("evaluating the model")
        self.chart = chart = chart_for(generator, cloud.points, hot=cloud.hot)
        y, hot = chart.warp(cloud.points), chart.warp(cloud.hot)
        # More noise can destroy the steady state; paths that ran off would only waste the fit.
        reach = np.where(np.array(chart.warps) == STRAIGHT, 4, 1)
        hot = hot[(np.abs(hot - y.mean(0)) < reach * np.ptp(y, axis=0)).all(1)]
        frame = chart.frame(y)
        self.frame = frame = frame if whiten else Frame.aligned(frame.centre, frame.scale)
        self.operator = operator = SteadyOperator(generator, chart, frame)
        z, self.axes, self.typical = frame.to_frame(chart.embed(np.concatenate([y, hot]))), frame.axes, len(y)
        deep = deeper(operator, z[: len(y)], 6 * CHUNK, rng)
        z, hot = np.concatenate([z, deep]), np.concatenate([hot, chart.project(frame.from_frame(deep))])
        self.visits = y, hot  # the typical points and the far ones, in the chart
        self.visited, self.region = len(z), TrainingRegion.around(z, frame.axes)
        self.clusters = self._clusters(z[: len(y)], rng)
        self._estimator, self._rng = (
            ErrorEstimator(operator, self.region, self.clusters, cloud.branches, rng),
            rng,
        )
        interior = Collocation.at(operator, np.concatenate([z, self._gaps()]))
        self.training = Collocation.join([interior, *flux_rows(operator, z[: len(z) - len(deep)], rng)])
        self._interior = len(interior.z)
        self._balanced = _in_detailed_balance(operator, rng.choice(z, 512), rng)

    @abstractmethod
    def fresh(self, rng: np.random.Generator) -> Network:
        """The default network, before any fit."""

    @abstractmethod
    def normalised(
        self, fit: NetworkFit, tol: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[Distribution, float]:
        """The density, and the standard error of its constant."""

    @abstractmethod
    def _clusters(self, z: Array, rng: np.random.Generator) -> GaussianMixture: ...

    @abstractmethod
    def _gaps(self) -> Array:
        """Training points where no path went. Paths can't stop a network from putting mass there."""

    def starts(self, rng: np.random.Generator) -> Iterator[ProjectionLoss]:
        while True:
            # Far down a heavy tail, the residual has a second solution that rises. The start must not.
            reach = self.visited if self.chart.bent else (self.typical + self.visited) // 2
            points = self.training.take(rng.integers(reach, size=2 * CHUNK))
            yield ProjectionLoss.at(points.z, points.coefficients, self.clusters, rng)

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Without a current the flux can be fitted too. It fixes what the residual hardly sees."""
        if not self._balanced:
            yield from super().batches(network, size, rng)
        importance = self.importance(network)
        while True:
            rows = rng.integers(self._interior, size=CHUNK)
            points = self.training.take(rows)
            flux = ProjectionLoss.exact(points.z, points.coefficients, importance[rows], rng)
            yield JointLoss(self.score_loss(importance, size - CHUNK, rng), flux)

    def error_indicator(self, network: Network) -> float:
        return self._estimator.fast_error(network)

    def overlooks_a_well(self, network: Network) -> bool:
        """Say whether the fit gives next to no mass to an attractor that it can't vouch for.

        The error estimate weighs each place by the fit's own density, so it is blind there. Such a well is
        harmless if the equation holds all the way to it, or if paths soon leave it.
        """
        chart, wells = self.chart, self.cloud.wells[self.chart.domain.contains(self.cloud.wells)]
        wells = wells[
            (np.abs(wells[..., None] - chart.domain.bounds).min(2) > 1e-6 * self.cloud.points.std(0)).all(1)
        ]
        typical, z = self.training.z[: self.typical : 8], self.frame.to_frame(chart.features(wells))
        usual = values(network, typical)
        light = values(self.guard(network), z) < np.quantile(usual, 0.1) - LIGHT
        for well, place in zip(wells[light], z[light], strict=True):
            line = Collocation.at(self.operator, np.linspace(typical[usual.argmax()], place, 256))
            (score, laplacian), own = (
                derivatives(network, line.z, line.coefficients.diffusion),
                line.coefficients,
            )
            terms = np.abs([dot(score, own.transport), own.transport_divergence, laplacian]).sum(0)
            holds = (np.abs(own.residual(score, laplacian)) < VOUCHED * terms).all()
            if not (holds or is_shallow(self._generator, well, Frame.whiten(self.cloud.points), self._rng)):
                return True
        return False

    def guard(self, network: Network) -> GuardedNetwork:
        return GuardedNetwork.by_points(network, self.region, self.training.z[: self.visited])


def _in_detailed_balance(operator: SteadyOperator, z: Array, rng: np.random.Generator) -> bool:
    """Whether D⁻¹b is a gradient. Round a periodic axis there may be a current even so."""
    if len(operator.chart.angles) or not (np.linalg.cond(operator.at(z).diffusion) < 1e14).all():
        return False
    a, b = 1e-5 * rng.standard_normal((2, *z.shape))
    one, other = (
        dot(along, operator.at(z + across).balancing_score() - operator.at(z - across).balancing_score())
        for along, across in ((a, b), (b, a))
    )
    return bool((np.abs(one - other) <= 1e-4 * (np.abs(one) + np.median(np.abs(one)))).all())
