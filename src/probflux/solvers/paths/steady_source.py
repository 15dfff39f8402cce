"""The supply of points from a steady state: swarms of paths that have forgotten where they began."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from probflux.distributions import averages
from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.model.terms.events import DelayedReset
from probflux.numerics.arrays import Array, Points
from probflux.numerics.budget import Budget
from probflux.simulation.ensemble import Ensemble
from probflux.simulation.first_swarm import first_swarm
from probflux.simulation.splitting import BLOCK, LEGS
from probflux.simulation.stationary_paths import Rebalancing, Swarm, mix
from probflux.simulation.weak_order import weak_order
from probflux.simulation.well_weights import weigh_wells
from probflux.solvers.meshfree.charting import chart_for
from probflux.solvers.paths.coordinates import MovingFrame
from probflux.solvers.paths.source import (
    GROUPS,
    SNAPSHOTS,
    PathSource,
    Snapshots,
    first_divisor,
    slowest_first,
)
from probflux.solvers.solver import GaveWay


@dataclass(frozen=True)
class SwarmSettings:
    """How the swarms start, and how far apart their snapshots are."""

    gap: float = 10  # in an ensemble's steps, in which paths forget the density's finer features
    usual_steps: int = 16  # at most between two snapshots, lest a short step make each point dear
    # Slow features are known only as well as the paths' whole time allows. So the gap is at least this times
    # the mixing time over the square of the aim, within a limit.
    slow_gap: float = 3.5e-7
    most_steps: int = 96
    trial_snapshots: int = 8  # that are timed
    # A model is too dear to simulate if the time won't buy about this many points, for this error.
    usual_points: float = 5e6
    usual_aim: float = 0.01
    wells_share: float = 0.65  # of the aim, for the weights of wells
    most_kept: int = 2**21  # numbers in a `sample`, which is saved with a result
    resettling_divisor: int = 2  # after a change of step, paths run for their mixing time over this


SWARMS = SwarmSettings()


class SteadySource(PathSource):
    """Points from a steady state. Making one runs the paths until they mix, or raises `NotConverged`."""

    moving = False
    _rebalanced: Rebalancing | None = None
    wells_error = 0.0  # in L1, if the paths never mixed and their wells had to be weighed

    def __init__(
        self,
        generator: Generator,
        axes: list[int],
        ensemble: Ensemble,
        wells: Points,
        aim: float,
        rng: np.random.Generator,
        budget: Budget,
        impatient: bool,
    ) -> None:
        self.generator, self.axes = generator, axes
        self._aim, self._mixing_time = aim, 0.0
        self._gap = SWARMS.gap * float(ensemble.shared_step)
        dt = float(ensemble.shared_step)
        dt /= first_divisor(aim, weak_order(generator, ensemble.x, dt))
        swarm = first_swarm(generator, self._swarm, ensemble.x, wells, 2 * GROUPS, dt, rng)
        start = swarm.x
        began = budget.elapsed
        swarm.advance(SWARMS.trial_snapshots, rng)
        seconds = (
            (budget.elapsed - began)
            * SWARMS.usual_points
            / len(start)
            / SWARMS.trial_snapshots
            * (SWARMS.usual_aim / aim)
        )
        if impatient and began + seconds > budget.max_seconds:
            raise GaveWay
        self.order = weak_order(generator, swarm.x, swarm.dt)
        try:
            self._mixing_time = mix(swarm, rng, budget.on_time, True) * swarm.steps * swarm.dt
            x, dt = swarm.x, swarm.dt
        except NotConverged:
            if not budget.on_time():
                raise
            budget.stage("weighing wells")
            swarm_from = partial(self._swarm, dt=swarm.dt)
            found = weigh_wells(swarm_from, wells, self.order, SWARMS.wells_share * aim, rng, budget.on_time)
            self._mixing_time, self.wells_error = found.settling_time, found.error
            self._rebalanced = partial(found.rebalanced, generator)
            x, dt = self._rebalanced(np.resize(np.concatenate(found.clouds), start.shape), rng), found.dt
        self._deal(x, dt, rng)
        self.chart = chart_for(generator, x, hot=x).part(axes)
        self.sequence = slowest_first(generator, axes, x)
        self.frame = MovingFrame.fixed(self.chart, self.sequence, self.chart.warp(x[:, axes]))

    @property
    def lost_share(self) -> float:
        return self._validation.lost_share

    @property
    def swarm(self) -> Swarm:
        """Paths that have mixed."""
        return self._validation

    def for_training(self, turn: int, seed: int) -> Snapshots:
        return np.zeros(SNAPSHOTS), self._seen(self._training.snapshots(turn % GROUPS, SNAPSHOTS, seed))

    def for_validation(self, group: int, seed: int, coarse: bool) -> Snapshots:
        swarm = self._coarse if coarse else self._validation
        return np.zeros(LEGS), self._seen(swarm.snapshots(group, LEGS, seed))

    def sample(self, rng: np.random.Generator) -> Points:
        """Return points for means and quantiles, in BLOCKS runs that are independent of each other."""
        count = averages.BLOCK // BLOCK  # snapshots in a run
        while count > 1 and count * BLOCK * averages.BLOCKS * len(self.axes) > SWARMS.most_kept:
            count //= 2
        runs = []
        for swarm, block in product((self._training, self._validation), range(GROUPS)):
            x = np.concatenate(self._seen(swarm.snapshots(block, count, int(rng.integers(2**62)))), 1).T
            runs.append(np.resize(x[np.isfinite(x).all(1)], x.shape))
        return np.concatenate(runs)

    def shorten_step(self, divisor: float, rng: np.random.Generator) -> None:
        self._deal(np.concatenate([self._training.x, self._validation.x]), self._training.dt / divisor, rng)

    def _seen(self, x: Array) -> Array:
        """Return snapshots of the `axes`, with copies of other paths for those that wait after an event."""
        if not (clocks := len(self.generator.terms(DelayedReset))):
            return x[:, self.axes]
        free = ~(x[:, -clocks:] > 0).any(1)
        turns = np.arange(BLOCK) % np.maximum(free.sum(1, keepdims=True), 1)
        chosen = np.take_along_axis(np.argsort(~free, 1, kind="stable"), turns, 1)
        return np.take_along_axis(x[:, self.axes], chosen[:, None], 2)

    def _deal(self, x: Points, dt: float, rng: np.random.Generator) -> None:
        """Share out mixed paths between training and validation, and let each settle to its step."""
        self._training, self._validation = (self._swarm(half, dt) for half in np.split(x, 2))
        self._coarse = self._swarm(self._training.x, self.coarsening * dt)
        for swarm in (self._training, self._validation, self._coarse):
            self._advance(swarm, rng)

    def _advance(self, swarm: Swarm, rng: np.random.Generator) -> None:
        swarm.advance(int(self._mixing_time / SWARMS.resettling_divisor / (swarm.dt * swarm.steps)) + 1, rng)

    def _swarm(self, x: Points, dt: float) -> Swarm:
        slow = min(SWARMS.slow_gap * self._mixing_time / self._aim**2 / dt, SWARMS.most_steps)
        return Swarm(
            self.generator,
            x,
            dt,
            round(max(min(self._gap / dt, SWARMS.usual_steps), slow, 1)),
            self._rebalanced,
        )
