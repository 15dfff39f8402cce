"""The pictures that results draw of themselves.

`p` is a `Density` and `e` an `Evolution`. They are typed as `Any` because `results/` imports this module.
"""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from probflux.errors import ModelError, unknown
from probflux.io.figures import (
    COLOURS,
    add_share_bar,
    common_lines,
    draw,
    figure_of,
    in_turn,
    name_axes,
    panels_for,
    set_ticks,
)
from probflux.io.files import replacing
from probflux.numerics.arrays import TINY, Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DEPTH = 10.0  # of a landscape, in e-folds above its lowest point
CORNER_VARIABLES = 6  # in a corner plot, unless the user names them
MOST_PANELS = 12  # variables in one figure. More would be too small to read
MOST_TIMES = 3 * MOST_PANELS  # in one figure, for the same reason
MOST_FRAMES = 1000  # of a film, which are all held in memory
CURRENT_MARGIN = 5  # a current is drawn only if it is this many times what the density's error could cause
LEAST_ERROR = 1e-3  # is assumed in that test, since a current needs the gradient, which is less accurate


def density(p: Any, ax: "Axes | None") -> "Figure":
    """Draw a density as a curve, as filled contours, or above two variables as a corner plot."""
    from matplotlib.ticker import MaxNLocator

    if len(p.names) > 2 and ax is None:
        return corner(p, p.names[:CORNER_VARIABLES])
    figure, [panel] = panels_for(max(1, len(p.names) - 1), p.caption(), ax)
    drawn = draw(panel, p, p.names, p.lines(241 if len(p.names) == 1 else 81), 1024 // len(p.names) ** 2)
    if len(p.names) == 2:
        round_values = MaxNLocator(6, steps=[1, 2, 5, 10])
        figure.colorbar(drawn, label="density", ticks=round_values).formatter.set_useMathText(True)
    return figure


def corner(p: Any, names: Sequence[str]) -> "Figure":
    """Draw a triangle of panels, with each variable's marginal on the diagonal and each pair's below it."""
    lines = dict(zip(p.names, p.lines(121), strict=True))
    count = len(_known(names, p.names, MOST_PANELS))
    shown = f"{count} of {len(p.names)} variables" * (count < len(p.names))
    figure, axes = figure_of(count, count, p.caption(shown), 1.5, sharex="col")
    for (row, column), panel in np.ndenumerate(axes):
        if (row, column) == (0, count - 1) and count > 1:  # the empty corner holds the colour bar
            panel.set_axis_off()
            add_share_bar(figure, cax=panel.inset_axes([0.1, 0.8, 0.8, 0.1]), orientation="horizontal")
            continue
        if column > row:
            panel.remove()
            continue
        panel.locator_params(nbins=4)
        pair = list(dict.fromkeys([names[column], names[row]]))
        stride, nodes = (max(1, count - 1), 128) if row > column else (1, 1024)
        draw(panel, p, pair, [lines[name][::stride] for name in pair], nodes)
        at_bottom, at_left = row == count - 1, column == 0 < row
        name_axes(panel, p.label(names[column]) * at_bottom, p.label(names[row]) * at_left)
        panel.tick_params(labelleft=at_left, left=row > column)
        panel.yaxis.offsetText.set_visible(at_left)
    return figure


def landscape(p: Any, ax: "Axes | None") -> "Figure":
    """Draw −log p as a curve, or as contours with the current over them."""
    if len(p.names) > 2:
        raise ModelError("a landscape is of one or two variables: take a marginal first")
    figure, [panel] = panels_for(1, p.caption(), ax)
    lines = p.lines(241 if len(p.names) == 1 else 61)
    grid = np.stack(np.meshgrid(*lines), -1)
    heights = -np.log(p.sketch(p.names, grid.reshape(-1, len(lines)), 512) + TINY).reshape(grid.shape[:-1])
    heights = heights - heights.min()
    label = "−log p, above its least"
    if len(lines) == 1:
        panel.plot(lines[0], heights)
        if heights.max() > DEPTH:
            panel.set_ylim(-DEPTH / 20, DEPTH)
        name_axes(panel, p.label(p.names[0]), label)
        return figure
    filled = panel.contourf(*lines, heights, np.linspace(0, DEPTH, 21), cmap="viridis", extend="max")
    figure.colorbar(filled, label=label, ticks=np.linspace(0, DEPTH, 6))
    name_axes(panel, *map(p.label, p.names))
    if p.sde and len(p.variables) == p.sde.dim:
        _draw_current(panel, p, lines[:, ::2], heights[::2, ::2] >= DEPTH)
    return figure


def _draw_current(panel: "Axes", p: Any, lines: Array, hidden: Array) -> None:
    """Draw the current as streamlines on the grid of `lines`, except where it is `hidden`."""
    grid = np.stack(np.meshgrid(*lines), -1)
    current, spans = p.current(grid), np.ptp(lines, axis=1)
    strength = np.linalg.norm(current / spans, axis=-1)
    # In detailed balance the current is only the fit's error, which would draw false circles.
    noise = CURRENT_MARGIN * max(p.error, LEAST_ERROR) * np.abs(p.drift_current(grid) / spans).max()
    if strength.max() > noise:
        flow = np.ma.masked_where(np.stack([hidden] * 2), np.moveaxis(current, -1, 0))
        widths = 0.3 + 1.7 * strength / strength.max()
        panel.streamplot(lines[0], lines[1], flow[0], flow[1], color="white", linewidth=widths)


def evolution(e: Any, times: Array, ax: "Axes | None") -> "Figure":
    """Draw a panel for each variable, with a curve of its marginal at each of the times."""
    from matplotlib import colormaps

    densities = _densities(e, times, MOST_TIMES)
    figure, axes = panels_for(min(len(e.names), MOST_PANELS), e.caption(), ax)
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(times)))
    for p, colour in zip(in_turn(densities), colours, strict=True):
        for panel, name, line in zip(axes, e.names, p.lines(161), strict=False):
            draw(panel, p, [name], [line], 512, label=f"t = {p.time:.3g}", color=colour)
    axes[0].legend(frameon=False, fontsize="small")
    return figure


