"""First passage, as users hold it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probflux.arrays import Array, float64
from probflux.errors import ModelError, unknown
from probflux.estimation.averages import Estimate
from probflux.estimation.exits import Exits
from probflux.model.sde import SDE
from probflux.results import page, pictures, storage
from probflux.results.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Passage:
    """When paths end, and at which of `walls`: "x.lower", "x.upper", and "until" for the region."""

    names: tuple[str, ...]
    report: Report
    walls: tuple[str, ...]
    exits: Exits
    until: str | None = None
    sde: SDE | None = None

    @property
    def error(self) -> float:
        """The larger of the mean time's relative error and the probabilities' absolute error."""
        return self.report.error

    @property
    def mean_time(self) -> Estimate:
        """It is inf if some paths never end, or end too late to have a mean."""
        mean = self.exits.mean_time
        return Estimate(mean, mean * self.error if np.isfinite(mean) else 0)

    def probability(self, wall: str | None = None) -> Estimate:
        """Of ending at `wall`; left out, of ending at all."""
        return Estimate(np.clip(self.exits.shares[-1] @ self._chosen(wall), 0, 1), self.error)

    def survival(self, t: Any) -> Array:
        """The probability of not having ended by time `t`."""
        return np.maximum(1 - self.exits.left(np.asarray(t, float)).sum(-1), 0)

    def density(self, t: Any, wall: str | None = None) -> Array:
        """The probability, per unit time, of ending at `wall` at time `t`; left out, at any wall."""
        return self.exits.rate(np.asarray(t, float)) @ self._chosen(wall)

    def plot(self, ax: Any = None) -> Any:
        """Draw the survival and each wall's exit-time density; on a given `ax`, the densities alone."""
        return pictures.passage(self, ax)

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file, whole or not at all."""
        storage.write(Path(path), self)

    def __repr__(self) -> str:
        return page.summary(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def _chosen(self, wall: str | None) -> Array:
        if wall is not None and wall not in self.walls:
            raise ModelError(unknown("wall", wall, self.walls))
        return np.array([wall in (None, own) for own in self.walls], float)
