"""Simulated first passage: paths run until they end, and a Brownian bridge catches exits between steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import NotConverged
from probflux.model.checks import require_finite
from probflux.model.generator import Generator
from probflux.model.stop_times import StopTimes
from probflux.model.terms.target import Target
from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.driver import drive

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
    age_divisor: float = 16  # plus the time since the last jump over this, lest paths at an exit stall it
    most_at_once: float = 0.1  # if a larger share ends in the first stride, that did not resolve the exits
    retry_divisor: float = 16  # and it is taken again, with the start's time scale divided by this
    latest: float = 1e14  # in units of the start's time scale: paths that are left by then never end
    shortest: float = 1e-6  # the least share of the step near a curved target, lest a corner stall paths


STEPS = ExitStepSettings()


def exit_times(
    generator: Generator,
    x: Points,
    fineness: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
    most_strides: float = np.inf,
) -> tuple[Array, Array, float]:
    """Return each path's exit time, the index of its exit, and the time up to which paths were followed.

    Paths start from `x`, and one that has not ended gets an infinite time. A step is `fineness` times the
    time scale of `ExitStepSettings`, and less where the edge of a target curves sharply.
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
        sources = generator.noise_at(x[:1], t).shape[2]
        normals = rng.standard_normal((len(x), STRIDE, 2, sources), np.float32)
        uniforms = rng.random((len(x), STRIDE, 2), np.float32)
        kernel = partial(_stride, generator, *map(np.asarray, (dt, fineness, until)))
        later, y, ended, where = in_chunks(kernel, clocks, x, normals, uniforms)
        if t == 0 and np.isfinite(ended).mean() > STEPS.most_at_once and first_scale > FIRST_SCALE:
            first_scale /= STEPS.retry_divisor
            continue
        left = np.isinf(ended)
        if not np.isfinite(y[left]).all():
            raise NotConverged(f"paths escape to infinity, or the model is not finite, near t = {t:.3g}")
        times[alive], exits[alive] = ended, where
        t = later.max()
        clocks, x, alive = later[left], y[left], alive[left]
    return times, exits, clocks.min(initial=t)


def _time_scales(generator: Generator, t: float, x: Points) -> tuple[Array, Array]:
    """Return, at each point, how fast the coefficients change and how soon a path might reach an exit."""
    kernel = partial(_slopes_and_arrivals, generator, np.asarray(t))
    slopes, arrivals = in_chunks(kernel, x, size=STEPS.probes)
    sizes = np.abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(-1)
    rates = sizes[:, 0] + (np.minimum(sizes[:, 1:], 1e100) ** 2).sum(1)
    return rates, np.nan_to_num(arrivals, nan=1e30, posinf=1e30)


@compiled
def _slopes_and_arrivals(generator: Generator, t: AnyArray, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the Jacobians of the drift and of each noise that is not additive, and the time to an exit."""

    def fields(x: AnyArray) -> AnyArray:
        rows = jnp.vstack([generator.drift(t, x), generator.diffusion.noise(t, x).T])
        return rows[:1] if generator.diffusion.additive else rows

    def at(x: AnyArray) -> tuple[AnyArray, AnyArray]:
        clearances, gradients = generator.clearances(x), jax.jacfwd(generator.clearances)(x)
        by_noise = ((gradients @ generator.diffusion.noise(t, x)) ** 2).sum(1) / clearances**2
        by_drift = jnp.abs(gradients @ generator.drift(t, x) / clearances)
        return jax.jacfwd(fields)(x), 1 / (by_noise + by_drift).max()

    return jax.vmap(at)(x)


@compiled
def _stride(
    generator: Generator, longest: AnyArray, fineness: AnyArray, until: AnyArray, *rows: AnyArray
) -> tuple[AnyArray, ...]:
    """Advance each path, up to `until` at most. Return its time and place, and when and where it ended.

    `rows` are each path's time and place, and its normal and uniform numbers.
    """

    def step_size(t: AnyArray, x: AnyArray) -> AnyArray:
        """Shorten the step near a curved target, since the Brownian bridge takes an exit to be flat."""
        if not generator.terms(Target):
            return jnp.clip(until - t, 0, longest)
        noise = generator.diffusion.noise(t, x)

        def clearance(kick: AnyArray) -> AnyArray:
            return generator.clearances(x + noise @ kick)[-1]

        zero = jnp.zeros(noise.shape[1])
        slope = jax.grad(clearance)(zero)
        bend = jnp.linalg.norm(jax.hessian(clearance)(zero))
        flat = fineness * (slope @ slope / bend + abs(clearance(zero))) / bend
        return jnp.clip(until - t, 0, jnp.fmin(longest, jnp.maximum(flat, STEPS.shortest * longest)))

    def one_path(t: AnyArray, x: AnyArray, normals: AnyArray, uniforms: AnyArray) -> tuple[AnyArray, ...]:
        path = drive(generator, step_size, t, x, normals)
        # One uniform number says whether a step met an exit, and which; the other, when within the step.
        met = 1 - jnp.cumprod(1 - path.crossings, 1) > uniforms[:, :1]
        times = jnp.where(met[:, -1], path.starts + uniforms[:, 1] * path.lengths, np.inf)
        first = met[:, -1].argmax()
        return path.t, path.x, times[first], met[first].argmax()

    return jax.vmap(one_path)(*rows)
