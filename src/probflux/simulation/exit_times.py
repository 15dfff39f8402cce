"""Simulated first passage: paths run until they end, and a Brownian bridge catches exits between steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.checks import require_finite
from probflux.model.coefficients import DRIFT, NOISE
from probflux.model.events import total_rate
from probflux.model.generator import Generator
from probflux.model.stop_times import StopTimes
from probflux.model.terms.target import Target
from probflux.numerics.arrays import TINY, AnyArray, Array, Points, apply, dot, namespace
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.driver import drive, normals_for, shared_noise
from probflux.simulation.firing import steps_for_events

FINENESS = 0.06  # a first run's step, as a share of the time scale: it trades bias against cost
STRIDE = 4  # steps between two removals of the paths that have ended


@dataclass(frozen=True)
class ExitStepSettings:
    """How the time scale is found. It is the least of three, so that a step resolves each of them."""

    probes: int = 64  # paths at which time scales are measured, since each needs eigenvalues
    checked: int = 256  # starting points at which the model must be finite
    first_divisor: float = 4  # one is the time so far, plus the start's time scale over this
    relaxations: float = 3  # one is this many of the model's relaxation times
    rate_quantile: float = 0.8  # taken over the paths, so that a few stiff ones don't slow them all
    arrivals: float = 4  # one is this many typical times to reach an exit
    firings: float = 6  # times the fineness: the most at which the events in reach may fire in a step
    age_divisor: float = 16  # plus the time since the last jump over this, lest paths at an exit stall it
    most_at_once: float = 0.1  # if a larger share ends in the first stride, that did not resolve the exits
    retry_divisor: float = 16  # and it is taken again, with the start's time scale divided by this
    latest: float = 1e14  # in units of the start's time scale: paths that are left by then never end
    shortest: float = 1e-6  # the least share of the step near a curved target, lest a corner stall paths
    nudge: float = 1e-4  # the share of a kick over which a target's curvature is measured


STEPS = ExitStepSettings()


class Exits(NamedTuple):
    """How some paths ended."""

    times: Array  # infinite for a path that has not
    ways: Array  # the index of each one's exit
    reached: float  # the time up to which all were followed
    survivors: Points


def exit_times(
    generator: Generator,
    x: Points,
    fineness: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
    most_strides: float = np.inf,
) -> Exits:
    """Follow paths from `x` until they end.

    A step is `fineness` times the time scale of `ExitStepSettings`, and less where the edge of a target
    curves sharply.
    """
    require_finite(generator, x[: STEPS.checked])
    times = np.full(len(x), np.inf)
    exits = np.zeros(len(x), int)
    alive = np.arange(len(x))
    clocks = np.zeros(len(x))
    stops = StopTimes(generator, np.inf)
    strides = count()
    t = last_jump = first_scale = 0.0
    while len(alive) and t < STEPS.latest * (first_scale or np.inf) and next(strides) < most_strides:
        if not on_time():
            raise NotConverged(
                f"time ran out at t = {t:.3g}, with {len(alive) / len(times):.1%} of the paths left"
            )
        last_jump = t if stops.is_jump(t) else last_jump  # the time scales start afresh there
        probes = x[: STEPS.probes]
        rates, arrivals = _time_scales(generator, t * (1 + 1e-9), probes)
        first_scale = first_scale or min(np.median(arrivals), 1 / (np.median(rates) + 1e-30))
        dt = fineness * min(
            t + first_scale / STEPS.first_divisor,
            STEPS.relaxations / (np.quantile(rates, STEPS.rate_quantile) + TINY),
            STEPS.arrivals * np.median(arrivals) + (t - last_jump) / STEPS.age_divisor,
        )
        now = clocks.min()
        until = stops.next(now, now + STRIDE * dt, probes) if generator.time_dependent else np.inf
        normals = normals_for(generator, rng, STRIDE, len(x)).swapaxes(0, 1)
        longest = steps_for_events(
            generator, clocks, x, np.full(len(x), dt), STRIDE, STEPS.firings * fineness
        )
        rows = clocks, x, longest, normals, rng.random((len(x), STRIDE, 2), np.float32)
        limits = np.array([fineness, until])
        if generator.runs_in_numpy:
            later, y, ended, where = _stride(generator, limits, *rows)
        else:
            later, y, ended, where = in_chunks(partial(_compiled_stride, generator, limits), *rows)
        if t == 0 and np.isfinite(ended).mean() > STEPS.most_at_once and first_scale > FIRST_SCALE:
            first_scale /= STEPS.retry_divisor
            continue
        left = np.isinf(ended)
        if not np.isfinite(y[left]).all():
            raise NotConverged(f"paths escape to infinity, or the model is not finite, near t = {t:.3g}")
        times[alive], exits[alive] = ended, where
        t = later.max()
        clocks, x, alive = later[left], y[left], alive[left]
    return Exits(times, exits, clocks.min(initial=t), x)


@np.errstate(all="ignore")
def _time_scales(generator: Generator, t: float, x: Points) -> tuple[Array, Array]:
    """Return, at each point, how fast the coefficients change and how soon a path might reach an exit."""

    def size(jacobians: Array) -> Array:
        return np.abs(np.linalg.eigvals(np.nan_to_num(jacobians))).max(-1)

    jacobians, drift = generator.slopes(DRIFT, x, t)
    rates, noise = size(jacobians) + total_rate(generator, t, x), generator.noise_at(x, t)
    if not generator.diffusion.additive:
        slopes = generator.slopes(NOISE, x, t)[0].reshape(*noise.shape, -1).swapaxes(1, 2)
        rates += (np.minimum(size(slopes), 1e100) ** 2).sum(1)
    towards = generator.normals(x) / generator.clearances(x)[..., None]
    arrivals = 1 / (((towards @ noise) ** 2).sum(2) + np.abs(apply(towards, drift))).max(1)
    return rates, np.nan_to_num(arrivals, nan=1e30, posinf=1e30)


@np.errstate(all="ignore")
def _stride(generator: Generator, limits: Array, *rows: Any) -> tuple[Any, ...]:
    """Advance each path by a stride. Return its time and place, and when and where it ended.

    `limits` are the fineness and the latest time. `rows` are each path's time, place and longest step,
    and its normal and uniform numbers.
    """
    (fineness, until), (t, x, longest, normals, uniforms) = limits, rows
    xp = namespace(x)

    def step_size(t: Any, x: Any) -> AnyArray:
        """Shorten the step near a curved target, since the Brownian bridge takes an exit to be flat."""
        dt = longest
        for target in generator.terms(Target):
            x, noise = generator.domain.wrap(x), shared_noise(generator, x, t)
            nudge, normal = STEPS.nudge * longest[:, None, None] ** 0.5, target.normal(x)[:, None]
            turned = (target.normal(x[:, None] + nudge * noise.mT) - normal) @ noise / nudge
            bend, slope = xp.linalg.norm(turned, axis=(1, 2)), (normal @ noise)[:, 0]
            flat = fineness * (dot(slope, slope) / bend + abs(target.clearance(x))) / bend
            dt = xp.fmin(longest, xp.maximum(flat, STEPS.shortest * longest))
        return xp.clip(until - t, 0, dt)

    paths = drive(generator, step_size, t, x, normals.swapaxes(0, 1))
    # One uniform number says whether a step met an exit, and which; the other, when within the step.
    which, when = uniforms.T
    met = 1 - xp.cumprod(1 - paths.crossings, 2) > which[..., None]
    times = xp.where(met[..., -1], paths.starts + when * paths.lengths, np.inf)
    first = met[..., -1].argmax(0), np.arange(len(x))
    return paths.t, paths.x, times[first], met[first].argmax(1)


_compiled_stride = compiled(_stride)
