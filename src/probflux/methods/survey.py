"""A steady state, posed as a problem for `refine` from what simulation shows."""

from collections.abc import Iterator

import numpy as np

from probflux.arrays import CHUNK
from probflux.estimation.collocation import Collocation
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.proposal import Proposal
from probflux.estimation.shape_error import Examiner
from probflux.fitting.budget import Budget
from probflux.methods.losses import Projection
from probflux.methods.refinement import Problem, Verdict
from probflux.model.frame import Frame
from probflux.model.operator import Operator
from probflux.model.sde import SDE
from probflux.networks.base import Network, Sum
from probflux.networks.guard import Guarded, Region
from probflux.simulation.cloud import simulate


class Survey(Problem):
    def __init__(self, sde: SDE, whiten: bool, rng: np.random.Generator, budget: Budget) -> None:
        budget.stage("simulating")
        self.cloud = cloud = simulate(sde, rng, budget.on_time)
        budget.stage("evaluating the model")
        frame = Frame.whiten(cloud.points)
        self.frame = frame = frame if whiten else Frame.aligned(frame.centre, frame.scale)
        self.operator = operator = Operator(sde.dynamics, frame)
        z = frame.to_frame(np.concatenate([cloud.points, cloud.hot]))
        self.axes, self.typical, self.visited = frame.axes, len(cloud.points), len(z)
        self.region = Region.around(z, frame.axes)
        count = max(12, 48 // max(2, sde.dim))
        self.clusters = GaussianMixture.fit(rng.choice(z[: self.typical], 4 * CHUNK), count, rng)
        self.proposal = Proposal.fit(cloud.points, cloud.hot, rng)
        # Paths never go where there is no mass, and so can't stop a network from putting some there.
        gaps = frame.to_frame(self.proposal.draw(8 * CHUNK, rng)[0])
        gaps /= np.maximum(self.region.gauge(gaps), 1)[:, None]
        self.training = Collocation.at(operator, np.concatenate([z, gaps]))
        self._examiner = Examiner(operator, self.region, self.proposal, self.clusters, cloud.branches, rng)

    def starts(self, rng: np.random.Generator) -> Iterator[Projection]:
        while True:
            points = self.training.take(rng.integers((self.typical + self.visited) // 2, size=2 * CHUNK))
            yield Projection.at(points.z, points.coefficients, self.clusters, rng)

    def examine(self, network: Network, aim: float) -> Verdict:
        """If slow modes alone keep a network from `aim`, take their error off and judge it again."""
        best, error, heights = network, self._examiner.examine(self.guard(network)), 0.0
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
