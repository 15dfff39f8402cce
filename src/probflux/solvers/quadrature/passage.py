"""First passage in one variable, as a sum over the generator's modes, each of which decays exponentially.

There is no march through time, and no narrow start to resolve. The sum cancels badly where a strong drift
carries the paths to a wall, and such a problem is left to the grid.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.distributions.exit_times import ExitSolution
from probflux.errors import ModelError
from probflux.model.checks import require_precision
from probflux.model.domain import ABSORBING
from probflux.model.initial import Uniform
from probflux.model.start import share_outside
from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.problems import ExitProblem
from probflux.solvers.mesh.thresholds import with_thresholds_as_walls
from probflux.solvers.quadrature.modes import Modes
from probflux.solvers.quadrature.potential import Potential, log_diffusion_at, potential_slope
from probflux.solvers.quadrature.search import aim_for, integrate
from probflux.solvers.solver import Context, NotApplicable, Solution

UNSUITED = "the passage is not a quickly converging sum of modes"
WORTH_KEEPING = 1e-4  # an error that the grid would hardly improve on, so that it is kept whatever `tol` is


@dataclass(frozen=True)
class ElementSettings:
    """How the elements are chosen. Each round has a higher degree and a longer range than the last."""

    degrees: tuple[int, ...] = (6, 9, 12, 16)
    depth_per_degree: float = 3  # e-folds: the range ends where the mass beyond it is this far under the rest
    variation: float = 3  # of log m and log D together, across an element
    grading: float = 2  # the ratio of successive distances from the start at which elements end
    closest: float = 0.05  # of an element: an edge this near to a better one is dropped
    panel_variation: float = 0.5  # integrals are cut this often, which follows any narrow feature
    rim: float = 1e-7  # of a wall's distance from the start
    most_at_rim: float = 1e-3  # by which log m and log D may change over that, at a regular wall
    most_unknowns: int = 600  # past this the grid is faster
    start_points: int = 256  # that show where a start with a density lies
    start_reach: float = 3  # its integral follows it to this many times their distance from the middle
    aim: float = 0.3  # the share of `tol` at which the error is aimed


@dataclass(frozen=True)
class CurveSettings:
    """At which times the curves are kept."""

    earliest: float = 1e-3  # of the time in which the drift or the noise might carry a path to a wall
    latest: float = 30  # times the slowest mode's, by which nothing is left
    ratio: float = 1.04  # of one time to the one before, for cubics to join them to about 10⁻⁷
    interpolation_error: float = 1e-7


ELEMENTS = ElementSettings()
CURVES = CurveSettings()


@with_thresholds_as_walls
@np.errstate(all="ignore")
def solve(problem: ExitProblem, context: Context) -> Solution:
    """Sum the modes on elements of rising degree until two answers agree, or pass the problem on."""
    generator, tol = problem.generator, context.tol
    if problem.region:
        raise NotApplicable("the region is no threshold")
    try:
        potential, features = integrate(generator, aim_for(tol))
    except ModelError as fault:  # paths from this start may never come to it
        raise NotApplicable(str(fault)) from None
    count = 1 if problem.law.singular else ELEMENTS.start_points
    x = np.sort(problem.start.cover(count, np.random.default_rng(0))[:, 0])
    jumps = features.jumps[0]
    if isinstance(law := problem.law, Uniform):
        jumps = np.r_[jumps, law.lower, law.upper]
    require_precision(generator, x[:, None])
    cut = 2 * share_outside(problem.law, generator.domain)

    def rounds() -> Iterator[Round[Solution]]:
        coarse = None
        for steps, degree in enumerate(ELEMENTS.degrees, 1):
            edges, marks = _elements(potential, x, jumps, ELEMENTS.depth_per_degree * degree)
            if (size := degree * (len(edges) - 1)) > ELEMENTS.most_unknowns:
                raise NotApplicable(UNSUITED)
            fine, missed = _exits(problem, Modes.of(potential, edges, marks, degree), x)
            if coarse is not None:
                squares = np.array([coarse.mean_square, fine.mean_square])
                change = max(fine.distance(coarse), abs(squares[0] / squares[1] - 1) / 2)
                errors = ErrorBudget(modes=change + missed + CURVES.interpolation_error, start=cut)
                found = Solution(fine, errors, size, steps)
                yield Round(found, errors.total, errors["modes"] < ELEMENTS.aim * tol)
            coarse = fine

    try:
        solution = refine(rounds(), context.budget)
    except np.linalg.LinAlgError:  # m spans too many orders of magnitude
        raise NotApplicable(UNSUITED) from None
    if solution.errors["modes"] > max(tol, WORTH_KEEPING):
        raise NotApplicable(UNSUITED)
    return solution


def _elements(potential: Potential, x: Array, jumps: Array, depth: float) -> tuple[Array, Array]:
    """Return the edges of the elements for a start with the sorted samples `x`, and more for integrals."""
    generator, places = potential.generator, potential.edges
    middle, [walls] = np.median(x), generator.domain.bounds
    if not (places[0] < x[-1] and x[0] < places[-1]):
        raise NotApplicable(UNSUITED)
    ends = [_end(potential, side, x[-side], depth) for side in (0, 1)]
    line = np.union1d(places[(ends[0] < places) & (places < ends[1])], [*ends, middle])
    inner = np.clip(line, places[0], places[-1])
    changes = np.abs(np.diff([potential.at(inner), log_diffusion_at(generator, inner)])).sum(0)
    variation = np.r_[0, changes.cumsum()]
    if not variation[-1] < ELEMENTS.variation * ELEMENTS.most_unknowns:
        raise NotApplicable(UNSUITED)

    def every(step: float) -> Array:
        return np.interp(np.linspace(0, variation[-1], int(variation[-1] / step) + 2), variation, line)

    nearest = min(abs(walls[side] - middle) for _, side in generator.domain.faces(ABSORBING))
    distances = nearest * ELEMENTS.grading ** np.arange(
        -1, np.log(np.ptp(ends) / nearest) / np.log(ELEMENTS.grading)
    )
    edges = np.unique(ends)
    for more in (jumps, [middle], every(ELEMENTS.variation), middle + distances, middle - distances):
        for place in more:
            after = np.searchsorted(edges, place)
            if 0 < after < len(edges):
                gaps = place - edges[after - 1], edges[after] - place
                if min(gaps) > (1e-9 if more is jumps else ELEMENTS.closest) * min(sum(gaps), nearest):
                    edges = np.insert(edges, after, place)
    tails = middle + ELEMENTS.start_reach * np.linspace(x[0] - middle, x[-1] - middle, 13)
    return edges, np.r_[every(ELEMENTS.panel_variation), x[:: len(x) // 16 + 1], tails]


def _end(potential: Potential, side: int, last: float, depth: float) -> float:
    """Return where the range ends on one side of a start that reaches to `last`."""
    domain, outwards = potential.generator.domain, slice(None, None, 2 * side - 1)
    wall, places = domain.bounds[0, side], potential.edges[outwards]
    if domain.ends[0][side] != ABSORBING:
        beyond = np.logaddexp.accumulate(potential.log_masses[outwards][::-1])[::-1]
        outside = (2 * side - 1) * (places[:-1] - last) > 0
        if (light := outside & (beyond < beyond[max(int(outside.argmax()) - 1, 0)] - depth)).any():
            return float(places[light.argmax()])
    # No polynomial follows m or D to a wall at which either vanishes or is infinite.
    rim = places[-1] + (last - places[-1]) * np.array([0, ELEMENTS.rim])
    logs = [potential.at(rim), log_diffusion_at(potential.generator, rim)]
    if not (potential.reaches_wall(side) and np.abs(np.diff(logs)).max() < ELEMENTS.most_at_rim):
        raise NotApplicable(UNSUITED)
    return float(wall)


def _exits(problem: ExitProblem, modes: Modes, x: Array) -> tuple[ExitSolution, float]:
    """Return the exits' curves from a start with the samples `x`, and by how much they miss 0 at first."""
    generator = problem.generator
    places, weights = x, np.ones(1)
    if not problem.law.singular:
        places, weights = modes.x, modes.widths * np.exp(problem.start.log_densities(modes.x[:, None]))
    at_start, far_share = modes.sums(places, weights / weights.sum())
    sides = [side for _, side in generator.domain.faces(ABSORBING)]
    # Each wall has its chance of being the one that a path ends at, as a function of the place.
    far = modes.scale(modes.x) * (len(sides) - 1)
    chances = [1 - far if side == modes.side else far for side in sides]
    final = np.array(
        [1 - far_share * (len(sides) - 1) if side == modes.side else far_share for side in sides]
    )
    amplitudes = np.array([at_start * modes.sums(modes.x, modes.masses * own)[0] for own in chances]).T

    distances = np.abs(x[:, None] - generator.domain.bounds[0, sides]).min(1)
    spreading = np.exp(log_diffusion_at(generator, x)) / distances
    fastest = (spreading * (1 / distances + np.abs(potential_slope(generator, x)))).max()
    first, last = CURVES.earliest / fastest, CURVES.latest * modes.times[-1]
    if not 0 < first < last < np.inf:
        raise NotApplicable(UNSUITED)
    t = np.geomspace(first, last, int(np.log(last / first) / np.log(CURVES.ratio)))
    decays = np.exp(-np.minimum(t[:, None] / modes.times, 700))
    shares, rates = final - decays @ amplitudes, decays @ (amplitudes / modes.times[:, None])
    mean, square = amplitudes.sum(1) @ modes.times, 2 * amplitudes.sum(1) @ modes.times**2
    # Before the first paths arrive the sum is only its own error, so the curves begin after that.
    noise = max(np.abs(shares[0]).max(), -shares.min())
    missed = noise + abs(weights.sum() - 1)
    if not (np.isfinite(missed + square) and min(mean, square) > 0 and np.isfinite(rates).all()):
        raise NotApplicable(UNSUITED)
    k = max(np.flatnonzero(np.r_[True, shares[:-2].sum(1) < 2 * noise])[-1] - 1, 0)
    return ExitSolution(t[k:], shares[k:], rates[k:], float(mean), float(square)), float(missed)
