"""What a solve did, and how good its result is."""

from dataclasses import dataclass, replace
from math import hypot


@dataclass(frozen=True)
class Report:
    method: str
    calculus: str
    converged: bool
    error: float  # the estimated L1 error
    tol: float
    error_parts: dict[str, float]
    parameters: int  # of the network
    steps: int  # of the optimiser
    seconds: float
    seed: int
    versions: dict[str, str]

    def with_part(self, name: str, size: float) -> "Report":
        """The report on a result that has one more source of error, or another size for one."""
        parts = {**self.error_parts, name: size}
        error = hypot(*parts.values())
        return replace(self, error=error, error_parts=parts, converged=self.converged and error <= self.tol)

    def __str__(self) -> str:
        verdict = "converged" if self.converged else "NOT CONVERGED"
        calculus = {"ito": "Itô", "stratonovich": "Stratonovich"}[self.calculus]
        parts = ", ".join(f"{name} {size:.2g}" for name, size in self.error_parts.items())
        return (
            f"{verdict}: estimated L1 error {self.error:.2g}, tol {self.tol:g} ({parts})\n"
            f"{calculus} calculus; method {self.method}, {self.parameters:,} parameters, "
            f"{self.steps:,} steps, {self.seconds:.0f} s, seed {self.seed}"
        )
