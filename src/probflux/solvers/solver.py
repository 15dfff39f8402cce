"""The interface of a solver.

A `Solver` has a `Method` for each kind of problem that it answers. A method is given the problem and a
`Context`, and returns a `Solution`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probflux.errors import NotConverged
from probflux.language.equations import MOST_VARIABLES
from probflux.model.terms.diffusion import Diffusion
from probflux.model.terms.drift import Drift
from probflux.model.terms.events import Jump, Killing, Reset
from probflux.model.terms.mean_field import Interaction, PairInteraction
from probflux.model.terms.term import Term
from probflux.model.terms.walls import AbsorbingWall, PeriodicWall, ReflectingWall, ResettingWall, StickyWall
from probflux.numerics.arrays import Array
from probflux.numerics.budget import Budget
from probflux.numerics.codec import Codec
from probflux.numerics.deadline import OutOfTime
from probflux.numerics.error_budget import ErrorBudget
from probflux.problems import Problem
from probflux.solvers.report import Balance, Check

HOPELESS = 0.5  # an error at which an independent check has nothing to add
PATHS_REACH = 0.002  # about the least error of a density from paths, for each of its variables
# The usual sets of terms for a `Method` to serve.
OPEN_SPACE = frozenset[type[Term]]({Drift, Diffusion})
WITH_WALLS = OPEN_SPACE | {ReflectingWall, StickyWall, AbsorbingWall, PeriodicWall}
WITH_EVENTS = frozenset[type[Term]]({Jump, Killing, Reset, ResettingWall})
WITH_MEANS = frozenset[type[Term]]({Interaction, PairInteraction})


@dataclass(frozen=True)
class Solution:
    """A solver's answer, with its estimated error and what else the `Report` needs.

    `value` is a `Distribution`, a `TransientSolution` or an `ExitSolution`, by the kind of problem.
    """

    value: Any
    errors: ErrorBudget
    size: int  # in the solver's `unit`
    steps: int  # of the optimiser, in time, or of refinement
    potential: float | None = None  # the flow method's self-consistency potential
    check: Check | Balance | None = None
    unchecked: bool = False  # time ran out before the check
    axes: tuple[int, ...] = ()  # the variables of `value`, if it has only those that the problem asked for
    mass: float = 1.0  # of a steady state: the share of the paths that is not waiting after an event
    wall_rates: Array | None = None  # at which a steady state's events at walls fire

    @property
    def error(self) -> float:
        return self.errors.total

    @property
    def agrees(self) -> bool:
        """Whether its check has found nothing against it."""
        return self.check is None or self.check.passed

    def with_errors(self, **parts: float) -> "Solution":
        """Return the solution with these parts of its error set."""
        return replace(self, errors=self.errors.replacing(**parts))

    def checked(self, check: Callable[[], Check | Balance | None], budget: Budget) -> "Solution":
        """Return the solution with its independent check, unless it is too poor to be worth one."""
        budget.stage("checking")
        try:
            return replace(self, check=check() if self.error < HOPELESS else None)
        except OutOfTime:
            return replace(self, unchecked=True)


@dataclass(frozen=True)
class Context:
    """All that a solver is given besides its problem: the accuracy wanted, random numbers and the time."""

    tol: float
    rng: np.random.Generator
    budget: Budget
    options: Any = None  # the call's `PaperRecipe` or `FlowOptions`, which other solvers ignore
    earlier: Any = None  # the `value` of an earlier solution, which may serve as a first guess
    # Saves a checkpoint if one is due. It is given a function, since making the solution takes time.
    keep: Callable[[Callable[[], Solution]], None] = lambda _: None
    impatient: bool = False  # whether another solver is waiting, so that this one may raise `GaveWay`


class GaveWay(Exception):
    """A solver found that another is likely to do better. It gets a second turn if none of the rest does."""


class NotApplicable(NotConverged):
    """A solver found, once it had begun, that the model is not of its kind. Another may serve it."""


@dataclass(frozen=True)
class Method:
    """How a solver answers one kind of problem, and which problems of that kind it serves."""

    solve: Callable[[Any, Context], Solution]
    most_variables: int = MOST_VARIABLES
    terms: frozenset[type[Term]] = OPEN_SPACE  # a generator with any other kind of term is refused
    requirement: Callable[[Any], str | None] = lambda _: None  # says what else a problem lacks, if anything
    unit: str | None = None  # in place of the solver's
    deep: Callable[[Any, Context], Solution] | None = None  # solves again, with more care for the tails
    # The rest matter only for method="auto".
    automatic: Callable[[Any], bool] = lambda _: True  # whether it may try this on a problem
    good_enough: Callable[[Any], float] = lambda _: 0.0  # an earlier error under which this is skipped
    share: float = 1.0  # of the time left, if another solver may follow
    after: str = ""  # the name of a solver that comes later in the table, but is tried before this

    def objection(self, problem: Problem) -> str | None:
        """Return why this does not serve a problem, in words that follow the solver's name, or None."""
        generator = problem.generator
        if generator.dim > self.most_variables:
            unit = "variable" + "s" * (self.most_variables > 1)
            return f"takes up to {self.most_variables} {unit}, not {generator.dim}"
        for term in generator.terms(Term):
            if type(term) not in self.terms:
                return f"does not serve {term.name}"
        return self.requirement(problem)


@dataclass(frozen=True)
class Solver:
    """A numerical method, with a `Method` for each kind of problem. Users pass its `name` as `method`."""

    name: str
    unit: str  # in which the size of its solutions is counted
    methods: Mapping[type[Problem], Method]
    codecs: Callable[[], tuple[Codec, ...]] = tuple  # for the classes of its own that its solutions hold
