"""The paths method's line in the table of solvers: what it serves, and how its solutions are saved."""

from probflux.model.terms.target import Target
from probflux.problems import ExitProblem, SteadyProblem
from probflux.solvers.paths import passage, steady
from probflux.solvers.solver import WITH_WALLS, Method, Solver

MOST_STEADY = 4  # variables, above which a mixture would need too many Gaussians
FINEST_STEADY, FINEST_EXIT = 0.04, 2e-3  # the errors under which sampling noise leaves little hope


def _has_distances(problem: ExitProblem) -> str | None:
    return None if problem.can_be_simulated else 'needs until as text, such as "x^2 + y^2 > 1"'


PATHS = Solver(
    "paths",
    "paths",
    {
        SteadyProblem: Method(steady.solve, MOST_STEADY, finest=lambda _: FINEST_STEADY),
        ExitProblem: Method(
            passage.solve,
            terms=WITH_WALLS | {Target},
            requirement=_has_distances,
            finest=lambda _: FINEST_EXIT,
        ),
    },
)
