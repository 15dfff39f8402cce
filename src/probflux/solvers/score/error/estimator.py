"""How far a fit's shape is from the truth, in L1, without knowing the truth."""

from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import TINY, Array, apply
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.steady_sample import Branches
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.error.slow_modes import FitSample, slow_modes, smooth_steps
from probflux.solvers.score.networks.base import Network, values
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.networks.perceptron import Perceptron
from probflux.solvers.score.walls import ValidationPoints

FAST_SHARE = 0.75  # the fast part is a standard deviation, and an L1 error is a mean size


@dataclass(frozen=True)
class ShapeError:
    slow: float  # from the error's equation, in a space of smooth functions
    fast: float  # from the residual along paths
    unchecked: float  # the mass that lies where the equation was not tested
    correction: Perceptron
    corrected: float
    crossing: Array | None

    @property
    def total(self) -> float:
        """Two densities are at most 2 apart, which is also the verdict on a fit that is not finite."""
        return float(np.fmin(np.hypot(self.slow, FAST_SHARE * self.fast) + 2 * self.unchecked, 2.0))


class ErrorEstimator:
    """Holds points that no fit is trained on, and judges fits at them."""

    def __init__(
        self,
        operator: SteadyOperator,
        region: TrainingRegion,
        clusters: GaussianMixture,
        branches: Branches,
        rng: np.random.Generator,
    ) -> None:
        self._operator, self._region, self._rng = operator, region, rng
        z = operator.frame.to_frame(
            operator.chart.features(branches.points.reshape(-1, branches.points.shape[-1]))
        )
        self._paths = ValidationPoints(operator, z, region.gauge(z) <= 1)
        self._durations = branches.durations * self._paths.shares.reshape(branches.durations.shape)
        self._steps = smooth_steps(z, clusters, rng)

    def barrier_points(self, crossing: Array, count: int) -> Array:
        """Points y where paths cross between wells."""
        # The flanks of a barrier matter as much as its top, so the weights are tempered.
        crossing = np.minimum(crossing, np.quantile(crossing, 0.9995)) ** 0.6
        return self._operator.locate(self._rng.choice(self._z, count, p=crossing / crossing.sum()))

    def judge_at(self, y: Array, log_proposal: Array) -> None:
        """Take the points at which slow modes are sought."""
        operator, chart = self._operator, self._operator.chart
        inside, self._z = chart.box.contains(y), operator.frame.to_frame(chart.embed(y))
        self._log_proposal = np.where(inside, log_proposal, np.inf)
        self._weighted_sample = ValidationPoints(
            operator, self._z, inside & (self._region.gauge(self._z) <= 1)
        )
        diffusion, dim = self._weighted_sample.points.coefficients.diffusion, self._z.shape[1]
        jitter = (1e-13 * np.trace(diffusion, axis1=1, axis2=2) + TINY)[:, None, None] * np.eye(dim)
        signs = self._rng.choice([-1.0, 1.0], self._z.shape)
        self._probes = apply(np.linalg.cholesky(diffusion + jitter), signs)

    def fast_error(self, network: Network) -> float:
        return along_paths(self._paths.velocity_and_residual(network)[1], self._durations)

    def estimate_error(self, fit: GuardedNetwork) -> ShapeError:
        logs = values(fit, self._z) - self._log_proposal
        weights = np.exp(logs - logs.max())
        weighted = self._weighted_sample.points
        unchecked = weights[~weighted.usable].sum() / weights.sum()
        weights = weights * weighted.usable + TINY
        velocity, residual = self._weighted_sample.velocity_and_residual(fit.network)
        shares = self._weighted_sample.shares[:, None]
        evidence = FitSample(
            weighted.z,
            weights / weights.mean(),
            shares * velocity,
            shares[:, 0] * residual,
            shares**0.5 * self._probes,
        )
        slow = slow_modes(evidence, self._steps, 1 / self._durations.sum(0).mean())
        fast = self.fast_error(fit.network)
        return ShapeError(slow.error, fast, float(unchecked), slow.correction, slow.corrected, slow.crossing)


def along_paths(residuals: Array, durations: Array) -> float:
    """The error's size from the Feynman-Kac formula: it is the mean integral of the residual along paths.

    Paths from one start are independent, so their covariance gives its square without their noise.
    The paths run forward in time, not reversed as the formula has it: that turns the error but keeps its
    size, and lets one set of paths serve every fit.
    """
    integrals = (residuals.reshape(durations.shape) * durations).sum(0)
    integrals = np.clip(integrals, *np.quantile(integrals, [0.002, 0.998]))
    integrals -= integrals.mean()
    count = integrals.shape[1]
    products = (integrals.sum(1) ** 2 - (integrals**2).sum(1)) / (count * (count - 1))
    return float(np.sqrt(max(products.mean(), products.std() / np.sqrt(len(products)))))
