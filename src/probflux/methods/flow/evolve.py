"""An evolution by the flow method: fit a velocity in each window, and hand its particles to the next."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from probflux.arrays import CHUNK, Array, compiled, in_chunks
from probflux.errors import ModelError
from probflux.estimation.flow import Flow
from probflux.estimation.stream import State, Stream
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.methods.cross_check import compared
from probflux.methods.flow.reach import JUDGES, Reach
from probflux.methods.journey import Journey
from probflux.methods.refinement import refine
from probflux.methods.request import HOPELESS, Outcome
from probflux.methods.windows import aim_of, plan, share_of
from probflux.model.chart import Chart
from probflux.model.domain import ABSORBING, REFLECTING, STICKY
from probflux.model.initial import InitialLaw
from probflux.model.window import EDGE
from probflux.simulation.history import PATHS, follow

PARTICLES = 10 * CHUNK


def solve(
    journey: Journey, tol: float, order: int, adam: Adam | None, rng: np.random.Generator, budget: Budget
) -> Outcome:
    sde, chart = journey.sde, Chart.straight(journey.sde.domain)
    if sde.domain.faces(REFLECTING, ABSORBING, STICKY):
        raise ModelError('the flow method serves open and periodic axes, not walls. Use method="auto"')
    if sde.dim ** (order + 1) > 64:
        raise ModelError(
            f"order {order} carries too many derivatives in {sde.dim} dimensions. Use a lower one"
        )
    budget.stage("simulating")
    history = follow(sde, journey.draw(PATHS, rng), journey.begin, journey.end, rng, budget.on_time)
    windows = [window for window, _ in plan(history, chart, rng)]
    streams = [Stream.at_rest(window, chart, rng) for window in windows]
    x = journey.law.draw(PARTICLES, rng)
    particles = in_chunks(partial(_started, streams[0], journey.law, order), x)
    carried, error, potential, steps = np.zeros(JUDGES), 0.0, 0.0, 0
    for k, stream in enumerate(streams):
        budget.prefix = f"window {k + 1}/{len(windows)}: "
        reach, network = Reach(stream, sde.dynamics, particles, rng), stream.network
        with budget.limited(share_of(len(windows) - k)):
            if adam is None:
                (network, _), taken = refine(reach, network, aim_of(tol, len(windows)), rng, budget)
            else:
                network, taken = reach.by_adam(adam, rng, budget)
        found = reach.findings(network, carried)
        streams[k] = replace(stream, network=network)
        particles = reach.passed_on(network)
        carried = found.carried
        error = max(error, found.errors[found.times >= journey.first].max(initial=0))
        potential, steps = potential + found.potential, steps + taken
    parts, size = {"shape": error, "start": journey.start_error}, len(streams) * len(network.parameters)
    x = sde.domain.wrap(in_chunks(partial(_points, streams[-1]), particles[0][:JUDGES]))
    check = compared(sde, x, history.points[-1], error) if error < HOPELESS else None
    return Outcome("flow", Flow.of(journey.law, streams), parts, size, steps, potential, check)


@compiled
def _started(stream: Stream, law: InitialLaw, order: int, x: Array) -> State:
    return jax.vmap(lambda point: stream.started(law.log_density, np.asarray(-EDGE), point, order))(x)


@compiled
def _points(stream: Stream, w: Array) -> Array:
    return jax.vmap(partial(stream.point, EDGE))(w)
