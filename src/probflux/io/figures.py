"""Figures and panels, which all pictures share."""

import copy
from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import Any

import numpy as np

from probflux.errors import ModelError
from probflux.numerics.arrays import Array

COLOURS = "Blues"
BANDS = 20  # of colour, in filled contours


def figure_of(rows: int, columns: int, title: str, size: float = 2.4, **sharing: Any) -> tuple[Any, Array]:
    import matplotlib.pyplot as plt  # slow to import, and most solves draw nothing

    inches = (3.2 + size * columns, 1.9 + 0.85 * size * rows)
    figure, axes = plt.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False, **sharing)
    figure.suptitle(fill(title, int(10 * inches[0])), parse_math=False)
    for panel in axes.flat:
        set_ticks(panel)
    return figure, axes


def set_ticks(panel: Any) -> None:
    panel.ticklabel_format(scilimits=(-3, 4), useMathText=True)
    panel.locator_params(axis="x", nbins=5)


def panels_for(count: int, title: str, ax: Any, **sharing: Any) -> tuple[Any, list[Any]]:
    if ax is not None:
        from matplotlib.axes import Axes

        if not isinstance(ax, Axes):
            raise ModelError(f"ax must be one matplotlib Axes, not {ax!r:.80}")
        if count > 1:
            raise ModelError("this picture has several panels: plot a marginal, or leave ax out")
        ax.set_title(fill(title, 45), parse_math=False)
        return ax.figure, [ax]
    columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    figure, axes = figure_of(-(-count // columns), columns, title, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def name_axes(panel: Any, across: str, up: str = "density") -> None:
    """The user's text stays text."""
    panel.set_xlabel(across, parse_math=False)
    panel.set_ylabel(up, parse_math=False)


def draw(
    panel: Any, density: Any, names: Sequence[str], lines: Sequence[Array], nodes: int, **style: Any
) -> Any:
    """Draw a marginal on a panel: a curve of one variable, or filled contours of two.

    The contours' colours run from zero to the panel's own peak, which `add_share_bar` relies on.
    """
    grid = np.stack(np.meshgrid(*lines), -1)
    heights = density.sketch(tuple(names), grid.reshape(-1, len(names)), nodes).reshape(grid.shape[:-1])
    name_axes(panel, *map(density.label, names))
    if len(names) == 1:
        [curve] = panel.plot(lines[0], heights, **style)
        panel.set_ylim(bottom=0, auto=None)
        return curve
    peak = heights.max(where=np.isfinite(heights), initial=np.finfo(float).tiny)
    filled = panel.contourf(*lines, heights, np.linspace(0, peak, BANDS + 1), cmap=COLOURS, **style)
    panel.set_facecolor(filled.get_facecolor()[0])  # beyond the lines there is next to no mass
    return filled


def add_share_bar(figure: Any, **placement: Any) -> None:
    """Add one colour bar for all the contours that `draw` has made, whose peaks and units may differ."""
    from matplotlib.cm import ScalarMappable

    figure.colorbar(
        ScalarMappable(cmap=COLOURS),
        boundaries=np.linspace(0, 1, BANDS + 1),
        ticks=[0, 0.5, 1],
        label="density, as a share\nof the panel's peak",
        **placement,
    )


def in_turn(densities: Sequence[Any]) -> Iterator[Any]:
    """Yield a copy of each density, to be used and dropped.

    A density keeps the pool of points that its first mean or quantile draws, which takes megabytes.
    The copies take their pools with them, so memory does not grow with the number of densities.
    """
    return iter(densities) if len(densities) == 1 else map(copy.copy, densities)


def common_lines(densities: Sequence[Any], count: int) -> Array:
    """For each variable, values that cover it in all of the densities."""
    ends = np.array([density.lines(count)[:, [0, -1]] for density in in_turn(densities)])
    return np.linspace(ends[..., 0].min(0), ends[..., 1].max(0), count, axis=1)
