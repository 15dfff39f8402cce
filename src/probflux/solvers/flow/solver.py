"""The flow method's entry in the table of solvers. The rest of it is imported only when it is used."""

from probflux.model.terms.walls import PeriodicWall
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem
from probflux.solvers.solver import OPEN_SPACE, Context, Method, Solution, Solver

MOST_VARIABLES = 10  # each particle carries derivatives whose number grows as a power of this


def _evolve(problem: InitialValueProblem, context: Context) -> Solution:
    from probflux.solvers.flow import evolve

    return evolve.solve(problem, context)


def _codecs() -> tuple[Codec, ...]:
    from probflux.solvers.flow.codecs import CODECS

    return CODECS


# method="auto" never tries it, since it is less accurate than the score method and slow to evaluate.
_EVOLVE = Method(_evolve, MOST_VARIABLES, OPEN_SPACE | {PeriodicWall}, automatic=lambda _: False)

FLOW = Solver(
    "flow",
    "parameters",
    {InitialValueProblem: _EVOLVE},
    _codecs,
)
