"""Snapshots of paths over time, which show a mesh-free method where to fit an evolution.

A path that is absorbed is replaced by a copy of a survivor, as in a Fleming–Viot particle system. So the
number of paths stays the same, and they sample the density of those that are left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import require_no_bounce
from probflux.model.checks import require_finite, require_precision, require_smooth
from probflux.model.generator import Generator
from probflux.model.population import require_finite_means
from probflux.model.stop_times import StopTimes
from probflux.model.terms.walls import StickyWall
from probflux.numerics.arrays import Array, Points
from probflux.numerics.frame import Frame
from probflux.simulation.ensemble import COURANT, STRIDE, Ensemble

PATHS = 4096  # that a mesh-free method follows: more cover the tails better, but each snapshot keeps them all
LEAST_SNAPSHOTS = 64  # the fewest snapshots over the whole time, so that even a slow model is resolved
MOST_NUMBERS = 10**8  # in a record of paths, which bounds its memory


@dataclass(frozen=True)
class HistorySettings:
    """How snapshots are spaced, and when the simulation gives up."""

    first_step_divisor: float = 1000  # the first step is the start's age over this, and grows from there
    span_divisor: float = 5  # a young cloud changes fast, so a span is at most its age over this
    last_stretch: float = 1.2  # a span may grow by this factor to reach the end, and so leave no sliver
    most_stalled: float = 0.01  # the share of paths that may lag by two spans before they count as escaped
    least_survival: float = 0.05  # over one span: fewer survivors can't stand for all the paths
    free_snapshots: int = 1000  # taken even if time is up, so that a late solve still has a result
    noise_probes: int = 64  # points at which the noise is read for the start's age
    precision_probes: int = 512  # points at which the model is tested for rounding


HISTORY = HistorySettings()


class Snapshot(NamedTuple):
    """The paths at one time. The fields are one entry of each of those in `History`."""

    t: float
    x: Points
    parents: Array
    mass: float


@dataclass(frozen=True)
class History:
    """The paths at each of many times, from the start to the end of an evolution."""

    times: Array
    points: list[Points]
    parents: list[Array]  # each path's index in the snapshot before: its own, unless it was absorbed
    masses: Array  # the share that has not been absorbed
    age: float  # how long the noise would take to spread a point as wide as the first cloud

    def during(self, part: slice) -> "History":
        """Return a slice of the snapshots."""
        return History(self.times[part], self.points[part], self.parents[part], self.masses[part], self.age)


def simulate_history(
    generator: Generator,
    x: Points,
    start: float,
    end: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> History:
    """Return the history of paths that are at `x` at the time `start`, up to the time `end`.

    Refuse a model that they show to be unfit for a mesh-free method, such as one that is not smooth.
    """
    seen: list[Snapshot] = []
    for snapshot in snapshots_between(generator, x, start, end, rng):
        if len(seen) * x.size > MOST_NUMBERS or (len(seen) > HISTORY.free_snapshots and not on_time()):
            raise NotConverged(
                f"t_end is too many of the model's fastest time scales away: {len(seen) * STRIDE:,} steps "
                f"reached only t = {snapshot.t:.3g}. Ask for a shorter time, or for the steady state"
            )
        seen.append(snapshot)
    for wall in generator.terms(StickyWall):
        if np.mean(wall.depth(snapshot.x) == 0) > 1 / len(x):
            raise ModelError(
                f"paths die out at {wall.variable} = {wall.place:g}, and only the "
                "grid, in one and two variables, keeps their share. Ask for a shorter time, or use simulate"
            )
    for snapshot in (seen[1], seen[len(seen) // 2], seen[-1]):
        generator = generator.seeing(snapshot.x, t=snapshot.t)
        require_smooth(generator, snapshot.x, snapshot.t)
        require_no_bounce(generator, snapshot.x, snapshot.t)
    require_finite_means(generator, snapshot.x, end)
    require_precision(generator, snapshot.x[: HISTORY.precision_probes])
    times, points, parents, masses = map(list, zip(*seen, strict=True))
    return History(np.array(times), points, parents, np.array(masses), _age(generator, x, start, end))


def snapshots_between(
    generator: Generator,
    x: Points,
    start: float,
    end: float,
    rng: np.random.Generator,
    courant: float = COURANT,
) -> Iterator[Snapshot]:
    """Yield the paths at the time `start`, and then about once a stride up to the time `end`."""
    generator = generator.seeing(x, t=start)
    require_finite(generator, x, start)
    age = _age(generator, x, start, end)
    now = start
    mass = 1.0
    ensemble = Ensemble.at(x, age / HISTORY.first_step_divisor, courant)
    ensemble = ensemble._replace(clock=np.full(len(x), start))
    stops = StopTimes(generator, end)
    yield Snapshot(now, x, np.arange(len(x)), mass)
    while now < end:
        span = min(
            STRIDE * float(ensemble.shared_step),
            (now - start + age) / HISTORY.span_divisor,
            end / LEAST_SNAPSHOTS,
        )
        until = stops.next(now, end if now + HISTORY.last_stretch * span >= end else now + span, ensemble.x)
        ensemble = ensemble.advance_to(until, generator, rng)
        if np.mean(ensemble.clock < now - span) > HISTORY.most_stalled:
            raise NotConverged(
                f"paths escape to infinity, or reach points where the model is not finite, near t = {now:.3g}"
            )
        parents = _survivors(ensemble.survival, rng)
        now = until
        mass *= ensemble.survival.mean()
        ensemble = ensemble._replace(x=ensemble.x[parents], survival=np.ones(len(x)))
        yield Snapshot(now, ensemble.x, parents, mass)


def _age(generator: Generator, x: Points, start: float, end: float) -> float:
    """Return the time in which the noise would spread a point as wide as the cloud `x`, up to `end`."""
    noise = Frame.whiten(x).jacobian @ generator.noise_at(x[: HISTORY.noise_probes], start)
    return float(1 / (np.median(np.linalg.norm(noise, 2, (1, 2))) ** 2 + 1 / end))


def _survivors(survival: Array, rng: np.random.Generator) -> Array:
    """Draw which paths survive. Return each one's own index, or a random survivor's if it was absorbed."""
    parents = np.arange(len(survival))
    if survival.mean() < HISTORY.least_survival:
        raise NotConverged("nearly every path is absorbed at once. Start further from the wall")
    if survival.min() < 1:
        dead = rng.random(len(survival)) > survival
        parents[dead] = rng.choice(parents[~dead], dead.sum())
    return parents
