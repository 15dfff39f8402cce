"""The paths method's entry in the table of solvers, which says what it serves."""

from probflux.model.terms.target import Target
from probflux.problems import ExitProblem, SteadyProblem
from probflux.solvers.paths import passage, steady
from probflux.solvers.solver import WITH_WALLS, Method, Solver

MOST_STEADY_VARIABLES = 4  # with more, a mixture would need too many Gaussians
# If another method has come within these errors, sampling noise leaves little hope of doing better.
FINEST_STEADY = 0.04
FINEST_EXIT = 2e-3


def _has_distances(problem: ExitProblem) -> str | None:
    """Object to an `until` that is a function, since a path's step needs its distance from the exit."""
    return None if problem.can_be_simulated else 'needs until as text, such as "x^2 + y^2 > 1"'


PATHS = Solver(
    "paths",
    "paths",
    {
        SteadyProblem: Method(steady.solve, MOST_STEADY_VARIABLES, good_enough=lambda _: FINEST_STEADY),
        ExitProblem: Method(
            passage.solve,
            terms=WITH_WALLS | {Target},
            requirement=_has_distances,
            good_enough=lambda _: FINEST_EXIT,
        ),
    },
)
