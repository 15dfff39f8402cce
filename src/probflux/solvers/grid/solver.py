"""The grid method's line in the table of solvers: what it serves, and how its solutions are saved."""

from probflux.model.checks import MOST_AXES
from probflux.model.terms.target import Target
from probflux.numerics.codec import Codec
from probflux.problems import ExitProblem, InitialValueProblem, SteadyProblem
from probflux.solvers.grid import evolve, passage, steady
from probflux.solvers.grid.evolution import GridEvolution
from probflux.solvers.solver import WITH_WALLS, Method, Solver

SHARE = 0.5  # of the time, since a mesh-free method may succeed where the cells run out
FINEST = 2e-3  # the grid seldom improves on quadrature's error in one variable, once that is under this

GRID = Solver(
    "grid",
    "cells",
    {
        SteadyProblem: Method(
            steady.solve,
            MOST_AXES,
            WITH_WALLS,
            finest=lambda problem: FINEST * (problem.generator.dim == 1),
            share=SHARE,
        ),
        InitialValueProblem: Method(evolve.solve, MOST_AXES, WITH_WALLS, share=SHARE),
        ExitProblem: Method(passage.solve, MOST_AXES, WITH_WALLS | {Target}, share=SHARE),
    },
    (
        Codec(
            "grid_evolution",
            GridEvolution,
            "domain",
            "times",
            "masses",
            "values",
            "log_peaks",
            "faces",
            "meshes",
            "coarse",
        ),
    ),
)
