"""Many paths at once, with a step size that finds itself."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array, compiled
from probflux.model.domain import ABSORBING, STICKY, Domain
from probflux.model.dynamics import Dynamics, Field
from probflux.model.sde import SDE
from probflux.simulation.scheme import crossings, step

PATHS = 512
STRIDE = 4  # steps between two looks at the ensemble
COURANT = 0.2
UNSTABLE = 2.0  # a stride whose Courant number passes this is taken back


class Ensemble(NamedTuple):
    """Paths share one step, but a path in a stiff place takes shorter ones and falls behind."""

    x: Array  # (PATHS, d)
    heat: Array  # each path's factor on D
    clock: Array  # each path's time
    survival: Array  # the chance that it has met no absorbing wall. If it met one, it bounced
    own_step: Array
    shared_step: Array
    courant: Array  # the step, times the typical rate at which the coefficients change

    @classmethod
    def at(cls, x: Array, dt: float, courant: float) -> Self:
        ones = np.ones(len(x))
        return cls(x, ones, 0 * ones, ones, dt * ones, np.asarray(dt), np.asarray(courant))

    def restarted(self, x: Array) -> Self:
        """Paths from new points, with the step that these have found."""
        return self.at(x, float(self.shared_step), float(self.courant))

    def advance(self, sde: SDE, rng: np.random.Generator, strides: int = 1, until: float = np.inf) -> Self:
        for _ in range(strides):
            seed = np.asarray(rng.integers(2**62))
            self = jax.tree.map(np.asarray, _stride(sde.dynamics, sde.domain, self, seed, np.asarray(until)))
        return self

    def record(self, sde: SDE, rng: np.random.Generator, count: int, gap: int) -> tuple[Array, Array]:
        """`count` snapshots, `gap` strides apart, and the time that each path spent between them."""
        states = [self]
        for _ in range(count):
            states.append(states[-1].advance(sde, rng, gap))
        return np.stack([s.x for s in states[1:]]), np.diff([s.clock for s in states], axis=0)

    def advance_to(self, until: float, sde: SDE, rng: np.random.Generator) -> Self:
        """One stride to a common time, and a few more for the paths that fell behind."""
        span = until - self.clock.max()
        self = self._replace(
            own_step=np.minimum(self.own_step, span), shared_step=np.minimum(self.shared_step, span)
        )
        for _ in range(24):
            self = self.advance(sde, rng, until=until)
            if self.clock.min() >= until - 1e-6 * span:
                break
        return self


@compiled
def _stride(dynamics: Dynamics, domain: Domain, ensemble: Ensemble, seed: Array, until: Array) -> Ensemble:
    x, heat, clock, survival, wanted, shared, courant = ensemble
    dt = jnp.clip((until - clock) / STRIDE, 0, wanted)

    def advance(state: tuple[Array, ...], normals: Array) -> tuple[tuple[Array, ...], None]:
        t, x, left = state
        y = jax.vmap(partial(step, dynamics, domain))(t, x, dt, normals.astype(float), heat)
        if domain.faces(ABSORBING):
            left *= (1 - jax.vmap(partial(crossings, dynamics, domain.clearances))(t, x, y, dt)).prod(1)
        return (t + dt, domain.fold(y), left), None

    shape = (STRIDE, len(x), 2, jax.eval_shape(dynamics.noise, clock[0], x[0]).shape[1])
    normals = jax.random.normal(jax.random.key(seed), shape, jnp.float32)
    (later, y, left), _ = jax.lax.scan(advance, (clock, x, survival), normals)

    # Sizes are measured against the cloud's own spread, so units drop out.
    some = x[:: len(x) // 128]
    middle = jnp.median(some, 0)
    spread = jnp.quantile(jnp.abs(some - middle), 0.75, 0) + 1e-12 * jnp.abs(middle) + 1e-100
    if domain.faces(STICKY):  # most paths may lie on one wall
        spread += jnp.abs(x - middle).mean(0)

    def slope(field: Field, least: float) -> tuple[Array, Array]:
        """The field's secant along each path, over no less than `least`; and the field at the start."""
        ends = jax.vmap(field)(jnp.concatenate([later, later]), jnp.concatenate([x, y]))
        before, after = ends.reshape(2, *x.shape, -1)
        run = jnp.linalg.norm((jnp.abs(y - x) + 1e-14 * jnp.abs(x)) / spread, axis=1) + least
        return jnp.linalg.norm((after - before) / spread[:, None], axis=(1, 2)) / run, before / spread[
            :, None
        ]

    # A noise such as √x is infinitely steep at its wall, where paths would come to a halt.
    rate, drift = slope(dynamics.drift, 1e-150)
    roughness, noise = slope(dynamics.noise, 0.3 if domain.bounded else 1e-150)
    rate += 0 if dynamics.additive else heat * roughness**2
    if domain.bounded:  # near a wall, even constant coefficients need steps that are short beside the cloud
        speed, room = jnp.abs(drift[..., 0]), jnp.abs(x[..., None] - domain.bounds).min(2) / spread
        near = room < 3 + 2 * STRIDE * speed * dt[:, None]
        rate += jnp.where(near, speed + 2 * heat[:, None] * (noise**2).sum(2), 0).max(1)
    stable, moving = rate * dt < UNSTABLE, dt > 1e-3 * wanted  # NaN is unstable
    change = jnp.where(stable, rate * wanted, 2 * UNSTABLE)
    typical = jnp.sqrt(jnp.mean(jnp.where(moving, change, courant) ** 2))
    growth = jnp.clip((courant / typical) ** 0.5, 0.5, 30.0)
    # Paths that hold themselves back must not let the shared step run away from them all.
    shared = jnp.minimum(shared, 4 * jnp.mean(wanted)).clip(max=1e200) * growth
    # The scheme feeds oscillations a little. Far out they are fast, and would run away but for finer steps.
    allowed = 5 * courant / jnp.clip(jnp.abs((y - middle) / spread).max(1) - 2, 1, 200) ** 0.6
    factor = jnp.where(stable, jnp.minimum(allowed / change, 1.2 * growth), 0.1)
    own = jnp.minimum(shared, wanted * jnp.where(moving, factor, 1))
    later, left = jnp.where(stable, later, clock), jnp.where(stable, left, survival)
    return Ensemble(jnp.where(stable[:, None], y, x), heat, later, left, own, shared, courant)
