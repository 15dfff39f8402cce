"""Exporting results for other programs, as CSV, NumPy or netCDF files or as xarray datasets."""

import importlib
import unicodedata
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from probflux.errors import ModelError, unknown
from probflux.io.figures import common_lines, in_turn
from probflux.io.files import replacing
from probflux.numerics.arrays import Array, Points
from probflux.solvers.report import Report

MOST_POINTS = 1001  # on an axis of a grid, which bounds the time and size of an export

Arrays = dict[str, tuple[tuple[str, ...], Array]]  # each with the names of its dimensions


@dataclass(frozen=True)
class Tables:
    """Named arrays to export, with `notes` on the result that become a dataset's attributes."""

    arrays: Arrays
    notes: dict[str, Any]

    @classmethod
    def along(cls, name: str, values: Array, columns: dict[str, Array], notes: dict[str, Any]) -> "Tables":
        """Return a table of `columns` against the `values` of one quantity."""
        name = _unused(name, columns)
        return Tables({key: ((name,), column) for key, column in ({name: values} | columns).items()}, notes)

    @classmethod
    def at_points(
        cls, names: Sequence[str], x: Array, columns: dict[str, Array], notes: dict[str, Any]
    ) -> "Tables":
        """Return a table with a row for each point, and a column for each variable before the `columns`."""
        places = {_unused(name, columns): own for name, own in zip(names, x.T, strict=True)}
        rows = (_unused("point", places),)
        return Tables({key: (rows, column) for key, column in (places | columns).items()}, notes)

    def rows(self) -> Iterator[Sequence[Any]]:
        """Yield the rows of a CSV file, header first, with a column for each array."""
        yield list(self.arrays)
        yield from np.transpose([values for _, values in self.arrays.values()]).tolist()

    def dataset(self) -> Any:
        """Return an xarray Dataset. xarray is optional, so it is imported only here."""
        try:
            xarray = importlib.import_module("xarray")
        except ModuleNotFoundError:
            raise ModelError("this needs xarray: run pip install xarray") from None
        return xarray.Dataset(self.arrays, attrs=self.notes)

    def write(self, path: Path) -> None:
        """Write the arrays as netCDF, NPZ or CSV, according to the path's suffix."""
        with replacing(path) as scratch:
            if path.suffix.lower() == ".nc":
                data = self.dataset()
                data.rename(_ascii_names(list(data.variables))).to_netcdf(scratch, engine="scipy")
            elif path.suffix.lower() == ".npz":
                # np.savez would take an array named "file" for its own argument.
                with zipfile.ZipFile(scratch, "w") as archive:
                    for name, (_, values) in self.arrays.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                            np.save(file, values)
            else:
                scratch.write_text("".join(",".join(map(str, row)) + "\n" for row in self.rows()), "utf-8")


@dataclass(frozen=True)
class Marginals(Tables):
    """Densities on a grid: each variable's values, its marginal `p_x`, and for two the joint `p_x_y`."""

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
        """Tabulate the marginals of `names`, or of all variables, on a grid that covers every density.

        If there are several densities, `along` maps the name of their time or parameter to its values.
        A density that is None gives NaN.
        """
        require_size(points)
        if not (found := [p for p in densities if p]):
            raise ModelError("there is no density to export")
        names = names or found[0].names
        for name in set(names) - set(found[0].names):
            raise ModelError(unknown("variable", name, found[0].names))
        lines = dict(zip(found[0].names, common_lines(found, points), strict=True))
        along = {_unused(name, names): values for name, values in along.items()}
        coordinates = along | {name: lines[name] for name in names}
        arrays: Arrays = {name: ((name,), line) for name, line in coordinates.items()}
        groups = [(name,) for name in names] + [tuple(names)] * (len(names) == 2)
        grids = {axes: np.stack(np.meshgrid(*(lines[n] for n in axes), indexing="ij"), -1) for axes in groups}
        heights: dict[tuple[str, ...], list[Array]] = {axes: [] for axes in grids}
        for p in in_turn(densities):
            for axes, grid in grids.items():
                heights[axes].append(p.marginal(*axes).pdf(grid) if p else np.nan * grid[..., 0])
        for axes in grids:
            values = np.array(heights[axes])
            arrays[_unused("_".join(["p", *axes]), arrays)] = (*along, *axes), values if along else values[0]
        return cls(arrays, notes, tuple(along))

    def rows(self) -> Iterator[Sequence[Any]]:
        """Yield a header, and then a row for each value of each variable's marginal. A joint is left out."""
        yield [*self.leading, "variable", "value", "density"]
        for key, (axes, values) in self.arrays.items():
            if len(axes) == len(self.leading) + 1 and key not in axes:
                for index, density in np.ndenumerate(values):
                    *leading, value = (self.arrays[name][1][i] for name, i in zip(axes, index, strict=True))
                    yield [*leading, axes[-1], value, density]


def notes_on(report: Report) -> dict[str, Any]:
    """Return what an export says of the solve, in types that netCDF can hold."""
    return {"error": report.error, "converged": int(report.converged), "calculus": report.calculus}


def require_size(points: int) -> None:
    """Refuse a number of points that a grid's axis can't have."""
    if not (isinstance(points, Integral) and 2 <= points <= MOST_POINTS):
        raise ModelError(f"a grid has from 2 to {MOST_POINTS:,} points on each axis")


def write_samples(x: Points, names: tuple[str, ...], path: Path) -> None:
    """Write points as NPY, or as CSV with a header of names, according to the path's suffix."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, x)
        else:
            np.savetxt(file, x, "%.17g", ",", header=",".join(names), comments="", encoding="utf-8")


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _ascii_names(names: Sequence[str]) -> dict[str, str]:
    """Return a distinct spelling for each name, since SciPy's netCDF writer takes only ASCII."""
    spellings = {name: name for name in names if name.isascii()}
    for name in names:
        if name not in spellings:
            spelled = "".join(map(_spelled, unicodedata.normalize("NFD", name)))
            spellings[name] = _unused(spelled, spellings.values())
    return spellings


def _spelled(character: str) -> str:
    """Return theta for θ, THETA for Θ, and dot for the dot of ẋ."""
    if character.isascii():
        return character
    # Unicode's own spelling of λ has no b.
    words = unicodedata.name(character, "U").replace("LAMDA", "LAMBDA").replace("-", "").split()
    word = words[1 if words[0] == "COMBINING" else -1]
    return word if character.isupper() else word.lower()
