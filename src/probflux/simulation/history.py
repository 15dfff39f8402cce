"""Paths from an initial law, seen at many times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import require_no_bounce
from probflux.model.checks import require_finite, require_precision, require_smooth
from probflux.model.generator import Generator
from probflux.model.stop_times import StopTimes
from probflux.model.terms.walls import StickyWall
from probflux.numerics.arrays import Array
from probflux.numerics.frame import Frame
from probflux.simulation.ensemble import COURANT, STRIDE, Ensemble

PATHS = 4096
LOOKS = 64  # at least, over the whole time
MOST_NUMBERS = 10**8


class Snapshot(NamedTuple):
    t: float
    x: Array
    parents: Array
    mass: float


@dataclass(frozen=True)
class History:
    times: Array
    points: list[Array]  # (PATHS, d) at each time
    parents: list[Array]  # which path of the look before each comes from: an absorbed one copies another
    masses: Array  # the share that has not been absorbed
    age: float  # how long diffusion would take to make the first cloud as narrow as it is

    def during(self, looks: slice) -> "History":
        return History(
            self.times[looks], self.points[looks], self.parents[looks], self.masses[looks], self.age
        )


def follow(
    generator: Generator,
    x: Array,
    start: float,
    end: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> History:
    """Follow paths from `x`, and look at them after each stride. The model must suit a mesh-free method."""
    seen: list[Snapshot] = []
    for look in looks(generator, x, start, end, rng):
        if len(seen) * x.size > MOST_NUMBERS or (len(seen) > 1000 and not on_time()):
            raise NotConverged(
                f"t_end is too many of the model's fastest time scales away: {len(seen) * STRIDE:,} steps "
                f"reached only t = {look.t:.3g}. Ask for a shorter time, or for the steady state"
            )
        seen.append(look)
    for wall in generator.terms(StickyWall):
        if np.mean(wall.depth(look.x) == 0) > 1 / len(x):
            raise ModelError(
                f"paths die out at {wall.variable} = {wall.place:g}, and only the "
                "grid, in one and two variables, keeps their share. Ask for a shorter time, or use simulate"
            )
    for look in (seen[1], seen[len(seen) // 2], seen[-1]):
        require_smooth(generator, look.x, look.t)
        require_no_bounce(generator, look.x, look.t)
    require_precision(generator, look.x[:512])
    times, points, parents, masses = map(list, zip(*seen, strict=True))
    return History(np.array(times), points, parents, np.array(masses), _age(generator, x, start, end))


def looks(
    generator: Generator,
    x: Array,
    start: float,
    end: float,
    rng: np.random.Generator,
    courant: float = COURANT,
) -> Iterator[Snapshot]:
    require_finite(generator, x, start)
    age, now, mass = _age(generator, x, start, end), start, 1.0
    ensemble = Ensemble.at(x, age / 1000, courant)._replace(clock=np.full(len(x), start))
    stops = StopTimes(generator, end)
    yield Snapshot(now, x, np.arange(len(x)), mass)
    while now < end:
        span = min(STRIDE * float(ensemble.shared_step), (now - start + age) / 5, end / LOOKS)
        until = stops.next(now, end if now + 1.2 * span >= end else now + span, ensemble.x)
        ensemble = ensemble.advance_to(until, generator, rng)
        if np.mean(ensemble.clock < now - span) > 0.01:
            raise NotConverged(
                f"paths escape to infinity, or reach points where the model is not finite, near t = {now:.3g}"
            )
        parents, now, mass = _survivors(ensemble.survival, rng), until, mass * ensemble.survival.mean()
        ensemble = ensemble._replace(x=ensemble.x[parents], survival=np.ones(len(x)))
        yield Snapshot(now, ensemble.x, parents, mass)


def _age(generator: Generator, x: Array, start: float, end: float) -> float:
    noise = Frame.whiten(x).jacobian @ generator.noise_at(x[:64], start)
    return float(1 / (np.median(np.linalg.norm(noise, 2, (1, 2))) ** 2 + 1 / end))


def _survivors(survival: Array, rng: np.random.Generator) -> Array:
    parents = np.arange(len(survival))
    if survival.mean() < 0.05:
        raise NotConverged("nearly every path is absorbed at once. Start further from the wall")
    if survival.min() < 1:
        dead = rng.random(len(survival)) > survival
        parents[dead] = rng.choice(parents[~dead], dead.sum())
    return parents
