"""Many paths at once, with a step size that adapts to the model in any units.

The step is chosen to hold the Courant number near a target. That number is the step times the rate at which
the coefficients change along a path, with distances measured in the spread of the cloud of paths.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.model.terms.fields import Field
from probflux.model.terms.walls import StickyWall
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.compilation import compiled
from probflux.simulation.driver import Stride, drive, normals_for

PATHS = 512  # enough to show where the mass lies; no well's weight is taken from them
STRIDE = 4  # steps in a stride, after each of which the step size is chosen again
COURANT = 0.2  # the usual target, which trades the scheme's bias against the number of steps


@dataclass(frozen=True)
class StepControl:
    """How an ensemble chooses its steps. Distances are in units of the cloud's spread."""

    probes: int = 128  # paths from which the spread is taken, since sorting them all is slow
    spread_quantile: float = 0.75  # of the distance from the median, so that heavy tails don't count
    # A noise such as √x is infinitely steep at its wall, where paths would come to a halt.
    least_secant: float = 0.3  # so with walls, its slope is taken over at least this distance
    near_wall: float = 3  # the distance, beyond two strides of drift, within which a wall shortens steps
    unstable: float = 2.0  # a stride whose Courant number passes this is taken back
    retreat: float = 0.1  # the factor on a path's step after that
    idle: float = 1e-3  # a path whose step the end time cut to this share says nothing about the rate
    least_growth: float = 0.5  # of the shared step in a stride, so that one bad stride costs little
    most_growth: float = 30.0  # large, since the first step may be far too short
    most_lead: float = 4  # of the shared step over the paths' mean one, lest it run away from them all
    own_growth: float = 1.2  # how much faster a path's step may grow than the shared one, to catch up
    own_courant: float = 5  # the multiple of the target that a single path may reach
    # The scheme feeds oscillations a little. Far out they are fast, and would run away but for finer steps.
    tail_start: float = 2  # so a path's limit is divided by a power of its distance beyond this
    tail_power: float = 0.6  # that power
    tail_length: float = 200  # the distance counts up to this, so that an escaping path still gets away
    catch_up_strides: int = 24  # the most that `advance_to` spends on paths that fell behind


CONTROL = StepControl()


class Ensemble(NamedTuple):
    """The state of many paths. They share a step, but one in a stiff place shortens it and falls behind."""

    x: Points
    heat: Array  # each path's factor on D
    clock: Array  # each path's time
    survival: Array  # each path's chance of having met no exit. If it met a wall, it bounced
    own_step: Array  # each path's next step
    shared_step: Array  # a scalar, which no path's step exceeds
    courant: Array  # a scalar: the target for the typical path's Courant number

    @classmethod
    def at(cls, x: Points, dt: float, courant: float) -> Self:
        """Start paths from `x` at time 0, with `dt` as their first step."""
        ones = np.ones(len(x))
        return cls(x, ones, 0 * ones, ones, dt * ones, np.asarray(dt), np.asarray(courant))

    def restarted(self, x: Points) -> Self:
        """Start paths from new points at time 0, with the step that these have found."""
        return self.at(x, float(self.shared_step), float(self.courant))

    def advance(
        self, generator: Generator, rng: np.random.Generator, strides: int = 1, until: float = np.inf
    ) -> Self:
        """Return the ensemble some strides later. No path goes past the time `until`."""
        for _ in range(strides):
            seed = np.asarray(rng.integers(2**62))
            self = type(self)(*map(np.asarray, _stride(generator, self, seed, np.asarray(until))))
        return self

    def record(
        self, generator: Generator, rng: np.random.Generator, count: int, gap: int
    ) -> tuple[Array, Array]:
        """Return `count` snapshots, `gap` strides apart, and the time that each path took to reach each.

        The shapes are (count, paths, d) and (count, paths).
        """
        states = [self]
        for _ in range(count):
            states.append(states[-1].advance(generator, rng, gap))
        return np.stack([s.x for s in states[1:]]), np.diff([s.clock for s in states], axis=0)

    def advance_to(self, until: float, generator: Generator, rng: np.random.Generator) -> Self:
        """Advance to a time about one stride away. Paths in very stiff places may still fall short of it."""
        span = until - self.clock.max()
        self = self._replace(
            own_step=np.minimum(self.own_step, span), shared_step=np.minimum(self.shared_step, span)
        )
        for _ in range(CONTROL.catch_up_strides):
            self = self.advance(generator, rng, until=until)
            if self.clock.min() >= until - 1e-6 * span:
                break
        return self


