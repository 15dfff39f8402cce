"""Results as tables, for other programs."""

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
from probflux.numerics.arrays import Array
from probflux.solvers.report import Report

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
        along = {_unused(name, names): values for name, values in along.items()}
        arrays: Arrays = {
            name: ((name,), line) for name, line in (along | {n: lines[n] for n in names}).items()
        }
        grids = {
            axes: np.stack(np.meshgrid(*(lines[name] for name in axes), indexing="ij"), -1)
            for axes in [(name,) for name in names] + [tuple(names)] * (len(names) == 2)
        }
        heights = [
            {
                axes: p.marginal(*axes).pdf(grid) if p else np.nan * grid[..., 0]
                for axes, grid in grids.items()
            }
            for p in in_turn(densities)
        ]
        for axes in grids:
            values = np.array([own[axes] for own in heights])
            arrays[_unused("_".join(["p", *axes]), arrays)] = (*along, *axes), values if along else values[0]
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
    if not (isinstance(points, Integral) and 2 <= points <= MOST_POINTS):
        raise ModelError(f"a grid has from 2 to {MOST_POINTS:,} points on each axis")


def write_samples(x: Array, names: tuple[str, ...], path: Path) -> None:
    """As CSV with a header of names, or as NPY, by the suffix."""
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
