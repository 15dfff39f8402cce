"""The `probflux` command, which reads arguments, calls the library and prints."""

import os
import sys

import typer

from probflux.cli import fitting, models, saved, solving, time_scales
from probflux.cli.cache import use_compilation_cache
from probflux.numerics.lazy_jax import once_imported

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def main() -> None:
    """Probability densities of stochastic differential equations, each with an estimate of its error.

    Exit status: 0 done, 2 bad input, 3 not converged, 4 no steady state.
    """
    os.environ["MPLBACKEND"] = "agg"  # pictures go to files, so no display is needed
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    once_imported(use_compilation_cache)


for command in (
    *(solving.steady, solving.evolve, solving.passage, solving.sweep),
    *(time_scales.relaxation, time_scales.correlation, time_scales.transition, fitting.fit),
    *(saved.show, saved.plot, saved.sample, saved.export),
    *(models.check, models.example),
):
    app.command()(command)
