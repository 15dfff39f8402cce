"""Paths followed until they end, with a Brownian bridge to catch crossings between steps."""

from collections.abc import Callable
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
from probflux.numerics.arrays import TINY, AnyArray, Array
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.simulation.driver import drive

FINENESS = 0.06  # of a first run's steps
STRIDE = 4  # steps between two looks at who is left
LATEST = 1e14  # in units of the first time scale: paths that are left by then never end


def exit_times(
    generator: Generator,
    x: Array,
    fineness: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
    most_strides: float = np.inf,
) -> tuple[Array, Array, float]:
    """When each path from `x` ends (inf for never) and at which boundary, and the time that was reached.

    A step is `fineness` times the shorter of the
    time so far and the model's own time scale, and less where the region's edge curves sharply.
    """
    require_finite(generator, x[:256])
    times, ways, alive = np.full(len(x), np.inf), np.zeros(len(x), int), np.arange(len(x))
    clocks, t, first, strides = np.zeros(len(x)), 0.0, None, count()
    stops, jumped = StopTimes(generator, np.inf), 0.0
    while len(alive) and t < LATEST * (first or np.inf) and next(strides) < most_strides:
        if not on_time():
            raise NotConverged(
                f"time ran out at t = {t:.3g}, with {len(alive) / len(times):.1%} of the paths left"
            )
        jumped = t if stops.is_jump(t) else jumped  # the time scales start afresh there
        rates, arrivals = _time_scales(generator, t * (1 + 1e-9), x[:64])
        first = first or min(np.median(arrivals), 1 / (np.median(rates) + 1e-30))
        dt = fineness * min(
            t + first / 4, 3 / (np.quantile(rates, 0.8) + TINY), 4 * np.median(arrivals) + (t - jumped) / 16
        )
        until = (
            stops.next(now := clocks.min(), now + STRIDE * dt, x[:64]) if generator.time_dependent else np.inf
        )
        shape = (len(x), STRIDE, 2, generator.noise_at(x[:1], t).shape[2])
        noise = rng.standard_normal(shape, np.float32), rng.random((len(x), STRIDE, 2), np.float32)
        kernel = partial(_stride, generator, *map(np.asarray, (dt, fineness, until)))
        start = clocks, x
        clocks, x, ended, way = in_chunks(kernel, clocks, x, *noise)
        if (
            t == 0 and np.isfinite(ended).mean() > 0.1 and first > 1e-60
        ):  # the boundary was nearer than it looked
            (clocks, x), first = start, first / 16
            continue
        if not np.isfinite(x[np.isinf(ended)]).all():
            raise NotConverged(f"paths escape to infinity, or the model is not finite, near t = {t:.3g}")
        times[alive], ways[alive] = ended, way
        t, left = clocks.max(), np.isinf(times[alive])
        clocks, x, alive = clocks[left], x[left], alive[left]
    return times, ways, clocks.min(initial=t)


def _time_scales(generator: Generator, t: float, x: Array) -> tuple[Array, Array]:
    """At each point, how fast the coefficients change, and how soon a path might reach a boundary."""
    slopes, arrivals = in_chunks(partial(_local, generator, np.asarray(t)), x, size=64)
    sizes = np.abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(-1)
    return sizes[:, 0] + (np.minimum(sizes[:, 1:], 1e100) ** 2).sum(1), np.nan_to_num(
        arrivals, nan=1e30, posinf=1e30
    )


@compiled
def _local(generator: Generator, t: AnyArray, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    def fields(x: AnyArray) -> AnyArray:
        return jnp.vstack([generator.drift(t, x), generator.diffusion.noise(t, x).T])[
            : 1 if generator.diffusion.additive else None
        ]

    def at(x: AnyArray) -> tuple[AnyArray, AnyArray]:
        room, normals = generator.clearances(x), jax.jacfwd(generator.clearances)(x)
        pace = ((normals @ generator.diffusion.noise(t, x)) ** 2).sum(1) / room**2 + jnp.abs(
            normals @ generator.drift(t, x) / room
        )
        return jax.jacfwd(fields)(x), 1 / pace.max()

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

        def room(kick: AnyArray) -> AnyArray:
            return generator.clearances(x + noise @ kick)[-1]

        none = jnp.zeros(noise.shape[1])
        slope, bend = jax.grad(room)(none), jnp.linalg.norm(jax.hessian(room)(none))
        flat = jnp.maximum(fineness * (slope @ slope / bend + abs(room(none))) / bend, 1e-6 * longest)
        return jnp.clip(until - t, 0, jnp.fmin(longest, flat))

    def one_path(t: AnyArray, x: AnyArray, normals: AnyArray, uniforms: AnyArray) -> tuple[AnyArray, ...]:
        path = drive(generator, step_size, t, x, normals)
        met = 1 - jnp.cumprod(1 - path.crossings, 1) > uniforms[:, :1]
        times = jnp.where(met[:, -1], path.starts + uniforms[:, 1] * path.lengths, np.inf)
        first = met[:, -1].argmax()
        return path.t, path.x, times[first], met[first].argmax()

    return jax.vmap(one_path)(*rows)
