"""Judging early whether the score method is losing to a density from paths, so that it can give way.

Where log p is smooth, the first round of the fit comes within a few per cent, and each later one halves the
error. Where it has folds and fronts, the residual has false minima, and the error stays high for minutes.
"""

from dataclasses import dataclass

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.problems import DensityProblem
from probflux.solvers.score.options import MANY
from probflux.solvers.solver import HOPELESS, PATHS_REACH, Context, GaveWay


@dataclass(frozen=True)
class ProspectSettings:
    """The errors at which the method gives way. They are per variable, as paths do worse in more."""

    first_guess: float = 0.25  # for the error's indicator. Hard smooth densities start under two thirds of it
    indicator: float = 0.055  # the same, after the first few steps
    first_round: float = 0.01  # for the error itself. It is halved for each later round
    aims: float = 2  # an error within this many times the aim is always worth going on with
    time_share: float = 0.4  # of the time left, after which an error that paths can beat gives way at once


PROSPECTS = ProspectSettings()


class Prospects:
    """A watch on one solve, which raises `GaveWay` when the prospects are poor and another solver waits."""

    def __init__(self, problem: DensityProblem, context: Context) -> None:
        self._dim, self._budget = problem.generator.dim, context.budget
        self._impatient = context.impatient and self._dim > MOST_GRID_VARIABLES
        self._latest = self._budget.elapsed + PROSPECTS.time_share * (
            self._budget.max_seconds - self._budget.elapsed
        )
        # Paths give the density of a few variables directly, however many others there are.
        self.require(not problem.axes or context.tol < PATHS_REACH * len(problem.axes))

    def require(self, promising: bool) -> None:
        if self._impatient and not promising and not self._budget.interrupted:
            raise GaveWay

    def watch(self, rounds: int, error: float, aim: float) -> None:
        """Judge the error after some rounds. At 0, and at −1 for the first guess, it is the indicator."""
        early = {-1: PROSPECTS.first_guess, 0: PROSPECTS.indicator}
        usual = self._dim * early.get(rounds, PROSPECTS.first_round / 2 ** (rounds - 1))
        in_time = self._budget.elapsed < self._latest
        if self._dim >= MANY:  # the sparse fit gains slowly but surely, and paths do poorly here
            self.require(in_time or error < HOPELESS)
        else:
            self.require(error < max(usual * in_time, PATHS_REACH * self._dim, PROSPECTS.aims * aim))
