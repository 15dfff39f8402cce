"""The flow method's entry in the table of solvers. The rest of it is imported only when it is used."""

from probflux.model.terms.walls import PeriodicWall
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem
from probflux.solvers.solver import OPEN_SPACE, WITH_MEANS, Context, Method, Solution, Solver

MOST_VARIABLES = 10  # each particle carries derivatives whose number grows as a power of this
TIME_SHARE = 0.7  # the rest is kept for the paths method


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.flow import evolve

    return evolve.solve(problem, context)


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.flow.codecs import CODECS

    return CODECS


# method="auto" tries it only on mean-field models. On others the score method is the more accurate.
_EVOLVE = Method(
    _evolve,
    MOST_VARIABLES,
    OPEN_SPACE | WITH_MEANS | {PeriodicWall},
    automatic=lambda problem: problem.generator.interacts,
    share=TIME_SHARE,
)

FLOW = Solver(
    "flow",
    "parameters",
    {InitialValueProblem: _EVOLVE},
    _codecs,
)
