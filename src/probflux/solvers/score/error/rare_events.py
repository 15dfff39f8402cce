"""The probability of a rare event under a steady fit, whose L1 error says nothing so far out.

Write the true density as p̂h, where p̂ is the fit. By the Feynman-Kac formula, h(x) is the mean of exp(−∫r
dt) over paths of the reversed process from x, times h where they stop. They soon come back to the bulk, where
h is near 1. So the fit's own probability is found first, and then corrected by the mean of h.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from probflux.distributions.averages import Estimate
from probflux.distributions.distribution import Distribution
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Mask, Points, apply
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import resampled
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.networks.base import derivatives, values


@dataclass(frozen=True)
class CrossEntropySettings:
    """How a proposal is brought to cover a rare event."""

    bulk_points: int = 4096  # from the fit, to start from and to mark out its bulk
    draws: int = 2**16  # in each round. The last round's set the noise of the fit's probability
    most_stretch: float = 4  # the first draws are bulk points, stretched up to this to reach the event ...
    blur: float = 0.3  # ... and blurred by this, in standard deviations
    powers: tuple[float, ...] = (0.3, 0.6, 1, 1, 1)  # on each round's weights, low while they are uneven
    most_gauge: float = 2  # farther out than this many training regions, the fit is no guide
    fewest_points: int = 30  # a round needs this many in the event, and so many share the largest weight
    fitted_points: int = 8192  # to which each round's mixture is fitted ...
    clusters: int = 8  # ... with this many components, since an event may have several parts
    shares: tuple[float, float] = (0.6, 0.4)  # of that mixture and of a wide copy, which bounds the weights
    widening: float = 4  # the copy's covariances are this many times as large ...
    least_variance: float = 0.1  # ... plus this, in case the mixture has collapsed


@dataclass(frozen=True)
class ReversedPathSettings:
    """How the reversed paths run from the event back to the bulk, and what their error is taken to be."""

    paths: int = 2048  # their noise falls as the root of this
    groups: int = 16  # independent ones, whose scatter gives that noise
    most_steps: int = 1500  # paths that are still away by then give no answer
    step: float = 0.15  # the most that drift or noise moves a path at once, in standard deviations
    steps_per_log_weight: float = 3  # the fewest steps in which a path's log-weight may change by 1
    resampling_steps: int = 8  # between resamplings, each of which evens the weights but adds noise
    bulk_quantile: float = 0.1  # a path is back when u is above this quantile of the bulk's ...
    radius_quantile: float = 0.9  # ... and |z| is below this one
    most_gauge: float = 3  # a path farther out than this many training regions is dropped
    weight_away: float = 0.005  # the share of the weight that may still be away at the end
    least_error: float = 0.01  # is always added to the relative error, which covers that share
    step_bias: float = 0.02  # the share of ∫|r|dt that is allowed for the error of the time steps
    most_error: float = 0.5  # with a larger relative error, there is no answer
    edge_error: float = 4.0  # how many times its L1 error a fit may be off at the edge of the bulk


SEARCH = CrossEntropySettings()
REVERSED = ReversedPathSettings()


def rare_probability(
    density: Distribution,
    fit: NetworkFit,
    generator: Generator,
    event: Callable[[Array], Array],
    error: float,
    rng: np.random.Generator,
) -> Estimate | None:
    """Return the probability of `event`, or None if it can't be found.

    `density` is the normalised `fit`, and `error` its L1 error. `event` is positive at the points x in it.
    """
    if not fit.chart.plain or fit.chart.domain.bounded:  # the formula would need terms for the walls
        return None

    def holds(z: Points) -> Mask:
        return event(fit.frame.from_frame(z)) > 0

    usual = fit.frame.to_frame(density.draw(SEARCH.bulk_points, rng))
    if (sampled := _cross_entropy(fit, usual, holds, rng)) is None:
        return None
    z, uncorrected, noise = sampled
    if (found := _correction(fit, generator, usual, z, holds, rng)) is None:
        return None
    factor, factor_error = found
    probability = uncorrected * factor
    return Estimate(
        probability, probability * np.linalg.norm([noise, factor_error, REVERSED.edge_error * error])
    )


def _cross_entropy(
    fit: NetworkFit, usual: Points, holds: Callable[[Points], Mask], rng: np.random.Generator
) -> tuple[Array, float, float] | None:
    """Return points z in the event, its probability under the fit, and two relative standard errors of that.

    The cross-entropy method moves a proposal from the bulk points `usual` to where `holds` is true. The
    result is None if too few points get there.
    """
    draws, dim = SEARCH.draws, usual.shape[1]
    z = rng.choice(usual, draws) * SEARCH.most_stretch ** rng.random((draws, 1))
    z = z + SEARCH.blur * rng.standard_normal((draws, dim))
    log_proposal = np.zeros(draws)
    for power in SEARCH.powers:
        inside = holds(z) & (fit.network.region.gauge(z) < SEARCH.most_gauge)
        if inside.sum() < SEARCH.fewest_points:
            return None
        logs = np.where(inside, values(fit.network, z) - log_proposal, -np.inf)
        shares = softmax(power * logs)
        shares = np.minimum(shares, np.sort(shares)[-SEARCH.fewest_points])
        chosen = rng.choice(z, SEARCH.fitted_points, p=shares / shares.sum())
        close = GaussianMixture.fit(chosen, SEARCH.clusters, rng)
        covariances = SEARCH.widening * close.covariances + SEARCH.least_variance * np.eye(dim)
        wide = GaussianMixture(close.weights, close.means, covariances)
        proposal = GaussianMixture.blend(list(zip(SEARCH.shares, (close, wide), strict=True)))
        z = proposal.draw(draws, rng)
        log_proposal = proposal.logpdf(z)
    logs = fit.logpdf(fit.frame.from_frame(z)) + fit.chart.log_volume(fit.frame) - log_proposal
    weights = holds(z) * np.exp(logs)
    if not weights.sum() > 0:
        return None
    shares = weights / weights.sum()
    return rng.choice(z, REVERSED.paths, p=shares), weights.mean(), 2 * np.linalg.norm(shares)


def _correction(
    fit: NetworkFit,
    generator: Generator,
    usual: Points,
    z: Points,
    holds: Callable[[Points], Mask],
    rng: np.random.Generator,
) -> tuple[float, float] | None:
    """Return the mean of h over the points `z` and its relative error, or None if their paths stay away."""
    frame, network = fit.frame, fit.network.network
    paths, groups = REVERSED.paths, REVERSED.groups
    operator = SteadyOperator(generator, fit.chart, frame)
    level = np.quantile(values(network, usual), REVERSED.bulk_quantile)
    radius = np.quantile(np.linalg.norm(usual, axis=1), REVERSED.radius_quantile)

    def drift_and_residual(z: Points) -> tuple[Array, Array]:
        coefficients = operator.at(z)
        score, laplacian = derivatives(network, z, coefficients.diffusion)
        return -coefficients.advection(score), coefficients.residual(score, laplacian)

    # The formula needs the smooth network, not its guard.
    logs = values(network, z) - values(fit.network, z)
    away = np.ones(paths, bool)
    biases = np.zeros(paths)
    for step in range(REVERSED.most_steps):
        away &= (values(network, z) < level) | (np.linalg.norm(z, axis=1) > radius) | holds(z)
        levels = logsumexp(logs.reshape(groups, -1), 1) - np.log(paths / groups)
        if not np.isfinite(levels).all():
            break
        shares = softmax(logs)
        if shares @ away < REVERSED.weight_away:
            factors = np.exp(levels)
            scatter = 2 * factors.std(ddof=1) / factors.mean() / np.sqrt(groups)
            error = np.hypot(scatter, shares @ biases + REVERSED.least_error)
            return (factors.mean(), error) if error < REVERSED.most_error else None
        if step % REVERSED.resampling_steps == 0:  # within each group, so that they stay independent
            rows = resampled(logs, rng, groups)
            z, away, biases = z[rows], away[rows], biases[rows]
            logs = levels.repeat(paths // groups)
        drift, residual = drift_and_residual(z)
        noise = frame.jacobian @ generator.noise_at(frame.from_frame(z))
        pace = np.linalg.norm(drift, axis=1) / REVERSED.step + (noise**2).sum(2).max(1) / REVERSED.step**2
        pace = pace + REVERSED.steps_per_log_weight * np.abs(residual)
        dt = (away / pace)[:, None]
        kick = np.sqrt(dt) * apply(noise, rng.standard_normal((paths, noise.shape[2])))
        later_drift, later = drift_and_residual(z + dt * drift + kick)  # Heun's rule
        moved = z + dt * (drift + later_drift) / 2 + kick
        kept = (fit.network.region.gauge(moved) < REVERSED.most_gauge) & np.isfinite(later)
        z = np.where(kept[:, None], moved, z)
        logs = np.where(kept, logs - dt[:, 0] * (residual + later) / 2, -np.inf)
        biases += REVERSED.step_bias * dt[:, 0] * np.abs(residual)
    return None
