"""A steady state on a grid."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from probflux.errors import NotConverged
from probflux.model.attractors import find_attractors
from probflux.model.checks import require_precision
from probflux.model.domain import REFLECTING
from probflux.model.generator import Generator
from probflux.model.tails import require_held
from probflux.numerics.arrays import TINY
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.numerics.frame import Frame
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import Unsettled, burn_in
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.mesh_plan import MOST_CELLS, MeshPlan
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.grid.richardson import REFINEMENT, refine_mesh, share_left
from probflux.solvers.grid.spacing import MeshSettings
from probflux.solvers.grid.truncation import truncation
from probflux.solvers.grid.wells import SEPARATE, UNLINKED, MarkovChain, WellReduction
from probflux.solvers.mesh.axis import Mesh
from probflux.solvers.mesh.spline import RICHARDSON, SplineDensity
from probflux.solvers.report import Check
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_steady, if_resolved

ADAPTATIONS = 14  # of the first mesh, at most
COARSEST = 0.4  # the resolution that may stand for 1, if a density needs more cells than there are
PATIENCE = 3.0  # the resolution up to which finer cells may yet link the wells
NEAR = 3.0  # standard deviations: paths that lie further than this from every attractor get a pin too
DEEP = 1e-3  # the level of a pass, beside the peaks, from which on it needs care
DEEPER = 1e-5  # how far under the lowest pass the range must reach
ASIDE = 0.1  # of the mass at the ends of the range. The rest is ripples, or goes back to its own well
LIGHTEST = 1e-3  # of the wells that matter
BRIEF = 1e3  # of the time in which the fastest pin is left


class Run(NamedTuple):
    table: SplineDensity
    cut: float  # the mass beyond the range
    doubt: float  # of the links between the wells
    chain: MarkovChain
    resolution: float
    mesh: Mesh


def solve(problem: SteadyProblem, context: Context) -> Solution:
    """Fit a mesh to the density, refine it until two answers agree, and check the last by simulation."""
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    grid = SteadyGrid(generator, rng, budget)
    grid.adapt(tol)
    solution = refine_mesh(grid.run, grid.judge, REFINEMENT ** (1 - generator.dim), tol, budget)
    if solution.errors["links"] > 0.5:
        raise NotConverged(UNLINKED)

    def check() -> Check | None:
        return if_resolved(
            check_steady(generator, solution.value, solution.error, rng), not grid.plan.featureless
        )

    return solution.checked(check, budget)


class SteadyGrid:
    """Solves one steady problem on ever better meshes. Simulated paths give the first range, and the wells."""

    def __init__(self, generator: Generator, rng: np.random.Generator, budget: Budget) -> None:
        budget.stage("simulating")
        try:
            ensemble, frame, found = burn_in(generator, rng, on_time=lambda: False)
        except Unsettled as slow:  # paths only give a first range, which the grid will widen
            ensemble, frame = slow.ensemble, Frame.whiten(slow.ensemble.x)
            found = find_attractors(generator, frame.centre, frame.scale, rng)
        require_precision(generator, ensemble.x)
        require_held(generator, frame.centre[0], frame.scale[0])
        z, pins = frame.to_frame(ensemble.x), found.points
        densest = KDTree(z).query(z, [16])[0].argmin()
        if np.linalg.norm(frame.to_frame(found.orbits) - z[densest], axis=1).min(initial=np.inf) > NEAR:
            pins = np.vstack([pins, ensemble.x[densest]])
        # Without noise in every direction, what flows from a pin is a thin streak, and no guide to the cells.
        noises = np.linalg.eigvalsh(generator.diffusion_at(pins) / frame.scale / frame.scale[:, None])
        self._diffusive = (noises[:, 0] > 0).all()
        self._generator, self._budget, self._scale = generator, budget, frame.scale
        self._pins, self._held = pins, list(np.vstack([found.orbits, pins]).T)
        self._solves, self._thrift = count(1), 1.0
        style = MeshSettings(
            floor=(1e-14, 1e-11)[generator.dim - 1], tolerance=20.0, margin=1.0, cut_end=REFLECTING
        )
        self.plan = MeshPlan.around(generator, np.vstack([ensemble.x, found.orbits]), style).searching()

    def adapt(self, tol: float) -> None:
        """Solve at resolution 1 and fit the plan to the answer, until the mesh suits the density on it."""
        before = None
        for _ in range(ADAPTATIONS):
            # Leave room for one refinement.
            room = 0.9 * MOST_CELLS / self.plan.cells(REFINEMENT)
            self._thrift = np.clip(room ** (1 / self._generator.dim), COARSEST, 1)
            self._adapted = found, fitted = self._solved(1.0)
            if (
                fitted.suits(found.mesh, self._thrift, 1.35)
                and fitted.style.floor > self.plan.style.floor / 30
            ):
                break
            # Once the answer has stopped changing, only ripples in a steep tail ask for many more cells.
            if before and fitted.cells(1) > 2 * self.plan.cells(1) and _agree(found, before, tol / 5):
                break
            self.plan, before = fitted, found

    def run(self, resolution: float) -> Run:
        """Solve at one resolution, and fit the plan to the answer if that is affordable."""
        found, fitted = self._adapted if np.isclose(resolution, 1) else self._solved(resolution)
        # Ripples in a steep tail can ask for far more cells than they deserve.
        finer = self._thrift * resolution * REFINEMENT
        if resolution > 0.9 and fitted.cells(finer) < min(MOST_CELLS, 1.5 * self.plan.cells(finer)):
            self.plan = fitted
        return found

    def judge(self, fine: Run, coarse: Run) -> Solution:
        """Estimate the error of an answer, from the one before it."""
        change = share_left(self.plan.order, RICHARDSON) * fine.table.distance(coarse.table)
        doubt = fine.doubt if _hold_alike(fine.chain, coarse.chain) else WORST
        hopeful = doubt > 0.5 and fine.resolution < PATIENCE
        errors = ErrorBudget(cells=WORST if hopeful else change, range=fine.cut, links=doubt)
        return Solution(
            replace(fine.table, coarse=coarse.table), errors, fine.table.cells, next(self._solves)
        )

    def _solved(self, resolution: float) -> tuple[Run, MeshPlan]:
        """Solve on the present plan, and return with the answer a plan that is fitted to it."""
        self._budget.stage(f"grid {next(self._solves)}")
        generator, plan, pins = self._generator, self.plan, self._pins
        mesh = plan.mesh(self._thrift * resolution)
        wells = WellReduction(operator := FiniteVolumeOperator(generator, mesh, rough=plan.rough), pins)
        density, even = (p.reshape(operator.shape) for p in (wells.steady(), wells.parts.sum(1)))
        cut = truncation(generator, mesh, density, self._scale, np.isfinite(plan.singular))
        linked = all(AxisProfile(mesh, even, i).resolves(x.min(), x.max()) for i, x in enumerate(pins.T))
        link, guides = _weakest_link(wells), [even]
        # With equal mass in each well, the lightest gets cells as fine as the heaviest. And the rim of each
        # must be resolved even where another's tail lies over it, or it would leak, and only seem light.
        if separate := self._diffusive and link < DEEP and len(wells.parts.T) <= SEPARATE[generator.dim - 1]:
            guides = [part.reshape(even.shape) + DEEPER * link * even for part in wells.parts.T]
        # Where the range cuts a current, mass is turned aside. That must be less than passes between wells.
        fitted = plan.reaching(DEEPER * link if generator.dim > 1 else 1.0, link / DEEP if separate else 1.0)
        aside = max(plan.style.floor, ASIDE * cut.beyond * (link < DEEP))
        doubt = wells.doubt + (generator.dim > 1) * aside / link if linked else WORST
        found = Run(
            SplineDensity.of(generator.domain, mesh, density), sum(cut), doubt, wells.chain, resolution, mesh
        )
        return found, fitted.adapted(mesh, guides, self._held).searching()


def _weakest_link(wells: WellReduction) -> float:
    """Return about the density, beside its peak, of the lowest pass over which a well's weight is decided.

    A well that is far too light to matter counts as if it only just did.
    """
    weights = wells.chain.weights[wells.chain.states]
    stays = wells.chain.stays(weights.argmax()) / wells.settling_time(0 * wells.volumes)
    return float(np.fmin(np.maximum(weights, LIGHTEST) / (np.abs(stays) + TINY), 1).min())


def _agree(one: Run, other: Run, within: float) -> bool:
    return one.table.distance(other.table) + one.doubt + one.cut < within and _hold_alike(
        one.chain, other.chain
    )


def _hold_alike(fine: MarkovChain, coarse: MarkovChain) -> bool:
    """Say whether two meshes agree on how long each well holds paths, even one that both take to be empty."""
    heaviest = fine.weights[fine.states].argmax()
    with np.errstate(all="ignore"):
        own, other = (chain.stays(heaviest) for chain in (fine, coarse))
        # A pin in the heaviest well itself is left at once, after a time that depends on the cells.
        brief = np.maximum(np.abs(own), np.abs(other)) * np.abs(fine.rates).max() < BRIEF
        return bool((brief | (np.abs(np.log(own / other)) < np.log(2))).all())
