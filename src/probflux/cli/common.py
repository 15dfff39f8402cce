"""The arguments, exit statuses and printing that commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import probflux as pf

BAD_INPUT, NOT_CONVERGED, NO_STEADY_STATE = 2, 3, 4

Model = Annotated[Path, typer.Argument(help="A TOML model file.", metavar="MODEL.toml")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter.")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


@contextmanager
def exit_statuses() -> Iterator[None]:
    try:
        yield
    except (pf.ModelError, OSError, pf.NotConverged, pf.NoSteadyState) as error:
        typer.echo(f"probflux: {error}", err=True)
        statuses = [
            (pf.NotConverged, NOT_CONVERGED),
            (pf.NoSteadyState, NO_STEADY_STATE),
            (Exception, BAD_INPUT),
        ]
        raise typer.Exit(next(status for kind, status in statuses if isinstance(error, kind))) from None


def pairs(option: str, settings: list[str] | None) -> dict[str, Any]:
    for setting in settings or []:
        if "=" not in setting:
            raise pf.ModelError(f"{option} takes NAME=VALUE, not {setting!r}")
    return {name.strip(): value for name, _, value in (setting.partition("=") for setting in settings or [])}


def read(model: Path, settings: list[str] | None) -> pf.SDE:
    return pf.SDE.from_file(model, pairs("--set", settings))


def tell(result: Any, as_json: bool) -> None:
    summary = result.summary()
    typer.echo(json.dumps(summary.facts()) if as_json else summary)
