"""The steady density of one variable, from the formula p ∝ exp(∫μ/D)/D.

The integral is taken over the whole domain, so no well is too far or too deep to be weighed.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline

from probflux.model.boundaries import require_no_extinction
from probflux.model.checks import require_finite, require_precision
from probflux.model.domain import STICKY
from probflux.model.tails import PowerTail, require_normalisable
from probflux.numerics.arrays import Array, Mask, valley_levels
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import starting_point
from probflux.simulation.degeneracy import refuse_repeating
from probflux.solvers.mesh.atoms import FREE, DensityWithAtoms
from probflux.solvers.mesh.axis import Axis, halved
from probflux.solvers.mesh.balance import check_balance, unless_rough
from probflux.solvers.mesh.spline import ERROR_SHARE, MeshDensity, SplineDensity
from probflux.solvers.quadrature.potential import (
    DEPTH,
    LINE,
    MOST_HALVINGS,
    MOST_PANELS,
    NO_NOISE,
    ROUNDING,
    STEEPEST,
    Potential,
    log_diffusion_at,
    potential_slope,
)
from probflux.solvers.quadrature.search import SEARCH, aim_for, integrate
from probflux.solvers.solver import Context, NotApplicable, Solution


@dataclass(frozen=True)
class TailSettings:
    """How the mass beyond the last panels is found, from a power law."""

    at_wall: tuple[float, float] = (
        1,
        4,
    )  # the places of the fit, in distances of the last edge from the wall
    in_open: tuple[float, float] = (1, 0.9)  # and without a wall, in lengths of the range
    explosive: float = 1e100  # e-folds for each e-fold of x: a line that ends so steeply ended by overflow
    period_probes: int = 64  # at which a model whose tail has no bound is tried for a period
    atom_divisor: int = 8  # of `tol`: any more mass between the last edge and a wall becomes an atom there
    atom_rim: int = 11  # cells from the wall, which is clear of those that rounding has touched
    atom_places: tuple[int, ...] = (1, 30, 900)  # in distances of that rim: three show if the power drifts


@dataclass(frozen=True)
class CellSettings:
    """How the spline's cells are chosen."""

    first_variation: float = 0.5  # of log p, across one of the first cells
    first_even: int = 8  # faces that are added evenly, so that a flat density has enough for a spline
    free_depth: float = 4  # e-folds by which a cell's mass may be under 1, before it may be less exact
    fall_factor: int = 1000  # the fourth power of log p's fall across a cell may be this times the aim
    grading: float = 3  # the most by which a cell may be wider than its neighbour
    narrowest: float = 10 * ROUNDING  # of its place: a narrower cell is not split
    end_clearance: int = 16  # times the gap between the last edge and a wall: likewise, for the cell there


TAILS = TailSettings()
CELLS = CellSettings()


def solve(problem: SteadyProblem, context: Context) -> Solution:
    """Integrate the formula, hold it in a spline, and check that."""
    generator, tol, budget = problem.generator, context.tol, context.budget
    require_no_extinction(generator, starting_point(generator)[0][None])
    budget.stage("integrating")
    aim = aim_for(tol)
    with np.errstate(all="ignore"):
        potential, features = integrate(generator, aim)
        beyond = [_beyond(potential, side) for side in (0, 1)]
        _require_one_piece(potential)
        faces, rounds = _faces(potential, aim, budget)
        coarse, fine = (
            SplineDensity.of_logs(generator.domain, (axis,), potential.at(axis.centres))
            for axis in (Axis(line, generator.domain.ends[0]) for line in (faces, halved(faces)))
        )
    density: MeshDensity = fine
    other: MeshDensity = coarse
    if sides := [s for s in (0, 1) if beyond[s] > tol / TAILS.atom_divisor and potential.reaches_wall(s)]:
        density, atom_errors = _with_atoms(potential, fine, sides)
        other, _ = _with_atoms(potential, coarse, sides)
        beyond = [atom_errors.get(side, beyond[side]) for side in (0, 1)]
    density = replace(density, coarse=other)
    errors = ErrorBudget(
        cells=ERROR_SHARE * density.distance(other),
        range=2 * sum(beyond),
        links=SEARCH.rise_rounding * np.abs(potential.above(np.log(aim)).rises).sum(),
    )
    solution = Solution(density, errors, fine.cells, rounds)
    require_precision(generator, fine.quantiles(0, np.linspace(0, 1, SEARCH.samples + 2)[1:-1, None]))
    low, middle, high = fine.quantiles(0, np.array([0.16, 0.5, 0.84]))
    require_normalisable(generator, middle, high - low)
    narrow = features.details[0][:, 2] < (high - low) / SEARCH.narrow_divisor
    rough = features.discontinuous or bool(narrow.any())
    return solution.checked(
        lambda: unless_rough(
            check_balance(generator, lambda _: (density, 1.0), solution.error), rough, generator
        ),
        budget,
    )


