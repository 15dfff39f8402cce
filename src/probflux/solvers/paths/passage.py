"""First passage without a mesh: many paths, at two step sizes."""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import CubicSpline

from probflux.distributions.exit_times import ExitSolution
from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import require_reachable, with_sticky_walls
from probflux.model.start import share_outside
from probflux.model.terms.walls import StickyWall
from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.problems import ExitProblem
from probflux.simulation.exit_times import FINENESS, exit_times
from probflux.simulation.traps import find_traps, longest_stay
from probflux.solvers.solver import Context, Solution

BATCH = 2**16
MOST_PATHS = 2**24

Ends = tuple[Array, Array]  # each path's time and boundary


def solve(problem: ExitProblem, context: Context) -> Solution:
    """Add paths while sampling rules the error, and halve the step while its bias does."""
    tol, rng, budget, law = context.tol, context.rng, context.budget, problem.start
    generator = with_sticky_walls(problem.generator, x := law.draw(256, rng), np.inf)
    require_reachable(generator, x, 0.3)
    for wall in generator.terms(StickyWall):
        raise ModelError(
            f"paths may die out at {wall.variable} = {wall.place:g}, and then never end. Without a grid, "
            "make that wall absorbing"
        )
    budget.stage("looking for wells")
    traps, outside = (
        find_traps(generator, law, problem.region, rng).traps,
        share_outside(problem.law, generator.domain),
    )

    def rounds() -> Iterator[Round[Solution]]:
        coarse, fine = list[Ends](), list[Ends]()
        fineness, wanted, stay = FINENESS, 1, None
        while True:
            for runs, own in ((coarse, fineness), (fine, fineness / 2)):
                while len(runs) < wanted:
                    budget.stage(f"{(len(coarse) + len(fine)) * BATCH:,} paths")
                    runs.append(exit_times(generator, law.draw(BATCH, rng), own, rng, budget.on_time)[:2])
            (found, noise), (other, other_noise) = (
                _summarised(runs, len(problem.exits)) for runs in (fine, coarse)
            )
            # The bias is linear in the step, so halving leaves as much as it removed.
            change, blur, paths = found.distance(other), np.hypot(noise, other_noise), len(fine) * BATCH
            errors = ErrorBudget(sampling=2 * noise, steps=np.sqrt(max(change**2 - blur**2, blur**2)))
            hopeless = False
            if np.isfinite(found.mean_time):
                # A well that none of n paths fell into may yet take three in n, and keep them for very long.
                unseen = 3 / paths / found.mean_time
                if stay is None:
                    stay = longest_stay(generator, traps, tol / unseen, rng, budget.on_time)
                errors, hopeless = errors.plus(wells=unseen * stay), unseen * stay * paths > tol * MOST_PATHS
            final = errors.total < 0.6 * tol or paths >= MOST_PATHS or hopeless
            solution = Solution(
                found, errors.plus(start=outside), paths, round(np.log2(FINENESS / fineness)) + 2
            )
            yield Round(solution, solution.error, final, supersedes=True)
            if change > 3 * blur and change > 0.4 * tol:
                coarse, fine, fineness = fine, [], fineness / 2
            else:
                wanted *= 2

    return refine(rounds(), budget)


def _summarised(runs: list[Ends], ways: int) -> tuple[ExitSolution, float]:
    """The exits, and the larger standard error: the mean time's relative one, or a probability's."""
    times, way = map(np.concatenate, zip(*runs, strict=True))
    ended = np.isfinite(times)
    if ended.sum() < 100:
        raise NotConverged("almost no path ends: the boundaries are out of their reach")
    # Knots follow the quantiles, so that each piece of the density rests on many paths.
    levels = np.r_[0, 1 / (1 + np.exp(-np.linspace(-7, 7, 25))), 1]
    knots = np.unique(np.r_[0, np.quantile(times[ended], levels)])
    shares = np.stack(
        [np.searchsorted(np.sort(times[way == k]), knots, "right") for k in range(ways)], 1
    ) / len(times)
    rates = np.maximum(CubicSpline(np.log(knots[1:]), shares[1:])(np.log(knots[1:]), 1) / knots[1:, None], 0)
    rates[[0, -1]] = 0
    spread = times.std() / times.mean() if ended.all() else 0
    exits = ExitSolution(knots, shares, np.pad(rates, ((1, 0), (0, 0))), float(times.mean()))
    return exits, max(spread, 0.7) / np.sqrt(len(times))
