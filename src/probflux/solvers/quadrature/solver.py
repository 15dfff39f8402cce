"""The quadrature method's entry in the table of solvers, which says what it serves."""

from probflux.model.terms.walls import ReflectingWall
from probflux.problems import SteadyProblem
from probflux.solvers.quadrature import steady
from probflux.solvers.solver import OPEN_SPACE, Method, Solver

QUADRATURE = Solver(
    "quadrature", "cells", {SteadyProblem: Method(steady.solve, 1, OPEN_SPACE | {ReflectingWall})}
)
