"""The command that fits a model to data."""

import csv
import inspect
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import probflux as pf
from probflux.api.fit import DEFAULT_TOL
from probflux.api.request import DEFAULT_SECONDS
from probflux.cli.common import Json, Model, Seed, Settings, exit_statuses, parse_pairs, read_sde
from probflux.cli.solving import MaxSeconds, solve_and_report
from probflux.errors import unknown
from probflux.inference.data import Data
from probflux.io.files import replacing, require_writable
from probflux.io.summary import aligned
from probflux.language.file import read_model
from probflux.language.parser import constant

KINDS = {"exit times": pf.ExitTimes, "time series": pf.TimeSeries, "snapshots": pf.Snapshots}
MOST_GROUPS = 1000  # each is a whole fit, so more are likely to be a mistake


def fit(
    model: Model,
    table: Annotated[Path, typer.Argument(help="A CSV or TSV file.", metavar="DATA.csv")],
    free: Annotated[
        list[str], typer.Option(metavar="NAME=FROM:TO", help="A parameter to fit, and its range.")
    ],
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Fit each of its values by itself.")
    ] = None,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Find the 95% profile intervals too.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="FILE.pflux, or FILE.csv with --by.")
    ] = None,
    settings: Settings = None,
    tol: Annotated[float, typer.Option(help="The error wanted in the log-likelihood.")] = DEFAULT_TOL,
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Fit a model's parameters to data, by maximum likelihood.

    The model file's [data] table says what the data are. With --by, the time limit is for each fit.

    Example: probflux fit decision.toml trials.csv --free drift=-5:5 --by subject -o fits.csv
    """
    with exit_statuses():
        sde, data = read_sde(model, settings), _data(model, table)
        ranges = {name: _range(name, text) for name, text in parse_pairs("--free", free).items()}
        options = {"free": ranges, "tol": tol, "seed": seed, "max_seconds": max_seconds}
        if by is not None or (intervals and as_json) or (output and output.suffix.lower() == ".csv"):
            return _fit_each(sde, data, by, options, intervals, output, as_json)
        found: list[pf.Fit] = []

        def solver(_: Path | None) -> pf.Fit:
            found.append(pf.fit(sde, data, **options))  # type: ignore[arg-type]
            return found[0]

        solve_and_report(solver, output, as_json, resumes=False)
        if intervals:
            rows = [[name, *(f"{end:.5g}" for end in ends)] for name, ends in found[0].intervals().items()]
            typer.echo("\n" + aligned([["95% interval", "from", "to"], *rows]))
        return None


def _fit_each(
    sde: pf.SDE,
    data: Data,
    by: str | None,
    options: dict[str, Any],
    intervals: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Fit each group on all the cores, and print and write one row for each."""
    import joblib  # slow to import

    if output:
        require_writable(output, [".csv"])
    parts = {"": data} if by is None else data.split(by, MOST_GROUPS)
    for part in parts.values():  # a fault in the table is named once, and at once
        if len(part.table.rows) > 1:  # a lone row may be too few, which spoils only its own fit
            part.observations(sde)
            part.require_inside(sde)
    jobs = (joblib.delayed(_row)(sde, part, options, intervals) for part in parts.values())
    found = joblib.Parallel(-1 if len(parts) > 1 else 1)(jobs)
    for error in found if all(isinstance(own, pf.ModelError) for own in found) else ():
        raise error
    rows = [own if isinstance(own, dict) else {"converged": False, "notes": str(own)} for own in found]
    columns = list(max(rows, key=len))
    if by is not None:
        columns.insert(0, by := by + "_" * (by in columns))
        rows = [{by: name} | row for name, row in zip(parts, rows, strict=True)]
    cells = [[None if own != own else own for own in map(row.get, columns)] for row in rows]
    if output:
        with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([map(_inert, row) for row in [columns, *cells]])
    shown = [
        [f"{own:.5g}" if isinstance(own, float) else "" if own is None else str(own) for own in row]
        for row in cells
    ]
    typer.echo(
        json.dumps([dict(zip(columns, row, strict=True)) for row in cells])
        if as_json
        else aligned([columns, *shown])
    )
    if missed := sum(not row["converged"] for row in rows):
        raise pf.NotConverged(f"{missed} of {len(rows)} fits did not converge")


def _row(sde: pf.SDE, data: Data, options: dict[str, Any], intervals: bool) -> dict[str, Any] | Exception:
    try:
        found = pf.fit(sde, data, progress=False, **options)
    except pf.NotConverged as miss:
        if (found := miss.solution) is None:
            return miss
    except (pf.ModelError, pf.NoSteadyState) as refusal:
        return refusal
    row: dict[str, Any] = found.row()
    for name, ends in found.intervals().items() if intervals and found.trusted else ():
        row |= {f"{name}_from": ends[0], f"{name}_to": ends[1]}
    return row | {
        "converged": found.trusted,
        "notes": "; ".join(filter(None, [found.report.failure, *found.notes])),
    }


def _inert(cell: Any) -> Any:
    """Return a cell that a spreadsheet will not run as a formula."""
    return "'" + cell if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _data(model: Path, table: Path) -> Data:
    """Return the table as the model file's [data] describes it. Left out, its kind follows from its keys."""
    entries = read_model(model)[0].get("data")
    if entries is None:
        raise pf.ModelError(f'{model}: has no [data] table. Add one, with kind = "{" or ".join(KINDS)}"')
    implied = "exit times" if entries.keys() & {"wall", "walls", "delay", "lapse"} else None
    stated = str(entries.pop("kind", implied))
    kinds = {name.replace(" ", ""): kind for name, kind in KINDS.items()}
    if (kind := kinds.get("".join(filter(str.isalpha, stated.lower())))) is None:
        raise pf.ModelError(f"{model}: [data] needs a kind: " + ", ".join(f'"{name}"' for name in KINDS))
    for key in entries.keys() - set(known := list(inspect.signature(kind).parameters)[1:]):
        raise pf.ModelError(f"{model}: in [data]: " + unknown("key", key, known))
    return kind(table, **entries)


def _range(name: str, text: str) -> tuple[float, float]:
    if text.count(":") != 1:
        raise pf.ModelError(f"--free takes NAME=FROM:TO, not {f'{name}={text}'!r}")
    lower, upper = (constant(end, {}) for end in text.split(":"))
    return lower, upper
