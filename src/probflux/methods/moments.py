"""An evolution in which each Gaussian part of the start stays Gaussian: exact if the model is linear.

The equation is linear in p, so the parts move independently. The score residual says how good that is.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.special import chdtri, ndtri, softmax

from probflux.arrays import Array, dot
from probflux.errors import ModelError, NotConverged
from probflux.estimation.gaussians import MovingGaussians
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.path_error import explained, regressors
from probflux.estimation.proposal import sobol
from probflux.fitting.budget import Budget
from probflux.methods.cross_check import compared
from probflux.methods.journey import Journey
from probflux.methods.request import Outcome
from probflux.model.checks import require_finite
from probflux.model.coefficients import drift_at, noise_at
from probflux.model.frame import Frame
from probflux.model.initial import is_of_gaussians, parts_of
from probflux.model.operator import Operator
from probflux.model.sde import SDE
from probflux.model.stops import Stops
from probflux.simulation.history import LOOKS, PATHS, History, follow

NODES = 256  # and their mirror images
MOST_EVALUATIONS = 20_000


def solve(journey: Journey, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    if not is_of_gaussians(journey.law):
        raise ModelError("the moments method needs a start made of Gaussians, or a point, and no bounds")
    budget.stage("moving Gaussians")
    sde, course = journey.sde, _moved(journey, rng, budget)
    error, check = _bound(sde, course, rng), None
    if error < min(2, 100 * tol):  # else the bound, though loose, leaves no hope
        budget.stage("checking against simulation")
        history = follow(sde, journey.law.draw(PATHS, rng), journey.begin, journey.end, rng, budget.on_time)
        if error > tol / 8:
            error = min(error, _along_paths(sde, course, history, rng))
        # The residual is taken where the Gaussians are, and so misses a rare escape from them.
        error += 2 * max(
            _strays(course.mixture(t)[0], x)
            for t, x in list(zip(history.times, history.points, strict=True))[::-8]
        )
        check = compared(
            sde, course.at(journey.end, tol, rng).shape.draw(PATHS, rng), history.points[-1], error
        )
    parts = {"shape": error, "start": journey.start_error}
    return Outcome("moments", course, parts, course.moments[0].size, len(course.times), check=check)


def _moved(journey: Journey, rng: np.random.Generator, budget: Budget) -> MovingGaussians:
    """Solve m′ = E μ and P′ = E[μ (x − m)ᵀ + (x − m) μᵀ + σσᵀ], with means under each Gaussian itself."""
    sde, law, dynamics = journey.sde, journey.law, journey.sde.dynamics
    weights, parts = parts_of(law)
    first = np.stack([np.column_stack([part.mean, part.cov]) for part in parts])  # type: ignore[attr-defined]
    require_finite(sde, law.draw(NODES, rng), journey.begin)
    # With their first three moments exact, the nodes integrate a linear model exactly.
    nodes = ndtri(sobol(sde.dim, NODES, rng))
    nodes = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / NODES), nodes.T).T
    nodes, evaluations = np.concatenate([nodes, -nodes]), iter(range(MOST_EVALUATIONS))

    def rate_of(t: float, moments: Array) -> Array:
        try:
            steps = nodes @ np.linalg.cholesky(moments[:, 1:]).T
        except np.linalg.LinAlgError:  # the integrator then takes a shorter step
            return np.nan * moments
        drift = drift_at(sde, moments[:, 0] + steps, t)
        noise = noise_at(sde, moments[:, 0] + steps[: 1 if dynamics.additive else None], t)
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

    origin, sds = first * (np.arange(sde.dim + 1) == 0), np.sqrt(np.diagonal(first[..., 1:], 0, 1, 2))
    sizes = sds[..., None] * np.insert(sds, 0, 1, axis=1)[:, None]
    stops, times, states, changes = (
        Stops(sde, journey.end),
        [journey.begin],
        [(first - origin).ravel()],
        list[Array](),
    )
    while times[-1] < journey.end:
        start, moments = times[-1], origin + states[-1].reshape(first.shape)
        x = np.concatenate([part[:, 0] + nodes[:8] * np.sqrt(np.diag(part[:, 1:])) for part in moments])
        stop = stops.next(start, min(start + journey.end / LOOKS, journey.end), x)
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
    return MovingGaussians(
        weights, np.array(times), origin + np.reshape(states, shape), np.reshape(changes, shape)
    )


def _residuals(sde: SDE, course: MovingGaussians, t: float, x: Array) -> Array:
    (mixture, rates), coefficients = course.mixture(t), Operator.unscaled(sde).at(x, t)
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


def _bound(sde: SDE, course: MovingGaussians, rng: np.random.Generator) -> float:
    """The L1 error can't pass the integral over time of E|r|."""
    edges, total = course.times[np.unique(np.linspace(0, len(course.times) - 1, LOOKS).astype(int))], 0.0
    for start, span in zip(edges, np.diff(edges), strict=False):
        t = start + span * rng.random()
        x = course.mixture(t)[0].draw(NODES, rng)
        total += span * np.abs(_residuals(sde, course, t, x)).mean()
    return float(np.fmin(total, 2.0))


def _strays(mixture: GaussianMixture, x: Array) -> float:
    """The share of the points that lie where no component would put one."""
    _, inverses, shifts = mixture.factors()
    nearest = np.min(
        [((x @ inverse.T - shift) ** 2).sum(1) for inverse, shift in zip(inverses, shifts, strict=True)], 0
    )
    return float(np.mean(nearest > chdtri(x.shape[1], 1e-8)))


def _along_paths(sde: SDE, course: MovingGaussians, history: History, rng: np.random.Generator) -> float:
    residuals = [_residuals(sde, course, t, x) for t, x in zip(history.times, history.points, strict=True)]
    integrals, errors = cumulative_trapezoid(residuals, history.times, axis=0, initial=0), []
    for look in np.linspace(0, len(residuals) - 1, 17).astype(int)[1:]:
        z = Frame.whiten(history.points[look]).to_frame(history.points[look])
        errors.append(explained(integrals[look], regressors(z, residuals[look], rng)))
    return max(errors)
