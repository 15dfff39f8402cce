"""Summaries of results, which are printed as text, shown as HTML or written as JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from probflux.model.description import printable
from probflux.sde import SDE
from probflux.solvers.report import Report


@dataclass(frozen=True)
class Summary:
    """What is said about a result: a heading, how well the solve went, and a table of its main numbers."""

    sde: SDE | None
    kind: str  # what the result is, such as "Density of x"
    report_lines: list[str]  # the first says whether it converged
    table: list[list[str]]  # its first row is the header
    numbers: dict[str, Any]  # for JSON, unrounded
    versions: Mapping[str, str]  # of the libraries that solved it
    varied: tuple[str, ...] = ()  # parameters that have no one value, as that of a sweep

    @classmethod
    def of(cls, sde: SDE | None, report: Report, kind: str, table: list[list[str]], **numbers: Any) -> Self:
        """Return the summary of a result that has a single report."""
        return cls(sde, kind, str(report).splitlines(), table, numbers | asdict(report), report.versions)

    @property
    def heading(self) -> list[str]:
        """The lines that give the model's title, the kind of result and the parameters' values."""
        values = ", ".join(f"{name} = {value:g}" for name, value in self._parameters.items())
        return list(filter(None, [self._title, self.kind, values]))

    def facts(self) -> dict[str, Any]:
        """Return the summary as plain data for JSON, with None for any number that is not finite."""
        return _plain({"title": self._title, "model_parameters": self._parameters, **self.numbers})

    def __str__(self) -> str:
        return "\n".join([*map(printable, [*self.heading, *self.report_lines]), "", aligned(self.table)])

    @property
    def _title(self) -> str:
        return self.sde.title if self.sde else ""

    @property
    def _parameters(self) -> dict[str, float]:
        return {k: v for k, v in self.sde.parameters.items() if k not in self.varied} if self.sde else {}


def aligned(table: list[list[str]]) -> str:
    """Return a table as lines of text, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
    rows = (row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) for row in table)
    return "\n".join(map(printable, rows))


def moment_cells(mean: float, sd: float) -> list[str]:
    """Return a mean and a standard deviation as text, without digits that are far below the spread."""
    if not 0 < sd < math.inf:
        return [f"{mean:.4g}", f"{sd:.4g}"]
    return [f"{round(mean, 3 - math.floor(math.log10(sd))) + 0.0:.12g}", f"{sd:.4g}"]


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple | np.ndarray):
        return list(map(_plain, item))
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else None
    return item
