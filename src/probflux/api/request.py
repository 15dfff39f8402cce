"""What every public solve does: check the common arguments, run the solvers, and report."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from probflux.api.caution import caution_on
from probflux.api.checkpoint import Checkpoint
from probflux.arguments import axes_of, require_seed
from probflux.errors import ModelError, NotConverged
from probflux.language.parser import plain
from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST
from probflux.problems import DensityProblem, Problem
from probflux.results.base import SolvedResult
from probflux.sde import SDE
from probflux.solvers.choice import SAFE, Answer, choose, solve
from probflux.solvers.report import Report
from probflux.solvers.solver import HOPELESS, Context, Solution, Solver

R = TypeVar("R", bound=SolvedResult)

DEFAULT_TOL = 0.01  # as an L1 error, this puts every probability within 0.005
DEFAULT_SECONDS = 600.0  # leaves a mesh-free method time to converge, and still ends a hopeless solve
MOST_USEFUL_ERROR = HOPELESS / 2  # a larger one is not worth suggesting as `tol`
SUGGESTED_MARGIN = 1.4  # a suggested `tol` over the error: above 1/SAFE, so that a second solve converges
OTHER_WAYS = "Try another seed or method, or take the statistics that you need from simulate"


@dataclass(frozen=True)
class Request:
    """The arguments that all solves share. Making one checks them, and `run` solves a problem with them."""

    sde: SDE
    tol: float
    method: str
    seed: int
    max_seconds: float
    progress: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.sde, SDE):
            raise ModelError("the model must be an SDE: use SDE.parse(text), SDE.from_file(path) or SDE(...)")
        if not (isinstance(self.tol, Real) and 0 < self.tol <= WORST):
            raise ModelError(f"tol must be a positive number, up to 2, not {self.tol!r}")
        if not (isinstance(self.max_seconds, Real) and self.max_seconds > 0):
            raise ModelError(f"max_seconds must be a positive number, not {self.max_seconds!r}")
        require_seed(self.seed)

    def wanted(self, variables: Any) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """Return the names that the user gave as `variables`, and their axes unless they are all of them."""
        if variables is None:
            return self.sde.names, ()
        if isinstance(variables, str):
            variables = variables.split(",")
        if not isinstance(variables, Sequence | np.ndarray):
            raise ModelError(
                f"variables is a list of names, such as {list(self.sde.names[:2])}, not {variables!r:.80}"
            )
        axes = axes_of(
            [plain(name).strip() if isinstance(name, str) else name for name in variables], self.sde.names
        )
        return tuple(self.sde.names[i] for i in axes), tuple(axes) * (len(axes) < self.sde.dim)

    def run(
        self,
        problem: Problem,
        wrap: Callable[[Solution, Report], R],
        checkpoint: Checkpoint[R] | None = None,
        earlier: Any = None,
        options: Any = None,
    ) -> R:
        """Solve a problem, and return the result that `wrap` makes of the solution and its report.

        A result that misses `tol` is raised inside a `NotConverged`. `earlier` and `options` are as in
        `Context`.
        """
        solvers = choose(problem, self.method)

        def result_of(answer: Answer, failure: str) -> R:
            """Wrap an answer as a result, and save that to the checkpoint."""
            report = self._report(type(problem), answer, budget, failure)
            result = wrap(answer.solution, replace(report, caution=caution_on(problem, answer.solution)))
            if checkpoint:
                checkpoint.save(result)
            return result

        def context_for(solver: Solver) -> Context:
            def keep(solution: Callable[[], Solution]) -> None:
                if checkpoint and checkpoint.is_due(budget):
                    result_of(Answer(solver, solution()), "the solve was still running. Resume it")

            return Context(self.tol, np.random.default_rng(self.seed), budget, options, earlier, keep)

        with Budget(self.max_seconds, self.tol, self.progress) as budget:
            answer = solve(problem, solvers, context_for)
            result = result_of(answer, self.failure(problem, answer, budget))
            failure = result.report.failure
            if failure or budget.interrupted:
                raise NotConverged(failure or "the solve was interrupted", result, budget.interrupted)
            return result

    def failure(self, problem: Problem, answer: Answer, budget: Budget) -> str:
        """Return why an answer has not converged and what to try, or an empty string if it has."""
        solver, solution = answer
        if solution.check and not solution.agrees:
            return f"the result disagrees with {solution.check.against}: {solution.check}. {OTHER_WAYS}"
        if solution.error <= SAFE * self.tol:
            return "max_seconds ran out before the result was checked. Allow more time" * solution.unchecked
        missed = f"the estimated error is {solution.error:.2g}, not safely under tol = {self.tol:g}: "
        if budget.interrupted:
            return missed + "the solve was interrupted. Run it again, from its checkpoint if it has one"
        remedy = OTHER_WAYS
        if solution.error < MOST_USEFUL_ERROR:
            remedy = f"Ask for tol = {SUGGESTED_MARGIN * solution.error:.2g}, if that will do"
        if (
            isinstance(problem, DensityProblem)
            and not problem.axes
            and problem.generator.dim > MOST_GRID_VARIABLES
        ):
            remedy += (
                f". If only some variables matter, name them, as in variables={list(self.sde.names[:2])}"
            )
        part = solution.errors.largest
        if budget.ran_out or solution.unchecked:
            late = f"max_seconds = {self.max_seconds:g} ran out. Allow more time"
            return missed + f"{late}. The largest part is called {part}. {remedy}"
        cause = ": mass lies further out, or nearer to a wall, than it can resolve" * (part == "range")
        return missed + f"the {solver.name} method could not lower the part called {part}{cause}. {remedy}"

    def _report(self, kind: type[Problem], answer: Answer, budget: Budget, failure: str) -> Report:
        solver, solution = answer
        return Report(
            method=solver.name,
            calculus=self.sde.calculus,
            converged=not failure,
            error=solution.error,
            tol=float(self.tol),
            error_parts=dict(solution.errors),
            size=int(solution.size),
            unit=solver.methods[kind].unit or solver.unit,
            steps=int(solution.steps),
            seconds=budget.elapsed,
            seed=int(self.seed),
            versions=dict(versions()),
            potential=solution.potential,
            check=solution.check,
            failure=failure,
        )


@cache
def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0], **{name: version(name) for name in ("probflux", "jax")}}
