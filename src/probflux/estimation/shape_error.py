"""How far a fit's shape is from the truth, in L1, without knowing the truth."""

from dataclasses import dataclass

import numpy as np

from probflux.arrays import CHUNK, Array, apply
from probflux.estimation.collocation import Collocation
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.proposal import Proposal
from probflux.estimation.slow_modes import Evidence, slow_modes, smooth_steps
from probflux.model.operator import Operator
from probflux.networks.base import values
from probflux.networks.guard import Guarded, Region
from probflux.networks.layers import Perceptron
from probflux.simulation.cloud import Branches

POINTS = 32 * CHUNK


@dataclass(frozen=True)
class ShapeError:
    slow: float  # from the error's equation, in a space of smooth functions
    fast: float  # from the residual along paths
    unchecked: float  # the mass that lies where the equation was not tested
    correction: Perceptron
    corrected: float

    @property
    def total(self) -> float:
        """Two densities are at most 2 apart, which is also the verdict on a fit that is not finite."""
        return float(np.fmin(np.hypot(self.slow, self.fast) + 2 * self.unchecked, 2.0))


class Examiner:
    """Holds points that no fit is trained on, and judges fits at them."""

    def __init__(
        self,
        operator: Operator,
        region: Region,
        proposal: Proposal,
        clusters: GaussianMixture,
        branches: Branches,
        rng: np.random.Generator,
    ) -> None:
        frame, dim = operator.frame, len(region.axes)
        x, self._log_proposal = proposal.draw(POINTS, rng)
        self._z = frame.to_frame(x)
        self._pool = Collocation.at(operator, self._z, region.gauge(self._z) <= 1)
        diffusion = self._pool.coefficients.diffusion
        jitter = (1e-13 * np.trace(diffusion, axis1=1, axis2=2) + 1e-300)[:, None, None] * np.eye(dim)
        self._probes = apply(np.linalg.cholesky(diffusion + jitter), rng.choice([-1.0, 1.0], x.shape))

        z = frame.to_frame(branches.points.reshape(-1, dim))
        self._paths = Collocation.at(operator, z, region.gauge(z) <= 1)
        self._durations = branches.durations * self._paths.usable.reshape(branches.durations.shape)
        self._steps = smooth_steps(z, clusters, rng)

    def examine(self, fit: Guarded) -> ShapeError:
        logs = values(fit, self._z) - self._log_proposal
        weights = np.exp(logs - logs.max())
        unchecked = weights[~self._pool.usable].sum() / weights.sum()
        weights = weights * self._pool.usable + 1e-300
        evidence = Evidence(
            self._pool.z,
            weights / weights.mean(),
            *self._pool.velocity_and_residual(fit.network),
            self._probes,
        )
        slow = slow_modes(evidence, self._steps, 1 / self._durations.sum(0).mean())
        fast = along_paths(self._paths.velocity_and_residual(fit.network)[1], self._durations)
        return ShapeError(slow.error, fast, float(unchecked), slow.correction, slow.corrected)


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
