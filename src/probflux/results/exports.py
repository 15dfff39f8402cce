"""Results as tables, for other programs."""

import importlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError, unknown
from probflux.results.figures import common_lines
from probflux.results.files import replacing
from probflux.results.report import Report

MOST_POINTS = 1001  # on an axis

Arrays = dict[str, tuple[tuple[str, ...], Array]]  # each with the names of its dimensions


@dataclass(frozen=True)
class Tables:
    arrays: Arrays
    notes: dict[str, Any]

    def rows(self) -> Iterator[Sequence[Any]]:
        """For a CSV: a column for each array."""
        yield list(self.arrays)
        yield from np.transpose([values for _, values in self.arrays.values()]).tolist()

    def dataset(self) -> Any:
        try:
            xarray = importlib.import_module("xarray")
        except ModuleNotFoundError:
            raise ModelError("this needs xarray: run pip install xarray") from None
        return xarray.Dataset(self.arrays, attrs=self.notes)

    def write(self, path: Path) -> None:
        """As CSV, NPZ or netCDF, by the suffix."""
        with replacing(path) as scratch:
            if path.suffix.lower() == ".nc":
                data = self.dataset()
                data = data.rename({name: _in_ascii(name) for name in data.variables})
                data.to_netcdf(scratch, engine="scipy")
            elif path.suffix.lower() == ".npz":
                with scratch.open("wb") as file:
                    np.savez(file, **{name: values for name, (_, values) in self.arrays.items()})
            else:
                scratch.write_text("".join(",".join(map(str, row)) + "\n" for row in self.rows()), "utf-8")


@dataclass(frozen=True)
class Marginals(Tables):
    """Each variable's values and its marginal `p_name`; of two variables also the joint `p_x_y`."""

    leading: tuple[str, ...]  # the time or parameter, if there are several densities

    @classmethod
    def of(
        cls,
        densities: Sequence[Any],
        names: Sequence[str],
        points: int,
        notes: dict[str, Any],
        along: dict[str, Array],
    ) -> Self:
        """`along` names the densities' time or parameter, if any. One that is None gives NaN."""
        require_size(points)
        if not (found := [p for p in densities if p]):
            raise ModelError("there is no density to export")
        names = names or found[0].names
        for name in set(names) - set(found[0].names):
            raise ModelError(unknown("variable", name, found[0].names))
        lines = dict(zip(found[0].names, common_lines(found, points), strict=True))
        arrays: Arrays = {
            name: ((name,), line) for name, line in (along | {n: lines[n] for n in names}).items()
        }
        for axes in [(name,) for name in names] + [tuple(names)] * (len(names) == 2):
            grid = np.stack(np.meshgrid(*(lines[name] for name in axes), indexing="ij"), -1)
            values = np.array(
                [p.marginal(*axes).pdf(grid) if p else np.nan * grid[..., 0] for p in densities]
            )
            key = "_".join(["p", *axes])
            arrays[key + "_" * (key in arrays)] = (*along, *axes), values if along else values[0]
        return cls(arrays, notes, tuple(along))

    def rows(self) -> Iterator[Sequence[Any]]:
        """A row for each value of each variable's marginal."""
        yield [*self.leading, "variable", "value", "density"]
        for key, (axes, values) in self.arrays.items():
            if len(axes) == len(self.leading) + 1 and key not in axes:
                for index, density in np.ndenumerate(values):
                    *leading, value = (self.arrays[name][1][i] for name, i in zip(axes, index, strict=True))
                    yield [*leading, axes[-1], value, density]


def notes_on(report: Report) -> dict[str, Any]:
    return {"error": report.error, "converged": int(report.converged), "calculus": report.calculus}


def require_size(points: int) -> None:
    if not 2 <= points <= MOST_POINTS:
        raise ModelError(f"a grid has from 2 to {MOST_POINTS:,} points on each axis")


def write_samples(x: Array, names: tuple[str, ...], path: Path) -> None:
    """As CSV with a header of names, or as NPY, by the suffix."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, x)
        else:
            np.savetxt(file, x, "%.17g", ",", header=",".join(names), comments="", encoding="utf-8")


def _in_ascii(name: str) -> str:
    """θ as theta, since SciPy's netCDF writer takes no other letters."""
    spelled = (c if c.isascii() else unicodedata.name(c, "u").split()[-1] for c in name)
    return "".join(word if own.isupper() else word.lower() for own, word in zip(name, spelled, strict=True))
