"""The estimate of a steady fit's L1 error, from its residual at points where it was not trained.

The error has a slow part, along smooth modes such as the weights of wells, and a fast part, which paths
forget soon. `slow_modes` finds the first and `along_paths` the second.
"""

from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import TINY, Array, Points, apply
from probflux.numerics.error_budget import WORST
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.steady_sample import Branches
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.error.slow_modes import FitSample, slow_modes, smooth_steps
from probflux.solvers.score.networks.base import Network, values
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.walls import ValidationPoints

FAST_SHARE = 0.75  # the fast part is a standard deviation, and an L1 error is a mean size
CROSSING_QUANTILE = 0.9995  # larger parts in a crossing are clipped, so that no few points take all the draws
CROSSING_TEMPERING = 0.6  # a power on those parts, since a barrier's flanks matter as much as its top
INTEGRAL_QUANTILES = (0.002, 0.998)  # integrals along paths are heavy-tailed, so are clipped to these


@dataclass(frozen=True)
class ShapeError:
    """The parts of a steady fit's L1 error, leaving aside that of its normalising constant."""

    slow: float  # from the error's equation, in a space of smooth functions
    fast: float  # from the residual along paths
    unchecked: float  # the mass that lies where the equation was not tested
    crossing: Array | None  # as in `SlowModes`

    @property
    def total(self) -> float:
        """The whole error, which is WORST for a fit that is not finite.

        Unchecked mass counts twice, since it may be missing elsewhere too.
        """
        return float(np.fmin(np.hypot(self.slow, FAST_SHARE * self.fast) + 2 * self.unchecked, WORST))


class ErrorEstimator:
    """An estimator of the errors of steady fits, which holds points that no fit is trained on.

    `fast_error` needs only the paths `branches`. Call `validate_at` before `estimate_error`.
    """

    def __init__(
        self,
        operator: SteadyOperator,
        region: TrainingRegion,
        clusters: GaussianMixture,
        branches: Branches,
        rng: np.random.Generator,
    ) -> None:
        self._operator, self.region, self._rng = operator, region, rng
        x = branches.points.reshape(-1, branches.points.shape[-1])
        z = operator.frame.to_frame(operator.chart.features(x))
        self._paths = ValidationPoints(operator, z, region.gauge(z) <= 1)
        self._durations = branches.durations * self._paths.shares.reshape(branches.durations.shape)
        self._last: tuple[Network | None, float] = None, 0.0
        self._steps = smooth_steps(z, clusters, rng)

    def barrier_points(self, crossing: Array, count: int) -> Array:
        """Draw `count` of the validation points, as y, by their part in the `crossing` between wells."""
        crossing = np.minimum(crossing, np.quantile(crossing, CROSSING_QUANTILE)) ** CROSSING_TEMPERING
        return self._operator.locate(self._rng.choice(self._z, count, p=crossing / crossing.sum()))

    def validate_at(self, y: Points, log_proposal: Array) -> None:
        """Set the points at which slow modes are sought, given with the log-density they were drawn from."""
        operator, chart = self._operator, self._operator.chart
        inside = chart.box.contains(y)
        self._z = operator.frame.to_frame(chart.embed(y))
        self._log_proposal = np.where(inside, log_proposal, np.inf)
        self._sample = ValidationPoints(operator, self._z, inside & (self.region.gauge(self._z) <= 1))
        diffusion, dim = self._sample.points.coefficients.diffusion, self._z.shape[1]
        jitter = (1e-13 * np.trace(diffusion, axis1=1, axis2=2) + TINY)[:, None, None] * np.eye(dim)
        signs = self._rng.choice([-1.0, 1.0], self._z.shape)
        self._probes = apply(np.linalg.cholesky(diffusion + jitter), signs)

    def fast_error(self, network: Network) -> float:
        """Return the fast part of the error, which is cheap to find."""
        if self._last[0] is not network:  # training asks for it just before and after each whole estimate
            self._last = network, along_paths(self._paths.velocity_and_residual(network)[1], self._durations)
        return self._last[1]

    def estimate_error(self, fit: GuardedNetwork) -> ShapeError:
        """Return every part of the error, with the validation points weighted by the fit's own density."""
        logs = values(fit, self._z) - self._log_proposal
        weights = np.exp(logs - logs.max())
        points = self._sample.points
        unchecked = weights[~points.usable].sum() / weights.sum()
        weights = weights * points.usable + TINY
        velocity, residual = self._sample.velocity_and_residual(fit.network)
        shares = self._sample.shares[:, None]
        sample = FitSample(
            points.z,
            weights / weights.mean(),
            shares * velocity,
            shares[:, 0] * residual,
            shares**0.5 * self._probes,
        )
        slow = slow_modes(sample, self._steps, 1 / self._durations.sum(0).mean())
        fast = self.fast_error(fit.network)
        return ShapeError(slow.error, fast, float(unchecked), slow.crossing)


def along_paths(residuals: Array, durations: Array) -> float:
    """Return the standard deviation of the error in log p, from residuals along groups of paths.

    By the Feynman-Kac formula, the error at a point is the mean integral of the residual along paths from it.
    The paths of a group share a start but are independent, so their covariance gives its square without their
    noise. They run forward in time, not reversed as the formula has it: that turns the error but keeps its
    size, and lets one set of paths serve every fit. `durations` has the shape (times, groups, paths).
    """
    integrals = (residuals.reshape(durations.shape) * durations).sum(0)
    integrals = np.clip(integrals, *np.quantile(integrals, INTEGRAL_QUANTILES))
    integrals -= integrals.mean()
    count = integrals.shape[1]
    products = (integrals.sum(1) ** 2 - (integrals**2).sum(1)) / (count * (count - 1))
    return float(np.sqrt(max(products.mean(), products.std() / np.sqrt(len(products)))))
