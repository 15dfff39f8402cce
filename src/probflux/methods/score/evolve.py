"""An evolution by the score method: follow paths, cut time into windows, and fit each from the one before."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probflux.estimation.course import CONSTANT_SHARE, Course
from probflux.estimation.stages import Stage, Stages
from probflux.fitting.budget import Budget
from probflux.methods.cross_check import compared
from probflux.methods.journey import Journey
from probflux.methods.refinement import Verdict, refine
from probflux.methods.request import Outcome
from probflux.methods.score.leg import Leg
from probflux.methods.windows import aim_of, plan, share_of
from probflux.model.charting import chart_for
from probflux.model.ends import hidden_at_walls
from probflux.model.initial import Mixture
from probflux.model.window import Window, WindowOperator
from probflux.networks.base import Network
from probflux.networks.evolving import Anchored, InFrame
from probflux.networks.parted import Parted
from probflux.results.report import Check
from probflux.simulation.history import PATHS, follow


def solve(
    journey: Journey,
    tol: float,
    earlier: Course | None,
    keep: Callable[[Callable[[], Outcome]], None],
    rng: np.random.Generator,
    budget: Budget,
) -> Outcome:
    budget.stage("simulating")
    sde = journey.sde
    history = follow(sde, journey.draw(PATHS, rng), journey.begin, journey.end, rng, budget.on_time)
    chart = chart_for(sde, history.points[-1], journey.end)
    hidden = hidden_at_walls(sde, history.points[-1], tol, journey.end)
    windows = list(plan(history, chart, rng))
    aim = aim_of(tol, len(windows))
    start: Network = InFrame(journey.law, chart, windows[0][0].frame_at(journey.begin))
    stages, carried, error, steps, size = list[Stage](), np.zeros(PATHS), 0.0, 0, 0
    for count, (window, part) in enumerate(windows, 1):
        budget.prefix = f"window {count}/{len(windows)}: "
        began = budget.elapsed
        leg = Leg(WindowOperator(sde.dynamics, chart, window), start, part, rng)
        warm = _warm_start(earlier, window, start)
        verdict = leg.examine(warm, aim) if warm else Verdict(_fresh(leg, rng), 2)
        if verdict.error > aim:
            guessed = warm is not None or isinstance(verdict.network, Parted)
            left = len(windows) - len(stages)
            # However short of time, each window takes about twice as long as it took to lay this one out.
            with budget.limited(share_of(left), reserve=2 * left * (budget.elapsed - began)):
                verdict, taken = refine(leg, verdict.network, aim, rng, budget, guessed)
            steps += taken
        network, found = verdict.network, leg.findings(verdict.network, carried)
        stages.append(Stage(window, network, leg.region, leg.clusters, found.times, found.drifts))
        start, carried, size = network.end, found.carried, size + len(network.parameters)
        error = max(error, found.errors[found.times >= journey.first].max(initial=0))
        parts = {"shape": error, "start": journey.start_error, "constant": 2 * CONSTANT_SHARE * tol}
        parts |= {"range": hidden} if hidden else {}
        outcome = Outcome("score", Stages(chart, tuple(stages)), parts, size, steps)
        keep(lambda: outcome)  # noqa: B023

    def check() -> Check:
        x = outcome.solution.at(journey.end, 0.1, rng).shape.draw(PATHS, rng)
        return compared(sde, x, history.points[-1], outcome.error)

    return outcome.checked(check, budget)


def _fresh(leg: Leg, rng: np.random.Generator) -> Anchored:
    start = leg.start
    # A warp makes tails exponential, and they are trained so far out that a polynomial would swamp the rest.
    plain = Anchored.fresh(start, leg.training.z, leg.axes, rng, quartic=not leg.operator.chart.bent)
    if not (isinstance(start, InFrame) and isinstance(start.law, Mixture) and len(start.law.weights) > 1):
        return plain
    parts = tuple(replace(start, law=part) for part in start.law.components)
    return Parted.of(plain, parts, start.law.weights, len(leg.axes) - 1)


def _warm_start(earlier: Course | None, window: Window, start: Network) -> Anchored | None:
    """An earlier solve's network for the same window, from this solve's start."""
    for stage in earlier.stages if isinstance(earlier, Stages) else ():
        old = stage.window
        if (old.start, old.end, old.centre.shape) == (window.start, window.end, window.centre.shape):
            assert isinstance(stage.network, Anchored)
            return replace(stage.network, start=start)
    return None
