"""Recognising paths that never exit, because they die out at a wall or run away to infinity."""

from dataclasses import dataclass

import numpy as np

from probflux.model.domain import OPEN, STICKY, Face
from probflux.model.generator import Generator
from probflux.model.tails import unnormalisable_sides
from probflux.model.terms.events import Event
from probflux.model.terms.walls import AbsorbingWall, StickyWall
from probflux.numerics.arrays import Array, Points
from probflux.solvers.grid.march import GridState
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.mesh.axis import Region, volumes

PROBES = 4000  # on a line that is searched for the region: more would find a thinner one
NEAREST, FARTHEST = 1e-3, 1e15  # of those probes, in standard deviations of the start


@dataclass(frozen=True)
class RunawaySettings:
    """When the paths that are left count as gone for good."""

    shift: float = 10  # in the spreads that they had while exits were common: they must have moved this far
    widening: float = 4  # or else their spread must have grown by this factor
    lookahead: float = 1e9  # times their shift, over which the way ahead must be clear
    probes: int = 400  # on that way
    # A drift back must beat diffusion by this factor, so that a tie does not count.
    return_margin: float = 1.01


RUNAWAY = RunawaySettings()


def extents(now: GridState) -> Array:
    """Return the density's middle and spread, as a row for each axis."""
    profiles = (AxisProfile(now.mesh, now.p, i) for i in range(len(now.mesh)))
    return np.array([(profile.middle, profile.spread) for profile in profiles])


def find_dead_ends(generator: Generator, x: Points, region: Region | None) -> list[Face]:
    """Return the sticky walls along which no exit lies. Paths that die out at one of those never end."""
    reach = np.outer([-1, 1], np.geomspace(NEAREST, FARTHEST, PROBES)).reshape(-1, 1)
    lines = generator.domain.fold(np.median(x, 0) + reach * x.std(0))
    return [
        wall.face
        for wall in generator.terms(StickyWall)
        if all(other.axis == wall.axis for other in generator.terms(AbsorbingWall))
        and not (region and region(np.where(np.eye(generator.dim)[wall.axis], wall.place, lines)).any())
    ]


def living_mass(now: GridState, dead_ends: list[Face]) -> float:
    """Return the mass that may yet exit."""
    if not dead_ends:
        return float(abs(now.mass))
    masses = now.p * volumes(now.mesh)
    for axis, side in dead_ends:
        np.moveaxis(masses, axis, 0)[-side] *= now.mesh[axis].ends[side] != STICKY
    return float(abs(masses.sum()))


def may_never_end(generator: Generator, x: Points, region: Region | None) -> bool:
    """Say whether paths from `x` can reach a sticky wall, or a side that never sends them back.

    However rare that is, it makes the mean time infinite. It is decided only for one variable and a model
    that has no events and does not depend on time. Others get False.
    """
    if generator.dim > 1 or generator.time_dependent or generator.terms(Event):
        return False
    centre, width = np.median(x), x.std()
    reach = np.geomspace(NEAREST, FARTHEST, PROBES) * width
    sides = unnormalisable_sides(generator, centre, max(width, abs(centre)))
    rays = [centre + (2 * side - 1) * reach for side in sides]
    rays += [np.linspace(centre, wall.place, PROBES) for wall in generator.terms(StickyWall)]
    return any(not (region and region(ray[:, None]).any()) for ray in rays)


def has_run_away(generator: Generator, region: Region | None, present: Array, usual: Array) -> bool:
    """Say whether the paths that are left have gone far along an open axis, with nothing ahead to stop them.

    `present` are their `extents` now, and `usual` those from when exits were last common.
    """
    (middle, spread), (usual_middle, usual_spread) = present.T, usual.T
    shift = middle - usual_middle
    far = (np.abs(shift) > RUNAWAY.shift * usual_spread) | (spread > RUNAWAY.widening * usual_spread)
    far &= [ends[int(step > 0)] == OPEN for ends, step in zip(generator.domain.ends, shift, strict=True)]
    ahead = middle + np.geomspace(1, RUNAWAY.lookahead, RUNAWAY.probes)[:, None] * shift * far
    if generator.time_dependent or not far.any() or (region and region(ahead).any()):
        return False
    # A drift that turns back, and beats diffusion, would return them.
    way = (ahead - usual_middle) * far
    way = way / (way**2 / spread**2).sum(1, keepdims=True) / spread**2
    drift = (way * generator.drift_at(ahead)).sum(1)
    noise = np.einsum("ni,nij->nj", way, generator.noise_at(ahead))
    return not (-2 * drift > RUNAWAY.return_margin * (noise**2).sum(1)).any()
