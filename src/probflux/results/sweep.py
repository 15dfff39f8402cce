"""Steady densities over a range of a parameter, as users hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probflux.arrays import Array, float64
from probflux.model.sde import SDE
from probflux.results import page, pictures, storage
from probflux.results.density import Density


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A sequence of densities, one for each of `values`. One that could not be found is None."""

    names: tuple[str, ...]
    parameter: str
    values: Array
    densities: tuple[Density | None, ...]
    failures: tuple[str | None, ...]  # why a point is missing or has not converged
    sde: SDE

    @property
    def converged(self) -> Array:
        return np.array([failure is None for failure in self.failures])

    @property
    def errors(self) -> Array:
        """Each point's estimated L1 error: NaN where there is no density."""
        return np.array([density.error if density else np.nan for density in self])

    def mean(self) -> Array:
        """Shape (values, d)."""
        return np.array([density.mean() if density else [np.nan] * len(self.names) for density in self])

    def sd(self) -> Array:
        """Shape (values, d)."""
        return np.array([np.diag(p.cov()) ** 0.5 if p else [np.nan] * len(self.names) for p in self])

    def plot(self, name: str | None = None, ax: Any = None) -> Any:
        """Draw one variable's marginal against the parameter, with its mean. Returns the figure."""
        return pictures.sweep(self, name or self.names[0], ax)

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file, whole or not at all."""
        storage.write(Path(path), self)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> Density | None:
        return self.densities[index]

    def __iter__(self) -> Iterator[Density | None]:
        return iter(self.densities)

    def __repr__(self) -> str:
        return page.summary(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)
