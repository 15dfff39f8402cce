"""First passage on a grid: follow the density until it has drained, run away, or settled into wells."""

from functools import partial
from typing import NamedTuple

import numpy as np

from probflux.distributions.exit_times import ExitSolution
from probflux.errors import NoSteadyState, NotConverged
from probflux.model.terms.walls import AbsorbingWall, StickyWall
from probflux.numerics.arrays import TINY, Array
from probflux.numerics.deadline import check_deadline
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import ExitProblem
from probflux.simulation.traps import find_traps, longest_stay
from probflux.solvers.grid.endless import dead_ends_of, extents, has_run_away, living_mass, may_never_end
from probflux.solvers.grid.march import GridState, march
from probflux.solvers.grid.occupation import Occupation, solve_occupation
from probflux.solvers.grid.richardson import REFINEMENT, refine_mesh, share_left
from probflux.solvers.report import Check
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_passage, if_resolved

DRAINED = 1e-5  # the share of the mean time that is left out
SETTLED = 300  # settling times, after which the wells' own chain takes over from the march
MOST_STEPS = 20_000

Row = tuple[float, Array, Array]  # a time, the exits so far, and their rates


class Run(NamedTuple):
    exits: ExitSolution
    last: GridState
    emptied: Array  # for each trap, whether the density there has fallen far from its peak
    cells: int


def solve(problem: ExitProblem, context: Context) -> Solution:
    """March on finer and finer meshes until two answers agree, and check the last by simulation."""
    grid, dim = PassageGrid(problem, context), problem.generator.dim
    solution = refine_mesh(
        grid.run, grid.judge, REFINEMENT ** (1 - dim), context.tol, context.budget, 4 - dim
    )
    if not grid.weighed and np.isfinite(solution.value.mean_time):
        solution = grid.with_remainder(solution)
    if not problem.can_be_simulated:
        return solution

    def check() -> Check | None:
        found = check_passage(grid.generator, problem.start, solution.value, solution.error, context.rng)
        return if_resolved(found, not grid.latest.last.featureless)

    return solution.checked(check, context.budget)


