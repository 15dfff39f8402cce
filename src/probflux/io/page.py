"""A result as a web page. All that came from the user is escaped."""

import base64
import io
from collections.abc import Iterable
from html import escape
from typing import Any

from probflux.io.summary import Summary
from probflux.model.description import describe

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


def fragment(summary: Summary, figure: Any) -> str:
    """For a notebook."""
    return _lines([*summary.heading, *summary.verdict]) + _table(summary) + _image(figure)


def whole_page(result: Any) -> str:
    """One file, which needs no other."""
    summary = result.summary()
    (title, *rest), (first, *verdict) = summary.heading, summary.verdict
    versions = ", ".join(f"{name} {number}" for name, number in summary.versions.items())
    return f"""{HEAD}<title>{escape(title)}</title><h1>{escape(title)}</h1>{_lines(rest)}
<h2>Verdict</h2><p{" class=missed" * (not result.trusted)}>{escape(first)}</p>{_lines(verdict)}
<h2>The model, as understood</h2><pre>{escape(describe(result.sde.generator, result.sde.initial) if result.sde else NO_MODEL)}</pre>
<h2>Result</h2>{_table(summary)}{"".join(map(_image, result.figures()))}
<p><small>{escape(versions)}</small></p></html>"""


def _lines(lines: Iterable[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>"


def _table(summary: Summary) -> str:
    rows = (
        "".join(f"<t{'dh'[i == 0]}>{escape(cell)}" for cell in row) for i, row in enumerate(summary.table)
    )
    return f"<div class=table><table>{''.join(f'<tr>{row}' for row in rows)}</table></div>"


def _image(figure: Any) -> str:
    import matplotlib.pyplot as plt

    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    plt.close(figure)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<p><img alt="A plot of the result" src="data:image/png;base64,{encoded}">'
