"""How events act on paths, in both simulators. The paths are NumPy or JAX arrays of shape (n, d)."""

from typing import Any

import numpy as np

from probflux.model.coefficients import DRIFT
from probflux.model.events import with_varying_rates
from probflux.model.generator import Generator
from probflux.model.terms.events import Event, Jump, Reset, special_for
from probflux.model.terms.term import Step
from probflux.model.terms.walls import ResettingWall
from probflux.numerics.arrays import TINY, AnyArray, Array, Points, dot, namespace

REPEATS = 2  # firings of one event in half a step. More are rarer than the scheme's own errors
REACH = 3  # standard deviations, within which a path is taken to stay
SHORTENINGS = 60  # of a step by half, at most


def normals_needed(generator: Generator) -> int:
    """Return how many standard normals the events take, in one call of `jumped` and one of `reset`."""
    return sum(
        (1 + len(own.draws)) * (REPEATS if isinstance(own, Jump) else 1)
        for own in generator.terms(Event)
        if own.axes
    )


@np.errstate(all="ignore")
def steps_for_events(generator: Generator, t: Array, x: Points, dt: Array, count: int, most: float) -> Array:
    """Shorten each path's step until no rate within `count` steps fires over `most` times in one of them.

    Interval bounds give those rates, so a path can't step over a sink or a pulse, however narrow it is.
    """
    if not (events := with_varying_rates(generator)):
        return dt
    x, dt, rows = generator.domain.wrap(x), dt.copy(), np.arange(len(x))
    drift, noise = generator.drift_at(x, t), np.linalg.norm(generator.noise_at(x, t), axis=2)
    for _ in range(SHORTENINGS):
        span = count * dt[rows, None]
        run, kick = span * drift[rows], REACH * np.sqrt(span) * noise[rows]
        corners = x[rows] + np.minimum(run, 0) - kick, x[rows] + np.maximum(run, 0) + kick
        lower, upper = (
            np.where(generator.domain.periodic, c, np.clip(c, *generator.domain.bounds.T)) for c in corners
        )
        highest = sum(own.highest_rate((t[rows], t[rows] + span[:, 0]), lower, upper) for own in events)
        if not len(rows := rows[np.isfinite(highest) & (highest * dt[rows] > most)]):
            break
        dt[rows] /= 2
    return dt


def jumped(generator: Generator, t: Any, x: AnyArray, span: Any, normals: AnyArray) -> AnyArray:
    """Return the paths after events at a rate have fired for a `span`. They may lie beyond walls."""
    xp, used = namespace(x), 0
    for event in generator.terms(Jump):
        left = span
        for _ in range(REPEATS):
            own, used = normals[:, used : used + 1 + len(event.draws)], used + 1 + len(event.draws)
            inside = generator.domain.wrap(x)
            wait = -special_for(x).log_ndtr(own[:, 0]) / xp.maximum(event.rate_at(t, inside), TINY)
            left = xp.where(generator.domain.contains(inside), left - wait, -1)
            x = xp.where((left > 0)[:, None], event.landing(t, inside, own[:, 1:]), x)
    return x


def reset(generator: Generator, step: Step, y: AnyArray, normals: AnyArray) -> AnyArray:
    """Return the ends `y` of a step, after the events at the walls that it met. They take the last `normals`.

    A Brownian bridge says whether it met one. That was in the middle of the step on average, so what the
    event sets then drifts for the other half.
    """
    xp, used = namespace(y), normals.shape[1]
    for wall in generator.terms(ResettingWall):
        [event] = (own for own in generator.terms(Reset) if own.face == wall.face)
        own, used = normals[:, used - 1 - len(event.draws) : used], used - 1 - len(event.draws)
        variance = dot(step.noise[..., wall.axis, :], step.noise[..., wall.axis, :]) * step.dt
        exponent = -2 * xp.abs(wall.depth(step.x)) * wall.depth(y) / (variance + TINY)
        met = (wall.depth(y) <= 0) | (special_for(y).log_ndtr(own[:, 0]) < exponent)
        if xp is np and not met.any():
            continue
        landed = event.landing(step.t, wall.placed(y, wall.place), own[:, 1:])
        # Only the wall's variable and any clock start afresh. The rest have had their whole step.
        afresh = np.array(
            [i == wall.axis or (" " in generator.names[i] and i in event.axes) for i in range(generator.dim)]
        )
        landed = landed + afresh * generator.values(DRIFT, landed, step.t) * xp.reshape(step.dt, (-1, 1)) / 2
        y = xp.where(met[:, None], landed, y)
    return y
