"""An evolution by the flow method: fit a velocity in each window, and hand its particles to the next."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from probflux.errors import ModelError
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import AnyArray
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import InitialValueProblem
from probflux.simulation.history import PATHS, simulate_history
from probflux.solvers.flow.evolution import FlowEvolution
from probflux.solvers.flow.flow_map import FlowMap, State
from probflux.solvers.flow.options import FlowOptions
from probflux.solvers.flow.window_fit import POPULATION, VALIDATION_PARTICLES, FlowWindowFit
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.schedule import time_windows, window_aim, window_time_share
from probflux.solvers.meshfree.training import train
from probflux.solvers.meshfree.window import EDGE
from probflux.solvers.solver import HOPELESS, Context, Solution
from probflux.solvers.verification import compare_samples

PARTICLES = 10 * CHUNK  # are carried through every window, for training and for the error
FINISHING_RESERVE = (
    1.5  # times the seconds before training, to carry the particles on and check them after it
)
MOST_DERIVATIVES = 64  # at order k each particle carries d^(k + 1) numbers, and a Jacobian of them all


def solve(problem: InitialValueProblem, context: Context) -> Solution:
    """Evolve the initial law by a fitted flow. Simulation only places the windows, and checks the end."""
    tol, rng, budget = context.tol, context.rng, context.budget
    order, adam = context.options or FlowOptions()
    generator = problem.generator
    chart = Chart.straight(generator.domain)
    if generator.dim ** (order + 1) > MOST_DERIVATIVES:
        raise ModelError(
            f"order {order} carries too many derivatives in {generator.dim} dimensions. Use a lower one"
        )
    budget.stage("simulating")
    began = budget.elapsed
    history = simulate_history(
        generator, problem.draw(PATHS, rng), problem.begin, problem.end, rng, budget.on_time
    )
    windows = [window for window, _ in time_windows(history, chart, rng)]
    flow_maps = [FlowMap.at_rest(window, chart, rng) for window in windows]
    # Two evenly spread sets come first: one to find the error with, and one to be a population.
    x = np.concatenate([problem.law.spread(count, rng) for count in (VALIDATION_PARTICLES, POPULATION)])
    x = np.concatenate([x, problem.law.draw(PARTICLES - len(x), rng)])
    particles = in_chunks(partial(_started, flow_maps[0], problem.law, order), x)
    carried = np.zeros(VALIDATION_PARTICLES)  # the relative error that each window hands to the next
    error, potential, steps = 0.0, 0.0, 0
    reserve = FINISHING_RESERVE * (budget.elapsed - began)
    for k, flow_map in enumerate(flow_maps):
        budget.prefix = f"window {k + 1}/{len(windows)}: "
        window_fit = FlowWindowFit(flow_map, generator, particles, rng)
        with budget.limited(window_time_share(len(windows) - k), reserve):
            if adam is None:
                aim = window_aim(tol, len(windows))
                (network, _), taken = train(window_fit, flow_map.network, aim, rng, budget)
            else:
                network, taken = window_fit.by_adam(adam, rng, budget)
        found = window_fit.window_errors(network, carried)
        flow_maps[k] = replace(flow_map, network=network)
        particles = window_fit.passed_on(network)
        carried = found.carried
        error = max(error, found.errors[found.times >= problem.first].max(initial=0))
        potential += found.potential
        steps += taken
    errors = ErrorBudget(shape=error, start=problem.start_error)
    size = len(flow_maps) * len(network.parameters)
    x = generator.domain.wrap(
        in_chunks(partial(_end_points, flow_maps[-1]), particles[0][:VALIDATION_PARTICLES])
    )
    check = compare_samples(generator, x, history.points[-1], error) if error < HOPELESS else None
    return Solution(FlowEvolution.of(problem.law, flow_maps), errors, size, steps, potential, check)


@compiled
def _started(flow_map: FlowMap, law: InitialLaw, order: int, x: AnyArray) -> State:
    """Return the first states of the particles that begin at the points x."""
    return jax.vmap(lambda point: flow_map.started(law.log_density, np.asarray(-EDGE), point, order))(x)


@compiled
def _end_points(flow_map: FlowMap, w: AnyArray) -> AnyArray:
    """Return the user's variables for places w at the window's end."""
    return jax.vmap(partial(flow_map.point, EDGE))(w)
