"""The record that comes with every result: what the solve did, and how good the result is."""

from dataclasses import dataclass, replace
from math import inf
from typing import ClassVar

from probflux.model.terms.diffusion import CALCULI
from probflux.numerics.error_budget import ErrorBudget

BELIEVABLE = 0.1  # the largest error for which the estimates' linear theory is trusted, short of convergence
MOMENT_ALLOWANCE = 3  # on `allowed`: a shift of one sd moves a distribution function by only about a third


@dataclass(frozen=True)
class Check:
    """The differences between a result and fresh simulation. Each is the largest over the variables."""

    against: ClassVar[str] = "simulation"
    variable: str  # whose marginal differs most
    marginals: float  # between distribution functions
    means: float  # in standard deviations
    spreads: float  # the logarithm of the ratio of standard deviations
    allowed: float  # for marginals; means and spreads may differ by MOMENT_ALLOWANCE times as much

    @property
    def passed(self) -> bool:
        return (
            max(self.marginals, self.means / MOMENT_ALLOWANCE, self.spreads / MOMENT_ALLOWANCE)
            <= self.allowed
        )

    def __str__(self) -> str:
        return (
            f"marginals differ by {self.marginals:.1%} (in {self.variable}; {self.allowed:.0%} allowed), "
            f"means by {self.means:.2f} sd, sds by {self.spreads:.1%}"
        )


@dataclass(frozen=True)
class Balance:
    """How nearly a result from a mesh obeys the weak form of the equation, d/dt E[f] = E[Lf]."""

    against: ClassVar[str] = "the equation's weak form"
    imbalance: float  # the largest over some functions f, as a share of the size of the terms
    allowed: float

    @property
    def passed(self) -> bool:
        return self.imbalance <= self.allowed

    def __str__(self) -> str:
        return f"its terms balance to {self.imbalance:.2%} ({self.allowed:.0%} allowed)"


@dataclass(frozen=True)
class Report:
    """The record of a solve, which a result holds as `report`. Print it for a summary.

    If `converged` is false, `failure` says why, and the largest of `error_parts` shows where the error lies.
    """

    method: str  # the one that gave the result
    calculus: str
    converged: bool  # the error is within `tol`, and the check does not contradict the result
    error: float  # estimated, in the sense of `tol`
    tol: float
    error_parts: dict[str, float]  # by source. They add in squares
    size: int
    unit: str  # of `size`, such as parameters, cells or paths
    steps: int  # of the optimiser, in time, or of refinement
    seconds: float
    seed: int
    versions: dict[str, str]  # of Python, probflux and JAX
    potential: float | None = None  # the flow method's self-consistency potential R, which is no bound
    check: Check | Balance | None = None  # an independent one, if any was made
    failure: str = ""  # why the solve did not converge, and what to try
    stability: str = ""  # of a mean-field model's steady state: "stable" or "unstable", and perhaps " family"
    caution: str = ""  # on the model itself, as when reactions have too few molecules

    @property
    def unreliable(self) -> bool:
        """Whether the error estimate itself can't be believed, so that nothing may be built on it."""
        disagrees = self.check is not None and not self.check.passed
        return not self.converged and (disagrees or self.error > BELIEVABLE)

    @property
    def believed_error(self) -> float:
        """The error that bars may be built on: infinite if the estimate is unreliable."""
        return inf if self.unreliable else self.error

    @property
    def stability_in_words(self) -> str:
        return self.stability.replace(" family", ", as one of a continuous family")

    def with_parts(self, sizes: dict[str, float]) -> "Report":
        """Return the report of a derived result, such as a marginal, that has these further sources of error.

        Parts of one name add in squares. The result is no longer converged if they take it over `tol`.
        """
        parts = ErrorBudget(**self.error_parts).plus(**sizes)
        if self.converged and parts.total > self.tol:
            part = ErrorBudget(**sizes).largest
            failure = f"the part called {part} takes the error over tol. Solve with a smaller tol"
            self = replace(self, converged=False, failure=failure)
        return replace(self, error=parts.total, error_parts=dict(parts))

    def __str__(self) -> str:
        status = "converged" if self.converged else "NOT CONVERGED"
        parts = ", ".join(f"{name} {size:.2g}" for name, size in self.error_parts.items())
        lines = [
            f"{status}: estimated error {self.error:.2g}, tol {self.tol:g} ({parts})",
            f"{CALCULI[self.calculus]} calculus; method {self.method}, {self.size:,} {self.unit}, "
            f"{self.steps:,} steps, {self.seconds:.0f} s, seed {self.seed}",
        ]
        if self.potential is not None:
            lines.append(f"self-consistency potential R = {self.potential:.2g}")
        if self.stability:
            lines.append(f"self-consistent, and {self.stability_in_words}")
        if self.check:
            lines.append(
                f"{'agrees' if self.check.passed else 'DISAGREES'} with {self.check.against}: {self.check}"
            )
        return "\n".join(filter(None, [*lines, self.caution, self.failure]))
