"""`Sweep`, the result of `sweep`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probflux.io import pictures
from probflux.io.exports import Marginals
from probflux.io.figures import in_turn
from probflux.io.summary import Summary, moment_cells
from probflux.model.terms.diffusion import CALCULI
from probflux.numerics.arrays import Array, Mask
from probflux.numerics.codec import Codec
from probflux.results.base import Result
from probflux.results.density import Density
from probflux.sde import SDE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUMMARY_VARIABLES = 4  # whose moments are printed, so that the table fits a terminal


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """A sequence of steady densities, one for each of the `values` of a `parameter`.

    A point that failed holds its best result, or None if it has none, so look at `converged`.
    """

    names: tuple[str, ...]
    parameter: str
    values: Array
    densities: tuple[Density | None, ...]
    failures: tuple[str | None, ...]  # why a point is missing or has not converged
    sde: SDE

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        own = Codec("sweep", Sweep, "names", "parameter", "values", "densities", "failures", model="sde")
        return own, *Density.codecs()

    @property
    def converged(self) -> Mask:
        """Whether each point has converged."""
        return np.array([failure is None for failure in self.failures])

    @property
    def trusted(self) -> bool:
        return bool(self.converged.all())

    @property
    def errors(self) -> Array:
        """Each point's estimated L1 error: NaN where there is no density."""
        return np.array([density.error if density else np.nan for density in self])

    def mean(self) -> Array:
        """Return each density's mean, in shape (values, d). It is NaN where there is no density."""
        return self._moments[:, 0].copy()

    def sd(self) -> Array:
        """Return each density's standard deviations, in the same way as `mean`."""
        return self._moments[:, 1].copy()

    def plot(self, name: str | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw one variable's marginal against the parameter, with its mean, and return the figure."""
        return pictures.sweep(self, self.names[0] if name is None else name, ax)

    def summary(self) -> Summary:
        means, sds = self.mean(), self.sd()
        reports = [p.report for p in self if p]
        points = zip(self.values, self.failures, strict=True)
        missed = [f"{self.parameter} = {value:g}: {why}" for value, why in points if why]
        lines = [f"{len(missed)} of {len(self)} points NOT CONVERGED" if missed else "all points converged"]
        lines += [f"{CALCULI[r.calculus]} calculus; tol {r.tol:g}, seed {r.seed}" for r in reports[:1]]
        shown = self.names[:SUMMARY_VARIABLES]
        table = [[self.parameter, "error", *(f"{what} {name}" for name in shown for what in ("mean", "sd"))]]
        for value, error, mean, sd in zip(self.values, self.errors, means, sds, strict=True):
            cells = (cell for i in range(len(shown)) for cell in moment_cells(mean[i], sd[i]))
            table.append([f"{value:g}", f"{error:.1g}", *cells])
        numbers: dict[str, Any] = {"names": self.names, "parameter": self.parameter, "values": self.values}
        numbers |= {"mean": means, "sd": sds}
        numbers |= {"error": self.errors, "converged": self.trusted, "failures": self.failures}
        kind = f"Steady densities over {self.parameter}"
        versions = reports[0].versions if reports else {}
        return Summary(self.sde, kind, lines + missed, table, numbers, versions, self.parameter)

    def tables(self, points: int, names: Sequence[str] = ()) -> Marginals:
        notes = {
            "error": self.errors,
            "converged": self.converged.astype("i4"),
            "calculus": self.sde.calculus,
        }
        return Marginals.of(self.densities, names, points, notes, {self.parameter: self.values})

    @cached_property
    def _moments(self) -> Array:
        """The means and standard deviations, in shape (values, 2, d). One weighted sample gives both."""
        missing = np.full((2, len(self.names)), np.nan)
        return np.array(
            [(p.mean(), np.diag(p.cov()) ** 0.5) if p else missing for p in in_turn(self.densities)]
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> Density | None:
        return self.densities[index]

    def __iter__(self) -> Iterator[Density | None]:
        return iter(self.densities)
