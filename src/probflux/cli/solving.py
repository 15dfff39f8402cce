"""The commands that solve a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import probflux as pf
from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL
from probflux.api.sweep import MOST_POINTS
from probflux.cli.common import Json, Model, Seed, Settings, exit_statuses, print_summary, read_sde
from probflux.io.files import require_writable
from probflux.numerics.arrays import Array
from probflux.results.base import Result

Output = Annotated[Path | None, typer.Option("--output", "-o", help="Save the result, as FILE.pflux.")]
Tol = Annotated[float, typer.Option(help="The error wanted.")]
Method = Annotated[str, typer.Option(help="auto, or one of the command's methods.")]
MaxSeconds = Annotated[float, typer.Option(help="The time allowed, checks included.")]
Variables = Annotated[str | None, typer.Option(metavar="x,v", help="Find the density of these alone.")]
Start = Annotated[Path | None, typer.Option(metavar="FILE.pflux", help="An earlier result to refine.")]
FromInitial = Annotated[
    bool, typer.Option("--from-initial", help="Pick the mean-field state that the file's [initial] reaches.")
]


def steady(
    model: Model,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    variables: Variables = None,
    start: Start = None,
    from_initial: FromInitial = False,
    as_json: Json = False,
) -> None:
    """Find a model's steady density.

    The methods are quadrature, grid, score, spectral and paths. A mean-field model's states are listed if
    it has several.

    Example: probflux steady duffing.toml --set c=0.2 -o duffing.pflux
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        earlier = pf.load(start) if start else None
        options: dict[str, Any] = {"max_seconds": max_seconds, "start": earlier, "variables": variables}
        options["initial"] = sde.start() if from_initial else None
        solve_and_report(
            lambda path: pf.steady(sde, tol, method, seed, checkpoint=path, **options), output, as_json
        )


def evolve(
    model: Model,
    until: Annotated[float, typer.Option(help="The last time.", metavar="T")],
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    variables: Variables = None,
    start: Start = None,
    as_json: Json = False,
) -> None:
    """Find a model's density at all times up to T.

    It starts from the file's [initial], and the summary is of time T. The methods are grid, moments,
    spectral, score, paths and flow.

    Example: probflux evolve optical-trap.toml --until 1e-4 -o trap.pflux
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        earlier = pf.load(start) if start else None
        options: dict[str, Any] = {"tol": tol, "method": method, "seed": seed, "max_seconds": max_seconds}
        solve_and_report(
            lambda path: pf.evolve(
                sde, until, start=earlier, variables=variables, checkpoint=path, **options
            ),
            output,
            as_json,
        )


def passage(
    model: Model,
    until: Annotated[str | None, typer.Option(metavar="CONDITION", help="A region that ends paths.")] = None,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Find when paths first meet an absorbing wall or a region.

    They start from the file's [initial]. The methods are quadrature, grid and paths.

    Example: probflux passage double-well.toml --until "x > 1" -o escape.pflux
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        options: dict[str, Any] = {"tol": tol, "method": method, "seed": seed, "max_seconds": max_seconds}
        solve_and_report(
            lambda _: pf.first_passage(sde, until=until, **options), output, as_json, resumes=False
        )


def sweep(
    model: Model,
    over: Annotated[str, typer.Option(metavar="NAME=FROM:TO:COUNT", help="Or a list: NAME=1,2,5.")],
    t_end: Annotated[
        float | None, typer.Option("--evolve", metavar="T", help="Evolve up to this time.")
    ] = None,
    passages: Annotated[
        bool, typer.Option("--passage", help="Find passages to the absorbing walls.")
    ] = False,
    until: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Find passages to this region.")
    ] = None,
    variables: Variables = None,
    from_initial: FromInitial = False,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    method: Method = "auto",
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Find the steady density, an evolution or a passage over a range of one parameter.

    The methods are those of the command for each. The time limit is for each point.

    Example: probflux sweep genetic-model.toml --over s=1:3:11 -o sweep.pflux
    """

    def solver(path: Path | None) -> pf.Sweep:
        asked: dict[str, Any] = {"question": "passage" if passages else None, "t_end": t_end, "until": until}
        asked["initial"] = sde.start() if from_initial else None
        result = pf.sweep(
            sde,
            name,
            values,
            tol,
            method,
            seed,
            variables=variables,
            max_seconds=max_seconds,
            checkpoint=path,
            **asked,
        )
        if not result.trusted:
            missed = (~result.converged).sum()
            raise pf.NotConverged(f"{missed} of {len(result)} points did not converge", result)
        return result

    with exit_statuses():
        sde = read_sde(model, settings)
        name, values = _range(over)
        solve_and_report(
            solver, output, as_json, resumes=from_initial or t_end is not None or not sde.generator.interacts
        )


def _range(text: str) -> tuple[str, list[float] | Array]:
    """Return the parameter and values that --over gives. A count is cut to one that `sweep` still refuses."""
    name, _, values = text.partition("=")
    try:
        if ":" not in values:
            return name.strip(), [float(value) for value in values.split(",")]
        first, last, count = values.split(":")
        return name.strip(), np.linspace(float(first), float(last), min(int(count), MOST_POINTS + 1))
    except ValueError:
        raise pf.ModelError(f"--over takes NAME=FROM:TO:COUNT or NAME=1,2,5, not {text!r}") from None


def solve_and_report(
    solver: Callable[[Path | None], Result], output: Path | None, as_json: bool, resumes: bool = True
) -> None:
    """Run a solve, then save and print its result, even one that has not converged.

    The output is replaced only at the end. Until the solve has converged, its work is kept in a checkpoint
    beside the output, whose path `solver` is given. There is none if `resumes` is false.
    """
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
        print_summary(result, as_json)
    if miss:
        raise miss
