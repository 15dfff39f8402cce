"""A steady state, posed as a problem for `train` at the places that simulated paths visit."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.model.generator import Generator
from probflux.numerics.arrays import Points, dot
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.frame import Frame
from probflux.numerics.gauss_newton import Batch
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.steady_sample import sample_steady_state
from probflux.simulation.wells import is_shallow
from probflux.solvers.meshfree.chart import STRAIGHT
from probflux.solvers.meshfree.charting import chart_for
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.error.estimator import ErrorEstimator
from probflux.solvers.score.fits.base import FIT, ScoreFit
from probflux.solvers.score.fits.losses import JointLoss, ProjectionLoss
from probflux.solvers.score.networks.base import Network, derivatives, values
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.walls import flux_rows, tail_points


@dataclass(frozen=True)
class SteadySettings:
    """The training points of a steady fit, and its tests for detailed balance and for overlooked wells."""

    hot_reach: float = 4  # on a straight axis, hot points beyond this many typical ranges are dropped
    tail_points: int = 6 * CHUNK  # training points far down warped tails
    start_batch: int = 2 * CHUNK  # points in each step towards the first guess
    balance_points: int = 512  # at which detailed balance is tested
    balance_step: float = 1e-5  # in z, for that test's central differences
    balance_tolerance: float = 1e-4  # the relative curl that is put down to those differences
    most_condition: float = 1e14  # of D. Beyond this, D⁻¹b is lost in rounding
    on_wall: float = 1e-6  # in standard deviations: an attractor this near a bound lies on it, and is no well
    thinning: int = 8  # one typical point in this many is enough to find the density's usual values
    unseen_depth: float = 5.0  # in log p, under the bulk. The error estimate hardly sees a deeper place
    line_points: int = 256  # at which the equation is tested on the way to such a well
    sound_residual: float = 0.1  # beside the equation's terms. Under it, that well's weight is about right


STEADY = SteadySettings()


class SteadyScoreFit(ScoreFit):
    """The fit of a steady state: its simulation, chart, frame, training points and error estimator.

    The training points are, in order, the typical ones from the model itself, hot ones simulated with more
    noise, points down warped tails, points where no path went, and the walls' flux rows. With `whiten`, the
    frame decorrelates the variables; otherwise it only scales them. Subclasses supply the network and the way
    to integrate it.
    """

    rarely_crosses = False  # whether the error estimate has found wells whose weights rest on a high barrier
    _guarded: GuardedNetwork | None = (
        None  # the last network that was, since that takes a pass over the points
    )
    warm = False  # whether the fit starts from an earlier one, and so is likely to pass at once

    def __init__(self, generator: Generator, whiten: bool, rng: np.random.Generator, budget: Budget) -> None:
        budget.stage("simulating")
        self._generator, self._rng = generator, rng
        self.cloud = cloud = sample_steady_state(generator, rng, budget.on_time)
        budget.stage("evaluating the model")
        self.chart = chart = chart_for(generator, cloud.points, hot=cloud.hot)
        y, hot = chart.warp(cloud.points), chart.warp(cloud.hot)
        # More noise can destroy the steady state; paths that ran off would only waste the fit.
        reach = np.where(np.array(chart.warps) == STRAIGHT, STEADY.hot_reach, 1)
        hot = hot[(np.abs(hot - y.mean(0)) < reach * np.ptp(y, axis=0)).all(1)]
        frame = chart.frame(y)
        self.frame = frame = frame if whiten else Frame.aligned(frame.centre, frame.scale)
        self.operator = operator = SteadyOperator(generator, chart, frame)
        self.axes = frame.axes
        self.typical = len(y)
        simulated = frame.to_frame(chart.embed(np.concatenate([y, hot])))
        deep = tail_points(operator, simulated[: len(y)], STEADY.tail_points, rng)
        z = np.concatenate([simulated, deep])
        far = np.concatenate([hot, chart.project(frame.from_frame(deep))])
        self.visits = y, far  # in the chart
        self.visited = len(z)
        self.region = TrainingRegion.around(z, frame.axes)
        self.clusters = self._clusters(z[: len(y)], rng)
        self._estimator = ErrorEstimator(operator, self.region, self.clusters, cloud.branches, rng)
        interior = Collocation.at(operator, np.concatenate([z, self._gaps()]))
        self.training = Collocation.join([interior, *flux_rows(operator, simulated, rng)])
        self._interior = len(interior.z)
        self._balanced = _in_detailed_balance(operator, rng.choice(z, STEADY.balance_points), rng)

    @abstractmethod
    def fresh(self, rng: np.random.Generator) -> Network:
        """Return the default network, before any fit."""

    @abstractmethod
    def normalised(
        self, fit: NetworkFit, tol: float, rng: np.random.Generator, budget: Budget
    ) -> tuple[Distribution, float]:
        """Return the normalised density, and the relative standard error of its constant."""

    @abstractmethod
    def _clusters(self, z: Points, rng: np.random.Generator) -> GaussianMixture:
        """Return a rough density of the typical points `z`."""

    @abstractmethod
    def _gaps(self) -> Points:
        """Return training points where no path went, since nothing else keeps false mass from there."""

    def first_guess_batches(self, rng: np.random.Generator) -> Iterator[ProjectionLoss]:
        while True:
            # Far down a heavy tail, the residual has a second solution that rises. The start must not.
            reach = self.visited if self.chart.warped else (self.typical + self.visited) // 2
            points = self.training.take(rng.integers(reach, size=STEADY.start_batch))
            yield ProjectionLoss.at(points.z, points.coefficients, self.clusters, rng)

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield batches of the score loss, and of the zero-flux loss too if the model is in detailed balance.

        The flux fixes the weights of wells, which the residual hardly sees.
        """
        if not self._balanced:
            yield from super().batches(network, size, rng)
        importance = self.importance(network)
        while True:
            rows = rng.integers(self._interior, size=CHUNK)
            points = self.training.take(rows)
            flux = ProjectionLoss.exact(points.z, points.coefficients, importance[rows], rng)
            yield JointLoss(self.score_loss(importance, size - CHUNK, rng), flux)

    @property
    def has_doubtful_wells(self) -> bool:
        """Whether wells' weights rest on a high barrier, where the error estimate can be far off."""
        return self.rarely_crosses and not self._balanced

    def error_indicator(self, network: Network) -> float:
        return self._estimator.fast_error(network)

    def overlooks_a_well(self, network: Network) -> bool:
        """Say whether the fit gives next to no mass to an attractor that it can't vouch for.

        The error estimate weighs each place by the fit's own density, so it is blind there. Such a well is
        harmless if the equation holds all the way to it, or if paths soon leave it.
        """
        chart, cloud = self.chart, self.cloud
        wells = cloud.wells[chart.domain.contains(cloud.wells)]
        clearances = np.abs(wells[..., None] - chart.domain.bounds).min(2)
        wells = wells[(clearances > STEADY.on_wall * cloud.points.std(0)).all(1)]
        z = self.frame.to_frame(chart.features(wells))
        typical = self.training.z[: self.typical : STEADY.thinning]
        usual = values(network, typical)
        light = values(self.guard(network), z) < np.quantile(usual, FIT.bulk_quantile) - STEADY.unseen_depth
        for well, place in zip(wells[light], z[light], strict=True):
            line = Collocation.at(
                self.operator, np.linspace(typical[usual.argmax()], place, STEADY.line_points)
            )
            own = line.coefficients
            score, laplacian = derivatives(network, line.z, own.diffusion)
            terms = np.abs([dot(score, own.transport), own.transport_divergence, laplacian]).sum(0)
            holds = (np.abs(own.residual(score, laplacian)) < STEADY.sound_residual * terms).all()
            if not (holds or is_shallow(self._generator, well, Frame.whiten(cloud.points), self._rng)):
                return True
        return False

    def trust_only(self, z: Points) -> None:
        """Shrink the region in which a network is believed to that of the typical points `z`."""
        self.region = self._estimator.region = TrainingRegion.around(z, self.frame.axes)
        self.visited = self.typical

    def guard(self, network: Network) -> GuardedNetwork:
        """Return the network, made safe to evaluate away from the training points."""
        if self._guarded is None or self._guarded.network is not network:
            self._guarded = GuardedNetwork.by_points(network, self.region, self.training.z[: self.visited])
        return self._guarded


def _in_detailed_balance(operator: SteadyOperator, z: Points, rng: np.random.Generator) -> bool:
    """Say whether D⁻¹b is a gradient, by testing the symmetry of its Jacobian at the points `z`.

    With a periodic variable the answer is no, since a current may go round it even so.
    """
    if (
        len(operator.chart.angles)
        or not (np.linalg.cond(operator.at(z).diffusion) < STEADY.most_condition).all()
    ):
        return False
    a, b = STEADY.balance_step * rng.standard_normal((2, *z.shape))
    one, other = (
        dot(along, operator.at(z + across).balancing_score() - operator.at(z - across).balancing_score())
        for along, across in ((a, b), (b, a))
    )
    return bool(
        (np.abs(one - other) <= STEADY.balance_tolerance * (np.abs(one) + np.median(np.abs(one)))).all()
    )
