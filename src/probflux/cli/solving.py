"""The commands that solve a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import probflux as pf
from probflux.api.sweep import MOST_POINTS
from probflux.cli.common import Json, Model, Seed, Settings, exit_statuses, read, tell
from probflux.io.files import require_writable

Output = Annotated[Path | None, typer.Option("--output", "-o", help="Save the result, as FILE.pflux.")]
Tol = Annotated[float, typer.Option(help="The error wanted.")]
Method = Annotated[str, typer.Option(help="auto, or one of the command's methods.")]
MaxSeconds = Annotated[float, typer.Option(help="The time allowed, checks included.")]
Start = Annotated[Path | None, typer.Option(metavar="FILE.pflux", help="An earlier result to refine.")]


def steady(
    model: Model,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = 0.01,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = 600.0,
    start: Start = None,
    as_json: Json = False,
) -> None:
    """Find a model's steady density, by quadrature, grid, score or paths.

    Example: probflux steady duffing.toml --set c=0.2 -o duffing.pflux
    """
    with exit_statuses():
        sde, earlier = read(model, settings), pf.load(start) if start else None
        options: dict[str, Any] = {"max_seconds": max_seconds, "start": earlier}
        _solve(lambda path: pf.steady(sde, tol, method, seed, checkpoint=path, **options), output, as_json)


def evolve(
    model: Model,
    until: Annotated[float, typer.Option(help="The last time.", metavar="T")],
    output: Output = None,
    settings: Settings = None,
    tol: Tol = 0.01,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = 600.0,
    start: Start = None,
    as_json: Json = False,
) -> None:
    """Find the density up to time T, by grid, moments, score or flow, from the file's [initial].

    The summary is of time T.

    Example: probflux evolve optical-trap.toml --until 1e-4 -o trap.pflux
    """
    with exit_statuses():
        sde, earlier = read(model, settings), pf.load(start) if start else None
        options: dict[str, Any] = {"tol": tol, "method": method, "seed": seed, "max_seconds": max_seconds}
        _solve(lambda path: pf.evolve(sde, until, start=earlier, checkpoint=path, **options), output, as_json)


def passage(
    model: Model,
    until: Annotated[str | None, typer.Option(metavar="CONDITION", help="A region that ends paths.")] = None,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = 0.01,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = 600.0,
    as_json: Json = False,
) -> None:
    """Find when paths first meet an absorbing wall or a region, by grid or paths.

    Example: probflux passage double-well.toml --until "x > 1" -o escape.pflux
    """
    with exit_statuses():
        sde = read(model, settings)
        options: dict[str, Any] = {"method": method, "max_seconds": max_seconds}
        _solve(
            lambda _: pf.first_passage(sde, None, until, tol, seed, **options), output, as_json, resumes=False
        )


def sweep(
    model: Model,
    over: Annotated[str, typer.Option(metavar="NAME=FROM:TO:COUNT", help="Or a list: NAME=1,2,5.")],
    output: Output = None,
    settings: Settings = None,
    tol: Tol = 0.01,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = 600.0,
    as_json: Json = False,
) -> None:
    """Find the steady density over a range of one parameter. The time limit is for each point.

    Example: probflux sweep genetic-model.toml --over s=1:3:11 -o sweep.pflux
    """

    def solver(path: Path | None) -> pf.Sweep:
        result = pf.sweep(sde, name, values, tol, method, seed, max_seconds=max_seconds, checkpoint=path)
        if not result.trusted:
            raise pf.NotConverged(
                f"{(~result.converged).sum()} of {len(result)} points did not converge", result
            )
        return result

    with exit_statuses():
        sde, (name, values) = read(model, settings), _range(over)
        _solve(solver, output, as_json)


def _range(text: str) -> tuple[str, Any]:
    name, _, values = text.partition("=")
    try:
        if ":" not in values:
            return name.strip(), [float(value) for value in values.split(",")]
        first, last, count = values.split(":")
        return name.strip(), np.linspace(float(first), float(last), min(int(count), MOST_POINTS + 1))
    except ValueError:
        raise pf.ModelError(f"--over takes NAME=FROM:TO:COUNT or NAME=1,2,5, not {text!r}") from None


def _solve(
    solver: Callable[[Path | None], Any], output: Path | None, as_json: bool, resumes: bool = True
) -> None:
    """The output is replaced only at the end. Until then the work is kept beside it, to resume from."""
    if output:
        require_writable(output, [".pflux"])
    checkpoint = output.with_suffix(".checkpoint.pflux") if output and resumes else None
    miss = None
    try:
        result = solver(checkpoint)
    except pf.NotConverged as error:
        result, miss = error.solution, error
    if result is not None:
        if output:
            result.save(output)
        if checkpoint and not miss:
            checkpoint.unlink(missing_ok=True)
        tell(result, as_json)
    if miss:
        raise miss
