"""The mean time to exit, from the occupation density: the time that paths spend at each place on the way.

It is one linear solve, however long that time is. So it weighs a well that one path in 10²⁰ falls into and
stays in for 10³⁰, which no march through time could.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.attractors import Attractors
from probflux.model.domain import REFLECTING
from probflux.model.events import moves_paths
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.solvers.grid.events import operator_for
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.guides import exit_places, region_box
from probflux.solvers.grid.march import GridState
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.richardson import REFINEMENT, error_share, refine_mesh
from probflux.solvers.grid.spacing import (
    COARSENING,
    FINEST,
    FINEST_WITH_KINKS,
    SLIGHT_NARROWING,
    STEADY_FLOORS,
    MeshSettings,
)
from probflux.solvers.grid.truncation import truncation
from probflux.solvers.grid.wells import MOST_SEPARATE_WELLS, UNLINKED, WellReduction
from probflux.solvers.mesh.axis import Axis, Mesh, Region, along, halved, transfer, volumes
from probflux.solvers.solver import Solution

ADAPTATIONS = 24  # of the first mesh, at most


@dataclass(frozen=True)
class OccupationSettings:
    """How the mesh for the occupation density is fitted."""

    held_quantiles: tuple[float, float] = (0.02, 0.98)  # of the start, between which every value counts
    samples_per_guide: int = 4  # of the start, for each point on a line to the wells or to the exit
    # How far under the rarest way out of a well the range must reach, lest it miss an easier one.
    depth: float = 1e-4
    overshoot: float = 100  # a new floor aims this much lower still, so as not to be lowered again
    slack: float = 1.5  # the factor by which the first mesh's cells may be wider than wanted
    tol_share: float = 0.8  # leaves the rest of `tol` to the march


OCCUPATION = OccupationSettings()


class Occupation(NamedTuple):
    """The exit time's moments and the exits' shares on one mesh, with the wells' chain that gave them."""

    wells: WellReduction
    masses: Array  # of the start, by cell
    mean: float
    mean_square: float
    shares: Array  # that leave at each end of the mesh, by each killing, and then to the region
    error: float  # from the range, and the rates between the wells


def solve_occupation(
    generator: Generator,
    start_at: Callable[[float], GridState],
    x: Points,
    attractors: Attractors,
    region: Region | None,
    tol: float,
    budget: Budget,
) -> Solution:
    """Refine the occupation density until the mean time and the exits settle. The value is an `Occupation`.

    `start_at` gives the start on a mesh of some resolution, and `x` are samples of it. Raises
    `NoSteadyState` if paths spread without end, so that the mean is infinite.
    """
    grid = _OccupationGrid(generator, x, attractors, region, budget)

    @np.errstate(all="ignore")  # a first mesh may be far too coarse
    def run(resolution: float) -> Occupation:
        return grid.run(start_at(REFINEMENT * max(resolution, 1)), resolution)

    return refine_mesh(run, grid.compare, grid.first_resolution, OCCUPATION.tol_share * tol, budget)


