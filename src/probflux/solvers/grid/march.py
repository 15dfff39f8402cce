"""Following a density through time, on a mesh that follows it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.boundaries import require_no_bounce
from probflux.model.domain import ABSORBING
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.stop_times import StopTimes
from probflux.numerics.arrays import TINY, Array
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.guides import first_mesh, found_in, ways_out
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.spacing import MeshSettings
from probflux.solvers.grid.stepper import SDIRKStepper
from probflux.solvers.mesh.axis import Mesh, Region, transfer

STEP_ERROR = 1e-3  # at resolution 1
LEAK = 2e-6  # the share of the mass that one step may lose off the range
LOOKS = 100  # at least, over the time, at a model that depends on it
AFTER_JUMP = 0.02  # the first step after a jump in time, beside the longest that might be taken
MOST_REJECTIONS = 60  # in a row


class GridState(NamedTuple):
    t: float
    mesh: Mesh
    p: Array
    mass: float
    exits: Array  # so far, at each wall (lower, then upper, by axis) and to the region
    rates: Array
    lifetime: float  # the integral of the mass so far
    leaked: float  # off the ends of the range, so far
    order: int  # the lowest that the scheme has had so far
    featureless: bool  # as in `MeshPlan`, so far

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
    """Every step from `t` to `end`, the start included. A time at which the model jumps comes twice."""
    # Errors in the tails stay there, unless they are the way out. At a region's edge the density has a kink.
    floor, tolerance = (1e-14, 20.0) if generator.dim == 1 else (1e-8, 8.0)
    floor = min(floor, 1e-5 * law.rarest_share)
    style = MeshSettings(floor, tolerance, 1.35, ABSORBING, 0.03 if region else 1e-4)
    plan, mesh, p, share = first_mesh(law, generator, style, t, resolution)
    operator, stepper, p, x = _prepared(plan, mesh, region, p, t)
    p *= share / (stepper.weights @ p.ravel())
    scale = x.std(0) + [axis.widths.min() for axis in mesh]
    pace = ((generator.noise_at(x, t) / scale[:, None]) ** 2).sum((1, 2)) + np.abs(
        generator.drift_at(x, t) / scale
    ).sum(1)
    age = 1 / (np.median(pace) + 1 / end)
    now = GridState(
        t, mesh, p, share, none := np.zeros(2 * generator.dim + 1), none, t, 0.0, plan.order, plan.featureless
    )
    yield now

    stops, draining, leaking, rejections = StopTimes(generator, end), False, False, 0
    dt, allowed, steps = age / 20, STEP_ERROR / resolution**4, 0
    while now.t < end:
        wanted = end if now.t + 1.2 * dt > end else now.t + dt
        until = stops.next(now.t, wanted, x)
        before, plan = plan.features, plan.searching(now.t, until)
        if plan.features and plan.features is not before:
            stops.add(plan.features, now.t)
            until = stops.next(now.t, wanted, x)
        if leaking or not plan.suits(mesh, resolution, 1.6) or plan.rough != operator.rough:
            old, mesh, steps = mesh, plan.mesh(resolution), 0
            operator, stepper, p, x = _prepared(plan, mesh, region, transfer(now.p, old, mesh), now.t)
            now = now._replace(mesh=mesh, p=p)
        span = dt if until == now.t + dt else until - now.t
        step = stepper.step(now.t, now.p.ravel(), span)
        walls = np.r_[np.ravel([axis.faces[[0, -1]] for axis in mesh] == generator.domain.bounds), True]
        leak = np.abs(step.exits[~walls]).sum()
        if (rejections := rejections + 1) > MOST_REJECTIONS or until == now.t:
            raise NotConverged(
                f"the grid could not follow the density past t = {now.t:.3g}: it runs off to infinity, or "
                "the model is singular there"
            )
        leaking = step.error <= 2 * allowed and leak >= LEAK * now.mass and plan.style.floor > 1e-6 * floor
        if step.error > 2 * allowed:
            dt = span * max(0.2, 0.7 * (allowed / step.error) ** 0.25)
            continue
        if not leaking:
            # While the first exits still shoot up, they are too few to matter beside those to come.
            draining |= 0 < (walls * step.rates).sum() < 1.3 * now.rates.sum()
            now = GridState(
                until,
                mesh,
                step.p.reshape(now.p.shape),
                stepper.weights @ step.p,
                now.exits + walls * step.exits,
                walls * step.rates,
                now.lifetime + step.lifetime,
                now.leaked + leak,
                min(now.order, plan.order),
                now.featureless and plan.featureless,
            )
            yield now
            steps, rejections = steps + 1, 0
            longest = (
                min(0.4 * (now.t - t + age), end / LOOKS if generator.time_dependent else np.inf) / resolution
            )
            growth = (
                min(0.85 * (allowed / (step.error + TINY)) ** 0.25, 3 * dt / span, longest / span) * span / dt
            )
            # A new step size costs a factorisation.
            dt *= growth if growth > 1.5 or growth < 0.7 else 1
            if stops.is_jump(now.t) and now.t < end:
                yield now  # twice, so that no polynomial in time is drawn across it
                dt = AFTER_JUMP * (stops.next(now.t, now.t + dt, x) - now.t)
        else:  # a new mesh may mend it, or else a wider range
            dt = span / 2
            plan = plan if steps else replace(plan, style=plan.style._replace(floor=plan.style.floor / 10))

        plan = plan.adapted(mesh, [now.p], ways_out(operator, now.rates * (now.t - t) * draining, plan))
        if region and steps % 16 == 1:
            plan = replace(plan, targets=found_in(region, mesh, plan.targets))


def _prepared(
    plan: MeshPlan, mesh: Mesh, region: Region | None, p: Array, t: float
) -> tuple[FiniteVolumeOperator, SDIRKStepper, Array, Array]:
    """Return the operator and stepper for a mesh, the density outside the region, and some points that follow it."""
    stepper = SDIRKStepper(operator := FiniteVolumeOperator(plan.generator, mesh, region, plan.rough))
    p = np.where(operator.absorbed, 0, p.ravel())
    likely = np.abs(p) * np.abs(stepper.weights)
    if not 0 < likely.sum() < np.inf:
        raise NotConverged(f"the grid lost the density near t = {t:.3g}")
    x = np.random.default_rng(0).choice(operator.centres, 256, p=likely / likely.sum())
    require_no_bounce(plan.generator, x, t)
    return operator, stepper, p.reshape(operator.shape), x
