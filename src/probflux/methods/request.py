"""What every solve is asked, and how it answers."""

from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import TypeVar

import numpy as np

from probflux.errors import ModelError, NotConverged, unknown
from probflux.fitting.budget import Budget
from probflux.model.sde import SDE
from probflux.results.density import Density
from probflux.results.evolution import Evolution
from probflux.results.report import Report

MOST_VARIABLES = 30
SAFE = 0.8  # the share of `tol` under which the estimate must lie, since it can be a little low
METHODS = ("auto", "score")

Result = TypeVar("Result", Density, Evolution)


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
        if self.sde.dim > MOST_VARIABLES:
            raise ModelError(f"the solver takes up to {MOST_VARIABLES} variables, not {self.sde.dim}")
        if not (isinstance(self.tol, Real) and 0 < self.tol <= 2):
            raise ModelError(f"tol must be a positive number, up to 2, not {self.tol!r}")
        if not (isinstance(self.max_seconds, Real) and self.max_seconds > 0):
            raise ModelError(f"max_seconds must be a positive number, not {self.max_seconds!r}")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise ModelError(f"the seed must be a whole number from 0 up, not {self.seed!r}")
        if self.method not in METHODS:
            raise ModelError(unknown("method", self.method, METHODS))

    def report(self, error_parts: dict[str, float], parameters: int, steps: int, budget: Budget) -> Report:
        """The parts are independent, and add in squares. One that is not finite counts as the worst, 2."""
        parts = {name: float(np.nan_to_num(size, nan=2.0, posinf=2.0)) for name, size in error_parts.items()}
        error = float(np.linalg.norm(list(parts.values())))
        return Report(
            method="score",
            calculus=self.sde.calculus,
            converged=bool(error <= SAFE * self.tol),
            error=error,
            tol=float(self.tol),
            error_parts=parts,
            parameters=parameters,
            steps=steps,
            seconds=budget.elapsed,
            seed=int(self.seed),
            versions={name: version(name) for name in ("probflux", "jax")},
        )

    def deliver(self, result: Result, budget: Budget) -> Result:
        if result.report.converged:
            return result
        cause = (
            "the fit could get no closer"
            if budget.on_time()
            else f"max_seconds = {self.max_seconds:g} ran out"
        )
        raise NotConverged(
            f"the estimated L1 error is {result.error:.2g}, not safely under tol = {self.tol:g}: {cause}",
            result,
        )
