"""The grid's answer to an exit problem: it follows the density until that drains, runs away or settles."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from probflux.distributions.exit_times import ExitSolution
from probflux.errors import NoSteadyState, NotConverged
from probflux.model.short_time import SingularStart
from probflux.model.terms.events import Killing, Reset
from probflux.model.terms.walls import AbsorbingWall, StickyWall
from probflux.numerics.arrays import TINY, Array, Mask, Points
from probflux.numerics.budget import Budget
from probflux.numerics.deadline import check_deadline
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import ExitProblem
from probflux.simulation.exit_times import FINENESS, exit_times
from probflux.simulation.traps import find_traps, slowest_exit_time
from probflux.solvers.grid.endless import extents, find_dead_ends, has_run_away, living_mass, may_never_end
from probflux.solvers.grid.evolution import TIME_NODES, GridEvolution
from probflux.solvers.grid.march import GridState, march
from probflux.solvers.grid.occupation import Occupation, solve_occupation
from probflux.solvers.grid.richardson import FIRST_MARCH, MARCHES, error_share, refine_mesh
from probflux.solvers.mesh.balance import unless_rough
from probflux.solvers.mesh.thresholds import with_thresholds_as_walls
from probflux.solvers.report import Balance
from probflux.solvers.solver import Context, NotApplicable, Solution


@dataclass(frozen=True)
class PassageSettings:
    """When the march of an exit problem ends, and how the paths that it leaves behind are counted."""

    samples: int = 1024  # of the start, from which the first mesh and the ways never to end are found
    pilot_strides: int = 500  # in which all of those must end, for paths to take over a start with no density
    drained: float = 1e-5  # the share of the mass, and of the mean time, that may be left out
    settled: int = 300  # settling times, after which the wells' own chain takes over from the march
    chain_gap: float = 1.05  # times the march's end, from which the chain's times are used, so none crowd it
    least_rescaled: float = 0.5  # the share that must have exited, to be rescaled for mass that was mislaid
    common_exits: float = 1e-6  # the rate of exit times t, under which exits have died down
    emptied_factor: int = 100  # by which the density at a trap must fall from its peak, for it to be timed
    same_well: float = 3  # in spreads: a trap this near to the last paths is the one that they lay in
    least_tail_power: float = 0.01  # over 1, that the survivors are taken to fall by, so their time is finite
    occupation_time: float = 0.7  # the share of the time left that the occupation density may take
    earlier_start: int = 100  # divides `tol` for its start, to which the chance of a climb is very sensitive
    most_steps: int = 20_000  # after which the march is given up
    fewest_steps: int = 200  # that a march may take even when time is short
    latest: float = 1e60  # the time at which it is given up
    checked_mass: float = 0.9  # the density is checked when this much is left
    most_lost: float = 0.5  # the mass unaccounted for at which it is given up


PASSAGE = PassageSettings()

Row = tuple[float, Array, Array]  # a time, the exits so far, and their rates


class Run(NamedTuple):
    """One march: the exits that it found, its last state, and the most cells that it used."""

    exits: ExitSolution
    last: GridState
    emptied: Mask  # for each trap, whether the density there has fallen far from its peak
    cells: int
    sample: list[GridState]  # a few steps in a row, from when the first paths had ended


@with_thresholds_as_walls
def solve(problem: ExitProblem, context: Context) -> Solution:
    """March on finer and finer meshes until two answers agree, and check the last."""
    grid, dim, budget = PassageGrid(problem, context), problem.generator.dim, context.budget
    solution = refine_mesh(
        grid.run, grid.compare, FIRST_MARCH[dim - 1][1], context.tol, budget, lambda: MARCHES[dim - 1]
    )
    if not grid.occupation and np.isfinite(solution.value.mean_time):
        solution = grid.with_remainder(solution)

    def check() -> Balance | None:
        evolution = GridEvolution.of(grid.generator, grid.latest.sample)
        found = evolution.balance(grid.generator, solution.error, problem.region)
        return unless_rough(found, not grid.latest.last.featureless, grid.generator)

    return solution.checked(check, budget)


class PassageGrid:
    """Solves one exit problem at any resolution.

    If the model has wells, the mean time comes from the `occupation` density, and the march gives only the
    early part of the curves. `latest` is the last march that finished.
    """

    latest: Run

    def __init__(self, problem: ExitProblem, context: Context) -> None:
        self._problem, self._context = problem, context
        try:
            self._start = problem.initial_value(context.tol)
        except SingularStart as refusal:
            # Paths need no density, but ones that never end would run until the time is up.
            raise NotApplicable(str(refusal)) if _paths_end_soon(problem, context) else refusal from None
        self.generator = generator = self._start.generator
        region = problem.region
        context.budget.stage("looking for wells")
        self._attractors = find_traps(generator, problem.start, region, context.rng)
        x = self._start.law.draw(PASSAGE.samples, np.random.default_rng(0))
        # The indices of the problem's exits among those of the operator.
        self._exits = [2 * wall.axis + wall.side for wall in generator.terms(AbsorbingWall)]
        self._exits += [2 * generator.dim + k for k in range(len(generator.terms(Killing)))]
        self._exits += [-1] if region else []
        self._endless = may_never_end(generator, x, region)
        self._dead_ends = find_dead_ends(generator, x, region)
        self.occupation: Occupation | None = None
        self._settled = np.inf  # the time at which the wells' chain takes over
        walled = bool(generator.terms(StickyWall)) or bool(generator.terms(Reset))
        solvable = not (generator.time_dependent or walled or self._endless)
        if len(self._attractors.points) and solvable and (solution := self._solve_occupation(x)):
            self.occupation = found = solution.value
            self._occupation_error = solution.error
            self._settled = PASSAGE.settled * found.wells.settling_time(found.masses)

    def run(self, resolution: float) -> Run:
        """March until the density has drained, has run away, or lies only in the wells."""
        start, region, budget = self._start, self._problem.region, self._context.budget
        occupation, traps = self.occupation, self._attractors.traps
        rows: list[Row] = []
        sample: list[GridState] = []
        cells, peaks = 0, np.zeros(len(traps))
        usual, usual_share = None, 0.0  # the extents, and mass × t, when exits were last common
        for now in march(self.generator, start.law, start.begin, np.inf, resolution, region):
            budget.stage(f"t = {now.t:.3g}, {now.mass:.1%} left")
            if not rows or now.t > rows[-1][0]:
                rows.append((now.t, now.exits[self._exits], now.rates[self._exits]))
            if len(sample) < TIME_NODES or sample[0].mass > PASSAGE.checked_mass:
                sample = [*sample[1 - TIME_NODES :], now]
            cells = max(cells, now.p.size)
            trapped = now.p[tuple(axis.cells_of(x) for axis, x in zip(now.mesh, traps.T, strict=True))]
            peaks = np.maximum(peaks, trapped)
            rate, left = now.rates.sum(), living_mass(now, self._dead_ends)
            # A remainder that is slow to leave counts by the time that it would take.
            stay = now.t if occupation else max(now.t, left / (abs(rate) + TINY))
            drained = left < PASSAGE.drained and left * stay < PASSAGE.drained * now.lifetime
            if drained or now.t > self._settled:
                mean = np.inf if self._endless or left < now.mass / 2 else now.lifetime
                break
            present = extents(now)
            if rate * now.t > PASSAGE.common_exits:
                usual, usual_share = present, now.mass * now.t
            elif usual is not None and not occupation and now.mass * now.t > usual_share:  # noqa: SIM102
                if has_run_away(self.generator, region, present, usual):
                    mean = np.inf
                    break
            _require_progress(now, len(rows), budget)
        square = None
        if occupation:
            rows = _with_tail(rows, left, occupation, self._exits)
            mean, square = occupation.mean, float(occupation.mean_square)
        times, shares, rates = map(np.array, zip(*rows, strict=True))
        exits = ExitSolution(times, shares, rates, float(mean), square)
        self.latest = Run(exits, now, trapped < peaks / PASSAGE.emptied_factor, cells, sample)
        return self.latest

    def compare(self, fine: Run, coarse: Run) -> Solution:
        """Estimate the error of an answer, from the one before it."""
        # A region's edge falls anywhere in a cell, so the order is low and uneven.
        share = error_share(1 if self._problem.region else fine.last.order, 1.0)
        change = share * fine.exits.distance(coarse.exits)
        if self.occupation:  # the march and the wells' chain must agree on the exits' shares
            change = max(change, np.abs(fine.exits.shares[-1] - self.occupation.shares[self._exits]).max())
        errors = ErrorBudget(cells=change, range=2 * fine.last.lost, start=self._start.start_error)
        errors = errors.plus(wells=self._occupation_error) if self.occupation else errors
        return Solution(fine.exits, errors, fine.cells, len(fine.exits.times))

    def with_remainder(self, solution: Solution) -> Solution:
        """Count as error the time that the paths which the march left behind may yet take."""
        last, traps, context = self.latest.last, self._attractors.traps, self._context
        mean = solution.value.mean_time
        # The march has timed the well that its last paths lay in, if that has emptied. Others may not have.
        middle, spread = extents(last).T
        others = traps[(np.abs(traps - middle) > PASSAGE.same_well * spread).any(1) | ~self.latest.emptied]
        left = living_mass(last, self._dead_ends)
        share = left + last.leaked
        # This is exact for a power law, and safe for a faster fall.
        tail = left * last.t / max(last.rates.sum() * last.t / (left + TINY) - 1, PASSAGE.least_tail_power)
        if self._problem.can_be_simulated:
            stay = slowest_exit_time(
                self.generator, others, context.tol * mean / share, context.rng, context.budget.on_time
            )
        else:
            stay = np.inf if len(others) and len(self._attractors.points) else 0.0
        return solution.with_errors(range=solution.errors["range"] + tail / mean, wells=share * stay / mean)

    def _solve_occupation(self, x: Points) -> Solution | None:
        """Solve for the occupation density. Return None if that fails, or shows the mean to be infinite."""
        region, tol, budget = self._problem.region, self._context.tol, self._context.budget
        try:
            with budget.limited(PASSAGE.occupation_time):
                early = self._problem.initial_value(tol / PASSAGE.earlier_start)
                marches = partial(march, self.generator, early.law, early.begin, np.inf, region=region)
                attractors = self._attractors
                return solve_occupation(
                    self.generator, lambda level: next(marches(level)), x, attractors, region, tol, budget
                )
        except NoSteadyState:
            self._endless = True
        except NotConverged:
            check_deadline()
        return None


def _paths_end_soon(problem: ExitProblem, context: Context) -> bool:
    if not problem.can_be_simulated:
        return False
    x = problem.start.draw(PASSAGE.samples, context.rng)
    pilot = exit_times(
        problem.generator, x, FINENESS, context.rng, context.budget.on_time, PASSAGE.pilot_strides
    )
    return not len(pilot.survivors)


def _with_tail(rows: list[Row], left: float, occupation: Occupation, columns: list[int]) -> list[Row]:
    """Carry the exits on, by the chain of the wells, from where the march stopped with the share `left`."""
    (last, shares, _), tail = rows[-1], []
    for t, own, exits, rates in occupation.wells.decay(occupation.masses):
        if t > PASSAGE.chain_gap * last and own < left:
            tail.append((t, exits[columns], rates[columns]))
        if t > last and own * max(t / occupation.mean, t**2 / occupation.mean_square) < PASSAGE.drained:
            break
    if not tail or not (missing := tail[-1][1] - tail[0][1]).sum() > 0:
        return rows
    # Mass that the march has mislaid would pass for paths that never end.
    factor = (1 - abs(left)) / shares.sum() if shares.sum() > PASSAGE.least_rescaled else 1.0
    rows = [(t, factor * exits, factor * rates) for t, exits, rates in rows]
    final = factor * shares + missing / missing.sum() * abs(left)
    return rows + [
        (t, np.maximum(final - (tail[-1][1] - exits), rows[-1][1]), rates) for t, exits, rates in tail
    ]


def _require_progress(now: GridState, steps: int, budget: Budget) -> None:
    """Raise `NotConverged` if a march has gone on too long, or has lost track of too much mass."""
    late = steps > PASSAGE.fewest_steps and not budget.on_time()
    if steps > PASSAGE.most_steps or now.t > PASSAGE.latest or now.lost > PASSAGE.most_lost or late:
        raise NotConverged(
            f"by t = {now.t:.3g} only {now.exits.sum():.2%} of the paths had ended. The rest never end, "
            "or too rarely to compute. Allow more time, or move the boundary nearer"
        )