class PassageGrid:
    """Solves one exit problem at any resolution. Wells, if there are any, are weighed first."""

    latest: Run

    def __init__(self, problem: ExitProblem, context: Context) -> None:
        self._problem, self._context, self._start = problem, context, problem.initial_value(context.tol)
        self.generator = generator = self._start.generator
        context.budget.stage("looking for wells")
        self._found = find_traps(generator, problem.start, problem.region, context.rng)
        x, region = self._start.law.draw(1024, np.random.default_rng(0)), problem.region
        # The places of the problem's exits among those of the operator.
        self._ways = [2 * wall.axis + wall.side for wall in generator.terms(AbsorbingWall)] + [-1] * bool(
            region
        )
        self._endless, self._dead_ends = (
            may_never_end(generator, x, region),
            dead_ends_of(generator, x, region),
        )
        steady = not (generator.time_dependent or generator.terms(StickyWall) or self._endless)
        self.weighed = self._weigh_wells(x) if len(self._found.points) and steady else None
        self._known: Occupation | None = self.weighed.value if self.weighed else None
        self._settled = (
            SETTLED * self._known.wells.settling_time(self._known.masses) if self._known else np.inf
        )

    def run(self, resolution: float) -> Run:
        """March until the density has drained, has run away, or lies only in the wells."""
        start, region, known, budget = self._start, self._problem.region, self._known, self._context.budget
        rows, cells, usual, usual_share, peaks = list[Row](), 0, None, 0.0, 0.0
        for now in march(self.generator, start.law, start.begin, np.inf, resolution, region):
            budget.stage(f"t = {now.t:.3g}, {now.mass:.1%} left")
            if not rows or now.t > rows[-1][0]:
                rows.append((now.t, now.exits[self._ways], now.rates[self._ways]))
            cells, rate, left = max(cells, now.p.size), now.rates.sum(), living_mass(now, self._dead_ends)
            traps = zip(now.mesh, self._found.traps.T, strict=True)
            peaks = np.maximum(peaks, trapped := now.p[tuple(axis.cells_of(x) for axis, x in traps)])
            # A remainder that is slow to leave counts by the time that it would take.
            stay = now.t if known else max(now.t, left / (abs(rate) + TINY))
            if now.t > self._settled or (left < DRAINED and left * stay < DRAINED * now.lifetime):
                mean = np.inf if self._endless or left < now.mass / 2 else now.lifetime
                break
            places = extents(now)
            if rate * now.t > 1e-6:
                usual, usual_share = places, now.mass * now.t
            elif usual is not None and not known and now.mass * now.t > usual_share:  # noqa: SIM102
                if has_run_away(self.generator, region, places, usual):
                    mean = np.inf
                    break
            late = len(rows) > 200 and not budget.on_time()
            if len(rows) > MOST_STEPS or now.t > 1e60 or now.lost > 0.5 or late:
                raise NotConverged(_unfinished(now))
        rows = _with_tail(rows, left, known, self._ways) if known else rows
        times, shares, rates = map(np.array, zip(*rows, strict=True))
        moments = (float(known.mean), float(known.mean_square)) if known else (float(mean), None)
        self.latest = Run(ExitSolution(times, shares, rates, *moments), now, trapped < peaks / 100, cells)
        return self.latest

    def judge(self, fine: Run, coarse: Run) -> Solution:
        """Estimate the error of an answer, from the one before it."""
        # A region's edge falls anywhere in a cell, so the order is low and uneven.
        change = share_left(1 if self._problem.region else fine.last.order, 1.0) * fine.exits.distance(
            coarse.exits
        )
        if self._known:  # the march and the wells' chain must tell the same story
            change = max(change, np.abs(fine.exits.shares[-1] - self._known.shares[self._ways]).max())
        errors = ErrorBudget(cells=change, range=2 * fine.last.lost, start=self._start.start_error)
        errors = errors.plus(wells=self.weighed.error) if self.weighed else errors
        return Solution(fine.exits, errors, fine.cells, len(fine.exits.times))

    def with_remainder(self, solution: Solution) -> Solution:
        """Count as error the time that the paths which the march left behind may yet take."""
        last, mean, traps, context = (
            self.latest.last,
            solution.value.mean_time,
            self._found.traps,
            self._context,
        )
        # The march has timed the well that its last paths lay in, if that has emptied. Others may not have.
        middle, spread = extents(last).T
        others = traps[(np.abs(traps - middle) > 3 * spread).any(1) | ~self.latest.emptied]
        share = (left := living_mass(last, self._dead_ends)) + last.leaked
        # This is exact for a power law, and safe for a faster fall.
        tail = left * last.t / max(last.rates.sum() * last.t / (left + TINY) - 1, 0.01)
        if self._problem.can_be_simulated:
            stay = longest_stay(
                self.generator, others, context.tol * mean / share, context.rng, context.budget.on_time
            )
        else:
            stay = np.inf if len(others) and len(self._found.points) else 0.0
        return solution.with_errors(range=solution.errors["range"] + tail / mean, wells=share * stay / mean)

    def _weigh_wells(self, x: Array) -> Solution | None:
        """Find the mean time from the occupation density. None if that fails, or shows it to be infinite."""
        region, tol, budget = self._problem.region, self._context.tol, self._context.budget
        try:
            with budget.limited(0.7):
                # The chance of climbing into a well is very sensitive to the start.
                early = self._problem.initial_value(tol / 100)
                marches = partial(march, self.generator, early.law, early.begin, np.inf, region=region)
                return solve_occupation(
                    self.generator, lambda level: next(marches(level)), x, self._found, region, tol, budget
                )
        except NoSteadyState:
            self._endless = True
        except NotConverged:
            check_deadline()
        return None


def _with_tail(rows: list[Row], left: float, known: Occupation, ways: list[int]) -> list[Row]:
    """Carry the exits on, by the chain of the wells, from where the march stopped with the share `left`."""
    (last, shares, _), tail = rows[-1], []
    for t, own, exits, rates in known.wells.decay(known.masses):
        if t > 1.05 * last and own < left:
            tail.append((t, exits[ways], rates[ways]))
        if t > last and own * max(t / known.mean, t**2 / known.mean_square) < DRAINED:
            break
    if not tail or not (missing := tail[-1][1] - tail[0][1]).sum() > 0:
        return rows
    # Mass that the march has mislaid would pass for paths that never end.
    factor = (1 - abs(left)) / shares.sum() if shares.sum() > 0.5 else 1.0
    rows = [(t, factor * exits, factor * rates) for t, exits, rates in rows]
    final = factor * shares + missing / missing.sum() * abs(left)
    return rows + [
        (t, np.maximum(final - (tail[-1][1] - exits), rows[-1][1]), rates) for t, exits, rates in tail
    ]


def _unfinished(now: GridState) -> str:
    return (
        f"by t = {now.t:.3g} only {now.exits.sum():.2%} of the paths had ended. The rest never end, "
        "or too rarely to compute. Allow more time, or move the boundary nearer"
    )
