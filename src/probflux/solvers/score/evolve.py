"""An evolution by the score method, which fits a network to each window of time in turn."""

from dataclasses import replace

import numpy as np

from probflux.distributions.transient import CONSTANT_SHARE, TransientSolution
from probflux.model.boundaries import hidden_at_walls
from probflux.model.initial import Mixture
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, simulate_history
from probflux.solvers.meshfree.charting import chart_for
from probflux.solvers.meshfree.schedule import time_windows, window_aim, window_time_share
from probflux.solvers.meshfree.training import Candidate, train
from probflux.solvers.meshfree.window import Window, WindowOperator
from probflux.solvers.report import Check
from probflux.solvers.score.densities.evolution import ScoreEvolution, ScoreWindow
from probflux.solvers.score.fits.window import ScoreWindowFit
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.mixture_window import MixtureWindowNetwork
from probflux.solvers.score.networks.window import InitialNetwork, WindowNetwork
from probflux.solvers.score.prospects import Prospects
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import compare_samples

WINDOW_RESERVE = 2  # however short of time, a window takes about this many times as long as to set it up
WINDOWS_TOL = 0.05  # each window takes many seconds, so paths are sooner done if there are over this / `tol`
CHECK_TOL = 0.1  # the check against simulation needs only samples, so a rough constant will do


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """Return the density over time, with its error.

    Simulated paths show where to fit and where to cut time into windows. Each window's network starts from
    the end of the one before, and the solution so far is offered to the checkpoint.
    """
    tol, rng, budget = context.tol, context.rng, context.budget
    prospects = Prospects(problem, context)
    budget.stage("simulating")
    generator = problem.generator
    history = simulate_history(
        generator, problem.draw(PATHS, rng), problem.begin, problem.end, rng, budget.on_time
    )
    chart = chart_for(generator, history.points[-1], problem.end)
    hidden = hidden_at_walls(generator, history.points[-1], tol, problem.end)
    windows = list(time_windows(history, chart, rng))
    prospects.require(len(windows) * tol <= WINDOWS_TOL)
    aim = window_aim(tol, len(windows))
    start: Network = InitialNetwork(problem.law, chart, windows[0][0].frame_at(problem.begin))
    fitted: list[ScoreWindow] = []
    carried = np.zeros(PATHS)  # each path's integral of the residual so far
    error, steps, size = 0.0, 0, 0
    for count, (window, part) in enumerate(windows, 1):
        budget.prefix = f"window {count}/{len(windows)}: "
        began = budget.elapsed
        window_fit = ScoreWindowFit(WindowOperator(generator, chart, window), start, part, rng)
        warm = _warm_start(context.earlier, window, start)
        if warm:
            candidate = Candidate(warm, window_fit.estimate_error(warm, aim))
        else:
            candidate = Candidate(_fresh(window_fit, rng), WORST)
        if candidate.error > aim:
            guessed = warm is not None or isinstance(candidate.network, MixtureWindowNetwork)
            left = len(windows) - len(fitted)
            with budget.limited(
                window_time_share(left), reserve=WINDOW_RESERVE * left * (budget.elapsed - began)
            ):
                candidate, taken = train(
                    window_fit, candidate.network, aim, rng, budget, guessed, watch=prospects.watch
                )
            steps += taken
        network = candidate.network
        found = window_fit.window_errors(network, carried)
        fitted.append(
            ScoreWindow(window, network, window_fit.region, window_fit.clusters, found.times, found.drifts)
        )
        start, carried = network.end, found.carried
        size += len(network.parameters)
        error = max(error, found.errors[found.times >= problem.first].max(initial=0))
        errors = ErrorBudget(
            shape=error, start=problem.start_error, constant=2 * CONSTANT_SHARE * tol, **hidden
        )
        solution = Solution(ScoreEvolution(chart, tuple(fitted)), errors, size, steps)
        context.keep(lambda: solution)  # noqa: B023

    def check() -> Check:
        x = solution.value.at(problem.end, CHECK_TOL, rng).distribution.draw(PATHS, rng)
        return compare_samples(generator, x, history.points[-1], solution.error)

    return solution.checked(check, budget)


def _fresh(window_fit: ScoreWindowFit, rng: np.random.Generator) -> WindowNetwork:
    """Return an unfitted network for a window. If it starts from a mixture, each part can move by itself."""
    start = window_fit.start
    # A warp makes tails exponential, and they are trained so far out that a polynomial would swamp the rest.
    quartic = not window_fit.operator.chart.warped
    plain = WindowNetwork.fresh(start, window_fit.training.z, window_fit.axes, rng, quartic)
    if not (
        isinstance(start, InitialNetwork) and isinstance(start.law, Mixture) and len(start.law.weights) > 1
    ):
        return plain
    parts = tuple(replace(start, law=part) for part in start.law.components)
    return MixtureWindowNetwork.of(plain, parts, start.law.weights, len(window_fit.axes) - 1)


def _warm_start(earlier: TransientSolution | None, window: Window, start: Network) -> WindowNetwork | None:
    """Return an earlier solve's network for the same window, if it has one, with this solve's `start`."""
    for stage in earlier.windows if isinstance(earlier, ScoreEvolution) else ():
        old = stage.window
        if (old.start, old.end, old.centre.shape) == (window.start, window.end, window.centre.shape):
            assert isinstance(stage.network, WindowNetwork)
            return replace(stage.network, start=start)
    return None
