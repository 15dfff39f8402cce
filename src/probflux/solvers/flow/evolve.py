"""An evolution by the flow method: fit a velocity in each window, and hand its particles to the next."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from probflux.errors import ModelError
from probflux.model.initial import InitialLaw
from probflux.numerics.adam import Adam
from probflux.numerics.arrays import AnyArray
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, follow
from probflux.solvers.flow.evolution import FlowEvolution
from probflux.solvers.flow.flow_map import FlowMap, State
from probflux.solvers.flow.window_fit import JUDGES, FlowWindowFit
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.schedule import aim_of, share_of, time_windows
from probflux.solvers.meshfree.training import train
from probflux.solvers.meshfree.window import EDGE
from probflux.solvers.solver import HOPELESS, Context, Solution
from probflux.solvers.verification import compared

PARTICLES = 10 * CHUNK


class FlowOptions(NamedTuple):
    """The Sobolev order of the loss, and the optimiser to use in place of Gauss-Newton, if any."""

    order: int = 0
    adam: Adam | None = None


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    tol, rng, budget = context.tol, context.rng, context.budget
    order, adam = context.options or FlowOptions()
    generator, chart = problem.generator, Chart.straight(problem.generator.domain)
    if generator.dim ** (order + 1) > 64:
        raise ModelError(
            f"order {order} carries too many derivatives in {generator.dim} dimensions. Use a lower one"
        )
    budget.stage("simulating")
    history = follow(generator, problem.draw(PATHS, rng), problem.begin, problem.end, rng, budget.on_time)
    windows = [window for window, _ in time_windows(history, chart, rng)]
    flow_maps = [FlowMap.at_rest(window, chart, rng) for window in windows]
    x = problem.law.draw(PARTICLES, rng)
    particles = in_chunks(partial(_started, flow_maps[0], problem.law, order), x)
    carried, error, potential, steps = np.zeros(JUDGES), 0.0, 0.0, 0
    for k, flow_map in enumerate(flow_maps):
        budget.prefix = f"window {k + 1}/{len(windows)}: "
        window_fit, network = FlowWindowFit(flow_map, generator, particles, rng), flow_map.network
        with budget.limited(share_of(len(windows) - k)):
            if adam is None:
                (network, _), taken = train(window_fit, network, aim_of(tol, len(windows)), rng, budget)
            else:
                network, taken = window_fit.by_adam(adam, rng, budget)
        found = window_fit.window_errors(network, carried)
        flow_maps[k] = replace(flow_map, network=network)
        particles = window_fit.passed_on(network)
        carried = found.carried
        error = max(error, found.errors[found.times >= problem.first].max(initial=0))
        potential, steps = potential + found.potential, steps + taken
    errors, size = (
        ErrorBudget(shape=error, start=problem.start_error),
        len(flow_maps) * len(network.parameters),
    )
    x = generator.domain.wrap(in_chunks(partial(_points, flow_maps[-1]), particles[0][:JUDGES]))
    check = compared(generator, x, history.points[-1], error) if error < HOPELESS else None
    return Solution(FlowEvolution.of(problem.law, flow_maps), errors, size, steps, potential, check)


@compiled
def _started(flow_map: FlowMap, law: InitialLaw, order: int, x: AnyArray) -> State:
    return jax.vmap(lambda point: flow_map.started(law.log_density, np.asarray(-EDGE), point, order))(x)


@compiled
def _points(flow_map: FlowMap, w: AnyArray) -> AnyArray:
    return jax.vmap(partial(flow_map.point, EDGE))(w)
