"""The quadrature method's line in the table of solvers: what it serves, and how its solutions are saved."""

from probflux.model.terms.walls import ReflectingWall
from probflux.problems import SteadyProblem
from probflux.solvers.quadrature import steady
from probflux.solvers.solver import OPEN_SPACE, Method, Solver

QUADRATURE = Solver(
    "quadrature", "cells", {SteadyProblem: Method(steady.solve, 1, OPEN_SPACE | {ReflectingWall})}
)
