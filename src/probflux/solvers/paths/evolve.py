"""An evolution by the paths method: one density of the variables given the time, fitted to ever new paths."""

from dataclasses import replace

from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, simulate_history
from probflux.simulation.particles import simulated_field
from probflux.solvers.paths.density import PathsEvolution
from probflux.solvers.paths.moving_source import MovingSource
from probflux.solvers.paths.network import AutoregressiveNetwork
from probflux.solvers.paths.rounds import AIM, fit, room_left
from probflux.solvers.report import Check
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import compare_samples

GUIDE_NUMBERS = (
    2**15
)  # in a snapshot of the paths that find the steps, so that many variables take fewer paths
FEWEST_GUIDES = 512
FIELD_SHARE = 0.5  # of the error, for a mean-field model's simulated field
FIELD_TIME_SHARE = 0.08  # after which it is not made again with more particles, as that takes 8 times as long


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """Return the density over time of the problem's `axes`, with its error."""
    generator, rng, budget = problem.generator, context.rng, context.budget
    axes = list(problem.axes or range(generator.dim))
    aim = room_left(AIM * context.tol, problem.start_error)
    budget.stage("simulating")
    x = problem.law.draw(max(min(PATHS, GUIDE_NUMBERS // generator.dim), FEWEST_GUIDES), rng)
    history = simulate_history(generator, x, problem.begin, problem.end, rng, budget.on_time)
    known = {"start": problem.start_error}
    if generator.interacts:
        budget.stage("simulating the population")
        with budget.limited(FIELD_TIME_SHARE):
            field, known["field"] = simulated_field(
                generator, problem.law, history.times, FIELD_SHARE * aim, rng, budget.on_time
            )
        problem, aim = replace(problem, generator=generator.frozen(field)), room_left(aim, known["field"])
    source = MovingSource(problem, axes, history, aim, rng)

    def finish(network: AutoregressiveNetwork, errors: ErrorBudget, steps: int) -> Solution:
        masses = source.masses(source.times)
        evolution = PathsEvolution(source.chart, source.frame, network, source.times, masses)
        errors = errors.plus(**known)
        return Solution(evolution, errors, network.size, steps, axes=problem.axes)

    def check() -> Check:
        own = solution.value.at(problem.end, context.tol, rng).distribution.draw(PATHS, rng)
        return compare_samples(generator, own, history.points[-1][:, axes], solution.error, axes)

    solution = fit(source, aim, context, finish)
    return solution.checked(check, budget)
