"""The grid method's entry in the table of solvers: what it serves, and how its solutions are saved."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.draws import ONE_DRAW, has_simple_draws
from probflux.model.terms.events import DelayedReset, Event
from probflux.model.terms.mean_field import PairInteraction
from probflux.model.terms.target import Target
from probflux.model.terms.term import Term
from probflux.numerics.codec import Codec
from probflux.problems import (
    CorrelationProblem,
    ExitProblem,
    InitialValueProblem,
    Problem,
    RelaxationProblem,
    SteadyProblem,
    TransitionProblem,
)
from probflux.solvers.grid import evolve, passage, steady, time_scales, transition
from probflux.solvers.grid.evolution import GridEvolution
from probflux.solvers.solver import WITH_EVENTS, WITH_MEANS, WITH_WALLS, Method, Solution, Solver

TIME_SHARE = 0.5  # the rest is kept back, since a mesh-free method may succeed where the cells run out
DEEP_FLOOR = 1e-15  # the mass that may lie beyond the range, when a question turns on the tails
GOOD_QUADRATURE = 2e-3  # in one variable, the grid seldom improves on an error that is under this


def _affords_pairs(problem: SteadyProblem) -> str | None:
    """Object to pairs in two variables, whose field has hundreds of unknowns."""
    dear = problem.generator.terms(PairInteraction) and problem.generator.dim > 1
    return f"serves {PairInteraction.name} in only one variable here. Use evolve" if dear else None


def _draws_simply(problem: Problem) -> str | None:
    simple = all(map(has_simple_draws, problem.generator.terms(Event)))
    return None if simple else ONE_DRAW


def _method(solve: Callable[..., Solution], more: Collection[type[Term]] = (), **options: Any) -> Method:
    options = {"requirement": _draws_simply} | options
    return Method(solve, MOST_GRID_VARIABLES, WITH_WALLS | WITH_EVENTS | set(more), **options)


GRID = Solver(
    "grid",
    "cells",
    {
        SteadyProblem: _method(
            steady.solve,
            WITH_MEANS | {DelayedReset},
            requirement=lambda problem: _affords_pairs(problem) or _draws_simply(problem),
            deep=partial(steady.solve, floor=DEEP_FLOOR),
            good_enough=lambda problem: GOOD_QUADRATURE * (problem.generator.dim == 1),
            share=TIME_SHARE,
        ),
        InitialValueProblem: _method(evolve.solve, WITH_MEANS | {DelayedReset}, share=TIME_SHARE),
        RelaxationProblem: _method(time_scales.relaxation),
        CorrelationProblem: _method(time_scales.correlation),
        TransitionProblem: Method(transition.solve, MOST_GRID_VARIABLES, WITH_WALLS),
        ExitProblem: _method(passage.solve, {Target}, share=TIME_SHARE),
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
            "wall_rates",
        ),
    ),
)
