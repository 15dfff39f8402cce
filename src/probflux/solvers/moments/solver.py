"""The moments method's entry in the table of solvers. The rest of it is imported only when it is used."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.initial import is_of_gaussians
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem
from probflux.solvers.solver import Context, Method, Solution, Solver

TIME_SHARE = 0.5  # of the time left. The method is exact only for a linear model, so another often follows


def _gaussian_start(problem: InitialValueProblem) -> str | None:
    return None if is_of_gaussians(problem.law) else "needs a start made of Gaussians, or a point"


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.moments import evolve

    return evolve.solve(problem, context)


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.moments.codecs import CODECS

    return CODECS


MOMENTS = Solver(
    "moments",
    "parameters",
    {
        InitialValueProblem: Method(
            _evolve,
            requirement=_gaussian_start,
            automatic=lambda problem: problem.generator.dim > MOST_GRID_VARIABLES,
            share=TIME_SHARE,
        )
    },
    _codecs,
)
