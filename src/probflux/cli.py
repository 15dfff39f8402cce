"""The command line: it reads arguments, calls the library and prints."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

import probflux as pf
from probflux.errors import unknown
from probflux.results.storage import replacing

BAD_INPUT, NOT_CONVERGED, NO_STEADY_STATE = 2, 3, 4

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

Model = Annotated[Path, typer.Argument(help="A TOML model file.", metavar="MODEL.toml")]
Result = Annotated[Path, typer.Argument(help="A saved result.", metavar="RESULT.pflux")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Save the result, as FILE.pflux.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter.")
]
Tol = Annotated[float, typer.Option(help="The L1 error wanted.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
MaxSeconds = Annotated[float, typer.Option(help="Stop refining after this long.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


@app.callback()
def main() -> None:
    """Probability densities of stochastic differential equations, without a mesh.

    Exit status: 0 done, 2 bad input, 3 not converged, 4 no steady state.
    """
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "probflux"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@app.command()
def steady(
    model: Model,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = 0.01,
    seed: Seed = 0,
    max_seconds: MaxSeconds = 600.0,
    as_json: Json = False,
) -> None:
    """Find a model's steady density.

    Example: probflux steady duffing.toml --set c=0.2 -o duffing.pflux
    """
    with _exit_statuses():
        sde = pf.SDE.from_file(model, _parameters(settings or []))
        _solve(lambda: pf.steady(sde, tol=tol, seed=seed, max_seconds=max_seconds), output, as_json)


@app.command()
def evolve(
    model: Model,
    until: Annotated[float, typer.Option(help="The last time.", metavar="T")],
    output: Output = None,
    settings: Settings = None,
    tol: Tol = 0.01,
    seed: Seed = 0,
    max_seconds: MaxSeconds = 600.0,
    as_json: Json = False,
) -> None:
    """Find a model's density at all times up to T, from the file's [initial]. The summary is of time T.

    Example: probflux evolve optical-trap.toml --until 1e-4 -o trap.pflux
    """
    with _exit_statuses():
        sde = pf.SDE.from_file(model, _parameters(settings or []))
        _solve(lambda: pf.evolve(sde, until, tol=tol, seed=seed, max_seconds=max_seconds), output, as_json)


@app.command()
def show(result: Result, as_json: Json = False) -> None:
    """Summarise a saved result.

    Example: probflux show duffing.pflux --json
    """
    with _exit_statuses():
        _deliver(pf.load(result), None, as_json)


@app.command()
def plot(
    result: Result, output: Annotated[Path, typer.Option("--output", "-o", help="A PNG, SVG or PDF file.")]
) -> None:
    """Draw a saved result.

    Example: probflux plot duffing.pflux -o duffing.png
    """
    import matplotlib  # slow to import, so only here

    matplotlib.use("agg")
    with _exit_statuses():
        _check_output(output, [".png", ".svg", ".pdf"])
        figure = pf.load(result).plot()
        with replacing(output) as scratch:
            figure.savefig(scratch, dpi=150)


@app.command()
def example(name: Annotated[str | None, typer.Argument(help="Left out: list them all.")] = None) -> None:
    """List the bundled models, or print one.

    Example: probflux example duffing > duffing.toml
    """
    paths = {path.stem: path for path in sorted(Path(str(files("probflux") / "examples")).glob("*.toml"))}
    with _exit_statuses():
        if name is None:
            typer.echo("\n".join(f"{name:<16}{pf.SDE.from_file(path).title}" for name, path in paths.items()))
        elif name in paths:
            typer.echo(paths[name].read_bytes(), nl=False)
        else:
            raise pf.ModelError(unknown("example", name, paths))


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except (pf.ModelError, OSError, pf.NotConverged, pf.NoSteadyState) as error:
        typer.echo(f"probflux: {error}", err=True)
        statuses: dict[type, int] = {pf.NotConverged: NOT_CONVERGED, pf.NoSteadyState: NO_STEADY_STATE}
        raise typer.Exit(statuses.get(type(error), BAD_INPUT)) from None


def _parameters(settings: list[str]) -> dict[str, Any]:
    for setting in settings:
        if "=" not in setting:
            raise pf.ModelError(f"--set takes NAME=VALUE, not {setting!r}")
    return {name.strip(): value for name, _, value in (setting.partition("=") for setting in settings)}


def _check_output(path: Path, suffixes: list[str]) -> None:
    """Find out before the work, not after it, that the file can't be written."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise pf.ModelError(f"{path}: the output must be a file that ends in {' or '.join(suffixes)}")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise pf.ModelError(f"{path}: can't be written: {error.strerror}") from None


def _solve(solver: Callable[[], pf.Density | pf.Evolution], output: Path | None, as_json: bool) -> None:
    if output:
        _check_output(output, [".pflux"])
    try:
        result = solver()
    except pf.NotConverged as miss:
        if miss.solution is not None:
            _deliver(miss.solution, output, as_json)
        raise
    _deliver(result, output, as_json)


def _deliver(result: pf.Density | pf.Evolution, output: Path | None, as_json: bool) -> None:
    if output:
        result.save(output)
    density = result.at(result.t_end) if isinstance(result, pf.Evolution) else result
    when = {"t": density.time} if density.time else {}
    mean, sd, sde = density.mean().tolist(), np.sqrt(np.diag(density.cov())).tolist(), density.sde
    title, parameters = (sde.title, dict(sde.parameters)) if sde else ("", {})
    if as_json:
        moments = {
            key: [v if math.isfinite(v) else None for v in values]
            for key, values in (("mean", mean), ("sd", sd))
        }
        summary = {
            "title": title,
            "names": density.names,
            **when,
            **moments,
            **vars(density.report),
            "model_parameters": parameters,
        }
        typer.echo(json.dumps(summary))
        return
    width = max(8, *map(len, density.names))
    heading = [
        "".join(filter(str.isprintable, title)),
        ", ".join(f"{k} = {v:g}" for k, v in (parameters | when).items()),
    ]
    typer.echo(
        "\n".join(
            [*filter(None, heading), str(density.report), f"\n{'variable':<{width}}{'mean':>16}{'sd':>12}"]
        )
    )
    for name, centre, spread in zip(density.names, mean, sd, strict=True):
        # Digits far below the spread are sampling noise.
        shown = round(centre, 3 - math.floor(math.log10(spread))) + 0.0 if math.isfinite(spread) else centre
        typer.echo(f"{name:<{width}}{shown:>16.{12 if math.isfinite(spread) else 4}g}{spread:>12.4g}")
