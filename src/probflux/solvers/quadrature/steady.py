"""A steady state in one variable, which is a formula: p = exp(∫μ/D)/D, up to its constant.

The integral is taken over the whole domain, so no well is too far or too deep to be weighed.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from probflux.distributions.distribution import Distribution
from probflux.model.boundaries import require_no_extinction
from probflux.model.checks import require_continuous_noise, require_finite, require_precision
from probflux.model.domain import STICKY
from probflux.model.features import boxes_between, find_features
from probflux.model.tails import PowerTail, require_held
from probflux.numerics.arrays import Array, valley_levels
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import origin_of
from probflux.simulation.degeneracy import refuse_repeating
from probflux.solvers.mesh.atoms import FREE, DensityWithAtoms
from probflux.solvers.mesh.axis import Axis, halved
from probflux.solvers.mesh.spline import RICHARDSON, SplineDensity
from probflux.solvers.quadrature.potential import (
    DECADES,
    DEPTH,
    MOST_PANELS,
    NO_NOISE,
    ROUNDING,
    ROUNDS,
    STEEPEST,
    Potential,
    adaptive_potential,
    log_diffusion_at,
    potential_slope,
    whole_line,
    with_features,
)
from probflux.solvers.solver import Context, NotApplicable, Solution
from probflux.solvers.verification import check_steady, if_resolved

BULK = 30.0  # the same, for all that an L1 error can show
FINEST = 1e-4  # the error of log p that is aimed at, unless `tol` asks for less


def solve(problem: SteadyProblem, context: Context) -> Solution:
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    require_no_extinction(generator, origin_of(generator)[0][None])
    budget.stage("integrating")
    aim = float(np.clip(tol / 30, 1000 * ROUNDING, FINEST))
    with np.errstate(all="ignore"):
        # The whole line is searched roughly, and then the stretch that has any mass with care.
        edges, _ = with_features(generator, whole_line(generator), aim, MOST_PANELS // 40)
        ends = adaptive_potential(generator, edges, 0.1).above(-DEPTH).edges[[0, -1]]
        edges = np.union1d(edges[(ends[0] < edges) & (edges < ends[1])], ends)
        edges, features = with_features(generator, edges, aim, MOST_PANELS // 4)
        potential = adaptive_potential(generator, edges, aim)
        # Even boxes, since a jump in the noise would look harmless between the crowded edges at the origin.
        bulk = np.linspace((heavy := potential.above(-BULK).edges)[0], heavy[-1], 65)
        for found in (features, find_features(generator, *boxes_between(bulk, np.zeros(1)), np.ones(1))):
            require_continuous_noise(generator, found)
        beyond = [_beyond(potential, side) for side in (0, 1)]
        _require_one_piece(potential)
        faces, rounds = _faces(potential, aim, budget)
        coarse, fine = (
            SplineDensity.of_logs(generator.domain, (axis,), potential.at(axis.centres))
            for axis in (Axis(line, generator.domain.ends[0]) for line in (faces, halved(faces)))
        )
    shape: Distribution = replace(fine, coarse=coarse)
    if crowded := [side for side in (0, 1) if beyond[side] > tol / 8 and _reaches_wall(potential, side)]:
        (own, doubts), (other, _) = (_with_atoms(potential, table, crowded) for table in (fine, coarse))
        shape = replace(own, coarse=other)
        beyond = [doubts.get(side, beyond[side]) for side in (0, 1)]
    errors = ErrorBudget(
        cells=RICHARDSON * shape.distance(other if crowded else coarse),
        range=2 * sum(beyond),
        links=1e-15 * np.abs(potential.above(np.log(aim)).rises).sum(),  # rounding on the barriers
    )
    solution = Solution(shape, errors, fine.cells, rounds)
    require_precision(generator, x := fine.draw(512, rng))
    require_held(generator, np.median(x), np.ptp(np.quantile(x, [0.16, 0.84])))
    rough = features.discontinuous or bool((features.details[0][:, 2] < x.std() / 20).any())
    return solution.checked(
        lambda: if_resolved(check_steady(generator, shape, solution.error, rng), rough), budget
    )


def _beyond(potential: Potential, side: int) -> float:
    """Return the share that lies beyond the last edge on one side. Refuse if it has no bound."""
    generator, (end, other), wall = (
        potential.generator,
        potential.edges[[-side, side - 1]],
        potential.generator.domain.bounds[0, side],
    )
    at_wall = _reaches_wall(potential, side)
    distances = (end - wall) * np.array([1, 4]) if at_wall else (end - other) * np.array([1, 0.9])
    logs = potential.at((wall if at_wall else other) + distances)
    if (tail := PowerTail.through(np.abs(distances), logs, at_wall)).diverges:
        if not at_wall:
            if (
                abs(end) < 10.0 ** (DECADES - 1)
                and abs(potential_slope(generator, np.array([end]))[0] * end) < 1e100
            ):
                require_finite(
                    generator, end * np.array([[2], [0.5]])
                )  # a gap in the model cut the line short
                raise NotApplicable(NO_NOISE)
            refuse_repeating(generator, np.linspace(-1, 1, 64)[:, None], 0)
        raise tail.refusal(generator, (0, side))
    return tail.beyond


def _with_atoms(
    potential: Potential, table: SplineDensity, sides: list[int]
) -> tuple[DensityWithAtoms, dict[int, float]]:
    """Put on each of these walls the mass that lies nearer to it than numbers can tell, and say its doubt.

    The density follows a power law there, so that mass is a formula.
    """
    (x, weights), [faces], walls = table.quadrature(), table.faces, table.domain.bounds[0]
    masses, shares, doubts = weights * np.exp(table.logpdf(x)), [1.0], {}
    for side in sides:
        rim = faces[-12 if side else 11]  # clear of the cells that rounding has touched
        places = walls[side] + (rim - walls[side]) * np.array([1, 30, 900])
        distances = np.abs(places - walls[side])
        logs = potential.at(places)
        powers = np.array([PowerTail.through(distances[k:], logs[k:], True).power for k in (0, 1)])
        within = np.exp(table.logpdf(places[:1, None]))[0] * distances[0] / powers
        shares.append(max(within[0] - masses[np.abs(x[:, 0] - walls[side]) < distances[0]].sum(), 0))
        # A power that drifts will go on drifting, over all the e-folds that hold the mass.
        doubts[side] = abs(powers[1] / powers[0] - 1) / abs(powers[0]) * abs(within[0])
    shape = DensityWithAtoms(
        table.domain.with_ends(STICKY, [(0, side) for side in sides]),
        np.array([FREE, *sides])[:, None],
        np.array(shares) / sum(shares),
        (table, *[None] * len(sides)),
    )
    return shape, {side: doubt / sum(shares) for side, doubt in doubts.items()}


def _reaches_wall(potential: Potential, side: int) -> bool:
    end, wall = potential.edges[-side], potential.generator.domain.bounds[0, side]
    return bool(abs(wall - end) < 1e-9 * np.ptp(potential.edges) + 10 * ROUNDING * abs(end))


def _require_one_piece(potential: Potential) -> None:
    """Paths don't cross a place where the noise vanishes, so the formula does not weigh its two sides."""
    logs = log_diffusion_at(potential.generator, potential.above(-BULK).edges)
    if (valley_levels(logs) - logs).max() > 35:
        raise NotApplicable(NO_NOISE)


