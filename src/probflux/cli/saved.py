"""The commands that open a saved result."""

from pathlib import Path
from typing import Annotated, Any

import typer

import probflux as pf
from probflux.cli.common import Json, Seed, exit_statuses, pairs, tell
from probflux.io import exports, page
from probflux.io.files import replacing, require_writable

Result = Annotated[Path, typer.Argument(help="A saved result.", metavar="RESULT.pflux")]
Output = Annotated[Path, typer.Option("--output", "-o", help="Its ending picks the format.")]
At = Annotated[float | None, typer.Option(metavar="T", help="Of an evolution: the density at this time.")]
Names = Annotated[str | None, typer.Option("--variables", metavar="X,Y", help="Only these variables.")]


def show(
    result: Result,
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
        tell(found, as_json)


def plot(
    result: Result,
    output: Output,
    kind: Annotated[str | None, typer.Option(help="corner, landscape, or of an evolution panels.")] = None,
    variables: Names = None,
    given: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Draw a slice.")] = None,
    times: Annotated[
        str | None, typer.Option(metavar="1,2,5", help="Of an evolution: the times to draw.")
    ] = None,
    at: At = None,
) -> None:
    """Draw a saved result, as PNG, SVG or PDF; or an evolution as a GIF.

    Example: probflux plot duffing.pflux --kind landscape -o duffing.pdf
    """
    with exit_statuses():
        require_writable(output, [".png", ".svg", ".pdf", ".gif"])
        found, names = _at(_opened(result), at), _names(variables)
        if given:
            found = _only(found, pf.Density, "--given").conditional(**pairs("--given", given))
        if output.suffix.lower() == ".gif":
            _only(found, pf.Evolution, "a GIF").animate(output, *names)
            return
        with replacing(output) as scratch:
            _figure(found, kind, names, _times(times)).savefig(scratch, dpi=150)


def sample(
    result: Result,
    output: Output,
    count: Annotated[int, typer.Option("--count", "-n", help="How many points.")] = 10_000,
    seed: Seed = 0,
    at: At = None,
) -> None:
    """Draw points from a density, as CSV or NPY. An evolution is sampled at its last time.

    Example: probflux sample duffing.pflux -n 1000 -o points.csv
    """
    with exit_statuses():
        require_writable(output, [".csv", ".npy"])
        found = _at(_opened(result), at)
        found = (
            found.at(found.t_end) if isinstance(found, pf.Evolution) else _only(found, pf.Density, "sample")
        )
        exports.write_samples(found.sample(count, seed), found.names, output)


def export(
    result: Result,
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


def _figure(found: Any, kind: str | None, names: list[str], times: list[float] | None) -> Any:
    if kind == "panels" or (names and not kind and isinstance(found, pf.Evolution)):
        return _only(found, pf.Evolution, "--kind panels").plot_panels(*names, times=times)
    if times:
        return _only(found, pf.Evolution, "--times").plot(times=times)
    if kind == "corner":
        return _only(found, pf.Density, "--kind corner").plot_corner(*names)
    if kind not in (None, "landscape"):
        raise pf.ModelError(f"--kind is corner, landscape or panels, not {kind!r}")
    if isinstance(found, pf.Sweep) and not kind:
        return found.plot(*names[:1])
    found = _only(found, pf.Density, "--variables").marginal(*names) if names else found
    return _only(found, pf.Density, "--kind landscape").plot_landscape() if kind else found.plot()


def _opened(path: Path) -> Any:
    """A saved result, with a warning if its numbers are about to lose their mark."""
    found = pf.load(path)
    if not found.trusted:
        typer.echo(f"probflux: {path} is NOT CONVERGED", err=True)
    return found


def _at(found: Any, t: float | None) -> Any:
    return found if t is None else _only(found, pf.Evolution, "--at").at(t)


def _names(variables: str | None) -> list[str]:
    return (variables or "").replace(",", " ").split()


def _times(text: str | None) -> list[float] | None:
    try:
        return list(map(float, _names(text))) or None
    except ValueError:
        raise pf.ModelError(f"--times takes numbers such as 1,2,5, not {text!r}") from None


def _only(found: Any, kind: type, what: str) -> Any:
    if not isinstance(found, kind):
        hint = ". Choose a time with --at" * isinstance(found, pf.Evolution)
        raise pf.ModelError(
            f"{what} is for a saved {kind.__name__}, and this is a saved {type(found).__name__}{hint}"
        )
    return found
