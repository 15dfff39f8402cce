"""A last look at a model with reactions or events, at the points where a solve found its paths to lie."""

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.distributions.transient import TransientSolution
from probflux.model.events import require_sound
from probflux.model.species import caution_on_counts
from probflux.model.terms.events import Event
from probflux.problems import ExitProblem, InitialValueProblem, Problem
from probflux.simulation.burn_in import burn_in
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, Ensemble
from probflux.solvers.solver import Solution

STRIDES = 40  # in which paths spread from their start, if the solution has no points of all the variables
ROUGH_TOL = 0.1


def caution_on(problem: Problem, solution: Solution) -> str:
    """Return what the report should say of the model itself. Refuse events or rates that make no sense."""
    generator, value, rng, t = problem.generator, solution.value, np.random.default_rng(0), 0.0
    reacts = bool(generator.equations and generator.equations.rates) and not generator.interacts
    if not (reacts or generator.terms(Event)):
        return ""
    if isinstance(value, TransientSolution) and not solution.axes:
        value = value.at(t := value.end, ROUGH_TOL, rng).distribution
    if isinstance(value, Distribution) and not solution.axes:
        x = value.draw(4 * PATHS, rng)
    elif isinstance(problem, ExitProblem | InitialValueProblem):
        start = generator.domain.fold(problem.law.draw(PATHS, rng))
        x = (
            Ensemble.at(start, FIRST_SCALE, COURANT)
            .advance(generator, rng, STRIDES, getattr(problem, "end", np.inf))
            .x
        )
    else:
        x = burn_in(generator, rng, lambda: False, thorough=False)[0].x
    require_sound(generator, x, t)
    return caution_on_counts(generator, x) if reacts else ""
