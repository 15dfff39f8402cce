"""An evolution in which each Gaussian part of the start stays Gaussian: exact if the model is linear.

The equation is linear in p, so the parts move independently. The residual of the equation for log p says
how far the result is from the truth.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.special import chdtri, ndtri, softmax

from probflux.errors import NotConverged
from probflux.model.checks import require_finite
from probflux.model.generator import Generator
from probflux.model.initial import parts_of
from probflux.model.stop_times import StopTimes
from probflux.numerics.arrays import Array, Points, dot
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.numerics.frame import Frame
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import sobol
from probflux.problems import InitialValueProblem
from probflux.simulation.history import LEAST_SNAPSHOTS, PATHS, History, simulate_history
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.meshfree.path_error import explained_deviation, regressors
from probflux.solvers.moments.evolution import GaussianEvolution
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import compare_samples


@dataclass(frozen=True)
class MomentSettings:
    """How accurately the moments are followed, and how much work goes into their error."""

    nodes: int = 256  # quasi-random points for a mean under a Gaussian. Their mirror images are added
    rtol: float = 1e-7  # of the integrator. It is tight, so that a linear model comes out all but exact
    most_evaluations: int = 20_000  # of the rates. A stiff model would otherwise go on for very long
    free_evaluations: int = 1000  # are allowed even if time is up, so that an easy model gets an answer
    search_points: int = 8  # of each Gaussian, at which the model is searched for jumps and pulses in time
    inset: float = 1e-7  # of a stretch: the model is evaluated this far inside its ends, which may be jumps
    first_step: float = 1e-9  # of the time. It is tiny, since a narrow start changes fast
    step_growth: float = 3  # a later stretch begins with this multiple of the latest steps
    hopeless_tols: float = 100  # a bound of this many `tol` leaves no hope, though the bound is loose
    negligible_share: float = 1 / 8  # of `tol`. A bound under this is not worth sharpening by regression
    regression_times: int = 16  # at which the error is estimated from paths
    stray_level: float = 1e-8  # a path is a stray if each Gaussian has less than this mass so far out
    stray_interval: int = 8  # snapshots between two counts of the strays


SETTINGS = MomentSettings()


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """Follow the moments, bound their error, and sharpen and check that by simulation if there is hope."""
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    budget.stage("moving Gaussians")
    evolution = _integrate_moments(problem, rng, budget)
    error = _error_bound(generator, evolution, rng)
    check = None
    if error < min(WORST, SETTINGS.hopeless_tols * tol):
        budget.stage("checking against simulation")
        x = problem.law.draw(PATHS, rng)
        history = simulate_history(generator, x, problem.begin, problem.end, rng, budget.on_time)
        if error > SETTINGS.negligible_share * tol:
            error = min(error, _error_along_paths(generator, evolution, history, rng))
        # The residual is taken where the Gaussians are, and so misses a rare escape from them. A stray
        # counts twice, since its mass is missing in one place and in excess in another.
        snapshots = list(zip(history.times, history.points, strict=True))[:: -SETTINGS.stray_interval]
        error += 2 * max(_stray_share(evolution.mixture(t)[0], x) for t, x in snapshots)
        draws = evolution.at(problem.end, tol, rng).distribution.draw(PATHS, rng)
        check = compare_samples(generator, draws, history.points[-1], error)
    errors = ErrorBudget(shape=error, start=problem.start_error)
    return Solution(evolution, errors, evolution.moments[0].size, len(evolution.times), check=check)


def _standard_nodes(dim: int, rng: np.random.Generator) -> Points:
    """Return nodes for a standard normal. Its first three moments are exact, as a linear model needs."""
    nodes = ndtri(sobol(dim, SETTINGS.nodes, rng))
    nodes = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / SETTINGS.nodes), nodes.T).T
    return np.concatenate([nodes, -nodes])


def _moment_rates(generator: Generator, nodes: Points, t: float, moments: Array) -> Array:
    """Return m′ = E μ and P′ = E[μ (x − m)ᵀ + (x − m) μᵀ + σσᵀ], with means under one Gaussian N(m, P).

    Both `moments` and the result hold m as their first column, and then P.
    """
    try:
        offsets = nodes @ np.linalg.cholesky(moments[:, 1:]).T
    except np.linalg.LinAlgError:  # the integrator then takes a shorter step
        return np.nan * moments
    x = moments[:, 0] + offsets
    drift = generator.drift_at(x, t)
    noise = generator.noise_at(x[:1] if generator.diffusion.additive else x, t)
    stretch = (drift - drift.mean(0)).T @ offsets / len(offsets)
    return np.column_stack([drift.mean(0), stretch + stretch.T + (noise @ noise.mT).mean(0)])


def _integrate_moments(
    problem: InitialValueProblem, rng: np.random.Generator, budget: Budget
) -> GaussianEvolution:
    """Integrate every part's moments, in stretches that end at the model's jumps and pulses in time."""
    generator, law = problem.generator, problem.law
    weights, parts = parts_of(law)
    first = np.stack([np.column_stack([part.mean, part.cov]) for part in parts])  # type: ignore[attr-defined]
    require_finite(generator, law.draw(SETTINGS.nodes, rng), problem.begin)
    nodes = _standard_nodes(generator.dim, rng)
    # Means are measured from where they began, so that the tolerance does not depend on the origin.
    origin = first * (np.arange(generator.dim + 1) == 0)
    sds = np.sqrt(np.diagonal(first[..., 1:], 0, 1, 2))
    scales = sds[..., None] * np.insert(sds, 0, 1, axis=1)[:, None]
    evaluations = iter(range(SETTINGS.most_evaluations))

    def rates(t: float, flat: Array) -> Array:
        return np.ravel([_moment_rates(generator, nodes, t, m) for m in origin + flat.reshape(first.shape)])

    def counted(t: float, flat: Array) -> Array:
        done = next(evaluations, None)
        if done is None or (done > SETTINGS.free_evaluations and not budget.on_time()):
            raise NotConverged(
                f"the moments could be followed only up to t = {t:.3g}. Ask for a shorter time"
            )
        return rates(t, flat)

    stops = StopTimes(generator, problem.end)
    times, states = [problem.begin], [(first - origin).ravel()]
    changes: list[Array] = []
    while times[-1] < problem.end:
        start, moments = times[-1], origin + states[-1].reshape(first.shape)
        x = [m[:, 0] + nodes[: SETTINGS.search_points] * np.sqrt(np.diag(m[:, 1:])) for m in moments]
        stop = stops.next(start, min(start + problem.end / LEAST_SNAPSHOTS, problem.end), np.concatenate(x))
        inset = SETTINGS.inset * (stop - start)
        inner = start + inset, stop - inset
        latest_step = np.diff(times[-3:]).max(initial=SETTINGS.first_step * (start or stop))
        found = solve_ivp(
            lambda t, flat, inner=inner: counted(np.clip(t, *inner), flat),
            (start, stop),
            states[-1],
            rtol=SETTINGS.rtol,
            atol=SETTINGS.rtol * scales.ravel(),
            first_step=min(stop - start, SETTINGS.step_growth * latest_step),
        )
        if not found.success:
            raise NotConverged(f"the moments run away near t = {found.t[-1]:.3g}")
        # The rates may differ on the two sides of a stop, so it stands twice.
        times = [*times[: len(changes)], *found.t]
        states = [*states[: len(changes)], *found.y.T]
        changes += [rates(np.clip(t, *inner), flat) for t, flat in zip(found.t, found.y.T, strict=True)]
    shape = (-1, *first.shape)
    moments = origin + np.reshape(states, shape)
    return GaussianEvolution(weights, np.array(times), moments, np.reshape(changes, shape))


def _residuals(generator: Generator, evolution: GaussianEvolution, t: float, x: Points) -> Array:
    """Return r = (∂ₜp + ∇·J)/p at the points, which is the parts' residuals weighted by their shares of p."""
    mixture, rates = evolution.mixture(t)
    coefficients = SteadyOperator.unscaled(generator).at(x, t)
    heights, inverses, _ = mixture.factors()
    logs, residuals = [], []
    for height, inverse, mean, rate in zip(heights, inverses, mixture.means, rates, strict=True):
        z = (x - mean) @ inverse.T
        precision = inverse.T @ inverse
        score = -z @ inverse
        du_dt = dot(score, score @ rate[:, 1:] / 2 - rate[:, 0]) - np.vdot(precision, rate[:, 1:]) / 2
        laplacian = -(coefficients.diffusion * precision).sum((1, 2))
        logs.append(height - dot(z, z) / 2)
        residuals.append(du_dt + coefficients.residual(score, laplacian))
    return (softmax(logs, 0) * residuals).sum(0)


