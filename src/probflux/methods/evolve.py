"""`evolve`: follow paths, cut time into windows, and fit each from the end of the one before."""

from typing import Any

import numpy as np

from probflux.arrays import float64
from probflux.errors import ModelError
from probflux.estimation.stage import Stage
from probflux.fitting.budget import Budget
from probflux.methods.leg import Leg
from probflux.methods.refinement import refine
from probflux.methods.request import Request
from probflux.methods.short_time import spread_out
from probflux.methods.windows import plan
from probflux.model.initial import Gaussian, as_law
from probflux.model.sde import SDE
from probflux.model.window import WindowOperator
from probflux.networks.base import Network
from probflux.networks.evolving import Anchored, InFrame
from probflux.results.evolution import CONSTANT_SHARE, Evolution
from probflux.simulation.history import PATHS, follow

MARGIN = 0.7  # the share of `tol` at which the error is aimed


@float64
def evolve(
    sde: SDE,
    t_end: float,
    initial: Any = None,
    tol: float = 0.01,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = 600.0,
    progress: bool = True,
) -> Evolution:
    """The density of `sde` at all times up to `t_end`, to a worst L1 error of `tol`.

    `initial` replaces the model's own start. From a point, the times from `t_end`/100 on are served.
    Raises `NotConverged`, with the best result, if `tol` is missed.
    """
    request = Request(sde, tol, method, seed, max_seconds)
    if not 0 < t_end < np.inf:
        raise ModelError(f"t_end must be a positive time, not {t_end}")
    if initial is None and sde.initial is None:
        raise ModelError("an evolution needs a start: pass initial=, or add [initial] to the model file")
    law = as_law(sde.initial if initial is None else initial, sde.names)
    rng, t_end = np.random.default_rng(seed), float(t_end)
    begin = first = start_error = 0.0
    if isinstance(law, Gaussian) and law.singular:
        first = t_end / 100
        begin, law, start_error = spread_out(sde, law, first, tol / 20)

    with Budget(max_seconds, tol, progress) as budget:
        budget.stage("simulating")
        history = follow(sde, law.draw(PATHS, rng), begin, t_end, rng, budget.on_time)
        windows = list(plan(history, rng))
        # Windows' errors add up like independent ones, and old ones fade.
        aim = MARGIN * tol / np.sqrt(min(len(windows), 4))
        start: Network = InFrame(law, windows[0][0].frame_at(begin))
        stages, carried, error, steps = [], 0.0, 0.0, 0
        for count, (window, looks) in enumerate(windows, 1):
            budget.prefix = f"window {count}/{len(windows)}: "
            leg = Leg(
                WindowOperator(sde.dynamics, window), start, history.times[looks], history.points[looks], rng
            )
            verdict, taken = refine(
                leg, Anchored.fresh(start, leg.training.z, leg.axes, rng), aim, rng, budget
            )
            network = verdict.network
            assert isinstance(network, Anchored)
            times, errors, carried = leg.errors(network, carried)
            stages.append(Stage(window, network, leg.region, leg.clusters))
            start, error, steps = (
                network.end,
                max(error, errors[times >= first].max(initial=0)),
                steps + taken,
            )

    parts = {"shape": error, "start": start_error, "constant": 2 * CONSTANT_SHARE * tol}
    report = request.report(parts, sum(len(stage.network.parameters) for stage in stages), steps, budget)
    return request.deliver(Evolution(sde.names, report, first, tuple(stages), sde), budget)
