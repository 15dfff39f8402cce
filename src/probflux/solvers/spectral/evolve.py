"""An evolution by the spectral method: paths show where the mass goes, and the start is stepped forward."""

from dataclasses import replace

import numpy as np

from probflux.model.initial import log_densities
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, History, simulate_history
from probflux.solvers.report import Check
from probflux.solvers.solver import Context, Solution
from probflux.solvers.spectral.evolution import SpectralEvolution
from probflux.solvers.spectral.ladder import Masses, Question, Run, Stride, climb
from probflux.solvers.spectral.operator import Operator
from probflux.solvers.verification import compare_samples

CHECKPOINTS = 16  # strides, after each of which the masses are kept and compared
STEPS_PER_SPAN = 0.3  # for each snapshot of the paths, over the root of `tol`: a first guess that often holds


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
        logs = log_densities(self._problem.law, box.places(operator.nodes))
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
    question = Evolving(problem, history, context.tol)
    solution = replace(climb(question, context), axes=problem.axes)

    def check() -> Check:
        own = solution.value.at(problem.end, context.tol, rng).distribution.draw(PATHS, rng)
        paths = history.points[-1][:, question.axes]
        return compare_samples(generator, own, paths, solution.error, question.axes)

    return solution.checked(check, budget)
