"""The spectral method's entry in the table of solvers. The rest of it is imported only when it is used."""

from functools import partial

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.terms.walls import PeriodicWall
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem, SteadyProblem
from probflux.solvers.solver import OPEN_SPACE, Context, Method, Solution, Solver

MOST_VARIABLES = 3  # with four, the nodes that fit in memory resolve too little
TIME_SHARE = 0.9  # of the time left. Paths get more, if the work that is foreseen won't fit in this


def _autonomous(problem: InitialValueProblem) -> str | None:
    """Object to a model that depends on t, since a result holds the coefficients at only one time."""
    return "needs a model that does not depend on t" if problem.generator.time_dependent else None


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.spectral import evolve

    return evolve.solve(problem, context)


def _steady(problem: SteadyProblem, context: Context) -> Solution:
    from probflux.solvers.spectral import steady

    return steady.solve(problem, context)


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.spectral.codecs import CODECS

    return CODECS


_method = partial(
    Method,
    most_variables=MOST_VARIABLES,
    terms=OPEN_SPACE | {PeriodicWall},
    automatic=lambda problem: problem.generator.dim > MOST_GRID_VARIABLES,
    share=TIME_SHARE,
)
SPECTRAL = Solver(
    "spectral",
    "nodes",
    {
        # Where the score method succeeds, it also gets the far tails, which are lost here in the ripple.
        SteadyProblem: _method(_steady, after="score"),
        InitialValueProblem: _method(_evolve, requirement=_autonomous),
    },
    _codecs,
)
