"""What every solve is asked, how a method is chosen, and how it answers."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from probflux.errors import ModelError, NotConverged, unknown
from probflux.fitting.budget import Budget
from probflux.model.equations import MOST_VARIABLES
from probflux.model.sde import SDE
from probflux.results.report import Check, Report

HOPELESS = 0.5  # an error at which a check against simulation has nothing to add
SAFE = 0.8  # the share of `tol` under which the estimate must lie, since it can be a little low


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
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise ModelError(f"the seed must be a whole number from 0 up, not {self.seed!r}")

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def require_method(self, methods: Collection[str]) -> None:
        if self.method not in ("auto", *methods):
            raise ModelError(unknown("method", self.method, ["auto", *methods]))

    def solve(self, methods: Mapping[str, Method], budget: Budget) -> Outcome:
        """Run the method asked for. "auto" tries those that serve, in order, until one is good enough."""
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
                with budget.limited(1 if method is able[-1] else method.share):
                    found = method.solve()
                best = min(
                    best or found,
                    found,
                    key=lambda outcome: (outcome.error >= HOPELESS, not outcome.agrees, outcome.error),
                )
            except (NotConverged, ModelError) as miss:
                if isinstance(miss, ModelError) and method is able[0]:
                    raise
                misses.append(miss)
            if not budget.on_time():
                break
        if best is None:
            raise misses[0]
        return best

    def report(self, outcome: Outcome, budget: Budget, finished: bool = True) -> Report:
        return Report(
            method=outcome.method,
            calculus=self.sde.calculus,
            converged=bool(finished and outcome.agrees and outcome.error <= SAFE * self.tol),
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
        )

    def deliver(self, result: Any, budget: Budget) -> Any:
        if (report := result.report).converged:
            return result
        cause = "the solve could get no closer"
        if budget.ran_out:
            cause = (
                "the solve was interrupted"
                if budget.interrupted
                else f"max_seconds = {self.max_seconds:g} ran out"
            )
        message = f"the estimated error is {report.error:.2g}, not safely under tol = {self.tol:g}: {cause}"
        if report.check and not report.check.passed:
            message = f"the result disagrees with simulation: {report.check}"
        raise NotConverged(message, result, budget.interrupted)