def _beyond(potential: Potential, side: int) -> float:
    """Return the share that lies beyond the last edge on one side. Refuse if it has no bound."""
    generator = potential.generator
    end, other = potential.edges[[-side, side - 1]]
    at_wall = potential.reaches_wall(side)
    anchor = generator.domain.bounds[0, side] if at_wall else other
    distances = (end - anchor) * np.array(TAILS.at_wall if at_wall else TAILS.in_open)
    tail = PowerTail.through(np.abs(distances), potential.at(anchor + distances), at_wall)
    if not tail.diverges:
        return tail.beyond
    if not at_wall:
        short = abs(end) < 10.0 ** (LINE.decades - 1)
        if short and abs(potential_slope(generator, np.array([end]))[0] * end) < TAILS.explosive:
            # A gap in the model cut the line short.
            require_finite(generator, end * np.array([[2], [0.5]]))
            raise NotApplicable(NO_NOISE)
        refuse_repeating(generator, np.linspace(-1, 1, TAILS.period_probes)[:, None], 0)
    raise tail.refusal(generator, (0, side))


def _with_atoms(
    potential: Potential, spline: SplineDensity, sides: list[int]
) -> tuple[DensityWithAtoms, dict[int, float]]:
    """Return the density with an atom on each of these walls, and the error of each atom's mass.

    An atom holds the mass that lies nearer to its wall than numbers can tell. The density follows a power law
    there, so that mass is a formula.
    """
    [x], weights = spline.quadrature()
    [faces], [walls] = spline.faces, spline.domain.bounds
    masses = weights * spline.on_lattice([x])
    shares, errors = [1.0], {}
    for side in sides:
        rim = faces[-1 - TAILS.atom_rim if side else TAILS.atom_rim]
        places = walls[side] + (rim - walls[side]) * np.array(TAILS.atom_places)
        distances = np.abs(places - walls[side])
        logs = potential.at(places)
        powers = np.array([PowerTail.through(distances[k:], logs[k:], True).power for k in (0, 1)])
        within = np.exp(spline.logpdf(places[:1, None]))[0] * distances[0] / powers
        shares.append(max(within[0] - masses[np.abs(x - walls[side]) < distances[0]].sum(), 0))
        # A power that drifts will go on drifting, over all the e-folds that hold the mass.
        errors[side] = abs(powers[1] / powers[0] - 1) / abs(powers[0]) * abs(within[0])
    density = DensityWithAtoms(
        spline.domain.with_ends(STICKY, [(0, side) for side in sides]),
        np.array([FREE, *sides])[:, None],
        np.array(shares) / sum(shares),
        (spline, *[None] * len(sides)),
    )
    return density, {side: error / sum(shares) for side, error in errors.items()}


def _require_one_piece(potential: Potential) -> None:
    """Refuse noise that vanishes within the bulk. Paths don't cross there, so the formula does not hold."""
    logs = log_diffusion_at(potential.generator, potential.above(-SEARCH.bulk).edges)
    if (valley_levels(logs) - logs).max() > SEARCH.noise_dip:
        raise NotApplicable(NO_NOISE)


def _faces(potential: Potential, aim: float, budget: Budget) -> tuple[Array, int]:
    """Choose cells on which a spline holds log p, and count the rounds that this took."""
    edges, logs = potential.edges, potential.at(potential.edges)
    [walls] = potential.generator.domain.bounds
    ends = [walls[side] if potential.reaches_wall(side) else edges[-side] for side in (0, 1)]
    # Start from the edges between which log p changes noticeably.
    variation = np.r_[0, np.minimum(np.abs(np.diff(logs)), 1).cumsum()]
    marks = edges[np.unique(variation // CELLS.first_variation, return_index=True)[1]]
    faces = np.union1d(marks[1:-1], np.linspace(ends[0], ends[1], CELLS.first_even))
    for rounds in range(1, MOST_HALVINGS + 1):  # noqa: B007
        axis = Axis(faces, ())
        widths = axis.widths
        split = _inexact_cells(potential, logs, axis, aim)
        split |= widths > CELLS.grading * np.minimum(np.r_[widths[1:], np.inf], np.r_[np.inf, widths[:-1]])
        split &= widths > CELLS.narrowest * np.abs(faces[1:])
        split[[0, -1]] &= widths[[0, -1]] > CELLS.end_clearance * np.abs(edges[[0, -1]] - ends)
        if not split.any() or len(faces) > MOST_PANELS or not budget.on_time():
            break
        faces = np.union1d(faces, axis.centres[split])
    return faces, rounds


def _inexact_cells(potential: Potential, at_edges: Array, axis: Axis, aim: float) -> Mask:
    """Mark the cells that are steep, or in which a spline misses log p at a face or at a panel's edge."""
    edges = potential.edges
    faces = np.clip(axis.faces, *edges[[0, -1]])
    at_centres, at_faces = potential.at(axis.centres), potential.at(faces)
    spline = make_interp_spline(axis.centres, at_centres)
    gaps = np.abs(spline(faces) - at_faces)
    gaps = np.maximum(gaps[1:], gaps[:-1])
    np.maximum.at(gaps, axis.cells_of(edges), np.abs(spline(edges) - at_edges))
    # The rarer a cell is, the less exact it need be.
    highest = np.max([at_faces[1:], at_faces[:-1], at_centres], 0)
    depths = np.maximum(-highest - np.log(axis.widths) - CELLS.free_depth, 0)
    falls = np.abs(at_faces[1:] - at_centres) + np.abs(at_faces[:-1] - at_centres)
    steep = falls > np.minimum((CELLS.fall_factor * aim) ** 0.25 * (1 + depths / 2), STEEPEST)
    return (steep | (gaps > aim * (1 + depths))) & ((depths < DEPTH) | (gaps > 1))
