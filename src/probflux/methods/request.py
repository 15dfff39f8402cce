"""What every solve is asked, how a method is chosen, and how it answers."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from probflux.deadline import OutOfTime
from probflux.errors import ModelError, NotConverged, require_seed, unknown
from probflux.fitting.budget import Budget
from probflux.model.equations import MOST_VARIABLES
from probflux.model.sde import SDE
from probflux.results.report import BELIEVABLE, Check, Report

HOPELESS = 0.5  # an error at which a check against simulation has nothing to add
SAFE = 0.8  # the share of `tol` under which the estimate must lie, since it can be a little low
OTHER_WAYS = "Try another seed or method, or take the statistics that you need from simulate"


@dataclass(frozen=True)
class Outcome:
    """What a method found."""

    method: str
    solution: Any
    error_parts: dict[str, float]  # independent, so that they add in squares
    size: int  # parameters, cells or paths
    steps: int
    potential: float | None = None
    check: Check | None = None
    unchecked: bool = False  # time ran out before the check

    def checked(self, check: Callable[[], Check | None], budget: Budget) -> "Outcome":
        """Add a check against simulation, unless the result is too poor for one to say anything."""
        budget.stage("checking against simulation")
        try:
            return replace(self, check=check() if self.error < HOPELESS else None)
        except OutOfTime:
            return replace(self, unchecked=True)

    @property
    def parts(self) -> dict[str, float]:
        """A part that is not finite counts as the worst, 2."""
        return {name: float(np.fmin(size, 2.0)) for name, size in self.error_parts.items()}

    @property
    def error(self) -> float:
        return min(float(np.linalg.norm(list(self.parts.values()))), 2.0)

    @property
    def agrees(self) -> bool:
        return self.check is None or self.check.passed


class Declined(NotConverged):
    """A method found that the model is not of its kind. Another one's complaint says more."""


class Method(NamedTuple):
    solve: Callable[[], Outcome]
    most_variables: int = MOST_VARIABLES
    automatic: bool = True  # whether "auto" may try it on this model
    finest: float = 0.0  # an earlier method's error under which this one is not worth trying
    share: float = 1.0  # of the time left, if another method may follow


@dataclass(frozen=True)
class Request:
    sde: SDE
    tol: float
    method: str
    seed: int
    max_seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.sde, SDE):
            raise ModelError("the model must be an SDE: use SDE.parse(text), SDE.from_file(path) or SDE(...)")
        if not (isinstance(self.tol, Real) and 0 < self.tol <= 2):
            raise ModelError(f"tol must be a positive number, up to 2, not {self.tol!r}")
        if not (isinstance(self.max_seconds, Real) and self.max_seconds > 0):
            raise ModelError(f"max_seconds must be a positive number, not {self.max_seconds!r}")
        require_seed(self.seed)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def require_method(self, methods: Collection[str]) -> None:
        if not isinstance(self.method, str) or self.method not in ("auto", *methods):
            raise ModelError(unknown("method", self.method, ["auto", *methods]))

    def solve(
        self, methods: Mapping[str, Method], budget: Budget, distance: Callable[[Any, Any], float]
    ) -> Outcome:
        """Run the method asked for. "auto" tries those that serve, in order, until one is good enough.

        `distance` measures how far apart two methods' solutions are, in the sense of `tol`.
        """
        self.require_method(methods)
        asked = [
            m for name, m in methods.items() if self.method == name or (self.method == "auto" and m.automatic)
        ]
        if not (able := [method for method in asked if self.sde.dim <= method.most_variables]):
            raise ModelError(
                f"this takes up to {max(method.most_variables for method in asked)} variables, not "
                f"{self.sde.dim}, with method={self.method!r}"
            )
        best, misses = None, list[Exception]()
        for method in able:
            if best and best.agrees and best.error <= max(SAFE * self.tol, method.finest):
                continue
            try:
                with budget.enforced(), budget.limited(1 if method is able[-1] else method.share):
                    found = method.solve()
                    best = _better(best, found, distance) if best else found
            except (NotConverged, ModelError) as miss:
                if isinstance(miss, ModelError) and not best and all(isinstance(m, Declined) for m in misses):
                    raise
                misses.append(miss)
            if not budget.on_time() and (best or not isinstance(misses[-1], Declined)):
                break
        if best is None:
            raise min(misses, key=lambda miss: isinstance(miss, Declined))
        return best

    def report(self, outcome: Outcome, budget: Budget, finished: bool = True) -> Report:
        failure = self._failure(outcome, budget) if finished else "the solve was still running. Resume it"
        return Report(
            method=outcome.method,
            calculus=self.sde.calculus,
            converged=not failure,
            error=outcome.error,
            tol=float(self.tol),
            error_parts=outcome.parts,
            size=int(outcome.size),
            steps=int(outcome.steps),
            seconds=budget.elapsed,
            seed=int(self.seed),
            versions={"python": sys.version.split()[0]}
            | {name: version(name) for name in ("probflux", "jax")},
            potential=outcome.potential,
            check=outcome.check,
            failure=failure,
        )

    def deliver(self, result: Any, budget: Budget) -> Any:
        if result.report.converged and not budget.interrupted:
            return result
        raise NotConverged(result.report.failure or "the solve was interrupted", result, budget.interrupted)

    def _failure(self, outcome: Outcome, budget: Budget) -> str:
        """Say what keeps an outcome from being called converged, and what to try. Empty if nothing does."""
        if not outcome.agrees:
            return f"the result disagrees with simulation: {outcome.check}. {OTHER_WAYS}"
        if outcome.error <= SAFE * self.tol:
            return "max_seconds ran out before the result was checked. Allow more time" * outcome.unchecked
        missed = f"the estimated error is {outcome.error:.2g}, not safely under tol = {self.tol:g}: "
        if budget.interrupted:
            return missed + "the solve was interrupted. Run it again, from its checkpoint if it has one"
        remedy = (
            f"Ask for tol = {1.4 * outcome.error:.2g}, if that will do"
            if outcome.error < HOPELESS / 2
            else OTHER_WAYS
        )
        if budget.ran_out or outcome.unchecked:
            return missed + f"max_seconds = {self.max_seconds:g} ran out. Allow more time. {remedy}"
        part = max(outcome.parts, key=lambda name: outcome.parts[name])
        cause = ": mass lies further out, or nearer to a wall, than it can resolve" * (part == "range")
        return missed + f"the {outcome.method} method could not lower the part called {part}{cause}. {remedy}"


def _better(one: Outcome, other: Outcome, distance: Callable[[Any, Any], float]) -> Outcome:
    """Choose between two methods' outcomes. If both look sound but they differ, that counts as error."""
    best, rest = sorted((one, other), key=lambda own: (own.error >= HOPELESS, not own.agrees, own.error))
    if rest.agrees and rest.error < BELIEVABLE:
        gap = distance(best.solution, rest.solution)
        if gap > 2 * (best.error + rest.error):
            return replace(best, error_parts=best.error_parts | {"methods": gap})
    return best
