"""Results as tables, for other programs."""

import importlib
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.results.figures import common_lines
from probflux.results.storage import replacing

MOST_POINTS, MOST_TIMES = 1001, 1001

Gridded = dict[str, tuple[tuple[str, ...], Array]]  # each array, with the names of its dimensions


def gridded(result: Any, points: int, times: Any = None) -> Gridded:
    """Each variable's values and its marginal `p_name`; in two dimensions also the joint `p_x_y`."""
    if not 2 <= points <= MOST_POINTS or np.size(times) > MOST_TIMES:
        raise ModelError(
            f"a grid has from 2 to {MOST_POINTS:,} points on each axis, and at most {MOST_TIMES:,} times"
        )
    arrays: Gridded = {}
    if hasattr(result, "at"):
        arrays["t"] = (
            ("t",),
            np.linspace(result.t_start, result.t_end, 11) if times is None else np.ravel(times),
        )
    densities, leading = [result.at(t) for t in arrays["t"][1]] if arrays else [result], tuple(arrays)
    lines = dict(zip(result.names, common_lines(densities, points), strict=True))
    arrays |= {name: ((name,), line) for name, line in lines.items()}
    for names in [(name,) for name in lines] + [tuple(lines)] * (len(lines) == 2):
        grid = np.stack(np.meshgrid(*(lines[name] for name in names), indexing="ij"), -1)
        key, values = "_".join(["p", *names]), np.array([p.marginal(*names).pdf(grid) for p in densities])
        arrays[key + "_" * (key in arrays)] = (*leading, *names), values if leading else values[0]
    return arrays


def dataset(result: Any, points: int, times: Any = None) -> Any:
    try:
        xarray = importlib.import_module("xarray")
    except ModuleNotFoundError:
        raise ModelError(
            'this needs xarray: run pip install "probflux[xarray]", or pip install xarray'
        ) from None
    report = result.report
    notes = {"error": report.error, "converged": int(report.converged), "calculus": report.calculus}
    return xarray.Dataset(gridded(result, points, times), attrs=notes)


def write_grid(result: Any, points: int, path: Path) -> None:
    """As CSV, NPZ or netCDF, by the suffix. A CSV has a row for each value of each variable's marginal."""
    with replacing(path) as scratch:
        if path.suffix.lower() == ".nc":
            data = dataset(result, points)
            data.rename({name: _in_ascii(name) for name in data.variables}).to_netcdf(scratch, engine="scipy")
            return
        arrays = gridded(result, points)
        if path.suffix.lower() == ".npz":
            with scratch.open("wb") as file:
                np.savez(file, **{name: values for name, (_, values) in arrays.items()})
            return
        leading = ["t"] * hasattr(result, "at")
        rows = [",".join([*leading, "variable", "value", "density"])]
        for dimensions, values in arrays.values():
            if len(dimensions) == len(leading) + 1 and values is not arrays[dimensions[-1]][1]:
                for index, density in np.ndenumerate(values):
                    *t, value = (
                        repr(float(arrays[name][1][i])) for name, i in zip(dimensions, index, strict=True)
                    )
                    rows.append(",".join([*t, dimensions[-1], value, repr(float(density))]))
        scratch.write_text("\n".join(rows) + "\n", "utf-8")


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
