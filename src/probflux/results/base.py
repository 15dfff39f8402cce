"""The base classes of results, through which each is saved, printed, drawn and exported."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probflux.arguments import as_path
from probflux.io import page, storage
from probflux.io.exports import Tables
from probflux.io.summary import Summary
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.numerics.pickling import Picklable
from probflux.sde import SDE
from probflux.solvers.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Picklable, ABC):
    """The answer to a public call, about the variables `names` of the model `sde`.

    `sde` is None if a model of Python functions was not passed again to `load`.
    """

    names: tuple[str, ...]
    sde: SDE | None

    @staticmethod
    @abstractmethod
    def codecs() -> tuple[Codec, ...]:
        """Return the codecs that save this kind of result, and any results that it holds."""

    @property
    @abstractmethod
    def trusted(self) -> bool:
        """Whether all of it has converged."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return the words and numbers that are printed for this result."""

    @abstractmethod
    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        """Return the values to export, on a grid of `points` along each of `names`, or of all variables."""

    @abstractmethod
    def plot(self) -> "Figure": ...

    def figures(self) -> list["Figure"]:
        """Return the figures for this result's web page."""
        return [self.plot()]

    def caption(self, *details: str) -> str:
        """Return a figure's title, which says so if the result has not converged."""
        parts = [self.sde.title if self.sde else "", *details, "NOT CONVERGED" * (not self.trusted)]
        return ", ".join(filter(None, parts))

    def label(self, name: str) -> str:
        """Return the model's label for a variable, a parameter or t, to be put on an axis."""
        return self.sde.labels.get(name, name) if self.sde else name

    def to_xarray(self, points: int = 101) -> Any:
        """Return an xarray Dataset of this result, on a grid with `points` along each axis."""
        return self.tables(points).dataset()

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file for `load` to read, whole or not at all. Python functions are not stored."""
        storage.write(as_path(path), self, self.codecs())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return page.fragment(self.summary(), self.plot())


class SolvedResult(Result):
    """The result of a single solve, whose `report` says what was done and how well."""

    report: Report

    @property
    def error(self) -> float:
        """The estimate of what `tol` bounds: for a density, the L1 distance ∫|p̂ − p| to the true one."""
        return self.report.error

    @property
    def trusted(self) -> bool:
        return self.report.converged