def _error_bound(generator: Generator, evolution: GaussianEvolution, rng: np.random.Generator) -> float:
    """Return the integral over time of E|r|, which bounds the L1 error. It is found by Monte Carlo."""
    edges = evolution.times[np.unique(np.linspace(0, len(evolution.times) - 1, LEAST_SNAPSHOTS).astype(int))]
    total = 0.0
    for start, stop in pairwise(edges):
        t = start + (stop - start) * rng.random()
        x = evolution.mixture(t)[0].draw(SETTINGS.nodes, rng)
        total += (stop - start) * np.abs(_residuals(generator, evolution, t, x)).mean()
    return float(np.fmin(total, WORST))


def _stray_share(mixture: GaussianMixture, x: Points) -> float:
    """Return the share of the points that lie where no component would put one."""
    _, inverses, shifts = mixture.factors()
    squares = [((x @ inverse.T - shift) ** 2).sum(1) for inverse, shift in zip(inverses, shifts, strict=True)]
    return float(np.mean(np.min(squares, 0) > chdtri(x.shape[1], SETTINGS.stray_level)))


def _error_along_paths(
    generator: Generator, evolution: GaussianEvolution, history: History, rng: np.random.Generator
) -> float:
    """Return the largest error over time, by regression on the residual's integrals along paths."""
    residuals = [
        _residuals(generator, evolution, t, x) for t, x in zip(history.times, history.points, strict=True)
    ]
    integrals = cumulative_trapezoid(residuals, history.times, axis=0, initial=0)
    errors = []
    for k in np.linspace(0, len(residuals) - 1, SETTINGS.regression_times + 1).astype(int)[1:]:
        z = Frame.whiten(history.points[k]).to_frame(history.points[k])
        errors.append(explained_deviation(integrals[k], regressors(z, residuals[k], rng)))
    return max(errors)
