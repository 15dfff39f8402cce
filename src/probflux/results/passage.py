"""`Passage`, the result of `first_passage`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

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

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BROAD_SQUARE = 1.5  # in squared means. Under it, the mean square less the squared mean cancels too much
LATE_SURVIVAL = 1e-3  # the last paths, whose part in the mean square is in doubt and so counts as error
MOST_LATE_SHARE = 0.2  # of the mean square. If those paths carry more, it may be infinite
SHOWN_SHARE = 0.995  # of the paths that end: pictures and exports run until so many have
MOST_MEDIANS = 20  # or for this many median times, so that a long tail does not hide the bulk


@dataclass(frozen=True, eq=False, repr=False)
class Passage(SolvedResult):
    """The distribution of when and where paths end.

    `walls` names the ways to end: absorbing walls such as "x.lower" and "x.upper", and "until" for a region.
    """

    names: tuple[str, ...]
    report: Report
    walls: tuple[str, ...]
    exits: ExitSolution
    until: str | None = None  # the condition that marks the region, if it was text
    sde: SDE | None = None

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        return (
            Codec("passage", Passage, "names", "report", "walls", "until", solution="exits", model="sde"),
        )

    @property
    def mean_time(self) -> Estimate:
        """The mean exit time. It is inf if some paths never end, or end too late to have a mean."""
        mean = self.exits.mean_time
        surely_infinite = not np.isfinite(mean) and self.trusted
        return Estimate(mean, 0 if surely_infinite else mean * self.report.believed_error)

    @property
    def sd_time(self) -> Estimate:
        """The exit time's standard deviation. It is inf if it would rest on paths too late to be followed."""
        mean, known = self.exits.mean_time, self.exits.mean_square
        error = self.report.believed_error
        if known and np.inf > known > BROAD_SQUARE * mean**2:
            sd = np.sqrt(known - mean**2)
            return Estimate(sd, 2 * error * known / sd)
        # The mean square is ∫2t S(t) dt, for the survival S.
        t = self.exits.dense_times
        survival = self.survival(t) - self.survival(t[-1])
        square, late = (np.trapezoid(2 * t * survival * part, t) for part in (1, survival < LATE_SURVIVAL))
        if not np.isfinite(mean) or late > MOST_LATE_SHARE * square:
            return Estimate(np.inf, 0 if self.trusted else np.inf)
        # The mean comes from the same curve, so that their errors cancel in a narrow distribution.
        sd = np.sqrt(square - np.trapezoid(survival, t) ** 2)
        return Estimate(sd, error * square / sd + late / sd / 2)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the time by which a share `q` of the paths have ended: inf if so many never do."""
        t, q = self.exits.dense_times, as_numbers(q, "q")
        found = np.interp(q, np.maximum.accumulate(1 - self.survival(t)), t, right=np.inf)
        return np.where((q >= 0) & (q <= 1), found, np.nan)[()]

    def probability(self, wall: str | None = None) -> Estimate:
        """Return the probability of ending at `wall`, or of ending at all if that is left out."""
        return Estimate(np.clip(self.exits.shares[-1] @ self._chosen(wall), 0, 1), self.report.believed_error)

    def survival(self, t: ArrayLike) -> Array:
        """Return the probability of not having ended by time `t`."""
        # If all paths end, the mass that rounding has mislaid must not linger for ever.
        whole = self.exits.left(self.exits.times[-1]).sum() if self.exits.mean_square else 1
        return np.maximum(whole - self.exits.left(as_numbers(t, "the time")).sum(-1), 0)

    def density(self, t: ArrayLike, wall: str | None = None) -> Array:
        """Return the probability per unit time of ending at time `t`, at `wall` or else at any wall."""
        return self.exits.rate(as_numbers(t, "the time")) @ self._chosen(wall)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the survival and each wall's exit-time density; on a given `ax`, the densities alone."""
        return pictures.passage(self, ax)

    def times(self, count: int) -> Array:
        """Return evenly spaced times over which nearly all paths end, or most if the rest are very late."""
        middle, late = self.ppf(np.array([0.5, SHOWN_SHARE]) * self.probability())
        return np.linspace(0, min(late, MOST_MEDIANS * middle), count)

    def summary(self) -> Summary:
        shares = {wall: self.probability(wall) for wall in self.walls}
        table = [["quantity", "value"], ["mean time", f"{self.mean_time:.5g}"]]
        table += [["sd of the time", f"{self.sd_time:.4g}"], ["median time", f"{self.ppf(0.5):.4g}"]]
        table += [[f"P({wall})", f"{share:.4f}"] for wall, share in shares.items()]
        kind = "First passage" + (f" until {self.until}" if self.until else "")
        numbers = {"mean_time": self.mean_time, "sd_time": self.sd_time, "probabilities": shares}
        return Summary.of(self.sde, self.report, kind, table, names=self.names, **numbers)

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        if names:
            raise ModelError("a passage is exported over time, with no choice of variables")
        require_size(points)
        t = self.times(points)
        curves = {"survival": self.survival(t)}
        curves |= {f"density_{wall.replace('.', '_')}": self.density(t, wall) for wall in self.walls}
        return Tables.along("t", t, curves, notes_on(self.report))

    def _chosen(self, wall: str | None) -> Array:
        """Return a weight for each of `walls`: 1 for `wall`, or for all if it is None, and 0 for the rest."""
        if wall is not None and (not isinstance(wall, str) or wall not in self.walls):
            raise ModelError(unknown("wall", wall, self.walls))
        return np.array([wall in (None, name) for name in self.walls], float)
