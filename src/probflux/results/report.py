"""What a solve did, and how good its result is."""

from dataclasses import dataclass, replace
from math import hypot

from probflux.model.description import CALCULI

UNITS = {"grid": "cells", "paths": "paths"}


@dataclass(frozen=True)
class Check:
    """The largest differences between a result and fresh simulation, over the variables."""

    variable: str  # whose marginal differs most
    marginals: float  # between distribution functions
    means: float  # in standard deviations
    spreads: float  # relative, between standard deviations
    allowed: float  # for marginals; means and spreads may differ by three times as much

    @property
    def passed(self) -> bool:
        return max(self.marginals, self.means / 3, self.spreads / 3) <= self.allowed

    def __str__(self) -> str:
        return (
            f"marginals differ by {self.marginals:.1%} (in {self.variable}; {self.allowed:.0%} allowed), "
            f"means by {self.means:.2f} sd, sds by {self.spreads:.1%}"
        )


@dataclass(frozen=True)
class Report:
    method: str
    calculus: str
    converged: bool
    error: float  # estimated, in the sense of `tol`
    tol: float
    error_parts: dict[str, float]
    size: int  # the number of parameters, cells or paths
    steps: int  # of the optimiser, in time, or of refinement
    seconds: float
    seed: int
    versions: dict[str, str]
    potential: float | None = None  # the flow method's self-consistency potential R, which is no bound
    check: Check | None = None

    def with_parts(self, sizes: dict[str, float]) -> "Report":
        """The report on a result that has more sources of error, or other sizes for some."""
        parts = self.error_parts | sizes
        error = min(hypot(*parts.values()), 2.0)
        return replace(self, error=error, error_parts=parts, converged=self.converged and error <= self.tol)

    def __str__(self) -> str:
        verdict = "converged" if self.converged else "NOT CONVERGED"
        parts = ", ".join(f"{name} {size:.2g}" for name, size in self.error_parts.items())
        unit = UNITS.get(self.method, "parameters")
        lines = [
            f"{verdict}: estimated error {self.error:.2g}, tol {self.tol:g} ({parts})",
            f"{CALCULI[self.calculus]} calculus; method {self.method}, {self.size:,} {unit}, "
            f"{self.steps:,} steps, {self.seconds:.0f} s, seed {self.seed}",
        ]
        if self.potential is not None:
            lines.append(f"self-consistency potential R = {self.potential:.2g}")
        if self.check:
            lines.append(f"{'agrees' if self.check.passed else 'DISAGREES'} with simulation: {self.check}")
        return "\n".join(lines)
