"""Time marching: following a density with adaptive implicit steps, on a mesh that moves with it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.boundaries import require_no_bounce
from probflux.model.domain import ABSORBING
from probflux.model.events import moves_paths, require_sound
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.stop_times import StopTimes
from probflux.model.terms.events import DelayedReset, Jump, Killing, Reset
from probflux.numerics.arrays import TINY, Array, Points
from probflux.solvers.grid.events import EventOperator, Firing, operator_for
from probflux.solvers.grid.guides import exit_places, first_mesh, region_box
from probflux.solvers.grid.interaction import InteractingOperator
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.richardson import FIRST_MARCH
from probflux.solvers.grid.spacing import COARSENING, FINEST, FINEST_WITH_KINKS, MeshSettings
from probflux.solvers.grid.stepper import SDIRKStepper, TimeStep
from probflux.solvers.mesh.axis import Mesh, Region, transfer


@dataclass(frozen=True)
class StepSettings:
    """How the length of the time steps is controlled."""

    error: float = 1e-3  # that a step aims at, in L1 at resolution 1. It falls at the scheme's fourth order
    stage_share: float = 2e-3  # of that, to which a stage is solved if it takes iterating
    rejected_excess: float = 2  # a step whose error passes the aim by this factor is taken again
    most_rejections: int = 60  # in a row, after which the density is given up
    retry_safety: float = 0.7  # the factor on the ideal step after a rejection, so that the retry passes
    least_shrink: float = 0.2  # the least factor on a rejected step, whose error may be a poor guide
    safety: float = 0.85  # the factor on the ideal step otherwise
    most_growth: float = 3  # from one step to the next
    kept_between: tuple[float, float] = (0.7, 1.5)  # factors that are not worth a new factorisation
    first_divisor: int = 20  # the first step is the start's time scale over this
    most_of_age: float = 0.4  # the longest step, as a share of the density's age, so the mesh can keep up
    fewest: int = 100  # steps over the whole time for a model that depends on it, lest a change be missed
    after_jump: float = 0.02  # the first step after a jump in time, as a share of the one that was due
    stretch_to_end: float = 1.2  # a step may be this much longer, so as not to leave a sliver at the end


@dataclass(frozen=True)
class MovingMeshSettings:
    """How the mesh follows the density. Errors in the tails stay there, unless they are the way out."""

    floors: tuple[float, float] = (1e-14, 1e-8)  # `MeshSettings.floor`, by dimension
    coarsenings: tuple[float, float] = (COARSENING, 8.0)  # `MeshSettings.coarsening`, by dimension
    narrowings: tuple[float, float] = (2, 4)  # `MeshSettings.narrowing`, by dimension
    floor_under_rarest: float = 1e-5  # times the start's lightest part, so that the range holds that too
    margins: tuple[float, float] = (2.0, 1.35)  # a wider range takes more cells, but is outgrown less often
    slack: float = 1.6  # the factor by which cells may be wider than wanted, before they are made anew
    leak: float = 2e-6  # the share of the mass that one step may lose off the range
    floor_divisor: float = 10  # lowers the floor when even a new mesh leaks
    lowest_floor: float = 1e-6  # of the first floor: from here on a leak is accepted, and counts as error
    draining_growth: float = 1.3  # exits count once their rate grows by less than this in a step
    intervals: tuple[int, int] = (2, 1)  # steps between two fits of the plan, which in one variable cost more
    stale_age: float = 0.5  # but a plan is not left for more than this share of the density's age
    heavy_tail: float = 30  # the ratio of the widest cell to the narrowest, from which a density has one
    region_interval: int = 16  # steps between searches for the region that ends paths
    samples: int = 256  # of the density, at which the model is probed


STEP = StepSettings()
AFTER = 1 + 1e-9  # times the time of a jump: safely past it
MOVING = MovingMeshSettings()


class GridState(NamedTuple):
    """The density `p` on its mesh at one time of a march, and an account of the mass that has left."""

    t: float
    mesh: Mesh
    p: Array
    mass: float
    exits: Array  # so far, at each wall (lower, then upper, by axis), by each killing, and to the region
    rates: Array  # of those exits, at present
    lifetime: float  # the integral of the mass so far
    leaked: float  # off the ends of the range, so far
    order: int  # the lowest that the scheme has had so far
    featureless: bool  # as in `MeshPlan`, so far, and with no heavy tail, which would outrun the range
    wall_rates: Array  # at which the events at walls fire

    @property
    def lost(self) -> float:
        """The mass that is not accounted for: what left the range, or was lost between meshes."""
        return abs(1 - self.mass - self.exits.sum())


def march(
    generator: Generator,
    law: InitialLaw,
    t: float,
    end: float,
    resolution: float,
    region: Region | None = None,
) -> Iterator[GridState]:
    """Yield the state after each step from `t` to `end`, beginning with the start `law` itself.

    A higher `resolution` gives finer cells and shorter steps. A time at which the model jumps comes twice,
    so that no polynomial in time is drawn across it.
    """
    grid = _MovingMesh(generator, law, t, resolution, region)
    now = grid.start
    age = _time_scale(generator, grid.samples, now, end)
    yield now

    # Two marches that took the same steps through a pulse would agree, and share their error.
    stops = StopTimes(generator, end, resolution / min(FIRST_MARCH[generator.dim - 1]))
    dt = age / STEP.first_divisor
    allowed = STEP.error / resolution**4
    longest_ever = end / STEP.fewest if generator.time_dependent else np.inf
    # What returns after a delay must be known from steps that have been taken.
    delay = min((event.delay for event in generator.terms(DelayedReset)), default=np.inf)
    leaking, attempts = False, 0
    while now.t < end:
        dt = min(dt, delay)
        until = grid.next_stop(stops, now.t, end if now.t + STEP.stretch_to_end * dt > end else now.t + dt)
        if leaking or grid.is_stale():
            now = grid.remeshed(now)
        span = dt if until == now.t + dt else until - now.t
        step = grid.stepper.step(now.t, now.p.ravel(), span)
        if delay < np.inf:  # the paths that wait will be back, so a few that are left don't count for all
            step = step._replace(error=step.error * abs(now.mass) / (abs(now.mass) + grid.waiting(now)))
        attempts += 1
        if attempts > STEP.most_rejections or until == now.t:
            raise NotConverged(
                f"the grid could not follow the density past t = {now.t:.3g}: it runs off to infinity, or "
                "the model is singular there"
            )
        if step.error > STEP.rejected_excess * allowed:
            dt = span * max(STEP.least_shrink, STEP.retry_safety * (allowed / step.error) ** 0.25)
            leaking = False
            continue
        if leaking := grid.leaks(now, step):
            dt = span / 2
            grid.widen()
        else:
            now, attempts = grid.advanced(now, step, until), 0
            yield now
            longest = min(STEP.most_of_age * (now.t - t + age), longest_ever) / resolution
            dt = _next_step(dt, span, allowed / (step.error + TINY), longest)
            if stops.is_jump(now.t) and now.t < end:
                yield now._replace(wall_rates=grid.wall_rates_after(now))
                dt = STEP.after_jump * (stops.next(now.t, now.t + dt, grid.samples) - now.t)
        grid.adapt(now)


def _time_scale(generator: Generator, x: Points, start: GridState, end: float) -> float:
    """Return the time in which the start, whose samples are `x`, moves or spreads by its own width."""
    scale = x.std(0) + [axis.widths.min() for axis in start.mesh]
    spreading = ((generator.noise_at(x, start.t) / scale[:, None]) ** 2).sum((1, 2))
    moving = np.abs(generator.drift_at(x, start.t) / scale).sum(1)
    return 1 / (np.median(spreading + moving) + 1 / end)


def _has_heavy_tail(mesh: Mesh) -> bool:
    return any(axis.widths.max() > MOVING.heavy_tail * axis.widths.min() for axis in mesh)


def _next_step(dt: float, span: float, headroom: float, longest: float) -> float:
    """Return the next step's length, after one that was meant to be `dt` and was `span`.

    `headroom` is the allowed error over that step's error.
    """
    growth = min(STEP.safety * headroom**0.25, STEP.most_growth * dt / span, longest / span) * span / dt
    low, high = STEP.kept_between
    return dt * growth if growth > high or growth < low else dt


class _MovingMesh:
    """The mesh of a march, with the stepper on it, and the plan that says when and how to replace it."""

    def __init__(
        self, generator: Generator, law: InitialLaw, t: float, resolution: float, region: Region | None
    ) -> None:
        self._resolution, self._region = resolution, region
        floor = min(MOVING.floors[generator.dim - 1], MOVING.floor_under_rarest * law.rarest_share)
        floor = max(floor, MOVING.floors[-1]) if generator.terms(Jump) else floor  # each new mesh is dear
        self._lowest_floor = MOVING.lowest_floor * floor
        self._draining, self._adapted_at = False, t
        self._history: list[list[Firing]] = []
        finest = FINEST_WITH_KINKS if region or moves_paths(generator) else FINEST
        settings = MeshSettings(
            floor,
            MOVING.coarsenings[generator.dim - 1],
            MOVING.margins[generator.dim - 1],
            ABSORBING,
            finest,
            MOVING.narrowings[generator.dim - 1],
        )
        plan, mesh, p, share = first_mesh(law, generator, settings, t, resolution)
        self._plan: MeshPlan = plan
        p = self._move_to(mesh, p, t)
        p *= share / (self.stepper.weights @ p.ravel())
        none = np.zeros(len(self._true_exits))
        self.start = GridState(
            t, mesh, p, share, none, none, t, 0.0, plan.order, plan.featureless, self._fired(t, p)
        )

    def next_stop(self, stops: StopTimes, t: float, wanted: float) -> float:
        """Search a step from `t` to `wanted` for sudden changes in the model, and return where it ends."""
        until = stops.next(t, wanted, self.samples)
        known = self._plan.features
        self._plan = self._plan.searching(t, until)
        if self._plan.features and self._plan.features is not known:
            stops.add(self._plan.features, t)
            until = stops.next(t, wanted, self.samples)
        return until

    def is_stale(self) -> bool:
        """Say whether the plan calls for a new mesh."""
        plan, operator = self._plan, self._operator
        return not plan.suits(operator.mesh, self._resolution, MOVING.slack) or plan.rough != operator.rough

    def remeshed(self, now: GridState) -> GridState:
        """Make the plan's mesh, and return the state on it."""
        mesh = self._plan.mesh(self._resolution)
        return now._replace(mesh=mesh, p=self._move_to(mesh, transfer(now.p, now.mesh, mesh), now.t))

    def leaks(self, now: GridState, step: TimeStep) -> bool:
        """Say whether a step lost too much off the range, while a wider one may still be had."""
        return (
            self._leak(step) >= MOVING.leak * (now.mass + self.waiting(now))
            and self._plan.settings.floor > self._lowest_floor
        )

    def waiting(self, now: GridState) -> float:
        """Return the mass that is waiting out the delays of events."""
        faces = (event.face for event in self._plan.generator.terms(DelayedReset))
        return sum(abs(now.exits[2 * axis + side]) for axis, side in faces)

    def widen(self) -> None:
        """Plan a wider range after a leak, if the mesh was new. Otherwise a new mesh may be enough."""
        if not self._steps:
            settings = self._plan.settings
            settings = settings._replace(floor=settings.floor / MOVING.floor_divisor)
            self._plan = replace(self._plan, settings=settings)

    def advanced(self, now: GridState, step: TimeStep, until: float) -> GridState:
        """Accept a step, and return the state at its end."""
        rates = self._true_exits * step.rates
        # While the first exits still shoot up, they are too few to matter beside those to come.
        self._draining |= 0 < rates.sum() < MOVING.draining_growth * now.rates.sum()
        self._steps += 1
        return GridState(
            until,
            now.mesh,
            step.p.reshape(now.p.shape),
            self.stepper.weights @ step.p,
            now.exits + self._true_exits * step.exits,
            rates,
            now.lifetime + step.lifetime,
            now.leaked + self._leak(step),
            min(now.order, self._plan.order),
            now.featureless and self._plan.featureless and not _has_heavy_tail(now.mesh),
            self._fired(until, step.p),
        )

    def adapt(self, now: GridState) -> None:
        """Fit the plan to the present density, to the exits that drain it, and to the region."""
        lag = now.t - self._adapted_at
        if (
            self._steps % MOVING.intervals[len(now.mesh) - 1]
            and lag < MOVING.stale_age * now.t
            and now.featureless
            and not self._plan.generator.time_dependent
        ):
            return
        self._adapted_at = now.t
        losses = now.rates * (now.t - self.start.t) * self._draining
        plan = replace(self._plan, generator=self._operator.generator)  # which has seen the population
        for event, rate in zip(plan.generator.terms(Reset), now.wall_rates, strict=True):
            losses[2 * event.face[0] + event.face[1]] = rate * (now.t - self.start.t)
        plan = plan.adapted(now.mesh, [now.p], exit_places(self._operator, losses, self._plan))
        plan = (
            plan.catching(self._sampled(now.p.ravel(), now.t), now.t) if moves_paths(plan.generator) else plan
        )
        if self._region and self._steps % MOVING.region_interval <= 1:
            plan = replace(plan, targets=region_box(self._region, now.mesh, plan.targets))
        self._plan = plan

    def wall_rates_after(self, now: GridState) -> Array:
        """Return the rates of the events at walls just after a jump in the model."""
        if not isinstance(self._operator, EventOperator):
            return now.wall_rates
        return np.array([own.rates.sum() for own in self._operator.firings(now.t * AFTER, now.p.ravel())])

    def _fired(self, t: float, p: Array) -> Array:
        """Note how the events at walls fire at the end of a step, and return their rates."""
        if isinstance(self._operator, EventOperator):
            self._history.append(self._operator.firings(t, p.ravel()))
        return np.array([own.rates.sum() for own in self._history[-1]] if self._history else [])

    def _sampled(self, p: Array, t: float) -> Points:
        masses = np.abs(p) * np.abs(self.stepper.weights)
        if not 0 < masses.sum() < np.inf:
            raise NotConverged(f"the grid lost the density near t = {t:.3g}")
        return np.random.default_rng(0).choice(
            self._operator.centres, MOVING.samples, p=masses / masses.sum()
        )

    def _leak(self, step: TimeStep) -> float:
        return np.abs(step.exits[~self._true_exits]).sum()

    def _move_to(self, mesh: Mesh, p: Array, t: float) -> Array:
        """Set up the stepper on a mesh, draw `samples` of `p`, and return `p` with the region emptied."""
        generator = self._plan.generator
        self._operator = operator = (
            InteractingOperator(generator, mesh, self._plan.rough, p, t)
            if generator.interacts
            else operator_for(generator, mesh, self._region, self._plan.rough, self._history)
        )
        self.stepper = SDIRKStepper(operator, STEP.stage_share * STEP.error / self._resolution**4)
        self._steps = 0  # taken on this mesh
        # The walls and the region are true exits. The other ends only cut the range.
        at_walls = np.ravel([axis.faces[[0, -1]] for axis in mesh] == generator.domain.bounds)
        self._true_exits = np.r_[at_walls, [True] * (len(generator.terms(Killing)) + 1)]
        p = np.where(operator.absorbed, 0, p.ravel())
        self.samples = self._sampled(p, t)
        require_sound(generator, self.samples, t)
        require_no_bounce(generator, self.samples, t)
        return p.reshape(operator.shape)