class _OccupationGrid:
    """Solves for the occupation density at any resolution, and keeps the plan from one solve to the next."""

    def __init__(
        self, generator: Generator, x: Points, attractors: Attractors, region: Region | None, budget: Budget
    ) -> None:
        self._generator, self._pins, self._region, self._budget = generator, attractors.points, region, budget
        self.first_resolution = REFINEMENT ** (3 - 2 * generator.dim)
        self._held = np.vstack([attractors.orbits, np.quantile(x, OCCUPATION.held_quantiles, 0)])
        count = len(x) // OCCUPATION.samples_per_guide
        line = np.linspace(self._held.min(0), self._held.max(0), count)
        self._scale = np.ptp(line, axis=0)
        # A current that the range cut would heap up at the cut, so the range follows it to its exit.
        currents = np.linspace(np.median(x, 0), attractors.exits, count).reshape(-1, generator.dim)
        finest = FINEST_WITH_KINKS if region or moves_paths(generator) else FINEST
        settings = MeshSettings(
            STEADY_FLOORS[generator.dim - 1], COARSENING, 1.0, REFLECTING, finest, SLIGHT_NARROWING
        )
        self._plan = MeshPlan.around(generator, np.vstack([x, line, currents]), settings)

    def run(self, start: GridState, resolution: float) -> Occupation:
        """Solve and adapt in turn, until the range reaches under the rarest way out of any well."""
        generator, first = self._generator, self.first_resolution
        for count in range(ADAPTATIONS):
            self._budget.stage(f"weighing the wells, {count + 1}")
            plan = self._plan.searching()
            mesh = plan.mesh(resolution)
            operator = operator_for(generator, mesh, self._region, plan.rough)
            wells = WellReduction(operator, self._pins)
            masses = operator.mass @ (_deposited(start, mesh) / volumes(mesh)).ravel()
            masses /= masses.sum()
            occupation, transit = wells.occupation(masses)
            if 0 < wells.volumes @ occupation < np.inf:
                density, shares = occupation, wells.exits_of(occupation)
                needed = OCCUPATION.depth * wells.settling_time(masses) * wells.slowest_rate
            else:  # the cells are too coarse, or the range too short, for some well to be left
                density, shares, needed = transit, 0 * wells.exits_of(masses), 0
            no_walls = np.zeros((generator.dim, 2), bool)
            cut = truncation(generator, mesh, density.reshape(operator.shape), self._scale, no_walls).beyond
            guides = [transit, *_well_densities(wells, mesh)]
            self._plan = fitted = self._adapted(plan, operator, guides, shares, needed)
            lenient = resolution > first or count > ADAPTATIONS // 2
            if plan.settings.floor <= needed and (lenient or fitted.suits(mesh, first, OCCUPATION.slack)):
                error = cut + wells.link_error + abs(shares.sum() - 1)
                return Occupation(wells, masses, *_moments(wells, occupation, start.t), shares, error)
        raise NotConverged(UNLINKED)

    def compare(self, fine: Occupation, coarse: Occupation) -> Solution:
        """Estimate the error of an answer, from the one before it."""
        change = max(abs(coarse.mean / fine.mean - 1), np.abs(fine.shares - coarse.shares).max())
        # A region's edge falls anywhere in a cell, as does a narrow trap, so the order is low and uneven.
        share = error_share(1, 1.0)
        return Solution(fine, ErrorBudget(cells=share * change, range=fine.error), len(fine.masses), 0)

    def _adapted(
        self, plan: MeshPlan, operator: FiniteVolumeOperator, guides: list[Array], shares: Array, floor: float
    ) -> MeshPlan:
        """Return the plan fitted to the densities `guides` and the exits, and reaching towards `floor`."""
        if plan.settings.floor > floor and not any(spacing.outgrown for spacing in plan.own):
            plan = plan.reaching(floor / OCCUPATION.overshoot)
        held = [np.r_[pair] for pair in zip(self._held.T, exit_places(operator, shares, plan), strict=True)]
        plan = plan.adapted(operator.mesh, [p.reshape(operator.shape) for p in guides], held)
        if self._region:
            plan = replace(plan, targets=region_box(self._region, operator.mesh, plan.targets))
        return plan


def _well_densities(wells: WellReduction, mesh: Mesh) -> list[Array]:
    """Return each well's own density, or their sum if they are too many.

    Each must be resolved all the way to its rim, even where another's tail lies over it.
    """
    few = wells.parts.shape[1] <= MOST_SEPARATE_WELLS[len(mesh) - 1]
    return list(wells.parts.T) if few else [wells.parts.sum(1)]


def _moments(wells: WellReduction, occupation: Array, begin: float) -> tuple[float, float]:
    """Return the mean and the mean square of the exit time, for paths that start at the time `begin`."""
    mean = wells.volumes @ occupation
    # The mean square is twice the occupation of paths that start from the occupation density itself.
    square = 2 * mean * (wells.volumes @ wells.occupation(wells.operator.mass @ occupation / mean)[0])
    return begin + mean, square + begin * (2 * mean + begin)


def _deposited(start: GridState, mesh: Mesh) -> Array:
    """Share the start's mass between cells so that smooth means are kept, whichever mesh is the finer."""
    both = []
    for old, new in zip(start.mesh, mesh, strict=True):
        faces = np.union1d(old.faces, new.faces[(old.faces[0] < new.faces) & (new.faces < old.faces[-1])])
        both.append(Axis(halved(faces), old.ends))
    masses = transfer(start.p, start.mesh, tuple(both)) * volumes(tuple(both))
    return along([new.interpolation(fine.centres).T for new, fine in zip(mesh, both, strict=True)], masses)
