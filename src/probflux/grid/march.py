"""Following a density through time, on a mesh that follows it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.arrays import Array
from probflux.grid.axis import Mesh, Region, transfer
from probflux.grid.balance import Balance
from probflux.grid.guides import first_mesh, found_in, ways_out
from probflux.grid.layout import Layout
from probflux.grid.spacing import Style
from probflux.grid.stepper import Stepper
from probflux.model.checks import field_at, require_continuous
from probflux.model.domain import ABSORBING
from probflux.model.ends import require_sound_ends
from probflux.model.initial import InitialLaw
from probflux.model.sde import SDE

STEP_ERROR = 1e-3  # at resolution 1
LEAK = 2e-6  # the share of the mass that one step may lose off the range
LOOKS = 100  # at least, over the time, at a model that depends on it


class Moment(NamedTuple):
    t: float
    mesh: Mesh
    p: Array
    mass: float
    exits: Array  # so far, at each wall (lower, then upper, by axis) and to the region
    rates: Array
    lifetime: float  # the integral of the mass so far

    @property
    def lost(self) -> float:
        """The mass that is not accounted for: what left the range, or was lost between meshes."""
        return abs(1 - self.mass - self.exits.sum())


def march(
    sde: SDE, law: InitialLaw, t: float, end: float, resolution: float, region: Region | None = None
) -> Iterator[Moment]:
    """Every step from `t` to `end`, the start included."""
    x = law.draw(4096, np.random.default_rng(0))
    # Errors in the tails stay there, unless they are the way out. At a region's edge the density has a kink.
    floor, tolerance = (1e-14, 20.0) if sde.dim == 1 else (1e-8, 8.0)
    style = Style(floor, tolerance, 1.35, ABSORBING, 0.03 if region else 1e-4)
    layout, mesh, p, share = first_mesh(Layout.around(sde, x, style, t), law, x, resolution)
    stepper, p = _prepared(sde, mesh, region, p, t)
    p *= share / (stepper.weights @ p.ravel())
    noise, drift = (
        field_at(part, x[:256], t) / x.std(0)[:, None] for part in (sde.dynamics.noise, sde.dynamics.drift)
    )
    age = 1 / (np.median((noise**2).sum((1, 2)) + np.abs(drift).sum((1, 2))) + 1 / end)
    now = Moment(t, mesh, p, share, none := np.zeros(2 * sde.dim + 1), none, t)
    yield now

    target, draining = np.zeros((0, sde.dim)), False
    dt, allowed, steps = age / 20, STEP_ERROR / resolution**4, 0
    while now.t < end:
        longest = min(0.4 * (now.t - t + age), end / LOOKS if sde.time_dependent else np.inf) / resolution
        span = end - now.t if now.t + 1.2 * dt > end else dt
        step = stepper.step(now.t, now.p.ravel(), span)
        walls = np.r_[np.ravel([axis.faces[[0, -1]] for axis in mesh] == sde.domain.bounds), True]
        leak = np.abs(step.exits[~walls]).sum() / now.mass
        if step.error > 2 * allowed:
            dt = span * max(0.2, 0.7 * (allowed / step.error) ** 0.25)
            continue
        if leak < LEAK or layout.style.floor < 1e-20:
            # While the first exits still shoot up, they are too few to matter beside those to come.
            draining |= 0 < (walls * step.rates).sum() < 1.3 * now.rates.sum()
            p, exits = step.p.reshape(now.p.shape), now.exits + walls * step.exits
            mass, lifetime = stepper.weights @ step.p, now.lifetime + step.lifetime
            now = Moment(
                end if span != dt else now.t + span, mesh, p, mass, exits, walls * step.rates, lifetime
            )
            yield now
            steps += 1
            # A new step size costs a factorisation.
            growth = min(0.85 * (allowed / (step.error + 1e-300)) ** 0.25, longest / dt, 3)
            dt *= growth if growth > 1.5 or growth < 0.7 else 1
        elif steps:  # a new mesh may mend it
            dt = span / 2
        else:
            dt, layout = span / 2, replace(layout, style=layout.style._replace(floor=layout.style.floor / 10))

        layout = layout.adapted(
            mesh, now.p, ways_out(stepper.balance, now.rates * (now.t - t) * draining, layout)
        )
        target = found_in(region, mesh, target) if region and steps % 16 == 1 else target
        layout = layout.resolving(target)
        if leak >= LEAK or not layout.suits(mesh, resolution, 1.6):
            old, mesh, steps = mesh, layout.mesh(resolution), 0
            stepper, p = _prepared(sde, mesh, region, transfer(now.p, old, mesh), now.t)
            now = now._replace(mesh=mesh, p=p)


def _prepared(sde: SDE, mesh: Mesh, region: Region | None, p: Array, t: float) -> tuple[Stepper, Array]:
    stepper = Stepper(balance := Balance(sde, mesh, region))
    p = np.where(balance.absorbed, 0, p.ravel())
    likely = np.abs(p) * np.abs(stepper.weights)
    x = np.random.default_rng(0).choice(balance.centres, 256, p=likely / likely.sum())
    require_sound_ends(sde, x, t)
    require_continuous(sde, x, t, noise_only=True)
    return stepper, p.reshape(balance.shape)