def panels(e: Any, names: Sequence[str], times: Array) -> "Figure":
    """Draw a panel for each time, with the marginal of one or two variables."""
    frames = _frames(e, names, times, MOST_TIMES)
    figure, axes = panels_for(len(frames), e.caption(), None, sharex=True, sharey=len(names) == 2)
    for index, panel in enumerate(axes):
        _draw_frame(panel, frames, index, names)
        panel.tick_params(labelbottom=True)  # the last row may be short, so every panel keeps its x axis
        if len(names) == 2 and not panel.get_subplotspec().is_first_col():
            panel.set_ylabel("")
    if len(names) == 2:
        add_share_bar(figure, ax=axes)
    return figure


def animate(e: Any, names: Sequence[str], count: int, path: Path) -> None:
    """Write a GIF of the marginal of one or two variables, in `count` frames at evenly spaced times."""
    import matplotlib.pyplot as plt
    from matplotlib.animation import PillowWriter

    if not isinstance(count, Integral) or count < 1 or path.suffix.lower() != ".gif":
        raise ModelError("a film needs a whole number of frames from 1 up, and a path that ends in .gif")
    frames = _frames(e, names, np.linspace(e.t_start, e.t_end, min(count, MOST_FRAMES + 1)), MOST_FRAMES)
    figure, [panel] = panels_for(1, e.caption(), None)
    writer = PillowWriter(fps=8)
    # After a start at a point the first peaks would dwarf the rest, so they don't set the scale.
    later = frames[(len(frames) + 8) // 10 :] if e.t_start else frames
    top = 1.05 * max(p.sketch(tuple(names[:1]), lines[0][:, None], 64).max() for p, lines in later)
    with replacing(path) as scratch, writer.saving(figure, scratch, dpi=90):
        for index in range(len(frames)):
            panel.clear()
            set_ticks(panel)
            _draw_frame(panel, frames, index, names)
            if len(names) == 1:
                panel.set_ylim(0, top)
            writer.grab_frame()
    plt.close(figure)


def passage(result: Any, ax: "Axes | None") -> "Figure":
    """Draw a `Passage`'s exit-time densities, and its survival beside them unless `ax` is given."""
    figure, axes = panels_for(1 if ax else 2, result.caption(), ax)
    t = result.times(600)
    for wall in result.walls:
        label = (result.until or wall).replace(">=", "≥").replace("<=", "≤") if wall == "until" else wall
        axes[-1].plot(t, result.density(t, wall), label=f"{label} ({result.probability(wall):.1%})")
    name_axes(axes[-1], result.label("t"), "exit-time density")
    axes[-1].set_ylim(bottom=0)
    axes[-1].legend(frameon=False)
    if not ax:
        axes[0].plot(t, result.survival(t), color="black")
        name_axes(axes[0], result.label("t"), "survival")
        axes[0].set_ylim(0, 1.02)
    return figure


def sweep(result: Any, name: str, ax: "Axes | None") -> "Figure":
    """Draw one variable's marginal against a `Sweep`'s parameter, in colour, with its mean as a line."""
    index = result.names.index(_known([name], result.names, 1)[0])
    order = np.argsort(result.values)
    figure, [panel] = panels_for(1, result.caption(), ax)
    densities = result.densities
    if found := [p for p in densities if p]:
        line = common_lines(found, 161)[index]
        heights = np.array([p.sketch((name,), line[:, None], 512) if p else np.nan * line for p in densities])
        shares = (heights / heights.max(1, keepdims=True))[order].T
        edges, logarithmic = _parameter_edges(result.values[order])
        panel.set_xscale("log" if logarithmic else "linear")
        sides = np.linspace(1.5 * line[0] - line[1] / 2, 1.5 * line[-1] - line[-2] / 2, len(line) + 1)
        mesh = panel.pcolormesh(edges, sides, shares, cmap=COLOURS, vmin=0, rasterized=True)
        figure.colorbar(mesh, label="density, as a share of its peak")
        means, missed = result.mean()[:, index], ~result.converged
        panel.plot(result.values[order], means[order], ".-", color="tab:orange", label="mean")
        if missed.any():
            panel.plot(result.values[missed], means[missed], "rx", label="not converged")
        panel.legend(framealpha=0.9)
    name_axes(panel, result.label(result.parameter), result.label(name))
    return figure


def passage_sweep(result: Any, ax: "Axes | None") -> "Figure":
    """Draw a sweep's mean exit times, and the walls' probabilities beside them if there are several."""
    figure, axes = panels_for(1 + (len(result.walls) > 1 and not ax), result.caption(), ax)
    order, means, missed = np.argsort(result.values), result.mean()[:, 0], ~result.converged
    axes[0].semilogy(result.values[order], means[order], ".-", color="black")
    axes[0].plot(result.values[missed], means[missed], "rx")
    name_axes(axes[0], result.label(result.parameter), "mean exit time")
    for panel in axes[1:]:
        for wall in result.walls:
            panel.plot(result.values[order], result.probability(wall)[order], ".-", label=wall)
        name_axes(panel, result.label(result.parameter), "probability")
        panel.legend(frameon=False)
    return figure


def branches(result: Any, name: str, ax: "Axes | None") -> "Figure":
    """Draw the bifurcation diagram of a mean-field model's steady states, for one variable."""
    index = result.names.index(_known([name], result.names, 1)[0])
    figure, [panel] = panels_for(1, result.caption(), ax)
    values, orders, stable = result.values, result.order_parameter()[:, index], result.stable
    for branch in np.unique(result.branches):
        for pair in map(list, pairwise(np.flatnonzero(result.branches == branch))):
            panel.plot(values[pair], orders[pair], "-" if stable[pair].all() else ":", color="black")
    panel.plot(values[stable], orders[stable], "o", color="black", markersize=4, label="stable")
    if not stable.all():
        panel.plot(values[~stable], orders[~stable], "ko", markersize=4, mfc="white", label="unstable")
    if (missed := ~result.converged).any():
        panel.plot(values[missed], orders[missed], "rx", label="not converged")
    for k, value in enumerate(result.transitions):
        panel.axvline(value, color="tab:orange", linewidth=1, zorder=0, label=None if k else "transition")
    panel.legend(frameon=False)
    what = "coherence" if result.sde.domain.periodic[index] else "mean"
    name_axes(panel, result.label(result.parameter), f"{what} of {result.label(name)}")
    return figure


def _parameter_edges(values: Array) -> tuple[Array, bool]:
    """Return the edges of a column round each of some rising values, and whether a log scale suits them."""
    logarithmic = len(values) > 2 and 0 < 20 * values[0] <= values[-1] and np.median(values) < values[-1] / 4
    places = np.log(values) if logarithmic else values
    edges = np.interp(np.arange(len(values) + 1) - 0.5, np.arange(len(values)), places)
    edges[[0, -1]] += edges[[0, -1]] - edges[[1, -2]]
    return np.exp(edges) if logarithmic else edges, logarithmic


def _known(names: Sequence[str], known: Sequence[str], most: int) -> Sequence[str]:
    """Return `names`, or refuse them if one is not `known` or there are too many."""
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ModelError(unknown("variable", name, known))
    if len(names) > most:
        raise ModelError(f"this picture takes at most {most} variable(s)")
    return names


def _densities(e: Any, times: Array, most: int) -> list[Any]:
    if not 1 <= len(times) <= most:
        raise ModelError(f"this picture takes from 1 to {most} times")
    return [e.at(t) for t in times]


def _frames(e: Any, names: Sequence[str], times: Array, most: int) -> list[tuple[Any, Array]]:
    """Return the density at each time, with lines of its own: common ones would step over a narrow one."""
    chosen = [e.names.index(name) for name in _known(names, e.names, 2)]
    count = 241 // len(names) ** 2
    densities = _densities(e, times, most)
    return list(zip(densities, [p.lines(count)[chosen] for p in in_turn(densities)], strict=True))


def _draw_frame(panel: "Axes", frames: list[tuple[Any, Array]], index: int, names: Sequence[str]) -> None:
    """Draw one of the frames, within limits that hold them all."""
    p, lines = frames[index]
    draw(panel, p, names, lines, 512 // len(names) ** 2)
    every = np.hstack([own for _, own in frames])
    panel.set(**{key: (line.min(), line.max()) for key, line in zip(("xlim", "ylim"), every, strict=False)})
    panel.set_title(f"t = {p.time:.3g}" + f", mass {p.mass:.3g}" * (p.mass < 1), fontsize="medium")
