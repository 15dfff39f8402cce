"""A fit's relative error at rare points, where its L1 error says nothing.

Write the truth as p̂h. By the Feynman-Kac formula, h(x) is the mean of exp(−∫r dt) over paths of the
reversed process from x, times h where they stop. They soon come back to the bulk, where h is near 1.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from probflux.distributions.averages import Estimate
from probflux.distributions.distribution import Distribution
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, apply
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import resampled
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.networks.base import derivatives, values

DRAWS = 2**16
PATHS, GROUPS = 2048, 16
MOST_STEPS = 1500
STEP = 0.15  # in standard deviations
LOCAL = 4.0  # how many times its L1 error a fit may be off at the edge of the bulk


def rare_probability(
    shape: Distribution,
    fit: NetworkFit,
    generator: Generator,
    event: Callable[[Array], Array],
    error: float,
    rng: np.random.Generator,
) -> Estimate | None:
    """Of `event`, under a steady fit with this L1 `error`. None if it can't be found."""
    if not fit.chart.plain or fit.chart.domain.bounded:  # the formula would need terms for the walls
        return None

    def holds(z: Array) -> Array:
        return event(fit.frame.from_frame(z)) > 0

    usual = fit.frame.to_frame(shape.draw(4096, rng))
    if (sampled := _within(fit, usual, holds, rng)) is None:
        return None
    z, own, noise = sampled
    if (found := _correction(fit, generator, usual, z, holds, rng)) is None:
        return None
    return Estimate(own * found[0], own * found[0] * np.linalg.norm([noise, found[1], LOCAL * error]))


def _within(
    fit: NetworkFit, usual: Array, holds: Callable[[Array], Array], rng: np.random.Generator
) -> tuple[Array, float, float] | None:
    """By the cross-entropy method: points in the event, the fit's probability, and its relative noise."""
    z = rng.choice(usual, DRAWS) * 4 ** rng.random((DRAWS, 1)) + 0.3 * rng.standard_normal(
        (DRAWS, usual.shape[1])
    )
    log_proposal = np.zeros(DRAWS)
    for power in (0.3, 0.6, 1, 1, 1):
        inside = holds(z) & (fit.network.region.gauge(z) < 2)
        if inside.sum() < 30:
            return None
        logs = np.where(inside, values(fit.network, z) - log_proposal, -np.inf)
        shares = np.minimum(
            shares := softmax(power * logs), np.sort(shares)[-30]
        )  # so that many points count
        close = GaussianMixture.fit(rng.choice(z, 4 * PATHS, p=shares / shares.sum()), 8, rng)
        wide = GaussianMixture(close.weights, close.means, 4 * close.covariances + 0.1 * np.eye(z.shape[1]))
        proposal = GaussianMixture.blend([(0.6, close), (0.4, wide)])
        log_proposal = proposal.logpdf(z := proposal.draw(DRAWS, rng))
    weights = holds(z) * np.exp(
        fit.logpdf(fit.frame.from_frame(z)) + fit.chart.log_volume(fit.frame) - log_proposal
    )
    if not weights.sum() > 0:
        return None
    shares = weights / weights.sum()
    return rng.choice(z, PATHS, p=shares), weights.mean(), 2 * np.linalg.norm(shares)


def _correction(
    fit: NetworkFit,
    generator: Generator,
    usual: Array,
    z: Array,
    holds: Callable[[Array], Array],
    rng: np.random.Generator,
) -> tuple[float, float] | None:
    """The mean of h over the points `z`, and its relative error. None if their paths stay away."""
    frame, network, operator = fit.frame, fit.network.network, SteadyOperator(generator, fit.chart, fit.frame)
    level, radius = np.quantile(values(network, usual), 0.1), np.quantile(np.linalg.norm(usual, axis=1), 0.9)

    def drift_and_residual(z: Array) -> tuple[Array, Array]:
        coefficients = operator.at(z)
        score, laplacian = derivatives(network, z, coefficients.diffusion)
        return -coefficients.advection(score), coefficients.residual(score, laplacian)

    # The formula needs the smooth network, not its guard.
    logs, away, doubts = values(network, z) - values(fit.network, z), np.ones(PATHS, bool), np.zeros(PATHS)
    for step in range(MOST_STEPS):
        away &= (values(network, z) < level) | (np.linalg.norm(z, axis=1) > radius) | holds(z)
        if not np.isfinite(levels := logsumexp(logs.reshape(GROUPS, -1), 1) - np.log(PATHS / GROUPS)).all():
            break
        if (shares := softmax(logs)) @ away < 0.005:
            factors = np.exp(levels)
            error = np.hypot(
                2 * factors.std(ddof=1) / factors.mean() / np.sqrt(GROUPS), shares @ doubts + 0.01
            )
            return (factors.mean(), error) if error < 0.5 else None
        if step % 8 == 0:  # resample within each group, so that no few paths carry all the weight
            rows = resampled(logs, rng, GROUPS)
            z, away, doubts, logs = z[rows], away[rows], doubts[rows], levels.repeat(PATHS // GROUPS)
        drift, residual = drift_and_residual(z)
        noise = frame.jacobian @ generator.noise_at(frame.from_frame(z))
        pace = (
            np.linalg.norm(drift, axis=1) / STEP + (noise**2).sum(2).max(1) / STEP**2 + 3 * np.abs(residual)
        )
        dt = (away / pace)[:, None]
        kick = np.sqrt(dt) * apply(noise, rng.standard_normal((PATHS, noise.shape[2])))
        later_drift, later = drift_and_residual(z + dt * drift + kick)  # Heun's rule
        moved = z + dt * (drift + later_drift) / 2 + kick
        kept = (fit.network.region.gauge(moved) < 3) & np.isfinite(later)
        z = np.where(kept[:, None], moved, z)
        logs = np.where(kept, logs - dt[:, 0] * (residual + later) / 2, -np.inf)
        doubts += 0.02 * dt[:, 0] * np.abs(residual)
    return None
