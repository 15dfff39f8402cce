"""Many paths at once, with a step size that finds itself."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array, compiled
from probflux.model.dynamics import Dynamics, Field
from probflux.simulation.scheme import step

PATHS = 512
STRIDE = 4  # steps between two looks at the ensemble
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

    def advance(self, dynamics: Dynamics, rng: np.random.Generator, strides: int = 1) -> Self:
        for _ in range(strides):
            self = jax.tree.map(np.asarray, _stride(dynamics, self, np.asarray(rng.integers(2**62))))
        return self


@compiled
def _stride(dynamics: Dynamics, ensemble: Ensemble, seed: Array) -> Ensemble:
    x, heat, clock, dt, shared, courant = ensemble
    t = jnp.zeros(())

    def advance(x: Array, normals: Array) -> tuple[Array, None]:
        return jax.vmap(step, (None, None, 0, 0, 0, 0))(dynamics, t, x, dt, normals.astype(float), heat), None

    shape = (STRIDE, len(x), 2, jax.eval_shape(dynamics.noise, t, x[0]).shape[1])
    y = jax.lax.scan(advance, x, jax.random.normal(jax.random.key(seed), shape, jnp.float32))[0]

    # Sizes are measured against the cloud's own spread, so units drop out.
    middle = jnp.median(x[::4], 0)
    spread = jnp.quantile(jnp.abs(x[::4] - middle), 0.75, 0) + 1e-12 * jnp.abs(middle) + 1e-100

    def slope(field: Field) -> Array:
        """The field's secant along each path."""
        ends = jax.vmap(field, (None, 0))(t, jnp.concatenate([x, y])).reshape(2, *x.shape, -1)
        rise = jnp.linalg.norm((ends[1] - ends[0]) / spread[:, None], axis=(1, 2))
        return rise / (jnp.linalg.norm((y - x) / spread, axis=1) + 1e-150)

    change = dt * (slope(dynamics.drift) + (0 if dynamics.additive else heat * slope(dynamics.noise) ** 2))
    stable = change < UNSTABLE  # False for NaN
    change = jnp.where(stable, change, 2 * UNSTABLE)
    typical = jnp.sqrt(jnp.mean(change**2))
    growth = jnp.clip((courant / typical) ** 0.5, 0.5, 30.0)
    # Paths that hold themselves back must not let the shared step run away from them all.
    shared = jnp.minimum(shared, 4 * jnp.mean(dt)).clip(max=1e200) * growth
    # The scheme feeds oscillations a little. Far out they are fast, and would run away but for finer steps.
    allowed = 5 * courant / jnp.clip(jnp.abs((y - middle) / spread).max(1) - 2, 1, 200) ** 0.6
    own = jnp.minimum(shared, dt * jnp.where(stable, jnp.minimum(allowed / change, 1.2 * growth), 0.1))
    return Ensemble(
        jnp.where(stable[:, None], y, x), heat, clock + STRIDE * stable * dt, own, shared, courant
    )
