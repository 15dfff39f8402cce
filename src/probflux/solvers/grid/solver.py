"""The grid method's entry in the table of solvers: what it serves, and how its solutions are saved."""

from functools import partial

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.terms.mean_field import PairInteraction
from probflux.model.terms.target import Target
from probflux.numerics.codec import Codec
from probflux.problems import (
    CorrelationProblem,
    ExitProblem,
    InitialValueProblem,
    RelaxationProblem,
    SteadyProblem,
    TransitionProblem,
)
from probflux.solvers.grid import evolve, passage, steady, time_scales, transition
from probflux.solvers.grid.evolution import GridEvolution
from probflux.solvers.solver import WITH_MEANS, WITH_WALLS, Method, Solver

TIME_SHARE = 0.5  # the rest is kept back, since a mesh-free method may succeed where the cells run out
DEEP_FLOOR = 1e-15  # the mass that may lie beyond the range, when a question turns on the tails
GOOD_QUADRATURE = 2e-3  # in one variable, the grid seldom improves on an error that is under this


def _affords_pairs(problem: SteadyProblem) -> str | None:
    """Object to pairs in two variables, whose field has hundreds of unknowns."""
    dear = problem.generator.terms(PairInteraction) and problem.generator.dim > 1
    return f"serves {PairInteraction.name} in only one variable here. Use evolve" if dear else None


GRID = Solver(
    "grid",
    "cells",
    {
        SteadyProblem: Method(
            steady.solve,
            MOST_GRID_VARIABLES,
            WITH_WALLS | WITH_MEANS,
            requirement=_affords_pairs,
            deep=partial(steady.solve, floor=DEEP_FLOOR),
            good_enough=lambda problem: GOOD_QUADRATURE * (problem.generator.dim == 1),
            share=TIME_SHARE,
        ),
        InitialValueProblem: Method(
            evolve.solve, MOST_GRID_VARIABLES, WITH_WALLS | WITH_MEANS, share=TIME_SHARE
        ),
        RelaxationProblem: Method(time_scales.relaxation, MOST_GRID_VARIABLES, WITH_WALLS),
        CorrelationProblem: Method(time_scales.correlation, MOST_GRID_VARIABLES, WITH_WALLS),
        TransitionProblem: Method(transition.solve, MOST_GRID_VARIABLES, WITH_WALLS),
        ExitProblem: Method(passage.solve, MOST_GRID_VARIABLES, WITH_WALLS | {Target}, share=TIME_SHARE),
    },
    lambda: (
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
