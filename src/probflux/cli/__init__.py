"""The command line: it reads arguments, calls the library and prints."""

import os
import sys
from pathlib import Path

import jax
import typer

from probflux.cli import models, saved, solving

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def main() -> None:
    """Probability densities of stochastic differential equations, without a mesh.

    Exit status: 0 done, 2 bad input, 3 not converged, 4 no steady state.
    """
    os.environ["MPLBACKEND"] = "agg"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "probflux"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


for command in (
    *(solving.steady, solving.evolve, solving.passage, solving.sweep),
    *(saved.show, saved.plot, saved.sample, saved.export),
    *(models.check, models.example),
):
    app.command()(command)
