"""First passage by Monte Carlo. Paths are run at two step sizes, whose difference shows the step's bias."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.distributions.exit_times import ExitSolution
from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import require_reachable, with_sticky_walls
from probflux.model.start import share_outside
from probflux.model.terms.events import Event
from probflux.model.terms.walls import StickyWall
from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.problems import ExitProblem
from probflux.simulation.exit_times import FINENESS, exit_times
from probflux.simulation.traps import find_traps, slowest_exit_time
from probflux.solvers.paths.exit_curves import curves_of
from probflux.solvers.paths.long_passage import is_long, solve_long
from probflux.solvers.solver import Context, Solution

Ends = tuple[Array, Array]  # each path's time of exit, and the index of its exit


@dataclass(frozen=True)
class PassageSettings:
    """How many paths are run, when their step is halved, and how their exits are summarised."""

    batch: int = 2**16  # paths in one run, and so the fewest
    most_paths: int = 2**24  # at one step size, since every path's end is kept in memory
    probe_points: int = 256  # of the start, from which the walls are examined
    most_repulsion: float = 0.3  # of an absorbing wall. Steps can't resolve how paths reach a stronger one
    aim: float = 0.6  # of `tol`, since the estimate of the error is noisy itself
    # The step is halved if its effect passes both of these. Otherwise the paths are doubled.
    bias_noises: float = 3
    bias_share: float = 0.4  # of `tol`
    fewest_exits: int = 100  # that a distribution of exit times can be made from
    least_spread: float = 0.7  # a floor under one path's noise, which covers that of any probability


PASSAGE = PassageSettings()


def solve(problem: ExitProblem, context: Context) -> Solution:
    """Simulate exits. Add paths while sampling rules the error, and halve the step while its bias does."""
    tol, rng, budget, law = context.tol, context.rng, context.budget, problem.start
    x = law.draw(PASSAGE.probe_points, rng)
    generator = with_sticky_walls(problem.generator, x, np.inf)
    require_reachable(generator, x, PASSAGE.most_repulsion)
    for wall in generator.terms(StickyWall):
        raise ModelError(
            f"paths may die out at {wall.variable} = {wall.place:g}, and then never end. Without a grid, "
            "make that wall absorbing"
        )
    budget.stage("looking for wells")
    attractors = find_traps(generator, law, problem.region, rng)
    traps, outside = attractors.traps, share_outside(problem.law, generator.domain)
    plain = not (generator.time_dependent or generator.terms(Event))
    if len(attractors.points) and plain and is_long(generator, law, context):
        return solve_long(generator, law, attractors.points, context).with_errors(start=outside)

    def rounds() -> Iterator[Round[Solution]]:
        coarse, fine = list[Ends](), list[Ends]()
        fineness, batches = FINENESS, 1
        stay = None  # the mean time to leave the slowest trap, once it is needed
        while True:
            for runs, own in ((coarse, fineness), (fine, fineness / 2)):
                while len(runs) < batches:
                    budget.stage(f"{(len(coarse) + len(fine)) * PASSAGE.batch:,} paths")
                    starts = law.draw(PASSAGE.batch, rng)
                    runs.append(exit_times(generator, starts, own, rng, budget.on_time)[:2])
            found, noise = _summarised(fine, len(problem.exits))
            other, other_noise = _summarised(coarse, len(problem.exits))
            paths = len(fine) * PASSAGE.batch
            # The bias is linear in the step, so halving leaves as much as it removed.
            change, change_noise = found.distance(other), np.hypot(noise, other_noise)
            bias = np.sqrt(max(change**2 - change_noise**2, change_noise**2))
            errors = ErrorBudget(sampling=2 * noise, steps=bias)
            hopeless = False
            if np.isfinite(found.mean_time):
                # A well that none of n paths fell into may yet take three in n, and keep them for very long.
                unseen = 3 / paths / found.mean_time
                if stay is None:
                    stay = slowest_exit_time(generator, traps, tol / unseen, rng, budget.on_time)
                errors = errors.plus(wells=unseen * stay)
                hopeless = unseen * stay * paths > tol * PASSAGE.most_paths
            final = errors.total < PASSAGE.aim * tol or paths >= PASSAGE.most_paths or hopeless
            step_sizes = round(np.log2(FINENESS / fineness)) + 2
            solution = Solution(found, errors.plus(start=outside), paths, step_sizes)
            yield Round(solution, solution.error, final, supersedes=True)
            if change > PASSAGE.bias_noises * change_noise and change > PASSAGE.bias_share * tol:
                coarse, fine = fine, []
                fineness /= 2
            else:
                batches *= 2

    return refine(rounds(), budget)


def _summarised(runs: list[Ends], ways: int) -> tuple[ExitSolution, float]:
    """Return the curves of the exits by each of the `ways` out, and a standard error.

    That error is the larger of the mean time's relative one and a probability's.
    """
    times, way = map(np.concatenate, zip(*runs, strict=True))
    ended = np.isfinite(times)
    if ended.sum() < PASSAGE.fewest_exits:
        raise NotConverged("almost no path ends: the boundaries are out of their reach")
    spread = times.std() / times.mean() if ended.all() else 0
    exits = ExitSolution(*curves_of(times, way, ways), float(times.mean()))
    return exits, max(spread, PASSAGE.least_spread) / np.sqrt(len(times))
