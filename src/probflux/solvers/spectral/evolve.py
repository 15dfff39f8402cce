"""An evolution by the spectral method: paths show where the mass goes, and the start is stepped forward."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, History, simulate_history
from probflux.solvers.report import Check
from probflux.solvers.solver import Context, Solution
from probflux.solvers.spectral.evolution import SpectralEvolution, Stages
from probflux.solvers.spectral.ladder import climb
from probflux.solvers.spectral.operator import Operator
from probflux.solvers.spectral.question import Masses, Question, Run, Stride, least_sds
from probflux.solvers.verification import compare_samples

CHECKPOINTS = 16  # strides, after each of which the masses are kept and compared
STEPS_PER_SPAN = 0.3  # for each snapshot of the paths, over the root of `tol`: a first guess that often holds
# A narrow start is followed in early stages, until its cloud is within NEARLY_GROWN of the volume that it
# has after a share EARLY_TIME of the time. In each stage, its width grows by up to STAGE_GROWTH.
EARLY_TIME, NEARLY_GROWN, STAGE_GROWTH = 0.1, 3, 3.5
# So is the start of a long evolution, whose errors might be gone again by the first checkpoint. While a stage
# has more than MOST_SPANS of the paths' snapshots, its first part is cut off.
MOST_SPANS, LONG_DIVISOR = 160, 8
EARLY_SHARE = 0.6  # of `tol`, for all of those stages


class Evolving(Question):
    """The masses at each checkpoint of an evolution."""

    can_be_rough = False
    usual_strides = CHECKPOINTS

    def __init__(self, problem: InitialValueProblem, history: History, tol: float) -> None:
        self.generator, self._problem = problem.generator, problem
        self.axes = list(problem.axes or range(problem.generator.dim))
        self.clouds = np.array(history.points)
        self.stride = (problem.end - problem.begin) / CHECKPOINTS
        self.count = max(round(STEPS_PER_SPAN * len(history.times) / CHECKPOINTS / tol**0.5), 2)

    def run(self, operator: Operator, later: Stride, earlier: Run | None, rough: bool) -> Masses:
        box = operator.box
        logs = self._problem.law.log_densities(box.places(operator.nodes))
        masses = np.empty((CHECKPOINTS + 1, len(logs)), np.float32)
        masses[0] = np.exp(logs + np.log(box.spacings).sum())
        for k in range(CHECKPOINTS):
            masses[k + 1] = later(masses[k])
        return masses, ErrorBudget(start=self._problem.start_error)

    def value(self, run: Run) -> SpectralEvolution:
        times = np.linspace(self._problem.begin, self._problem.end, CHECKPOINTS + 1)
        return SpectralEvolution(self.generator.domain, self._problem.axes, run.operator, times, run.masses)


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """Return the density over time, with its error, or raise `NotApplicable` if it needs too many nodes."""
    generator, rng, budget = problem.generator, context.rng, context.budget
    budget.stage("simulating")
    x = problem.draw(PATHS, rng)
    history = simulate_history(generator, x, problem.begin, problem.end, rng, budget.on_time)
    *early, last = (history.during(slice(a, b + 1)) for a, b in pairwise(_cuts(problem, history)))
    stages, later = [], problem
    for part in early:
        tol = EARLY_SHARE * context.tol / len(early) ** 0.5
        stage = replace(later, end=float(part.times[-1]), axes=(), start_error=0.0)
        found = climb(Evolving(stage, part, tol), replace(context, tol=tol))
        law, error = (
            found.value.at(stage.end, tol, rng).distribution,
            np.hypot(later.start_error, found.error),
        )
        later = replace(later, law=law, begin=stage.end, start_error=float(error))
        stages += [replace(found.value, axes=problem.axes)] * (stage.end > problem.first)
    question = Evolving(later, last, context.tol)
    solution = replace(climb(question, context), axes=problem.axes)
    if stages:
        solution = replace(solution, value=Stages((*stages, solution.value)))

    def check() -> Check:
        own = solution.value.at(problem.end, context.tol, rng).distribution.draw(PATHS, rng)
        paths = history.points[-1][:, question.axes]
        return compare_samples(generator, own, paths, solution.error, question.axes)

    return solution.checked(check, budget)


def _cuts(problem: InitialValueProblem, history: History) -> list[int]:
    """Return the snapshots at which stages begin and end."""
    volumes = np.log(least_sds(problem.generator.domain, np.array(history.points))).sum(1)
    volumes = np.minimum.accumulate(volumes[::-1])[::-1]  # the least that is still to come
    grown = np.interp(EARLY_TIME * problem.end, history.times, volumes) - np.log(NEARLY_GROWN)
    growth = (grown - volumes[0] - np.log(NEARLY_GROWN)) / problem.generator.dim
    count = max(int(np.ceil(growth / np.log(STAGE_GROWTH))), 0)
    levels = np.linspace(volumes[0], grown, count + 1)
    cuts = [*np.searchsorted(volumes, levels), last := len(volumes) - 1]
    while last > MOST_SPANS:
        cuts.append(last := last // LONG_DIVISOR)
    return np.unique(cuts).tolist()
