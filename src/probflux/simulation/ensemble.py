"""Many paths at once, with a step size that finds itself."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array, compiled
from probflux.model.dynamics import Dynamics, Field
from probflux.simulation.scheme import step

PATHS = 512
STRIDE = 4  # steps between two looks at the ensemble
COURANT = 0.2
UNSTABLE = 2.0  # a stride whose Courant number passes this is taken back


class Ensemble(NamedTuple):
    """Paths share one step, but a path in a stiff place takes shorter ones and falls behind."""

    x: Array  # (PATHS, d)
    heat: Array  # each path's factor on D
    clock: Array  # each path's time
    own_step: Array
    shared_step: Array
    courant: Array  # the step, times the typical rate at which the coefficients change

    @classmethod
    def at(cls, x: Array, dt: float, courant: float) -> Self:
        ones = np.ones(len(x))
        return cls(x, ones, 0 * ones, dt * ones, np.asarray(dt), np.asarray(courant))

    def restarted(self, x: Array) -> Self:
        """Paths from new points, with the step that these have found."""
        return self.at(x, float(self.shared_step), float(self.courant))

    def advance(
        self, dynamics: Dynamics, rng: np.random.Generator, strides: int = 1, until: float = np.inf
    ) -> Self:
        for _ in range(strides):
            seed = np.asarray(rng.integers(2**62))
            self = jax.tree.map(np.asarray, _stride(dynamics, self, seed, np.asarray(until)))
        return self

    def record(
        self, dynamics: Dynamics, rng: np.random.Generator, count: int, gap: int
    ) -> tuple[Array, Array]:
        """`count` snapshots, `gap` strides apart, and the time that each path spent between them."""
        states = [self]
        for _ in range(count):
            states.append(states[-1].advance(dynamics, rng, gap))
        return np.stack([s.x for s in states[1:]]), np.diff([s.clock for s in states], axis=0)

    def advance_to(self, until: float, dynamics: Dynamics, rng: np.random.Generator) -> Self:
        """One stride to a common time, and a few more for the paths that fell behind."""
        span = until - self.clock.max()
        self = self._replace(
            own_step=np.minimum(self.own_step, span), shared_step=np.minimum(self.shared_step, span)
        )
        for _ in range(24):
            self = self.advance(dynamics, rng, until=until)
            if self.clock.min() >= until - 1e-6 * span:
                break
        return self


@compiled
def _stride(dynamics: Dynamics, ensemble: Ensemble, seed: Array, until: Array) -> Ensemble:
    x, heat, clock, wanted, shared, courant = ensemble
    dt = jnp.clip((until - clock) / STRIDE, 0, wanted)

    def advance(state: tuple[Array, Array], normals: Array) -> tuple[tuple[Array, Array], None]:
        t, x = state
        return (t + dt, jax.vmap(partial(step, dynamics))(t, x, dt, normals.astype(float), heat)), None

    shape = (STRIDE, len(x), 2, jax.eval_shape(dynamics.noise, clock[0], x[0]).shape[1])
    later, y = jax.lax.scan(advance, (clock, x), jax.random.normal(jax.random.key(seed), shape, jnp.float32))[
        0
    ]

    # Sizes are measured against the cloud's own spread, so units drop out.
    some = x[:: len(x) // 128]
    middle = jnp.median(some, 0)
    spread = jnp.quantile(jnp.abs(some - middle), 0.75, 0) + 1e-12 * jnp.abs(middle) + 1e-100

    def slope(field: Field) -> Array:
        """The field's secant along each path."""
        ends = jax.vmap(field)(jnp.concatenate([later, later]), jnp.concatenate([x, y])).reshape(
            2, *x.shape, -1
        )
        rise = jnp.linalg.norm((ends[1] - ends[0]) / spread[:, None], axis=(1, 2))
        return rise / (jnp.linalg.norm((y - x) / spread, axis=1) + 1e-150)

    rate = slope(dynamics.drift) + (0 if dynamics.additive else heat * slope(dynamics.noise) ** 2)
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
    return Ensemble(
        jnp.where(stable[:, None], y, x), heat, jnp.where(stable, later, clock), own, shared, courant
    )
