"""The paths method's entry in the table of solvers. The rest of it is imported only when it is used."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.terms.events import DelayedReset
from probflux.model.terms.mean_field import Interaction
from probflux.model.terms.target import Target
from probflux.numerics.codec import Codec
from probflux.problems import (
    CorrelationProblem,
    DensityProblem,
    ExitProblem,
    InitialValueProblem,
    Problem,
    RelaxationProblem,
    SteadyProblem,
    TransitionProblem,
)
from probflux.solvers.solver import PATHS_REACH, WITH_EVENTS, WITH_WALLS, Context, Method, Solution, Solver

# If another method has come within these errors, sampling noise leaves little hope of doing better.
FINEST_EXIT = 2e-3
FINEST_AFTER_GRID = 0.04  # a grid that is this good has met features that paths would step over


def _finest_density(problem: DensityProblem) -> float:
    dim = problem.generator.dim
    return PATHS_REACH * (len(problem.axes) or dim) if dim > MOST_GRID_VARIABLES else FINEST_AFTER_GRID


def _has_distances(problem: ExitProblem) -> str | None:
    """Object to an `until` that is a function, since a path's step needs its distance from the exit."""
    return None if problem.can_be_simulated else 'needs until as text, such as "x^2 + y^2 > 1"'


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.paths import evolve

    return evolve.solve(problem, context)


def _passage(problem: ExitProblem, context: Context) -> Solution:
    from probflux.solvers.paths import passage

    return passage.solve(problem, context)


def _steady(problem: SteadyProblem, context: Context) -> Solution:
    from probflux.solvers.paths import steady

    return steady.solve(problem, context)


def _relaxation(problem: RelaxationProblem, context: Context) -> Solution:
    from probflux.solvers.paths import relaxation

    return relaxation.solve(problem, context)


def _correlation(problem: CorrelationProblem, context: Context) -> Solution:
    from probflux.solvers.paths import correlation

    return correlation.solve(problem, context)


def _transition(problem: TransitionProblem, context: Context) -> Solution:
    from probflux.solvers.paths import transition

    return transition.solve(problem, context)


def _is_beyond_the_grid(problem: Problem) -> bool:
    return problem.generator.dim > MOST_GRID_VARIABLES


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.paths.codecs import CODECS

    return CODECS


PATHS = Solver(
    "paths",
    "parameters",
    {
        SteadyProblem: Method(
            _steady, terms=WITH_WALLS | WITH_EVENTS | {DelayedReset}, good_enough=_finest_density
        ),
        InitialValueProblem: Method(
            _evolve, terms=WITH_WALLS | WITH_EVENTS | {Interaction}, good_enough=_finest_density
        ),
        ExitProblem: Method(
            _passage,
            terms=WITH_WALLS | WITH_EVENTS | {Target},
            requirement=_has_distances,
            good_enough=lambda _: FINEST_EXIT,
            unit="paths",
        ),
        RelaxationProblem: Method(
            _relaxation, terms=WITH_WALLS, automatic=_is_beyond_the_grid, unit="points"
        ),
        CorrelationProblem: Method(
            _correlation, terms=WITH_WALLS, automatic=_is_beyond_the_grid, unit="points"
        ),
        TransitionProblem: Method(
            _transition,
            terms=WITH_WALLS,
            requirement=lambda problem: (
                None if problem.terms else 'needs both regions as text, such as "x < -1"'
            ),
            automatic=_is_beyond_the_grid,
            unit="paths",
        ),
    },
    _codecs,
)
