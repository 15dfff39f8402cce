"""The mean time to exit, from the occupation density: the time that paths spend at each place on the way.

It is one linear solve, however long that time is. So it weighs a well that one path in 10²⁰ falls into and
stays in for 10³⁰, which no march through time could.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.arrays import Array
from probflux.errors import NotConverged
from probflux.fitting.budget import Budget
from probflux.grid.axis import Axis, Mesh, Region, along, halved, transfer, volumes
from probflux.grid.balance import Balance
from probflux.grid.guides import found_in, ways_out
from probflux.grid.layout import Layout
from probflux.grid.march import Moment
from probflux.grid.spacing import Style
from probflux.grid.stationary import SEPARATE, UNLINKED, Wells
from probflux.methods.grid.levels import REFINEMENT, refined, share_left
from probflux.methods.grid.ranges import cut_off
from probflux.methods.request import Outcome
from probflux.model.domain import REFLECTING
from probflux.model.sde import SDE
from probflux.simulation.attractors import Attractors

ADAPTATIONS = 24  # of the first mesh, at most
DEEPER = 1e-4  # how far under the rarest way out of a well the range must reach, lest it miss an easier one


class Occupation(NamedTuple):
    wells: Wells
    masses: Array  # of the start, by cell
    mean: float
    mean_square: float
    shares: Array  # that leave at each end of the mesh, and then to the region
    error: float  # from the range and the links


def solve(
    sde: SDE,
    start_at: Callable[[float], Moment],
    x: Array,
    found: Attractors,
    region: Region | None,
    tol: float,
    budget: Budget,
) -> Outcome:
    """Solve from the start at each resolution, whose samples are `x`. The solution is an `Occupation`.

    Raises `NoSteadyState` if paths spread without end, so that the mean is infinite.
    """
    style = Style((1e-14, 1e-11)[sde.dim - 1], 20.0, 1.0, REFLECTING, 0.03 if region else 1e-4)
    held = np.vstack([found.orbits, np.quantile(x, [0.02, 0.98], 0)])
    line = np.linspace(held.min(0), held.max(0), len(x) // 4)
    # A current that the range cut would heap up at the cut, so the range follows it to its exit.
    currents = np.linspace(np.median(x, 0), found.exits, len(x) // 4).reshape(-1, sde.dim)
    layout = Layout.around(sde, np.vstack([x, line, currents]), style)

    first = REFINEMENT ** (3 - 2 * sde.dim)

    @np.errstate(all="ignore")  # a first mesh may be far too coarse
    def run(resolution: float) -> Occupation:
        nonlocal layout
        start = start_at(REFINEMENT * max(resolution, 1))
        for count in range(ADAPTATIONS):
            budget.stage(f"weighing the wells, {count + 1}")
            mesh = (layout := layout.searching()).mesh(resolution)
            wells = Wells(balance := Balance(sde, mesh, region, layout.rough), found.points)
            masses = balance.mass @ (_deposited(start, mesh) / volumes(mesh)).ravel()
            masses /= masses.sum()
            occupation, way = wells.occupation(masses), wells.on_the_way(masses)
            mean, floor = wells.volumes @ occupation, layout.style.floor
            shares = wells.exits_of(occupation) if (sound := 0 < mean < np.inf) else np.zeros(2 * sde.dim + 1)
            # Each well must be resolved all the way to its rim, even where another's tail lies over it.
            parts = wells.parts.T if wells.parts.shape[1] <= SEPARATE[sde.dim - 1] else [wells.parts.sum(1)]
            guides = [part.reshape(balance.shape) for part in (way, *parts)]
            cut = cut_off(
                layout.regular,
                mesh,
                (occupation if sound else way).reshape(balance.shape),
                np.ptp(line, axis=0),
            )
            needed = DEEPER * wells.settling_time(masses) * wells.slowest_rate if sound else 0
            if floor > needed and not any(spacing.outgrown for spacing in layout.own):
                layout = layout.reaching(needed / 100)
            exits = ways_out(balance, shares, layout)
            layout = layout.adapted(mesh, guides, [np.r_[pair] for pair in zip(held.T, exits, strict=True)])
            layout = replace(layout, targets=found_in(region, mesh, layout.targets)) if region else layout
            if floor <= needed and (
                resolution > first or count > ADAPTATIONS // 2 or layout.suits(mesh, first, 1.5)
            ):
                square = 2 * mean * (wells.volumes @ wells.occupation(balance.mass @ occupation / mean))
                error = cut + wells.doubt + abs(shares.sum() - 1)
                return Occupation(
                    wells, masses, start.t + mean, square + start.t * (2 * mean + start.t), shares, error
                )
        raise NotConverged(UNLINKED)

    def judge(fine: Occupation, coarse: Occupation) -> Outcome:
        change = max(abs(coarse.mean / fine.mean - 1), np.abs(fine.shares - coarse.shares).max())
        # A region's edge falls anywhere in a cell, so the order is low and uneven.
        parts = {"cells": share_left(1 if region else layout.order, 1.0) * change, "range": fine.error}
        return Outcome("grid", fine, parts, len(fine.masses), 0)

    return refined(run, judge, first, 0.8 * tol, budget)


def _deposited(start: Moment, mesh: Mesh) -> Array:
    """Share the start's mass between cells so that smooth means are kept, whichever mesh is the finer."""
    both = []
    for old, new in zip(start.mesh, mesh, strict=True):
        faces = np.union1d(old.faces, new.faces[(old.faces[0] < new.faces) & (new.faces < old.faces[-1])])
        both.append(Axis(halved(faces), old.ends))
    masses = transfer(start.p, start.mesh, tuple(both)) * volumes(tuple(both))
    return along([new.interpolation(fine.centres).T for new, fine in zip(mesh, both, strict=True)], masses)
