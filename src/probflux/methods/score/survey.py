"""A steady state, posed as a problem for `refine` from what simulation shows."""

from collections.abc import Iterator

import numpy as np

from probflux.arrays import CHUNK, Array, dot
from probflux.estimation.collocation import Collocation
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.proposal import Proposal
from probflux.estimation.shape_error import Examiner
from probflux.estimation.walls import deeper, flux_rows
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import Batch
from probflux.methods.refinement import Verdict
from probflux.methods.score.losses import Joint, Projection
from probflux.methods.score.problem import ScoreProblem
from probflux.model.chart import STRAIGHT
from probflux.model.ends import chart_for
from probflux.model.frame import Frame
from probflux.model.operator import Operator
from probflux.model.sde import SDE
from probflux.networks.adaptive import Adaptive
from probflux.networks.base import Network, Sum
from probflux.networks.guard import Guarded, Region
from probflux.simulation.cloud import simulate


class Survey(ScoreProblem):
    def __init__(self, sde: SDE, whiten: bool, rng: np.random.Generator, budget: Budget) -> None:
        budget.stage("simulating")
        self.cloud = cloud = simulate(sde, rng, budget.on_time)
        budget.stage("evaluating the model")
        self.chart = chart = chart_for(sde, cloud.points)
        y, hot = chart.warp(cloud.points), chart.warp(cloud.hot)
        # More noise can destroy the steady state; paths that ran off would only waste the fit.
        reach = np.where(np.array(chart.warps) == STRAIGHT, 4, 1)
        hot = hot[(np.abs(hot - y.mean(0)) < reach * np.ptp(y, axis=0)).all(1)]
        frame = chart.frame(y)
        self.frame = frame = frame if whiten else Frame.aligned(frame.centre, frame.scale)
        self.operator = operator = Operator(sde.dynamics, chart, frame)
        z, self.axes, self.typical = frame.to_frame(chart.embed(np.concatenate([y, hot]))), frame.axes, len(y)
        deep = deeper(operator, z[: len(y)], 6 * CHUNK, rng)
        z, hot = np.concatenate([z, deep]), np.concatenate([hot, chart.project(frame.from_frame(deep))])
        self.visited, self.region = len(z), Region.around(z, frame.axes)
        count = max(12, 48 // max(2, sde.dim))
        self.clusters = GaussianMixture.fit(
            self.thickened(rng.choice(z[: len(y)], 4 * CHUNK), rng), count, rng
        )
        self.proposal = Proposal.fit(y, hot, rng)
        # Paths never go where there is no mass, and so can't stop a network from putting some there.
        gaps = frame.to_frame(chart.embed(self.proposal.draw(8 * CHUNK, rng)[0]))
        gaps /= np.maximum(self.region.gauge(gaps), 1)[:, None]
        gaps = frame.to_frame(chart.embed(chart.box.fold(chart.project(frame.from_frame(gaps)))))
        interior = Collocation.at(operator, np.concatenate([z, gaps]))
        self.training = Collocation.join([interior, *flux_rows(operator, z[: len(z) - len(deep)], rng)])
        self._interior, self._balanced = (
            len(interior.z),
            _in_detailed_balance(operator, rng.choice(z, 512), rng),
        )
        self._examiner = Examiner(operator, self.region, self.proposal, self.clusters, cloud.branches, rng)

    def fresh(self, rng: np.random.Generator) -> Network:
        z = self.training.z
        return Adaptive.standard_normal(z, self.axes, rng).with_polynomials(z, self.axes)

    def starts(self, rng: np.random.Generator) -> Iterator[Projection]:
        while True:
            # Far down a heavy tail, the residual has a second solution that rises. The start must not.
            reach = self.visited if self.chart.bent else (self.typical + self.visited) // 2
            points = self.training.take(rng.integers(reach, size=2 * CHUNK))
            yield Projection.at(points.z, points.coefficients, self.clusters, rng)

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Without a current the flux can be fitted too. It fixes what the residual hardly sees."""
        if not self._balanced:
            yield from super().batches(network, size, rng)
        importance = self.importance(network)
        while True:
            rows = rng.integers(self._interior, size=CHUNK)
            points = self.training.take(rows)
            flux = Projection.exact(points.z, points.coefficients, importance[rows], rng)
            yield Joint((self.score_loss(importance, size - CHUNK, rng), flux))

    def glance(self, network: Network) -> float:
        return self._examiner.fast_error(network)

    def examine(self, network: Network, aim: float) -> Verdict:
        """If slow modes alone keep a network from `aim`, take their error off and judge it again."""
        best, error, heights = network, self._examiner.examine(self.guard(network)), 0.0
        if barriers := self._examiner.focus(error):
            self.training = Collocation.join([self.training, barriers])
            error = self._examiner.examine(self.guard(network))
        for _ in range(4):
            if error.total <= aim or error.fast > aim or error.corrected < error.slow / 2:
                break
            heights = heights + error.correction.heights
            corrected = Sum((network, error.correction.with_heights(heights)))
            left = self._examiner.examine(self.guard(corrected))
            if left.total >= error.total:
                break
            best, error = corrected, left
        return Verdict(best, error.total)

    def guard(self, network: Network) -> Guarded:
        return Guarded.by_points(network, self.region, self.training.z[: self.visited])


def _in_detailed_balance(operator: Operator, z: Array, rng: np.random.Generator) -> bool:
    """Whether D⁻¹b is a gradient. Round a periodic axis there may be a current even so."""
    if len(operator.chart.angles) or not (np.linalg.cond(operator.at(z).diffusion) < 1e14).all():
        return False
    a, b = 1e-5 * rng.standard_normal((2, *z.shape))
    one, other = (
        dot(along, operator.at(z + across).balancing_score() - operator.at(z - across).balancing_score())
        for along, across in ((a, b), (b, a))
    )
    return bool((np.abs(one - other) <= 1e-4 * (np.abs(one) + np.median(np.abs(one)))).all())
