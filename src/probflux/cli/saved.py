"""The commands that open a saved result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

import probflux as pf
from probflux.cli.common import Json, Seed, exit_statuses, parse_pairs, print_summary
from probflux.io import exports, page
from probflux.io.files import replacing, require_writable
from probflux.results.base import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

R = TypeVar("R", bound=Result)

DPI = 150  # of a PNG: sharp on a screen, and still a small file

Saved = Annotated[Path, typer.Argument(help="A saved result.", metavar="RESULT.pflux")]
Output = Annotated[Path, typer.Option("--output", "-o", help="Its ending picks the format.")]
At = Annotated[float | None, typer.Option(metavar="T", help="Of an evolution: the density at this time.")]
Names = Annotated[str | None, typer.Option("--variables", metavar="X,Y", help="Only these variables.")]


def show(
    result: Saved,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a report, as FILE.html.")
    ] = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Summarise a saved result, or write a report as one web page.

    Example: probflux show duffing.pflux -o report.html
    """
    with exit_statuses():
        if output:
            require_writable(output, [".html", ".htm"])
        found = _at(pf.load(result), at)
        if output:
            with replacing(output) as scratch:
                scratch.write_text(page.whole_page(found), "utf-8")
        print_summary(found, as_json)


def plot(
    result: Saved,
    output: Output,
    kind: Annotated[str | None, typer.Option(help="corner, landscape, or panels (evolutions only).")] = None,
    variables: Names = None,
    given: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Draw a slice.")] = None,
    times: Annotated[
        str | None, typer.Option(metavar="1,2,5", help="Of an evolution: the times to draw.")
    ] = None,
    at: At = None,
) -> None:
    """Draw a saved result, as PNG, SVG or PDF.

    An evolution can also be animated, as a GIF.

    Example: probflux plot duffing.pflux --kind landscape -o duffing.pdf
    """
    with exit_statuses():
        require_writable(output, [".png", ".svg", ".pdf", ".gif"])
        found = _at(_opened(result), at)
        names = _names(variables)
        if given:
            found = _only(found, pf.Density, "--given").conditional(**parse_pairs("--given", given))
        if output.suffix.lower() == ".gif":
            if kind or times:
                raise pf.ModelError("a GIF runs through all times, so it takes neither --kind nor --times")
            _only(found, pf.Evolution, "a GIF").animate(output, *names)
            return
        with replacing(output) as scratch:
            _figure(found, kind, names, _times(times)).savefig(scratch, dpi=DPI)


def sample(
    result: Saved,
    output: Output,
    count: Annotated[int, typer.Option("--count", "-n", help="How many points.")] = 10_000,
    seed: Seed = 0,
    at: At = None,
) -> None:
    """Write random points from a saved density, as CSV or NPY.

    An evolution is sampled at its last time, unless --at gives another.

    Example: probflux sample duffing.pflux -n 1000 -o points.csv
    """
    with exit_statuses():
        require_writable(output, [".csv", ".npy"])
        found = _at(_opened(result), at)
        if isinstance(found, pf.Evolution):
            found = found.at(found.t_end)
        density = _only(found, pf.Density, "sample")
        exports.write_samples(density.sample(count, seed), density.names, output)


def export(
    result: Saved,
    output: Output,
    points: Annotated[int, typer.Option(help="On each axis.")] = 101,
    variables: Names = None,
    at: At = None,
) -> None:
    """Write marginals on a grid, or a passage's curves, as CSV, NPZ or netCDF (.nc).

    An evolution is written at 11 times.

    Example: probflux export duffing.pflux -o marginals.csv
    """
    with exit_statuses():
        require_writable(output, [".csv", ".npz", ".nc"])
        _at(_opened(result), at).tables(points, _names(variables)).write(output)


def _figure(found: Result, kind: str | None, names: list[str], times: list[float] | None) -> "Figure":
    """Return the figure that the options of `plot` ask for, or refuse those that don't suit the result."""
    if kind not in (None, "corner", "landscape", "panels"):
        raise pf.ModelError(f"--kind is corner, landscape or panels, not {kind!r}")
    if kind == "panels" or (names and not kind and isinstance(found, pf.Evolution)):
        return _only(found, pf.Evolution, "--kind panels").plot_panels(*names, times=times)
    if times and kind:
        raise pf.ModelError(f"--kind {kind} draws one time: choose it with --at, not --times")
    if times:
        return _only(found, pf.Evolution, "--times").plot(times=times)
    if kind == "corner":
        return _only(found, pf.Density, "--kind corner").plot_corner(*names)
    if isinstance(found, pf.Sweep) and not kind:
        return found.plot(names[0] if names else None)
    found = _only(found, pf.Density, "--variables").marginal(*names) if names else found
    return _only(found, pf.Density, "--kind landscape").plot_landscape() if kind else found.plot()


def _opened(path: Path) -> Result:
    """Load a result, and warn if it has not converged, since what is written from it may not say so."""
    found = pf.load(path)
    if not found.trusted:
        typer.echo(f"probflux: {path} is NOT CONVERGED", err=True)
    return found


def _at(found: Result, t: float | None) -> Result:
    """Return an evolution's density at the time `t`, or the result itself if no time was given."""
    return found if t is None else _only(found, pf.Evolution, "--at").at(t)


def _names(variables: str | None) -> list[str]:
    return (variables or "").replace(",", " ").split()


def _times(text: str | None) -> list[float] | None:
    try:
        return list(map(float, _names(text))) or None
    except ValueError:
        raise pf.ModelError(f"--times takes numbers such as 1,2,5, not {text!r}") from None


def _only(found: Result, kind: type[R], what: str) -> R:
    """Return the result if it is of the `kind` that the option or command `what` needs, or refuse it."""
    if not isinstance(found, kind):
        hint = ". Choose a time with --at" * isinstance(found, pf.Evolution)
        raise pf.ModelError(
            f"{what} is for a saved {kind.__name__}, and this is a saved {type(found).__name__}{hint}"
        )
    return found
