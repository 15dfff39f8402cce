"""Pictures of densities."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.model.sde import SDE
from probflux.results.report import Report


def heading(sde: SDE | None, report: Report) -> str:
    warning = "" if report.converged else f"NOT CONVERGED (error {report.error:.2g})"
    return f"{sde.title if sde else ''} {warning}".strip()


def contours(grid: Array, heights: Array, names: Sequence[str], title: str, ax: Any) -> Any:
    figure, [panel] = _panels(1, title, ax)
    figure.colorbar(panel.contourf(grid[..., 0], grid[..., 1], heights, 24, cmap="magma_r"), label="density")
    panel.set(xlabel=names[0], ylabel=names[1])
    return figure


def curves(
    families: Mapping[str, Sequence[tuple[Array, Array]]], names: Sequence[str], title: str, ax: Any
) -> Any:
    """A panel for each variable. Each family has a label, and one curve for each panel."""
    figure, panels = _panels(len(names), title, ax)
    for i, panel in enumerate(panels):
        for label, family in families.items():
            panel.plot(*family[i], label=label)
        panel.set(xlabel=names[i], ylabel="density")
        panel.set_ylim(bottom=0, auto=None)
    if len(families) > 1:
        panels[0].legend(frameon=False)
    return figure


def _panels(count: int, title: str, ax: Any) -> tuple[Any, list[Any]]:
    import matplotlib.pyplot as plt  # slow to import, and most solves draw nothing

    if ax is not None:
        if count > 1:
            raise ModelError("this picture has a panel for each variable: plot a marginal, or leave ax out")
        ax.set_title(title, parse_math=False)
        return ax.figure, [ax]
    columns = int(np.ceil(np.sqrt(count)))
    rows = -(-count // columns)
    figure = plt.figure(figsize=(3.6 + 2.2 * columns, 2.4 + 1.8 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
