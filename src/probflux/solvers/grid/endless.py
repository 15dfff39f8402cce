"""The ways in which paths may never end: they die out at a wall, or they run away to infinity."""

import numpy as np

from probflux.model.domain import OPEN, STICKY, Face
from probflux.model.generator import Generator
from probflux.model.tails import unheld_sides
from probflux.model.terms.walls import AbsorbingWall, StickyWall
from probflux.numerics.arrays import Array
from probflux.solvers.grid.march import GridState
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.mesh.axis import Region, volumes


def extents(now: GridState) -> Array:
    """Return the density's middle and spread along each axis."""
    profiles = (AxisProfile(now.mesh, now.p, i) for i in range(len(now.mesh)))
    return np.array([(profile.middle, profile.spread) for profile in profiles])


def dead_ends_of(generator: Generator, x: Array, region: Region | None) -> list[Face]:
    """Return the sticky walls along which no exit lies. Paths that die out at one of those never end."""
    reach = np.outer([-1, 1], np.geomspace(1e-3, 1e15, 4000)).reshape(-1, 1)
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


def may_never_end(generator: Generator, x: Array, region: Region | None) -> bool:
    """In one variable, whether paths can get to a side that does not send them back, however rarely."""
    if generator.dim > 1 or generator.time_dependent:
        return False
    centre, reach = np.median(x), np.geomspace(1e-3, 1e15, 4000) * (width := x.std())
    rays = [
        centre + (2 * side - 1) * reach for side in unheld_sides(generator, centre, max(width, abs(centre)))
    ]
    rays += [np.linspace(centre, wall.place, 4000) for wall in generator.terms(StickyWall)]
    return any(not (region and region(ray[:, None]).any()) for ray in rays)


def has_run_away(generator: Generator, region: Region | None, places: Array, usual: Array) -> bool:
    """Whether the survivors, since exits died down, have gone far along an open axis with nothing ahead."""
    shift = places[:, 0] - usual[:, 0]
    far = (np.abs(shift) > 10 * usual[:, 1]) | (places[:, 1] > 4 * usual[:, 1])
    open_ahead = [
        ends[int(step > 0)] == OPEN for ends, step in zip(generator.domain.ends, shift, strict=True)
    ]
    ahead = places[:, 0] + np.geomspace(1, 1e9, 400)[:, None] * shift * far * open_ahead
    if generator.time_dependent or not (far & open_ahead).any() or (region and region(ahead).any()):
        return False
    # A drift that turns back, and beats diffusion, would return them.
    way = (ahead - usual[:, 0]) * far * open_ahead
    way = way / (way**2 / places[:, 1] ** 2).sum(1, keepdims=True) / places[:, 1] ** 2
    drift, noise = (
        (way * generator.drift_at(ahead)).sum(1),
        np.einsum("ni,nij->nj", way, generator.noise_at(ahead)),
    )
    return not (-2 * drift > 1.01 * (noise**2).sum(1)).any()
