"""Steady densities over a range of a parameter, as users hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probflux.io import pictures
from probflux.io.exports import Marginals
from probflux.io.figures import in_turn
from probflux.io.summary import Summary, moment_cells
from probflux.model.terms.diffusion import CALCULI
from probflux.numerics.arrays import Array
from probflux.numerics.codec import Codec
from probflux.results.base import Result
from probflux.results.density import Density
from probflux.sde import SDE

TABULATED = 4  # variables


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """A sequence of densities, one for each of `values`. One that could not be found is None."""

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
    def converged(self) -> Array:
        return np.array([failure is None for failure in self.failures])

    @property
    def trusted(self) -> bool:
        return bool(self.converged.all())

    @property
    def errors(self) -> Array:
        """Each point's estimated L1 error: NaN where there is no density."""
        return np.array([density.error if density else np.nan for density in self])

    def mean(self) -> Array:
        """Shape (values, d)."""
        return self._moments[:, 0].copy()

    def sd(self) -> Array:
        """Shape (values, d)."""
        return self._moments[:, 1].copy()

    def plot(self, name: str | None = None, ax: Any = None) -> Any:
        """Draw one variable's marginal against the parameter, with its mean. Returns the figure."""
        return pictures.sweep(self, self.names[0] if name is None else name, ax)

    def summary(self) -> Summary:
        means, sds, reports = self.mean(), self.sd(), [p.report for p in self if p]
        missed = [
            f"{self.parameter} = {v:g}: {why}"
            for v, why in zip(self.values, self.failures, strict=True)
            if why
        ]
        verdict = [f"{len(missed)} of {len(self)} points NOT CONVERGED" if missed else "all points converged"]
        verdict += [f"{CALCULI[r.calculus]} calculus; tol {r.tol:g}, seed {r.seed}" for r in reports[:1]]
        shown = self.names[:TABULATED]
        table = [[self.parameter, "error", *(f"{what} {name}" for name in shown for what in ("mean", "sd"))]]
        for value, error, mean, sd in zip(self.values, self.errors, means, sds, strict=True):
            cells = (cell for i in range(len(shown)) for cell in moment_cells(mean[i], sd[i]))
            table.append([f"{value:g}", f"{error:.1g}", *cells])
        numbers: dict[str, Any] = {
            "names": self.names,
            "parameter": self.parameter,
            "values": self.values,
            "mean": means,
            "sd": sds,
        }
        numbers |= {"error": self.errors, "converged": self.trusted, "failures": self.failures}
        kind, versions = f"Steady densities over {self.parameter}", reports[0].versions if reports else {}
        return Summary(self.sde, kind, verdict + missed, table, numbers, versions, self.parameter)

    def tables(self, points: int, names: Sequence[str] = ()) -> Marginals:
        notes = {
            "error": self.errors,
            "converged": self.converged.astype("i4"),
            "calculus": self.sde.calculus,
        }
        return Marginals.of(self.densities, names, points, notes, {self.parameter: self.values})

    @cached_property
    def _moments(self) -> Array:
        """The means and standard deviations, in shape (values, 2, d). One pool of points gives both."""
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
