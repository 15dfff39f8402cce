"""The moments method's line in the table of solvers: what it serves, and how its solutions are saved."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.initial import is_of_gaussians
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem
from probflux.solvers.moments import evolve
from probflux.solvers.moments.evolution import GaussianEvolution
from probflux.solvers.solver import Method, Solver

TIME_SHARE = 0.5  # of the time left. The method is exact only for a linear model, so another often follows


def _gaussian_start(problem: InitialValueProblem) -> str | None:
    return None if is_of_gaussians(problem.law) else "needs a start made of Gaussians, or a point"


MOMENTS = Solver(
    "moments",
    "parameters",
    {
        InitialValueProblem: Method(
            evolve.solve,
            requirement=_gaussian_start,
            automatic=lambda problem: problem.generator.dim > MOST_GRID_VARIABLES,
            share=TIME_SHARE,
        )
    },
    (Codec("gaussian_evolution", GaussianEvolution, "weights", "times", "moments", "rates"),),
)
