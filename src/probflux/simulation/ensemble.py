"""Many paths at once, with a step size that finds itself."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.model.terms.fields import Field
from probflux.model.terms.walls import StickyWall
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.compilation import compiled
from probflux.simulation.driver import Stride, drive, normals_for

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

    def advance(
        self, generator: Generator, rng: np.random.Generator, strides: int = 1, until: float = np.inf
    ) -> Self:
        for _ in range(strides):
            seed = np.asarray(rng.integers(2**62))
            self = jax.tree.map(np.asarray, _stride(generator, self, seed, np.asarray(until)))
        return self

    def record(
        self, generator: Generator, rng: np.random.Generator, count: int, gap: int
    ) -> tuple[Array, Array]:
        """`count` snapshots, `gap` strides apart, and the time that each path spent between them."""
        states = [self]
        for _ in range(count):
            states.append(states[-1].advance(generator, rng, gap))
        return np.stack([s.x for s in states[1:]]), np.diff([s.clock for s in states], axis=0)

    def advance_to(self, until: float, generator: Generator, rng: np.random.Generator) -> Self:
        """One stride to a common time, and a few more for the paths that fell behind."""
        span = until - self.clock.max()
        self = self._replace(
            own_step=np.minimum(self.own_step, span), shared_step=np.minimum(self.shared_step, span)
        )
        for _ in range(24):
            self = self.advance(generator, rng, until=until)
            if self.clock.min() >= until - 1e-6 * span:
                break
        return self


@compiled
def _stride(generator: Generator, ensemble: Ensemble, seed: AnyArray, until: AnyArray) -> Ensemble:
    x, heat, clock, survival, wanted, shared, courant = ensemble
    dt = jnp.clip((until - clock) / STRIDE, 0, wanted)

    def one_path(t: AnyArray, x: AnyArray, dt: AnyArray, heat: AnyArray, normals: AnyArray) -> Stride:
        return drive(generator, lambda *_: dt, t, x, normals, heat)

    paths = jax.vmap(one_path, (0, 0, 0, 0, 1))(
        clock, x, dt, heat, normals_for(generator, seed, STRIDE, len(x))
    )
    later, y, left, domain = paths.t, paths.x, survival * (1 - paths.crossings).prod((1, 2)), generator.domain

    # Sizes are measured against the cloud's own spread, so units drop out.
    some = x[:: len(x) // 128]
    middle = jnp.median(some, 0)
    spread = jnp.quantile(jnp.abs(some - middle), 0.75, 0) + 1e-12 * jnp.abs(middle) + 1e-100
    if generator.terms(StickyWall):  # most paths may lie on one wall
        spread += jnp.abs(x - middle).mean(0)

    def slope(field: Field, least: float) -> tuple[AnyArray, AnyArray]:
        """The field's secant along each path, over no less than `least`; and the field at the start."""
        ends = jax.vmap(field)(jnp.concatenate([later, later]), jnp.concatenate([x, y]))
        before, after = ends.reshape(2, *x.shape, -1)
        run = jnp.linalg.norm((jnp.abs(y - x) + 1e-14 * jnp.abs(x)) / spread, axis=1) + least
        return jnp.linalg.norm((after - before) / spread[:, None], axis=(1, 2)) / run, before / spread[
            :, None
        ]

    # A noise such as √x is infinitely steep at its wall, where paths would come to a halt.
    rate, drift = slope(generator.drift, 1e-150)
    roughness, noise = slope(generator.diffusion.noise, 0.3 if domain.bounded else 1e-150)
    rate += 0 if generator.diffusion.additive else heat * roughness**2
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
