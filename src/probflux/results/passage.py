"""First passage, as users hold it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probflux.arguments import as_numbers
from probflux.distributions.averages import Estimate
from probflux.distributions.exit_times import ExitSolution
from probflux.errors import ModelError, unknown
from probflux.io import pictures
from probflux.io.exports import Tables, notes_on, require_size
from probflux.io.summary import Summary
from probflux.numerics.arrays import Array
from probflux.numerics.codec import Codec
from probflux.results.base import SolvedResult
from probflux.sde import SDE
from probflux.solvers.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Passage(SolvedResult):
    """When paths end, and at which of `walls`: "x.lower", "x.upper", and "until" for the region."""

    names: tuple[str, ...]
    report: Report
    walls: tuple[str, ...]
    exits: ExitSolution
    until: str | None = None
    sde: SDE | None = None

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        return (
            Codec("passage", Passage, "names", "report", "walls", "until", solution="exits", model="sde"),
        )

    @property
    def mean_time(self) -> Estimate:
        """It is inf if some paths never end, or end too late to have a mean."""
        mean = self.exits.mean_time
        return Estimate(
            mean, mean * self.report.believed_error if np.isfinite(mean) or not self.trusted else 0
        )

    @property
    def sd_time(self) -> Estimate:
        """The exit time's standard deviation. It is inf if it would rest on paths too late to be followed."""
        t, mean, error = self.exits.dense_times, self.exits.mean_time, self.report.believed_error
        if self.exits.mean_square and np.inf > self.exits.mean_square > 1.5 * mean**2:
            sd = np.sqrt(self.exits.mean_square - mean**2)
            return Estimate(sd, 2 * error * self.exits.mean_square / sd)
        left = self.survival(t) - self.survival(t[-1])
        square, late = (np.trapezoid(2 * t * left * part, t) for part in (1, left < 1e-3))
        if not np.isfinite(mean) or late > 0.2 * square:
            return Estimate(np.inf, 0 if self.trusted else np.inf)
        # The mean comes from the same curve, so that their errors cancel in a narrow distribution.
        sd = np.sqrt(square - np.trapezoid(left, t) ** 2)
        return Estimate(sd, error * square / sd + late / sd / 2)

    def ppf(self, q: Any) -> Array:
        """The time by which a share `q` of the paths have ended: inf if so many never do."""
        t, q = self.exits.dense_times, as_numbers(q, "q")
        found = np.interp(q, np.maximum.accumulate(1 - self.survival(t)), t, right=np.inf)
        return np.where((q >= 0) & (q <= 1), found, np.nan)[()]

    def probability(self, wall: str | None = None) -> Estimate:
        """Of ending at `wall`; left out, of ending at all."""
        return Estimate(np.clip(self.exits.shares[-1] @ self._chosen(wall), 0, 1), self.report.believed_error)

    def survival(self, t: Any) -> Array:
        """The probability of not having ended by time `t`."""
        # If all paths end, the mass that rounding has mislaid must not linger for ever.
        whole = self.exits.left(self.exits.times[-1]).sum() if self.exits.mean_square else 1
        return np.maximum(whole - self.exits.left(as_numbers(t, "the time")).sum(-1), 0)

    def density(self, t: Any, wall: str | None = None) -> Array:
        """The probability, per unit time, of ending at `wall` at time `t`; left out, at any wall."""
        return self.exits.rate(as_numbers(t, "the time")) @ self._chosen(wall)

    def plot(self, ax: Any = None) -> Any:
        """Draw the survival and each wall's exit-time density; on a given `ax`, the densities alone."""
        return pictures.passage(self, ax)

    def times(self, count: int) -> Array:
        """Even times, over which nearly all paths end, or the bulk of them if the rest are very late."""
        middle, late = self.ppf(np.array([0.5, 0.995]) * self.probability())
        return np.linspace(0, min(late, 20 * middle), count)

    def summary(self) -> Summary:
        shares = {wall: self.probability(wall) for wall in self.walls}
        table = [["quantity", "value"], ["mean time", f"{self.mean_time:.5g}"]]
        table += [["sd of the time", f"{self.sd_time:.4g}"], ["median time", f"{self.ppf(0.5):.4g}"]]
        table += [[f"P({wall})", f"{share:.4f}"] for wall, share in shares.items()]
        kind = "First passage" + (f" until {self.until}" if self.until else "")
        return Summary.of(
            self.sde,
            self.report,
            kind,
            table,
            names=self.names,
            mean_time=self.mean_time,
            sd_time=self.sd_time,
            probabilities=shares,
        )

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        if names:
            raise ModelError("a passage is exported over time, with no choice of variables")
        require_size(points)
        t = self.times(points)
        curves = {"t": t, "survival": self.survival(t)}
        curves |= {f"density_{wall.replace('.', '_')}": self.density(t, wall) for wall in self.walls}
        return Tables({name: (("t",), curve) for name, curve in curves.items()}, notes_on(self.report))

    def _chosen(self, wall: str | None) -> Array:
        if wall is not None and (not isinstance(wall, str) or wall not in self.walls):
            raise ModelError(unknown("wall", wall, self.walls))
        return np.array([wall in (None, own) for own in self.walls], float)
