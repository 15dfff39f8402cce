"""The spectral method's entry in the table of solvers. The rest of it is imported only when it is used."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.terms.walls import PeriodicWall
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem
from probflux.solvers.solver import OPEN_SPACE, Context, Method, Solution, Solver

MOST_VARIABLES = 3  # with four, the nodes that fit in memory resolve too little
TIME_SHARE = 0.3  # of the time left. If the density proves too fine, paths need the rest


def _autonomous(problem: InitialValueProblem) -> str | None:
    """Object to a model that depends on t, since a result holds the coefficients at only one time."""
    return "needs a model that does not depend on t" if problem.generator.time_dependent else None


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.spectral import evolve

    return evolve.solve(problem, context)


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.spectral.codecs import CODECS

    return CODECS


SPECTRAL = Solver(
    "spectral",
    "nodes",
    {
        InitialValueProblem: Method(
            _evolve,
            MOST_VARIABLES,
            OPEN_SPACE | {PeriodicWall},
            _autonomous,
            automatic=lambda problem: problem.generator.dim > MOST_GRID_VARIABLES,
            share=TIME_SHARE,
        )
    },
    _codecs,
)
