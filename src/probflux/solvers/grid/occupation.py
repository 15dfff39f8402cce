"""The mean time to exit, from the occupation density: the time that paths spend at each place on the way.

It is one linear solve, however long that time is. So it weighs a well that one path in 10²⁰ falls into and
stays in for 10³⁰, which no march through time could.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.attractors import Attractors
from probflux.model.domain import REFLECTING
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.guides import found_in, ways_out
from probflux.solvers.grid.march import GridState
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.richardson import REFINEMENT, refine_mesh, share_left
from probflux.solvers.grid.spacing import MeshSettings
from probflux.solvers.grid.truncation import truncation
from probflux.solvers.grid.wells import SEPARATE, UNLINKED, WellReduction
from probflux.solvers.mesh.axis import Axis, Mesh, Region, along, halved, transfer, volumes
from probflux.solvers.solver import Solution

ADAPTATIONS = 24  # of the first mesh, at most
DEEPER = 1e-4  # how far under the rarest way out of a well the range must reach, lest it miss an easier one


class Occupation(NamedTuple):
    wells: WellReduction
    masses: Array  # of the start, by cell
    mean: float
    mean_square: float
    shares: Array  # that leave at each end of the mesh, and then to the region
    error: float  # from the range and the links


def solve_occupation(
    generator: Generator,
    start_at: Callable[[float], GridState],
    x: Array,
    found: Attractors,
    region: Region | None,
    tol: float,
    budget: Budget,
) -> Solution:
    """Solve from the start at each resolution, whose samples are `x`. The solution is an `Occupation`.

    Raises `NoSteadyState` if paths spread without end, so that the mean is infinite.
    """
    style = MeshSettings((1e-14, 1e-11)[generator.dim - 1], 20.0, 1.0, REFLECTING, 0.03 if region else 1e-4)
    held = np.vstack([found.orbits, np.quantile(x, [0.02, 0.98], 0)])
    line = np.linspace(held.min(0), held.max(0), len(x) // 4)
    # A current that the range cut would heap up at the cut, so the range follows it to its exit.
    currents = np.linspace(np.median(x, 0), found.exits, len(x) // 4).reshape(-1, generator.dim)
    plan = MeshPlan.around(generator, np.vstack([x, line, currents]), style)

    first = REFINEMENT ** (3 - 2 * generator.dim)

    @np.errstate(all="ignore")  # a first mesh may be far too coarse
    def run(resolution: float) -> Occupation:
        nonlocal plan
        start = start_at(REFINEMENT * max(resolution, 1))
        for count in range(ADAPTATIONS):
            budget.stage(f"weighing the wells, {count + 1}")
            mesh = (plan := plan.searching()).mesh(resolution)
            wells = WellReduction(
                operator := FiniteVolumeOperator(generator, mesh, region, plan.rough), found.points
            )
            masses = operator.mass @ (_deposited(start, mesh) / volumes(mesh)).ravel()
            masses /= masses.sum()
            occupation, way = wells.occupation(masses)
            mean, floor = wells.volumes @ occupation, plan.style.floor
            shares = (
                wells.exits_of(occupation)
                if (sound := 0 < mean < np.inf)
                else np.zeros(2 * generator.dim + 1)
            )
            # Each well must be resolved all the way to its rim, even where another's tail lies over it.
            parts = (
                wells.parts.T if wells.parts.shape[1] <= SEPARATE[generator.dim - 1] else [wells.parts.sum(1)]
            )
            guides = [part.reshape(operator.shape) for part in (way, *parts)]
            known = (occupation if sound else way).reshape(operator.shape)
            cut = truncation(
                generator, mesh, known, np.ptp(line, axis=0), np.zeros((generator.dim, 2), bool)
            ).beyond
            needed = DEEPER * wells.settling_time(masses) * wells.slowest_rate if sound else 0
            if floor > needed and not any(spacing.outgrown for spacing in plan.own):
                plan = plan.reaching(needed / 100)
            exits = ways_out(operator, shares, plan)
            plan = plan.adapted(mesh, guides, [np.r_[pair] for pair in zip(held.T, exits, strict=True)])
            plan = replace(plan, targets=found_in(region, mesh, plan.targets)) if region else plan
            if floor <= needed and (
                resolution > first or count > ADAPTATIONS // 2 or plan.suits(mesh, first, 1.5)
            ):
                square = 2 * mean * (wells.volumes @ wells.occupation(operator.mass @ occupation / mean)[0])
                error = cut + wells.doubt + abs(shares.sum() - 1)
                return Occupation(
                    wells, masses, start.t + mean, square + start.t * (2 * mean + start.t), shares, error
                )
        raise NotConverged(UNLINKED)

    def judge(fine: Occupation, coarse: Occupation) -> Solution:
        change = max(abs(coarse.mean / fine.mean - 1), np.abs(fine.shares - coarse.shares).max())
        # A region's edge falls anywhere in a cell, so the order is low and uneven.
        errors = ErrorBudget(cells=share_left(1 if region else plan.order, 1.0) * change, range=fine.error)
        return Solution(fine, errors, len(fine.masses), 0)

    return refine_mesh(run, judge, first, 0.8 * tol, budget)


def _deposited(start: GridState, mesh: Mesh) -> Array:
    """Share the start's mass between cells so that smooth means are kept, whichever mesh is the finer."""
    both = []
    for old, new in zip(start.mesh, mesh, strict=True):
        faces = np.union1d(old.faces, new.faces[(old.faces[0] < new.faces) & (new.faces < old.faces[-1])])
        both.append(Axis(halved(faces), old.ends))
    masses = transfer(start.p, start.mesh, tuple(both)) * volumes(tuple(both))
    return along([new.interpolation(fine.centres).T for new, fine in zip(mesh, both, strict=True)], masses)
