"""The commands that ask a model for its time scales."""

from typing import Annotated

import typer

import probflux as pf
from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL
from probflux.cli.common import Json, Model, Seed, Settings, exit_statuses, read_sde
from probflux.cli.solving import MaxSeconds, Output, Tol, solve_and_report


def relaxation(
    model: Model,
    modes: Annotated[int, typer.Option(help="How many eigenvalues.")] = 4,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Find the slowest eigenvalues, and their modes.

    Example: probflux relaxation double-well.toml --modes 3 -o modes.pflux
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        solve_and_report(
            lambda _: pf.relaxation(sde, modes, tol, seed, max_seconds=max_seconds), output, as_json, False
        )


def correlation(
    model: Model,
    f: Annotated[str, typer.Option("--of", metavar="FORMULA", help="The quantity at time 0.")],
    g: Annotated[str | None, typer.Option("--with", metavar="FORMULA", help="Another, at time t.")] = None,
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Find a steady correlation function, and its spectrum.

    Example: probflux correlation duffing.toml --of v -o spectrum.pflux
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        solve_and_report(
            lambda _: pf.correlation(sde, f, g, tol, seed, max_seconds=max_seconds), output, as_json, False
        )


def transition(
    model: Model,
    source: Annotated[str, typer.Option("--from", metavar="CONDITION", help="The region that is left.")],
    target: Annotated[str, typer.Option("--to", metavar="CONDITION", help="The region that is reached.")],
    output: Output = None,
    settings: Settings = None,
    tol: Tol = DEFAULT_TOL,
    seed: Seed = 0,
    max_seconds: MaxSeconds = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Find the rate, the committor and the current from one region to another.

    Example: probflux transition double-well.toml --from "x < -0.8" --to "x > 0.8" -o flips.pflux
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        solve_and_report(
            lambda _: pf.transition(sde, source, target, tol, seed, max_seconds=max_seconds),
            output,
            as_json,
            False,
        )
