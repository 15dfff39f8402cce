"""The commands that check a model file, and that give the bundled examples."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

import probflux as pf
from probflux.cli.common import Model, Settings, exit_statuses, read_sde
from probflux.errors import unknown
from probflux.io.files import replacing, require_writable
from probflux.simulation.trial import try_out


def check(model: Model, settings: Settings = None) -> None:
    """Look for faults in a model without solving it, and print it as it was understood.

    Example: probflux check duffing.toml
    """
    with exit_statuses():
        sde = read_sde(model, settings)
        try_out(sde.generator, sde.initial and sde.start())
        typer.echo(f"{sde}\n\nNo fault was found.")


def example(
    name: Annotated[str | None, typer.Argument(help="Left out: list them all.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write it to FILE.toml.")] = None,
) -> None:
    """List the bundled models, or print one, or write one to a file.

    Example: probflux example duffing -o duffing.toml
    """
    paths = {path.stem: path for path in sorted(Path(str(files("probflux") / "examples")).glob("*.toml"))}
    with exit_statuses():
        if name is None and output:
            raise pf.ModelError(f"-o needs the name of an example: choose from {', '.join(paths)}")
        if name is None:
            typer.echo("\n".join(f"{name:<18}{pf.SDE.from_file(path).title}" for name, path in paths.items()))
        elif name not in paths:
            raise pf.ModelError(unknown("example", name, paths))
        elif output:
            require_writable(output, [".toml"])
            with replacing(output) as scratch:
                scratch.write_bytes(paths[name].read_bytes())
        else:
            typer.echo(paths[name].read_bytes(), nl=False)
