"""A steady state by the paths method: let paths mix, and fit a density to them and to the equation."""

from dataclasses import replace

import numpy as np

from probflux.distributions.light_wells import with_light_wells
from probflux.model.checks import require_precision, require_smooth
from probflux.model.clocks import with_clocks
from probflux.model.tails import require_normalisable
from probflux.model.terms.events import DelayedReset, Reset
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import SteadyProblem
from probflux.simulation.burn_in import burn_in
from probflux.simulation.counting import wall_rates
from probflux.simulation.wells import among_heavy_wells
from probflux.solvers.paths.density import PathsDensity
from probflux.solvers.paths.network import AutoregressiveNetwork
from probflux.solvers.paths.rounds import AIM, fit, room_left
from probflux.solvers.paths.steady_source import SteadySource
from probflux.solvers.paths.validation import L1_PER_CHI
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_steady

MIXING_SHARE = 0.6  # of the time left, within which paths must forget their start or wells be weighed
COUNTING_SHARE = 0.3  # and within which the firings of events at walls are counted
RATES_SHARE = 0.5  # of the aim, for the rates of those


def solve(problem: SteadyProblem, context: Context) -> Solution:
    """Return the steady density of the problem's `axes`, with its error."""
    generator, aim, rng, budget = problem.generator, AIM * context.tol, context.rng, context.budget
    axes = list(problem.axes or range(generator.dim))
    budget.stage("simulating")
    stated, generator = generator, with_clocks(generator)
    ensemble, home, found = burn_in(generator, rng, budget.on_time)
    require_normalisable(generator, home.centre[0], home.scale[0])
    ensemble, wells, light = among_heavy_wells(generator, ensemble, found.points, home.scale, rng)
    require_precision(stated, ensemble.x[:, : stated.dim])
    require_smooth(stated, ensemble.x[:, : stated.dim], wells=wells[:, : stated.dim])
    with budget.limited(MIXING_SHARE):
        source = SteadySource(generator, axes, ensemble, wells, aim, rng, budget, context.impatient)

    weighing = {"wells": source.wells_error} if source.wells_error else {}
    mass, rates = 1.0, None
    if stated.terms(Reset):
        with budget.limited(COUNTING_SHARE):
            rates, weighing["rates"] = wall_rates(stated, source.swarm, RATES_SHARE * aim, rng, budget)
        mass = 1 - rates @ [own.delay if isinstance(own, DelayedReset) else 0 for own in stated.terms(Reset)]

    def finish(network: AutoregressiveNetwork, errors: ErrorBudget, steps: int) -> Solution:
        density, errors = PathsDensity.of(source.chart, source.frame, network, 0.0), errors.plus(**weighing)
        if errors.total > aim and light is None:
            bias = np.hypot(errors["steps"], source.wells_error) / L1_PER_CHI
            density = replace(density, points=source.sample(rng), bias=np.asarray(bias))
        whole, more = with_light_wells(density, light and light.marginal(axes))
        return Solution(
            whole, errors.plus(**more), network.size, steps, axes=problem.axes, mass=mass, wall_rates=rates
        )

    solution = fit(source, room_left(aim, ErrorBudget(**weighing).total), context, finish)
    if problem.axes or generator is not stated:  # paths can't be started from a marginal
        return solution
    return solution.checked(
        lambda: check_steady(generator, solution.value, solution.error, rng, ensemble), budget
    )