@compiled
def _stride(generator: Generator, old: Ensemble, seed: AnyArray, until: AnyArray) -> tuple[AnyArray, ...]:
    """Return the fields of the ensemble one stride later, with the steps for the next stride."""
    x, heat, clock, survival, wanted, shared, courant = old
    dt = jnp.clip((until - clock) / STRIDE, 0, wanted)

    def one_path(t: AnyArray, x: AnyArray, dt: AnyArray, heat: AnyArray, normals: AnyArray) -> Stride:
        return drive(generator, lambda *_: dt, t, x, normals, heat)

    normals = normals_for(generator, seed, STRIDE, len(x))
    paths = jax.vmap(one_path, (0, 0, 0, 0, 1))(clock, x, dt, heat, normals)
    surviving = survival * (1 - paths.crossings).prod((1, 2))

    middle, spread = _middle_and_spread(generator, x)
    rate = _rates(generator, old, paths, dt, spread)
    stable = rate * dt < CONTROL.unstable  # NaN is unstable
    moving = dt > CONTROL.idle * wanted
    change = jnp.where(stable, rate * wanted, 2 * CONTROL.unstable)
    typical = jnp.sqrt(jnp.mean(jnp.where(moving, change, courant) ** 2))
    growth = jnp.clip((courant / typical) ** 0.5, CONTROL.least_growth, CONTROL.most_growth)
    next_shared = jnp.minimum(shared, CONTROL.most_lead * jnp.mean(wanted)).clip(max=1e200) * growth

    beyond = jnp.abs((paths.x - middle) / spread).max(1) - CONTROL.tail_start
    allowed = CONTROL.own_courant * courant / jnp.clip(beyond, 1, CONTROL.tail_length) ** CONTROL.tail_power
    factor = jnp.where(stable, jnp.minimum(allowed / change, CONTROL.own_growth * growth), CONTROL.retreat)
    next_own = jnp.minimum(next_shared, wanted * jnp.where(moving, factor, 1))

    next_clock = jnp.where(stable, paths.t, clock)
    next_survival = jnp.where(stable, surviving, survival)
    next_x = jnp.where(stable[:, None], paths.x, x)
    return next_x, heat, next_clock, next_survival, next_own, next_shared, courant


def _middle_and_spread(generator: Generator, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return a robust centre and a positive width of the cloud, for each variable."""
    some = x[:: len(x) // CONTROL.probes]
    middle = jnp.median(some, 0)
    distances = jnp.abs(some - middle)
    spread = jnp.quantile(distances, CONTROL.spread_quantile, 0) + 1e-12 * jnp.abs(middle) + 1e-100
    if generator.terms(StickyWall):  # most paths may lie on one wall
        spread += jnp.abs(x - middle).mean(0)
    return middle, spread


def _rates(generator: Generator, old: Ensemble, paths: Stride, dt: AnyArray, spread: AnyArray) -> AnyArray:
    """Return the rate that limits each path's step, from how the coefficients changed over its stride."""
    x, y = old.x, paths.x
    domain = generator.domain

    def secant(field: Field, least: float) -> tuple[AnyArray, AnyArray]:
        """Return the field's slope along each path, over no less than `least`, and its first value."""
        ends = jax.vmap(field)(jnp.concatenate([paths.t, paths.t]), jnp.concatenate([x, y]))
        before, after = ends.reshape(2, *x.shape, -1)
        run = jnp.linalg.norm((jnp.abs(y - x) + 1e-14 * jnp.abs(x)) / spread, axis=1) + least
        rise = jnp.linalg.norm((after - before) / spread[:, None], axis=(1, 2))
        return rise / run, before / spread[:, None]

    rate, drift = secant(generator.drift, 1e-150)
    noise_slope, noise = secant(generator.diffusion.noise, CONTROL.least_secant if domain.bounded else 1e-150)
    rate += 0 if generator.diffusion.additive else old.heat * noise_slope**2
    if domain.bounded:  # near a wall, even constant coefficients need steps that are short beside the cloud
        speed = jnp.abs(drift[..., 0])
        to_wall = jnp.abs(x[..., None] - domain.bounds).min(2) / spread
        near = to_wall < CONTROL.near_wall + 2 * STRIDE * speed * dt[:, None]
        rate += jnp.where(near, speed + 2 * old.heat[:, None] * (noise**2).sum(2), 0).max(1)
    return rate
