"""Many paths at once, with a step size that adapts to the model in any units.

The step is chosen to hold the Courant number near a target. That number is the step times the rate at which
the coefficients change along a path, with distances measured in the spread of the cloud of paths.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from probflux.model.coefficients import NOISE
from probflux.model.events import total_rate
from probflux.model.generator import Generator
from probflux.model.terms.events import Reset
from probflux.model.terms.walls import FadingNoise, StickyWall
from probflux.numerics.arrays import AnyArray, Array, Points, dot, namespace
from probflux.numerics.compilation import compiled
from probflux.simulation.driver import drive, normals_for, shared_noise
from probflux.simulation.firing import steps_for_events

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
    least_of_way: float = (
        0.02  # the least spread, beside the way from a reset to its wall, or to the end time
    )
    near_wall: float = 3  # the distance, beyond two strides of drift, within which a wall shortens steps
    unstable: float = 2.0  # a stride whose Courant number passes this is taken back
    retreat: float = 0.1  # the factor on a path's step after that
    idle: float = 1e-3  # a path whose step the end time cut to this share says nothing about the rate
    least_growth: float = 0.5  # of the shared step in a stride, so that one bad stride costs little
    most_growth: float = 30.0  # large, since the first step may be far too short
    negligible: float = 1e-12  # a Courant number under this shows that it is, by many orders of magnitude
    first_growth: float = 1e6  # in place of `most_growth` then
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
    ) -> "Ensemble":
        """Return the ensemble some strides later. No path goes past the time `until`."""
        for _ in range(strides):
            self = _stride(generator, self, rng, until)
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

    def advance_to(self, until: float, generator: Generator, rng: np.random.Generator) -> "Ensemble":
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


@np.errstate(all="ignore")
def _stride(generator: Generator, old: Ensemble, rng: np.random.Generator, until: float) -> Ensemble:
    """Return the ensemble one stride later, with the steps for the next stride."""
    x, heat, clock, survival, wanted, shared, courant = old
    wanted = steps_for_events(generator, clock, x, wanted, STRIDE, float(courant))
    dt = np.minimum(np.maximum(until - clock, 0) / STRIDE, wanted)
    middle, spread = _middle_and_spread(generator, x, clock, until)
    move = _move if generator.runs_in_numpy else _compiled_move
    normals = normals_for(generator, rng, STRIDE, len(x))
    t, y, surviving, rate = map(np.asarray, move(generator, clock, x, dt, heat, spread, normals))

    stable = rate * dt < CONTROL.unstable  # NaN is unstable
    moving = dt > CONTROL.idle * wanted
    change = np.where(stable, rate * wanted, 2 * CONTROL.unstable)
    typical = np.sqrt(np.mean(np.where(moving, change, courant) ** 2))
    most_growth = CONTROL.most_growth if typical > CONTROL.negligible else CONTROL.first_growth
    growth = min(max((courant / typical) ** 0.5, CONTROL.least_growth), most_growth)
    next_shared = min(float(shared), CONTROL.most_lead * wanted.mean(), 1e200) * growth

    beyond = np.abs((y - middle) / spread).max(1) - CONTROL.tail_start
    allowed = CONTROL.own_courant * courant / np.clip(beyond, 1, CONTROL.tail_length) ** CONTROL.tail_power
    factor = np.where(stable, np.minimum(allowed / change, CONTROL.own_growth * growth), CONTROL.retreat)
    next_own = np.minimum(next_shared, wanted * np.where(moving, factor, 1))

    x, clock = np.where(stable[:, None], y, x), np.where(stable, t, clock)
    survival = np.where(stable, survival * surviving, survival)
    return Ensemble(x, heat, clock, survival, next_own, np.asarray(next_shared), courant)


def _middle_and_spread(generator: Generator, x: Points, clock: Array, until: float) -> tuple[Array, Array]:
    """Return a robust centre and a positive width of the cloud, for each variable."""
    some = x[:: len(x) // CONTROL.probes]
    middle = np.sort(some, 0)[len(some) // 2]  # NumPy's own quantiles take ten times as long
    spread = np.sort(np.abs(some - middle), 0)[int(CONTROL.spread_quantile * len(some))]
    spread += 1e-12 * np.abs(middle) + 1e-100
    if len(generator.terms(StickyWall)) + len(generator.terms(FadingNoise)):  # most paths may lie on one wall
        spread += np.abs(x - middle).mean(0)
    for event in generator.terms(Reset):  # without noise, paths may go round together
        axis, wall = event.face[0], generator.domain.bounds[event.face]
        landing = event.landing(0.0, middle, np.zeros(len(event.draws)))[axis]
        spread[axis] = np.fmax(spread[axis], CONTROL.least_of_way * abs(wall - landing))
    for axis, _ in (fading.face for fading in generator.terms(FadingNoise)):  # a start on it has no scale
        speed = np.abs(generator.seeing(x).drift_at(x, clock)[:, axis]).mean()
        spread[axis] = max(spread[axis], CONTROL.least_of_way * speed * (until - clock.min()))
    return middle, spread


def _move(
    generator: Generator,
    t: AnyArray,
    x: AnyArray,
    dt: AnyArray,
    heat: AnyArray,
    spread: Array,
    normals: Array,
) -> tuple[AnyArray, ...]:
    """Take a stride. Return each path's time, place and chance of survival, and the rate that limits it.

    The rate comes from how the coefficients changed over the stride.
    """
    paths = drive(generator, lambda *_: dt, t, x, normals, heat)
    xp, domain, diffusion = namespace(x), generator.domain, generator.diffusion
    run = xp.linalg.norm((xp.abs(paths.x - x) + 1e-14 * xp.abs(x)) / spread, axis=1)

    def secant(quantity: str, least: float) -> AnyArray:
        """Return a quantity's slope along each path, over no less than the distance `least`."""
        if generator.interacts:
            ends = xp.stack(
                [generator.seeing(y, t=t.max()).values(quantity, y, paths.t) for y in (x, paths.x)]
            )
        else:  # one call is the quicker
            ends = generator.values(
                quantity, xp.concatenate([x, paths.x]), xp.concatenate([paths.t, paths.t])
            )
        before, after = ends.reshape(2, *x.shape, -1)
        return xp.sqrt((((after - before) / spread[:, None]) ** 2).sum((1, 2))) / (run + least)

    rate = secant(generator.stated_drift, 1e-150) + total_rate(generator, paths.t, x)
    if not diffusion.additive:
        rate += heat * secant(NOISE, CONTROL.least_secant if domain.bounded else 1e-150) ** 2
    if domain.bounded:  # near a wall, even constant coefficients need steps that are short beside the cloud
        seen = generator.seeing(x, t=t.max())
        speed = abs(seen.values(generator.stated_drift, x, paths.t)) / spread
        noise = shared_noise(seen, x, paths.t) / spread[:, None]
        to_wall = xp.minimum(abs(x - domain.bounds[:, 0]), abs(x - domain.bounds[:, 1])) / spread
        near = to_wall < CONTROL.near_wall + 2 * STRIDE * speed * dt[:, None]
        rate += xp.where(near, speed + 2 * heat[:, None] * dot(noise, noise), 0).max(1)
    return paths.t, paths.x, (1 - paths.crossings).prod((0, 2)), rate


_compiled_move = compiled(_move)
