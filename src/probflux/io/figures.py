"""The parts that all pictures share: figures, panels, and the drawing of one marginal.

matplotlib is imported only when it is needed, since it is slow to import and most solves draw nothing.
"""

import copy
from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from probflux.errors import ModelError
from probflux.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = "Blues"
BANDS = 20  # of colour, in filled contours


def figure_of(
    rows: int, columns: int, title: str, size: float = 2.4, **sharing: Any
) -> tuple["Figure", Array]:
    """Return a titled figure and its grid of panels, each of which adds `size` inches to the width."""
    import matplotlib.pyplot as plt

    inches = (3.2 + size * columns, 1.9 + 0.85 * size * rows)
    figure, axes = plt.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False, **sharing)
    figure.suptitle(fill(title, int(10 * inches[0])), parse_math=False)
    for panel in axes.flat:
        set_ticks(panel)
    return figure, axes


def set_ticks(panel: "Axes") -> None:
    """Keep a panel's tick labels few and short."""
    panel.ticklabel_format(scilimits=(-3, 4), useMathText=True)
    panel.locator_params(axis="x", nbins=5)


def panels_for(count: int, title: str, ax: "Axes | None", **sharing: Any) -> tuple[Any, list[Any]]:
    """Return a figure and `count` panels to draw on: the user's `ax` if there is one, or else new ones."""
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


def name_axes(panel: "Axes", across: str, up: str = "density") -> None:
    """Label a panel's axes. A dollar sign in the user's text is not read as mathematics."""
    panel.set_xlabel(across, parse_math=False)
    panel.set_ylabel(up, parse_math=False)


def draw(
    panel: Any, density: Any, names: Sequence[str], lines: list[Array] | Array, nodes: int, **style: Any
) -> Any:
    """Draw a marginal on a panel: a curve of one variable, or filled contours of two.

    `lines` holds the values of each of `names`, and the other variables are integrated out on `nodes` points.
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


def add_share_bar(figure: "Figure", **placement: Any) -> None:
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

    A density keeps the weighted sample that its first mean or quantile draws, which takes megabytes.
    The copies take their samples with them, so memory does not grow with the number of densities.
    """
    return iter(densities) if len(densities) == 1 else map(copy.copy, densities)


def common_lines(densities: Sequence[Any], count: int) -> Array:
    """Return `count` evenly spaced values for each variable, which cover it in all of the densities."""
    ends = np.array([density.lines(count)[:, [0, -1]] for density in in_turn(densities)])
    return np.linspace(ends[..., 0].min(0), ends[..., 1].max(0), count, axis=1)
