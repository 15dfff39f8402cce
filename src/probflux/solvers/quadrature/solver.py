"""The quadrature method's entry in the table of solvers, which says what it serves."""

from probflux.model.terms.target import Target
from probflux.model.terms.walls import AbsorbingWall, ReflectingWall
from probflux.problems import ExitProblem, SteadyProblem
from probflux.solvers.quadrature import passage, steady
from probflux.solvers.solver import OPEN_SPACE, Method, Solver

LINE = OPEN_SPACE | {ReflectingWall}


def _autonomous(problem: ExitProblem) -> str | None:
    if problem.generator.time_dependent:
        return "needs a model that does not depend on t"
    return None if problem.can_be_simulated else 'needs until as text, such as "x > 1"'


QUADRATURE = Solver(
    "quadrature",
    "cells",
    {
        SteadyProblem: Method(steady.solve, 1, LINE),
        ExitProblem: Method(passage.solve, 1, LINE | {AbsorbingWall, Target}, _autonomous, unit="modes"),
    },
)
