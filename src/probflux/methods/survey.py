"""All that a steady solve learns from simulation before it fits anything."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probflux.arrays import CHUNK, Array
from probflux.estimation.collocation import Collocation
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.proposal import Proposal
from probflux.estimation.shape_error import Examiner
from probflux.fitting.budget import Budget
from probflux.model.frame import Frame
from probflux.model.operator import Operator
from probflux.model.sde import SDE
from probflux.networks.base import Network, values
from probflux.networks.guard import Guarded, Region
from probflux.simulation.cloud import Cloud, simulate


@dataclass(frozen=True)
class Survey:
    cloud: Cloud
    operator: Operator
    region: Region
    clusters: GaussianMixture  # a rough density, in the frame
    proposal: Proposal
    examiner: Examiner
    training: Collocation  # the cloud's points, then its hot ones, then points that fill the gaps

    @classmethod
    def of(cls, sde: SDE, whiten: bool, rng: np.random.Generator, budget: Budget) -> Self:
        budget.stage("simulating")
        cloud = simulate(sde, rng, budget.on_time)
        budget.stage("evaluating the model")
        frame = Frame.whiten(cloud.points)
        frame = frame if whiten else Frame.aligned(frame.centre, frame.scale)
        operator = Operator(sde.dynamics, frame)
        z = frame.to_frame(np.concatenate([cloud.points, cloud.hot]))
        region = Region.around(z, frame.axes)
        clusters = GaussianMixture.fit(
            rng.choice(z[: len(cloud.points)], 4 * CHUNK), max(12, 48 // max(2, sde.dim)), rng
        )
        proposal = Proposal.fit(cloud.points, cloud.hot, rng)
        # Paths never go where there is no mass, and so can't stop a network from putting some there.
        gaps = frame.to_frame(proposal.draw(8 * CHUNK, rng)[0])
        training = Collocation.at(operator, np.concatenate([z, gaps[region.gauge(gaps) <= 1]]))
        examiner = Examiner(operator, region, proposal, clusters, cloud.branches, rng)
        return cls(cloud, operator, region, clusters, proposal, examiner, training)

    def guard(self, network: Network) -> Guarded:
        return Guarded(network, self.region, np.asarray(values(network, self.typical[:CHUNK]).max()))

    @property
    def typical(self) -> Array:
        """The points from the model itself, in the frame."""
        return self.training.z[: len(self.cloud.points)]
