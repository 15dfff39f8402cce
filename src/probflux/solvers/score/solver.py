"""The score method's entry in the table of solvers. The rest of it is imported only when it is used."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem, SteadyProblem
from probflux.solvers.score.options import MANY
from probflux.solvers.solver import WITH_WALLS, Context, Method, Solution, Solver

FINEST = 2e-3  # the error under which a network seldom improves on a grid


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.score import evolve

    return evolve.solve(problem, context)


def _steady(problem: SteadyProblem, context: Context) -> Solution:
    from probflux.solvers.score import steady

    return steady.solve(problem, context)


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.score.codecs import CODECS

    return CODECS


SCORE = Solver(
    "score",
    "parameters",
    {
        SteadyProblem: Method(_steady, terms=WITH_WALLS, good_enough=lambda _: FINEST),
        InitialValueProblem: Method(
            _evolve,
            MANY - 1,
            WITH_WALLS,
            good_enough=lambda problem: FINEST * (problem.generator.dim <= MOST_GRID_VARIABLES),
        ),
    },
    _codecs,
)
