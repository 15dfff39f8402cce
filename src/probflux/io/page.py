"""Showing a result as HTML, in a notebook or as a web page. All text from the user is escaped."""

import base64
import io
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any

from probflux.io.summary import Summary
from probflux.model.description import describe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
body { overflow-wrap: anywhere }
pre { background: #f5f5f5; padding: .8rem; white-space: pre-wrap }
pre, .table { max-height: 32rem; overflow: auto }
table { border-collapse: collapse; white-space: nowrap }
td, th { padding: .2rem .9rem; text-align: right; border-bottom: 1px solid #ddd }
img { max-width: 100% }
.missed { color: #b00; font-weight: bold }
@media print { pre, .table { max-height: none } }
</style>"""
NO_MODEL = "The model was given as Python functions, which are not stored."


def fragment(summary: Summary, figure: "Figure") -> str:
    """Return the HTML with which a notebook displays a result."""
    return _lines([*summary.heading, *summary.report_lines]) + _table(summary) + _image(figure)


def whole_page(result: Any) -> str:
    """Return a web page about a `Result`, with its style and pictures inside it."""
    summary = result.summary()
    title, *rest = summary.heading
    first, *details = summary.report_lines
    model = describe(result.sde.generator, result.sde.initial) if result.sde else NO_MODEL
    versions = ", ".join(f"{name} {number}" for name, number in summary.versions.items())
    return f"""{HEAD}<title>{escape(title)}</title><h1>{escape(title)}</h1>{_lines(rest)}
<h2>Verdict</h2><p{" class=missed" * (not result.trusted)}>{escape(first)}</p>{_lines(details)}
<h2>The model, as understood</h2><pre>{escape(model)}</pre>
<h2>Result</h2>{_table(summary)}{"".join(map(_image, result.figures()))}
<p><small>{escape(versions)}</small></p></html>"""


def _lines(lines: Iterable[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>"


def _table(summary: Summary) -> str:
    rows = ""
    for index, row in enumerate(summary.table):
        tag = "<td>" if index else "<th>"
        rows += "<tr>" + "".join(tag + escape(cell) for cell in row)
    return f"<div class=table><table>{rows}</table></div>"


def _image(figure: "Figure") -> str:
    """Return a figure as an embedded PNG, and close it."""
    import matplotlib.pyplot as plt

    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    plt.close(figure)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<p><img alt="A plot of the result" src="data:image/png;base64,{encoded}">'
