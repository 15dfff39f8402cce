"""An evolution by the score method: follow paths, cut time into windows, and fit each from the one before."""

from dataclasses import replace

import numpy as np

from probflux.distributions.transient import CONSTANT_SHARE, TransientSolution
from probflux.model.boundaries import hidden_at_walls
from probflux.model.initial import Mixture
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, follow
from probflux.solvers.meshfree.schedule import aim_of, share_of, time_windows
from probflux.solvers.meshfree.training import Candidate, train
from probflux.solvers.meshfree.window import Window, WindowOperator
from probflux.solvers.report import Check
from probflux.solvers.score.charting import chart_for
from probflux.solvers.score.densities.evolution import ScoreEvolution, ScoreWindow
from probflux.solvers.score.fits.window import ScoreWindowFit
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.mixture_window import MixtureWindowNetwork
from probflux.solvers.score.networks.window import InitialNetwork, WindowNetwork
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import compared


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    tol, rng, budget = context.tol, context.rng, context.budget
    budget.stage("simulating")
    generator = problem.generator
    history = follow(generator, problem.draw(PATHS, rng), problem.begin, problem.end, rng, budget.on_time)
    chart = chart_for(generator, history.points[-1], problem.end)
    hidden = hidden_at_walls(generator, history.points[-1], tol, problem.end)
    windows = list(time_windows(history, chart, rng))
    aim = aim_of(tol, len(windows))
    start: Network = InitialNetwork(problem.law, chart, windows[0][0].frame_at(problem.begin))
    stages, carried, error, steps, size = list[ScoreWindow](), np.zeros(PATHS), 0.0, 0, 0
    for count, (window, part) in enumerate(windows, 1):
        budget.prefix = f"window {count}/{len(windows)}: "
        began = budget.elapsed
        window_fit = ScoreWindowFit(WindowOperator(generator, chart, window), start, part, rng)
        warm = _warm_start(context.earlier, window, start)
        candidate = window_fit.estimate_error(warm, aim) if warm else Candidate(_fresh(window_fit, rng), 2)
        if candidate.error > aim:
            guessed = warm is not None or isinstance(candidate.network, MixtureWindowNetwork)
            left = len(windows) - len(stages)
            # However short of time, each window takes about twice as long as it took to lay this one out.
            with budget.limited(share_of(left), reserve=2 * left * (budget.elapsed - began)):
                candidate, taken = train(window_fit, candidate.network, aim, rng, budget, guessed)
            steps += taken
        network, found = candidate.network, window_fit.window_errors(candidate.network, carried)
        stages.append(
            ScoreWindow(window, network, window_fit.region, window_fit.clusters, found.times, found.drifts)
        )
        start, carried, size = network.end, found.carried, size + len(network.parameters)
        error = max(error, found.errors[found.times >= problem.first].max(initial=0))
        errors = ErrorBudget(
            shape=error, start=problem.start_error, constant=2 * CONSTANT_SHARE * tol, **hidden
        )
        solution = Solution(ScoreEvolution(chart, tuple(stages)), errors, size, steps)
        context.keep(lambda: solution)  # noqa: B023

    def check() -> Check:
        x = solution.value.at(problem.end, 0.1, rng).distribution.draw(PATHS, rng)
        return compared(generator, x, history.points[-1], solution.error)

    return solution.checked(check, budget)


def _fresh(window_fit: ScoreWindowFit, rng: np.random.Generator) -> WindowNetwork:
    start = window_fit.start
    # A warp makes tails exponential, and they are trained so far out that a polynomial would swamp the rest.
    plain = WindowNetwork.fresh(
        start, window_fit.training.z, window_fit.axes, rng, quartic=not window_fit.operator.chart.bent
    )
    if not (
        isinstance(start, InitialNetwork) and isinstance(start.law, Mixture) and len(start.law.weights) > 1
    ):
        return plain
    parts = tuple(replace(start, law=part) for part in start.law.components)
    return MixtureWindowNetwork.of(plain, parts, start.law.weights, len(window_fit.axes) - 1)


def _warm_start(earlier: TransientSolution | None, window: Window, start: Network) -> WindowNetwork | None:
    """An earlier solve's network for the same window, from this solve's start."""
    for stage in earlier.stages if isinstance(earlier, ScoreEvolution) else ():
        old = stage.window
        if (old.start, old.end, old.centre.shape) == (window.start, window.end, window.centre.shape):
            assert isinstance(stage.network, WindowNetwork)
            return replace(stage.network, start=start)
    return None
