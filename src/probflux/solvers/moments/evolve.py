"""An evolution in which each Gaussian part of the start stays Gaussian: exact if the model is linear.

The equation is linear in p, so the parts move independently. The score residual says how good that is.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.special import chdtri, ndtri, softmax

from probflux.errors import NotConverged
from probflux.model.checks import require_finite
from probflux.model.generator import Generator
from probflux.model.initial import parts_of
from probflux.model.stop_times import StopTimes
from probflux.numerics.arrays import Array, dot
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.frame import Frame
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import sobol
from probflux.problems import InitialValueProblem
from probflux.simulation.history import LOOKS, PATHS, History, follow
from probflux.solvers.meshfree.operator import SteadyOperator
from probflux.solvers.meshfree.path_error import explained, regressors
from probflux.solvers.moments.evolution import GaussianEvolution
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import compared

NODES = 256  # and their mirror images
MOST_EVALUATIONS = 20_000


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    tol, rng, budget = context.tol, context.rng, context.budget
    budget.stage("moving Gaussians")
    generator, evolution = problem.generator, _moved(problem, rng, budget)
    error, check = _bound(generator, evolution, rng), None
    if error < min(2, 100 * tol):  # else the bound, though loose, leaves no hope
        budget.stage("checking against simulation")
        history = follow(
            generator, problem.law.draw(PATHS, rng), problem.begin, problem.end, rng, budget.on_time
        )
        if error > tol / 8:
            error = min(error, _along_paths(generator, evolution, history, rng))
        # The residual is taken where the Gaussians are, and so misses a rare escape from them.
        error += 2 * max(
            _strays(evolution.mixture(t)[0], x)
            for t, x in list(zip(history.times, history.points, strict=True))[::-8]
        )
        check = compared(
            generator,
            evolution.at(problem.end, tol, rng).distribution.draw(PATHS, rng),
            history.points[-1],
            error,
        )
    errors = ErrorBudget(shape=error, start=problem.start_error)
    return Solution(evolution, errors, evolution.moments[0].size, len(evolution.times), check=check)


def _moved(problem: InitialValueProblem, rng: np.random.Generator, budget: Budget) -> GaussianEvolution:
    """Solve m′ = E μ and P′ = E[μ (x − m)ᵀ + (x − m) μᵀ + σσᵀ], with means under each Gaussian itself."""
    generator, law = problem.generator, problem.law
    weights, parts = parts_of(law)
    first = np.stack([np.column_stack([part.mean, part.cov]) for part in parts])  # type: ignore[attr-defined]
    require_finite(generator, law.draw(NODES, rng), problem.begin)
    # With their first three moments exact, the nodes integrate a linear model exactly.
    nodes = ndtri(sobol(generator.dim, NODES, rng))
    nodes = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / NODES), nodes.T).T
    nodes, evaluations = np.concatenate([nodes, -nodes]), iter(range(MOST_EVALUATIONS))

    def rate_of(t: float, moments: Array) -> Array:
        try:
            steps = nodes @ np.linalg.cholesky(moments[:, 1:]).T
        except np.linalg.LinAlgError:  # the integrator then takes a shorter step
            return np.nan * moments
        drift = generator.drift_at(moments[:, 0] + steps, t)
        noise = generator.noise_at(moments[:, 0] + steps[: 1 if generator.diffusion.additive else None], t)
        stretch = (drift - drift.mean(0)).T @ steps / len(steps)
        return np.column_stack([drift.mean(0), stretch + stretch.T + (noise @ noise.mT).mean(0)])

    def rates(t: float, flat: Array) -> Array:
        return np.ravel([rate_of(t, moments) for moments in origin + flat.reshape(first.shape)])

    def counted(t: float, flat: Array) -> Array:
        done = next(evaluations, None)
        if done is None or (done > 1000 and not budget.on_time()):
            raise NotConverged(
                f"the moments could be followed only up to t = {t:.3g}. Ask for a shorter time"
            )
        return rates(t, flat)

    origin, sds = first * (np.arange(generator.dim + 1) == 0), np.sqrt(np.diagonal(first[..., 1:], 0, 1, 2))
    sizes = sds[..., None] * np.insert(sds, 0, 1, axis=1)[:, None]
    stops, times, states, changes = (
        StopTimes(generator, problem.end),
        [problem.begin],
        [(first - origin).ravel()],
        list[Array](),
    )
    while times[-1] < problem.end:
        start, moments = times[-1], origin + states[-1].reshape(first.shape)
        x = np.concatenate([part[:, 0] + nodes[:8] * np.sqrt(np.diag(part[:, 1:])) for part in moments])
        stop = stops.next(start, min(start + problem.end / LOOKS, problem.end), x)
        inner = start + 1e-7 * (stop - start), stop - 1e-7 * (stop - start)  # either end may be a jump
        found = solve_ivp(
            lambda t, flat, inner=inner: counted(np.clip(t, *inner), flat),
            (start, stop),
            states[-1],
            rtol=1e-7,
            atol=1e-7 * sizes.ravel(),
            first_step=min(stop - start, 3 * np.diff(times[-3:]).max(initial=1e-9 * (start or stop))),
        )
        if not found.success:
            raise NotConverged(f"the moments run away near t = {found.t[-1]:.3g}")
        # The rates may differ on the two sides of a stop, so it stands twice.
        times, states = [*times[: len(changes)], *found.t], [*states[: len(changes)], *found.y.T]
        changes += [rates(np.clip(t, *inner), flat) for t, flat in zip(found.t, found.y.T, strict=True)]
    shape = (-1, *first.shape)
    return GaussianEvolution(
        weights, np.array(times), origin + np.reshape(states, shape), np.reshape(changes, shape)
    )


def _residuals(generator: Generator, evolution: GaussianEvolution, t: float, x: Array) -> Array:
    (mixture, rates), coefficients = evolution.mixture(t), SteadyOperator.unscaled(generator).at(x, t)
    heights, inverses, _ = mixture.factors()
    logs, residuals = [], []
    for height, inverse, mean, rate in zip(heights, inverses, mixture.means, rates, strict=True):
        z, precision = (x - mean) @ inverse.T, inverse.T @ inverse
        score = -z @ inverse
        rise = dot(score, score @ rate[:, 1:] / 2 - rate[:, 0]) - np.vdot(precision, rate[:, 1:]) / 2
        logs.append(height - dot(z, z) / 2)
        residuals.append(
            rise + coefficients.residual(score, -(coefficients.diffusion * precision).sum((1, 2)))
        )
    return (softmax(logs, 0) * residuals).sum(0)


def _bound(generator: Generator, evolution: GaussianEvolution, rng: np.random.Generator) -> float:
    """The L1 error can't pass the integral over time of E|r|."""
    edges, total = (
        evolution.times[np.unique(np.linspace(0, len(evolution.times) - 1, LOOKS).astype(int))],
        0.0,
    )
    for start, span in zip(edges, np.diff(edges), strict=False):
        t = start + span * rng.random()
        x = evolution.mixture(t)[0].draw(NODES, rng)
        total += span * np.abs(_residuals(generator, evolution, t, x)).mean()
    return float(np.fmin(total, 2.0))


def _strays(mixture: GaussianMixture, x: Array) -> float:
    """The share of the points that lie where no component would put one."""
    _, inverses, shifts = mixture.factors()
    nearest = np.min(
        [((x @ inverse.T - shift) ** 2).sum(1) for inverse, shift in zip(inverses, shifts, strict=True)], 0
    )
    return float(np.mean(nearest > chdtri(x.shape[1], 1e-8)))


def _along_paths(
    generator: Generator, evolution: GaussianEvolution, history: History, rng: np.random.Generator
) -> float:
    residuals = [
        _residuals(generator, evolution, t, x) for t, x in zip(history.times, history.points, strict=True)
    ]
    integrals, errors = cumulative_trapezoid(residuals, history.times, axis=0, initial=0), []
    for look in np.linspace(0, len(residuals) - 1, 17).astype(int)[1:]:
        z = Frame.whiten(history.points[look]).to_frame(history.points[look])
        errors.append(explained(integrals[look], regressors(z, residuals[look], rng)))
    return max(errors)
