"""Paths followed until they end, with a Brownian bridge to catch crossings between steps."""

from collections.abc import Callable
from functools import partial
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array, compiled, in_chunks
from probflux.errors import NotConverged
from probflux.model.checks import require_finite
from probflux.model.coefficients import noise_at
from probflux.model.domain import Domain
from probflux.model.dynamics import Dynamics, Field
from probflux.model.sde import SDE
from probflux.model.stops import Stops
from probflux.simulation.scheme import crossings, step

FINENESS = 0.06  # of a first run's steps
STRIDE = 4  # steps between two looks at who is left
LATEST = 1e14  # in units of the first time scale: paths that are left by then never end


def exit_times(
    sde: SDE,
    margin: Field | None,
    x: Array,
    fineness: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
    most_strides: float = np.inf,
) -> tuple[Array, Array, float]:
    """When each path from `x` ends (inf for never) and at which boundary, and the time that was reached.

    `margin` is positive inside the region that ends paths. A step is `fineness` times the shorter of the
    time so far and the model's own time scale, and less where the region's edge curves sharply.
    """
    require_finite(sde, x[:256])
    times, ways, alive = np.full(len(x), np.inf), np.zeros(len(x), int), np.arange(len(x))
    clocks, t, first, strides = np.zeros(len(x)), 0.0, None, count()
    stops, jumped = Stops(sde, np.inf), 0.0
    while len(alive) and t < LATEST * (first or np.inf) and next(strides) < most_strides:
        if not on_time():
            raise NotConverged(
                f"time ran out at t = {t:.3g}, with {len(alive) / len(times):.1%} of the paths left"
            )
        jumped = t if stops.is_jump(t) else jumped  # the time scales start afresh there
        rates, arrivals = _time_scales(sde, margin, t * (1 + 1e-9), x[:64])
        first = first or min(np.median(arrivals), 1 / (np.median(rates) + 1e-30))
        dt = fineness * min(
            t + first / 4, 3 / (np.quantile(rates, 0.8) + 1e-300), 4 * np.median(arrivals) + (t - jumped) / 16
        )
        until = stops.next(now := clocks.min(), now + STRIDE * dt, x[:64]) if sde.time_dependent else np.inf
        shape = (len(x), STRIDE, 2, noise_at(sde, x[:1], t).shape[2])
        noise = rng.standard_normal(shape, np.float32), rng.random((len(x), STRIDE, 2), np.float32)
        kernel = partial(_stride, sde.dynamics, sde.domain, margin, *map(np.asarray, (dt, fineness, until)))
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


def _clearances(domain: Domain, margin: Field | None, x: Array) -> Array:
    walls = domain.clearances(x)
    return walls if margin is None else jnp.append(walls, -margin(np.zeros(()), domain.wrap(x)))


def _time_scales(sde: SDE, margin: Field | None, t: float, x: Array) -> tuple[Array, Array]:
    """At each point, how fast the coefficients change, and how soon a path might reach a boundary."""
    slopes, arrivals = in_chunks(partial(_local, sde.dynamics, sde.domain, margin, np.asarray(t)), x, size=64)
    sizes = np.abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(-1)
    return sizes[:, 0] + (np.minimum(sizes[:, 1:], 1e100) ** 2).sum(1), np.nan_to_num(
        arrivals, nan=1e30, posinf=1e30
    )


@compiled
def _local(
    dynamics: Dynamics, domain: Domain, margin: Field | None, t: Array, x: Array
) -> tuple[Array, Array]:
    def fields(x: Array) -> Array:
        return jnp.vstack([dynamics.drift(t, x), dynamics.noise(t, x).T])[: 1 if dynamics.additive else None]

    def at(x: Array) -> tuple[Array, Array]:
        room, normals = _clearances(domain, margin, x), jax.jacfwd(_clearances, 2)(domain, margin, x)
        pace = ((normals @ dynamics.noise(t, x)) ** 2).sum(1) / room**2 + jnp.abs(
            normals @ dynamics.drift(t, x) / room
        )
        return jax.jacfwd(fields)(x), 1 / pace.max()

    return jax.vmap(at)(x)


@compiled
def _stride(
    dynamics: Dynamics,
    domain: Domain,
    margin: Field | None,
    longest: Array,
    fineness: Array,
    until: Array,
    *rows: Array,
) -> tuple[Array, ...]:
    """`rows` are each path's time and place, and its normal and uniform numbers. None passes `until`."""
    clearances = partial(_clearances, domain, margin)

    def step_at(t: Array, x: Array) -> Array:
        """The bridge takes a boundary to be flat, so its slope must change little within a step."""
        if margin is None:
            return longest
        noise = dynamics.noise(t, x)

        def room(kick: Array) -> Array:
            return clearances(x + noise @ kick)[-1]

        none = jnp.zeros(noise.shape[1])
        slope, bend = jax.grad(room)(none), jnp.linalg.norm(jax.hessian(room)(none))
        return jnp.fmin(
            longest, jnp.maximum(fineness * (slope @ slope / bend + abs(room(none))) / bend, 1e-6 * longest)
        )

    def advance(state: tuple[Array, ...], inputs: tuple[Array, ...]) -> tuple[tuple[Array, ...], None]:
        (t, x, ended, way), (normals, (chance, share)) = state, inputs
        dt = jnp.clip(until - t, 0, step_at(t, x))
        y = step(dynamics, domain, t, x, dt, normals.astype(float))
        met = 1 - jnp.cumprod(1 - crossings(dynamics, clearances, t, x, y, dt)) > chance
        ends = met[-1] & jnp.isinf(ended)
        return (
            t + dt,
            domain.fold(y),
            jnp.where(ends, t + share * dt, ended),
            jnp.where(ends, met.argmax(), way),
        ), None

    def path(t: Array, x: Array, *numbers: Array) -> tuple[Array, ...]:
        return jax.lax.scan(advance, (t, x, jnp.array(np.inf), jnp.array(0)), numbers)[0]

    return jax.vmap(path)(*rows)