def _faces(potential: Potential, aim: float, budget: Budget) -> tuple[Array, int]:
    """Choose cells on which a spline holds log p, and count the rounds that this took."""
    edges, logs = potential.edges, potential.at(potential.edges)
    ends = [
        potential.generator.domain.bounds[0, s] if _reaches_wall(potential, s) else edges[-s] for s in (0, 1)
    ]
    # Start from the edges between which log p changes noticeably.
    variation = np.r_[0, np.minimum(np.abs(np.diff(logs)), 1).cumsum()]
    faces = np.union1d(
        edges[np.unique(variation // 0.5, return_index=True)[1]][1:-1], np.linspace(ends[0], ends[1], 8)
    )
    for rounds in range(1, ROUNDS + 1):  # noqa: B007
        axis = Axis(faces, ())
        centres, widths, inner = potential.at(axis.centres), axis.widths, np.clip(faces, *edges[[0, -1]])
        spline, at_faces = make_interp_spline(axis.centres, centres), potential.at(inner)
        gaps = np.abs(spline(inner) - at_faces)
        gaps = np.maximum(gaps[1:], gaps[:-1])
        np.maximum.at(gaps, axis.cells_of(edges), np.abs(spline(edges) - logs))
        # The rarer a cell is, the less exact it need be.
        depths = np.maximum(-np.max([at_faces[1:], at_faces[:-1], centres], 0) - np.log(widths) - 4, 0)
        falls = np.abs(at_faces[1:] - centres) + np.abs(at_faces[:-1] - centres)
        split = (gaps > aim * (1 + depths)) | (
            falls > np.minimum((1000 * aim) ** 0.25 * (1 + depths / 2), STEEPEST)
        )
        split &= (depths < DEPTH) | (gaps > 1)
        split |= widths > 3 * np.minimum(np.r_[widths[1:], np.inf], np.r_[np.inf, widths[:-1]])
        split &= widths > 10 * ROUNDING * np.abs(faces[1:])
        split[[0, -1]] &= widths[[0, -1]] > 16 * np.abs(edges[[0, -1]] - ends)
        if not split.any() or len(faces) > MOST_PANELS or not budget.on_time():
            break
        faces = np.union1d(faces, axis.centres[split])
    return faces, rounds
