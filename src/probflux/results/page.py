"""A result in words and figures: as JSON, as text, and as a web page."""

import base64
import io
import math
from dataclasses import asdict
from html import escape
from typing import Any

import numpy as np

from probflux.model.description import describe, printable

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
pre { background: #f5f5f5; padding: .8rem; white-space: pre-wrap; overflow-wrap: anywhere }
table { border-collapse: collapse }
td, th { padding: .2rem .9rem; text-align: right; border-bottom: 1px solid #ddd }
img { max-width: 100% }
.missed { color: #b00; font-weight: bold }
</style>"""


def facts(result: Any) -> dict[str, Any]:
    """Plain data, for JSON. A number that is not finite is None. An evolution is told at its last time."""
    result = result.at(result.t_end) if hasattr(result, "at") else result
    sde = result.sde
    found = {
        "title": sde.title if sde else "",
        "names": result.names,
        "model_parameters": dict(sde.parameters) if sde else {},
    }
    if hasattr(result, "values"):
        found["model_parameters"] = {k: v for k, v in sde.parameters.items() if k != result.parameter}
        found |= {
            "parameter": result.parameter,
            "values": result.values,
            "mean": result.mean(),
            "sd": result.sd(),
        }
        found |= {
            "error": result.errors,
            "converged": bool(result.converged.all()),
            "failures": result.failures,
        }
    elif hasattr(result, "walls"):
        shares = {wall: result.probability(wall) for wall in result.walls}
        found |= {"mean_time": result.mean_time, "probabilities": shares, **asdict(result.report)}
    else:
        found |= {} if result.time is None else {"t": result.time}
        found |= {
            "mean": result.mean(),
            "sd": np.sqrt(np.diag(result.cov())),
            "mass": result.mass,
            **asdict(result.report),
        }
    return _plain(found)


def summary(result: Any) -> str:
    """The heading, the verdict, and a table."""
    rows = _table(result)
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    table = [row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) for row in rows]
    lines = [*_heading(result), *_verdict(result), "", *table]
    return "\n".join(map(printable, lines))


def fragment(result: Any) -> str:
    """For a notebook."""
    words = "".join(f"<div>{escape(line)}</div>" for line in [*_heading(result), *_verdict(result)])
    return words + _html_table(result) + _image(result.plot())


def whole_page(result: Any) -> str:
    """One self-contained page. All that came from the user is escaped."""
    title, *rest = map(escape, _heading(result))
    first, *verdict = map(escape, _verdict(result))
    figures = [result.plot()]
    if hasattr(result, "at"):
        figures.append(result.plot_panels())
    elif hasattr(result, "plot_landscape") and len(result.names) <= 2:
        figures.append(result.plot_landscape())
    reports = [p.report for p in result if p] if hasattr(result, "values") else [result.report]
    versions = ", ".join(
        f"{name} {number}" for report in reports[:1] for name, number in report.versions.items()
    )
    model = (
        describe(result.sde)
        if result.sde
        else "The model was given as Python functions, which are not stored."
    )
    return f"""{HEAD}<title>{title}</title><h1>{title}</h1><p>{"<br>".join(rest)}</p>
<h2>Verdict</h2><p{" class=missed" * ("NOT CONVERGED" in first)}>{first}</p><p>{"<br>".join(verdict)}</p>
<h2>The model, as understood</h2><pre>{escape(model)}</pre>
<h2>Result</h2>{_html_table(result)}{"".join(map(_image, figures))}
<p><small>{escape(versions)}</small></p></html>"""


def _heading(result: Any) -> list[str]:
    result = result.at(result.t_end) if hasattr(result, "at") else result
    values = dict(result.sde.parameters) if result.sde else {}
    if hasattr(result, "values"):
        kind = f"Steady densities over {result.parameter}"
        del values[result.parameter]
    elif hasattr(result, "walls"):
        kind = "First passage" + (f" until {result.until}" if result.until else "")
    else:
        kind = f"Density of {', '.join(result.names)}" + (
            f" at t = {result.time:g}" if result.time is not None else ""
        )
        kind += "".join(f", given {name} = {value:g}" for name, value in result.given)
        kind += f"; mass {result.mass:.4g}, the rest absorbed" * (result.mass < 1)
    lines = [
        result.sde.title if result.sde else "",
        kind,
        ", ".join(f"{k} = {v:g}" for k, v in values.items()),
    ]
    return list(filter(None, lines))


def _verdict(result: Any) -> list[str]:
    if not hasattr(result, "values"):
        return str(result.report).splitlines()
    missed = [
        f"{result.parameter} = {v:g}: {why}"
        for v, why in zip(result.values, result.failures, strict=True)
        if why
    ]
    return [
        f"{len(missed)} of {len(result)} points NOT CONVERGED" if missed else "all points converged",
        *missed,
    ]


def _table(result: Any) -> list[list[str]]:
    result = result.at(result.t_end) if hasattr(result, "at") else result
    if hasattr(result, "values"):
        head = [
            result.parameter,
            "error",
            *(f"{what} {name}" for name in result.names[:4] for what in ("mean", "sd")),
        ]
        rows = zip(result.values, result.errors, result.mean()[:, :4], result.sd(), strict=True)
        return [head] + [
            [
                f"{value:g}",
                f"{error:.1g}",
                *(cell for pair in zip(means, sds, strict=False) for cell in _moments(*pair)),
            ]
            for value, error, means, sds in rows
        ]
    if hasattr(result, "walls"):
        rows_ = [[f"P({wall})", f"{result.probability(wall):.4f}"] for wall in result.walls]
        return [["quantity", "value"], ["mean time", f"{result.mean_time:.5g}"], *rows_]
    labels = [
        name + " (periodic)" * int(on) for name, on in zip(result.names, result.domain.periodic, strict=True)
    ]
    moments = zip(labels, result.mean(), np.sqrt(np.diag(result.cov())), strict=True)
    return [["variable", "mean", "sd"]] + [[name, *_moments(mean, sd)] for name, mean, sd in moments]


def _moments(mean: float, sd: float) -> list[str]:
    """Digits far below the spread are noise."""
    if not math.isfinite(sd):
        return [f"{mean:.4g}", f"{sd:.4g}"]
    return [f"{round(mean, 3 - math.floor(math.log10(sd))) + 0.0:.12g}", f"{sd:.4g}"]


def _html_table(result: Any) -> str:
    rows = (
        "".join(f"<t{'dh'[i == 0]}>{escape(cell)}" for cell in row) for i, row in enumerate(_table(result))
    )
    return f"<table>{''.join(f'<tr>{row}' for row in rows)}</table>"


def _image(figure: Any) -> str:
    import matplotlib.pyplot as plt

    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    plt.close(figure)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<p><img alt="A plot of the result" src="data:image/png;base64,{encoded}">'


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple | np.ndarray):
        return list(map(_plain, item))
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else None
    return item
