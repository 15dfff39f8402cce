"""The paths method's entry in the table of solvers: the problems that it serves, and its saved records."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.terms.target import Target
from probflux.numerics.codec import Codec
from probflux.problems import DensityProblem, ExitProblem, InitialValueProblem, SteadyProblem
from probflux.solvers.paths import evolve, passage, steady
from probflux.solvers.paths.coordinates import MovingFrame
from probflux.solvers.paths.density import AutoregressiveFit, PathsDensity, PathsEvolution
from probflux.solvers.paths.network import AutoregressiveNetwork, Conditionals
from probflux.solvers.solver import PATHS_REACH, WITH_WALLS, Method, Solver

# If another method has come within these errors, sampling noise leaves little hope of doing better.
FINEST_EXIT = 2e-3
FINEST_AFTER_GRID = 0.04  # a grid that is this good has met features that paths would step over


def _finest_density(problem: DensityProblem) -> float:
    dim = problem.generator.dim
    return PATHS_REACH * (len(problem.axes) or dim) if dim > MOST_GRID_VARIABLES else FINEST_AFTER_GRID


def _has_distances(problem: ExitProblem) -> str | None:
    """Object to an `until` that is a function, since a path's step needs its distance from the exit."""
    return None if problem.can_be_simulated else 'needs until as text, such as "x^2 + y^2 > 1"'


PATHS = Solver(
    "paths",
    "parameters",
    {
        SteadyProblem: Method(steady.solve, terms=WITH_WALLS, good_enough=_finest_density),
        InitialValueProblem: Method(evolve.solve, terms=WITH_WALLS, good_enough=_finest_density),
        ExitProblem: Method(
            passage.solve,
            terms=WITH_WALLS | {Target},
            requirement=_has_distances,
            good_enough=lambda _: FINEST_EXIT,
            unit="paths",
        ),
    },
    (
        Codec("paths_density", PathsDensity, "fit", "proposal", "points", "bias"),
        Codec("paths_evolution", PathsEvolution, "chart", "frame", "network", "times", "masses"),
        Codec("autoregressive_fit", AutoregressiveFit, "chart", "frame", "network", "clock"),
        Codec("autoregressive_network", AutoregressiveNetwork, "groups", "knots"),
        Codec("conditionals", Conditionals, "axes", "visible", "layers", range="kind"),
        Codec("moving_frame", MovingFrame, "times", "coefficients"),
    ),
)
