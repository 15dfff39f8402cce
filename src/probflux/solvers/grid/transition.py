"""The grid's answer to a transition problem, by transition path theory (E and Vanden-Eijnden, 2006).

The steady density is parted into that of paths which were last in the source, and the rest. The first part
obeys the equation in which both regions absorb, and its flow into the target gives the rate. The committor
solves the transposed equation. Neither assumes detailed balance.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import distance_transform_cdt, distance_transform_edt, find_objects, label

from probflux.distributions.time_scales import Committor, Table
from probflux.errors import ModelError
from probflux.model.domain import PERIODIC
from probflux.numerics.arrays import TINY, Array, lattice
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.problems import TransitionProblem
from probflux.solvers.grid.discrete_generator import factorise
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.guides import REGION_PROBES
from probflux.solvers.grid.mesh_plan import LOWEST_FLOOR
from probflux.solvers.grid.richardson import REFINEMENT, error_share, refine_mesh
from probflux.solvers.grid.spacing import STEADY_FLOORS
from probflux.solvers.grid.steady import Run, SteadyGrid
from probflux.solvers.mesh.axis import REACH, Mesh
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class TransitionSettings:
    """How far the range reaches for a region, and where the committor counts."""

    depth: float = 1e-6  # how far under a region's own probability the range must reach
    deepenings: int = 5  # each of which squares the floor at most
    edge_cells: float = 0.8  # on each side of a region's edge, that are cut into finer ones
    jump_cells: int = 6  # on each side of a jump in the committor, over which a spline rings
    many_cells: int = 30_000  # from which refining begins a step coarser, as the finest step would be dear
    most_pieces: int = 32  # of a region, each of which gets cells of its own
    usual: float = 1e-4  # of the peak, from which on the steady density or that of transitions counts


TRANSITION = TransitionSettings()


def solve(problem: TransitionProblem, context: Context) -> Solution:
    """Fit a mesh to the steady density and to both regions, and refine it until two answers agree."""
    grid = _reaching_grid(problem, context)

    def run(resolution: float) -> tuple[Run, Committor, float]:
        found = grid.run(resolution)
        context.budget.stage(f"the committor on {found.spline.cells:,} cells")
        return found, *_committor(problem, found)

    def compare(fine: tuple[Run, Committor, float], coarse: tuple[Run, Committor, float]) -> Solution:
        steady = grid.compare(fine[0], coarse[0]).errors
        # A region's edge falls anywhere in a cell, so the order is no more than 2.
        cells = error_share(min(grid.plan.order, 2), 1.0) * fine[1].distance(coarse[1])
        errors = ErrorBudget(cells=cells, range=steady["range"], links=steady["links"] + fine[2])
        return Solution(fine[1], errors, fine[0].spline.cells, 0)

    coarser = problem.generator.dim - 1 + (grid.plan.cells(1) > TRANSITION.many_cells)
    return refine_mesh(run, compare, REFINEMENT**-coarser, context.tol, context.budget)


def _reaching_grid(problem: TransitionProblem, context: Context) -> SteadyGrid:
    """Return a grid whose range goes well into both regions. Refuse regions that overlap or are empty."""
    dim, regions = problem.generator.dim, {"source": problem.source, "target": problem.target}
    floor = STEADY_FLOORS[dim - 1]
    for _ in range(TRANSITION.deepenings):
        grid = SteadyGrid(problem.generator, context.rng, context.budget, floor)
        grid.adapt(context.tol)
        found = grid.run(1.0)
        lines = [axis.subdivided(REGION_PROBES[dim - 1]) for axis in found.mesh]
        x, volumes = lattice(lines), lattice(list(map(np.gradient, lines))).prod(1)
        if (both := problem.source(x) & problem.target(x)).any():
            raise ModelError(
                f"the source and the target overlap, as at {problem.generator.format_point(x[both][0])}"
            )
        masses = found.spline.on_lattice(lines).ravel() * volumes
        shares = {name: masses @ region(x) for name, region in regions.items()}
        if (needed := TRANSITION.depth * min(shares.values())) >= floor:
            boxes = [box for region in regions.values() for box in _pieces(region(x), lines)]
            # Where the drift leads out of a region, the committor has a thin boundary layer at its edge.
            for corner in np.vstack(boxes):
                widths = np.array(
                    [axis.widths[axis.cells_of(at)] for axis, at in zip(found.mesh, corner, strict=True)]
                )
                boxes.append(corner + TRANSITION.edge_cells * widths * [[-1], [1]])
            grid.resolve(np.vstack(boxes))
            return grid
        if (
            all(
                tuple(axis.faces[[0, -1]]) == tuple(own)
                for axis, own in zip(found.mesh, problem.generator.domain.bounds, strict=True)
            )
            and not needed
        ):
            break
        floor = max(needed * TRANSITION.depth, floor**2, LOWEST_FLOOR)
    name = min(shares, key=shares.__getitem__)
    raise ModelError(f"the {name} is empty, too small to be seen, or where paths all but never go")


def _pieces(inside: Array, lines: list[Array]) -> list[Array]:
    """Return two corners for each piece of a region, from its points on a lattice, however thin."""
    spans = find_objects(label(inside.reshape(list(map(len, lines))))[0])
    if len(spans) > TRANSITION.most_pieces:
        raise ModelError(
            f"a region may have up to {TRANSITION.most_pieces} pieces, each wide enough to be seen"
        )
    sides = (
        [
            (line[max(s.start - 1, 0)], line[min(s.stop, len(line) - 1)])
            for line, s in zip(lines, own, strict=True)
        ]
        for own in spans
    )
    return list(map(np.transpose, sides))


def _committor(problem: TransitionProblem, found: Run) -> tuple[Committor, float]:
    """Return the answer on the mesh of a steady density, and the error that rounding leaves in it."""
    steady, mesh, p = found.wells.operator, found.mesh, found.wells.steady()
    assert isinstance(steady, FiniteVolumeOperator)
    generator, x = problem.generator, steady.centres
    source, target = problem.source(x), problem.target(x)
    operator = FiniteVolumeOperator(
        generator, mesh, lambda x: problem.source(x) | problem.target(x), steady.rough
    )
    free, matrix = ~operator.absorbed, operator.matrices(0.0)[0]
    if not free.any():
        raise ModelError("the source and the target touch, with no room between them for a transition")
    factors = factorise(matrix[free][:, free], operator.places[free])
    into_source, into_target = (operator.flow_into(cells)[free] for cells in (source, target))
    forward, failing, from_source = 1.0 * target, 1.0 * source, p * source
    forward[free], failing[free] = (-factors.solve(row, "T") for row in (into_target, into_source))
    # What the regions absorb of the steady density is what they give back, in the cells beside them.
    to_source, to_target = (_steps_to(cells.reshape(operator.shape), mesh) for cells in (source, target))
    beside = (to_source <= REACH + 2) & (to_source < to_target)
    from_source[free] = factors.solve((beside * (matrix @ p))[free])
    share = found.wells.volumes @ from_source
    backward = np.clip(from_source / np.maximum(p, TINY), 0, 1)

    def slopes(values: Array) -> Array:
        return np.column_stack([steady.slope_along(i, values) for i in range(len(mesh))])

    bending = backward[:, None] * slopes(forward) - forward[:, None] * slopes(backward)
    riding = (forward * backward)[:, None] * generator.velocity(found.spline.score(x), x)
    current = (free * p)[:, None] * (riding + generator.diffused(bending, x))
    reactive = p * np.clip(forward, 0, 1) * backward
    counts = (p > TRANSITION.usual * p.max()) | (reactive > TRANSITION.usual * reactive.max())
    # Without noise across a region's edge, the committor jumps there, and no cell beside it can settle.
    undiffused = (np.diagonal(generator.diffusion_at(x), 0, 1, 2) == 0).any(1)
    held = counts & ~(undiffused & (np.minimum(to_source, to_target) <= TRANSITION.jump_cells))
    smooth = _continued(*(part.reshape(operator.shape) for part in (forward, free))).ravel()
    values = np.nan_to_num(np.column_stack([smooth, held, current])).reshape(*operator.shape, -1)
    table = Table(generator.domain, tuple(axis.centres for axis in mesh), values)
    rounding = np.abs(forward + failing - 1)[counts].max() if source.any() and target.any() else WORST
    return Committor(float(into_target @ from_source[free] / (share + TINY)), float(share), table), rounding


def _continued(committor: Array, free: Array) -> Array:
    """Continue the committor past 0 and 1 into the regions, so that a spline has no kink to ring at."""
    values = np.where(free, committor, np.nan)
    for _ in range(REACH + 1):
        padded, sums, counts = np.pad(values, 2, constant_values=np.nan), 0 * committor, 0 * committor
        for axis, way in product(range(values.ndim), (-1, 1)):
            near, far = (np.roll(padded, k * way, axis)[(slice(2, -2),) * values.ndim] for k in (1, 2))
            sums, counts = sums + np.nan_to_num(2 * near - far), counts + np.isfinite(near - far)
        values = np.where(np.isnan(values), sums / np.where(counts, counts, np.nan), values)
    values = values[tuple(distance_transform_edt(np.isnan(values), return_indices=True)[1])]
    return np.where(free, values, np.where(committor > 0, np.maximum(values, 1), np.minimum(values, 0)))


def _steps_to(cells: Array, mesh: Mesh) -> Array:
    """Return how many cells each one is from the nearest of some, round a periodic axis too."""
    pads = [(2 * REACH * (axis.ends[0] == PERIODIC),) * 2 for axis in mesh]
    steps = distance_transform_cdt(~np.pad(cells, pads, "wrap"))
    return steps[
        tuple(slice(pad, pad + len(axis)) for (pad, _), axis in zip(pads, mesh, strict=True))
    ].ravel()
