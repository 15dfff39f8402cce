"""What all results share: they can be saved, printed, drawn and exported."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probflux.arguments import as_path
from probflux.io import page, storage
from probflux.io.exports import Tables
from probflux.io.summary import Summary
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.numerics.pickling import Picklable
from probflux.sde import SDE
from probflux.solvers.report import Report


class Result(Picklable, ABC):
    names: tuple[str, ...]
    sde: SDE | None

    @staticmethod
    @abstractmethod
    def codecs() -> tuple[Codec, ...]:
        """Return how this kind of result is named in a saved file, and any results that it holds."""

    @property
    @abstractmethod
    def trusted(self) -> bool:
        """Whether all of it has converged."""

    @abstractmethod
    def summary(self) -> Summary: ...

    @abstractmethod
    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        """On a grid of `points` along each axis, for the variables `names`; left out, for all."""

    @abstractmethod
    def plot(self) -> Any: ...

    def figures(self) -> list[Any]:
        """Those that a report shows."""
        return [self.plot()]

    def caption(self, *details: str) -> str:
        """A figure's title, which marks a result that can't be trusted."""
        parts = [self.sde.title if self.sde else "", *details, "NOT CONVERGED" * (not self.trusted)]
        return ", ".join(filter(None, parts))

    def label(self, name: str) -> str:
        """What the model calls a variable, a parameter or t, on an axis."""
        return self.sde.labels.get(name, name) if self.sde else name

    def to_xarray(self, points: int = 101) -> Any:
        """A Dataset of this result on a grid."""
        return self.tables(points).dataset()

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file, whole or not at all. Python functions are not stored."""
        storage.write(as_path(path), self, self.codecs())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return page.fragment(self.summary(), self.plot())


class SolvedResult(Result):
    """The result of one solve."""

    report: Report

    @property
    def error(self) -> float:
        """The estimate of what `tol` bounds: for a density, the L1 distance ∫|p̂ − p| to the true one."""
        return self.report.error

    @property
    def trusted(self) -> bool:
        return self.report.converged
