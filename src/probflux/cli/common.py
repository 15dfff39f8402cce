"""The arguments, exit statuses and printing that commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import probflux as pf
from probflux.results.base import Result

BAD_INPUT, NOT_CONVERGED, NO_STEADY_STATE = 2, 3, 4

Model = Annotated[Path, typer.Argument(help="A TOML model file.", metavar="MODEL.toml")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter.")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turn the library's exceptions into a message on standard error and an exit status."""
    try:
        yield
    except (pf.ModelError, OSError, pf.NotConverged, pf.NoSteadyState) as error:
        typer.echo(f"probflux: {error}", err=True)
        if isinstance(error, pf.NotConverged):
            raise typer.Exit(NOT_CONVERGED) from None
        raise typer.Exit(NO_STEADY_STATE if isinstance(error, pf.NoSteadyState) else BAD_INPUT) from None


def parse_pairs(option: str, settings: list[str] | None) -> dict[str, Any]:
    """Return the NAME=VALUE settings of a repeated option as a mapping. The values stay text."""
    for setting in settings or []:
        if "=" not in setting:
            raise pf.ModelError(f"{option} takes NAME=VALUE, not {setting!r}")
    return {name.strip(): value for name, _, value in (setting.partition("=") for setting in settings or [])}


def read_sde(model: Path, settings: list[str] | None) -> pf.SDE:
    return pf.SDE.from_file(model, parse_pairs("--set", settings))


def print_summary(result: Result, as_json: bool) -> None:
    summary = result.summary()
    typer.echo(json.dumps(summary.facts()) if as_json else summary)
