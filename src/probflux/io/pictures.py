"""Pictures of results. Each function returns its figure."""

from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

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

DEPTH = 10.0  # of a landscape, in e-folds above its lowest point
MOST_PANELS = 12


def density(p: Any, ax: Any) -> Any:
    from matplotlib.ticker import MaxNLocator

    if len(p.names) > 2 and ax is None:
        return corner(p, p.names[:6])
    figure, [panel] = panels_for(max(1, len(p.names) - 1), p.caption(), ax)
    drawn = draw(panel, p, p.names, p.lines(241 if len(p.names) == 1 else 81), 1024 // len(p.names) ** 2)
    if len(p.names) == 2:
        round_values = MaxNLocator(6, steps=[1, 2, 5, 10])
        figure.colorbar(drawn, label="density", ticks=round_values).formatter.set_useMathText(True)
    return figure


def corner(p: Any, names: Sequence[str]) -> Any:
    lines, count = dict(zip(p.names, p.lines(121), strict=True)), len(_known(names, p.names, MOST_PANELS))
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
        draw(
            panel,
            p,
            pair,
            [lines[name][:: max(1, count - 1) if row > column else 1] for name in pair],
            128 if row > column else 1024,
        )
        name_axes(
            panel, p.label(names[column]) * (row == count - 1), p.label(names[row]) * (column == 0 < row)
        )
        panel.tick_params(labelleft=column == 0 < row, left=row > column)
        panel.yaxis.offsetText.set_visible(column == 0 < row)
    return figure


def landscape(p: Any, ax: Any) -> Any:
    if len(p.names) > 2:
        raise ModelError("a landscape is of one or two variables: take a marginal first")
    figure, [panel] = panels_for(1, p.caption(), ax)
    lines = p.lines(241 if len(p.names) == 1 else 61)
    grid = np.stack(np.meshgrid(*lines), -1)
    heights = -np.log(p.sketch(p.names, grid.reshape(-1, len(lines)), 512) + TINY).reshape(grid.shape[:-1])
    heights, label = heights - heights.min(), "−log p, above its least"
    if len(lines) == 1:
        panel.plot(lines[0], heights)
        if heights.max() > DEPTH:
            panel.set_ylim(-DEPTH / 20, DEPTH)
        name_axes(panel, p.label(p.names[0]), label)
        return figure
    filled = panel.contourf(*lines, heights, np.linspace(0, DEPTH, 21), cmap="viridis", extend="max")
    figure.colorbar(filled, label=label, ticks=np.linspace(0, DEPTH, 6))
    name_axes(panel, *map(p.label, p.names))
    if p.sde and not p.given:
        current, cells = p.current(grid[::2, ::2]), np.ptp(lines, axis=1)
        strength = np.linalg.norm(current / cells, axis=-1)
        # In detailed balance the current is only the fit's error, which would draw false circles.
        if strength.max() > 5 * max(p.error, 1e-3) * np.abs(p.drift_current(grid[::2, ::2]) / cells).max():
            flow = np.ma.masked_where(np.stack([heights[::2, ::2] >= DEPTH] * 2), np.moveaxis(current, -1, 0))
            panel.streamplot(
                *lines[:, ::2], *flow, color="white", linewidth=0.3 + 1.7 * strength / strength.max()
            )
    return figure


def evolution(e: Any, times: Any, ax: Any) -> Any:
    from matplotlib import colormaps

    densities = _densities(e, times, MOST_PANELS * 3)
    figure, axes = panels_for(min(len(e.names), MOST_PANELS), e.caption(), ax)
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(times)))
    for p, colour in zip(in_turn(densities), colours, strict=True):
        for panel, name, line in zip(axes, e.names, p.lines(161), strict=False):
            draw(panel, p, [name], [line], 512, label=f"t = {p.time:.3g}", color=colour)
    axes[0].legend(frameon=False, fontsize="small")
    return figure


def panels(e: Any, names: Sequence[str], times: Array) -> Any:
    frames = _frames(e, names, times, MOST_PANELS * 3)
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
    import matplotlib.pyplot as plt
    from matplotlib.animation import PillowWriter

    if not isinstance(count, Integral) or count < 1 or path.suffix.lower() != ".gif":
        raise ModelError("a film needs a whole number of frames from 1 up, and a path that ends in .gif")
    frames = _frames(e, names, np.linspace(e.t_start, e.t_end, min(count, 1001)), 1000)
    figure, [panel] = panels_for(1, e.caption(), None)
    writer, later = PillowWriter(fps=8), frames[(len(frames) + 8) // 10 :] if e.t_start else frames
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


def passage(result: Any, ax: Any) -> Any:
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


def sweep(result: Any, name: str, ax: Any) -> Any:
    index, order = result.names.index(_known([name], result.names, 1)[0]), np.argsort(result.values)
    figure, [panel] = panels_for(1, result.caption(), ax)
    if found := [p for p in result if p]:
        line = common_lines(found, 161)[index]
        heights = np.array([p.sketch((name,), line[:, None], 512) if p else np.nan * line for p in result])
        shares = (heights / heights.max(1, keepdims=True))[order].T
        values = result.values[order]
        by_decades = (
            len(values) > 2 and 0 < 20 * values[0] <= values[-1] and np.median(values) < values[-1] / 4
        )
        places = np.log(values) if by_decades else values
        edges = np.interp(np.arange(len(values) + 1) - 0.5, np.arange(len(values)), places)
        edges[[0, -1]] += edges[[0, -1]] - edges[[1, -2]]
        panel.set_xscale("log" if by_decades else "linear")
        sides = np.linspace(1.5 * line[0] - line[1] / 2, 1.5 * line[-1] - line[-2] / 2, len(line) + 1)
        edges = np.exp(edges) if by_decades else edges
        mesh = panel.pcolormesh(edges, sides, shares, cmap=COLOURS, vmin=0, rasterized=True)
        figure.colorbar(mesh, label="density, as a share of its peak")
        means, missed = result.mean()[:, index], ~result.converged
        panel.plot(result.values[order], means[order], ".-", color="tab:orange", label="mean")
        if missed.any():
            panel.plot(result.values[missed], means[missed], "rx", label="not converged")
        panel.legend(framealpha=0.9)
    name_axes(panel, result.label(result.parameter), result.label(name))
    return figure


def _known(names: Sequence[str], known: Sequence[str], most: int) -> Sequence[str]:
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ModelError(unknown("variable", name, known))
    if len(names) > most:
        raise ModelError(f"this picture takes at most {most} variable(s)")
    return names


def _densities(e: Any, times: Any, most: int) -> list[Any]:
    if not 1 <= len(times) <= most:
        raise ModelError(f"this picture takes from 1 to {most} times")
    return [e.at(t) for t in times]


def _frames(e: Any, names: Sequence[str], times: Any, most: int) -> list[tuple[Any, Any]]:
    """Each density, with lines of its own: common ones would step over a narrow one."""
    chosen, count = [e.names.index(name) for name in _known(names, e.names, 2)], 241 // len(names) ** 2
    densities = _densities(e, times, most)
    return list(zip(densities, [p.lines(count)[chosen] for p in in_turn(densities)], strict=True))


def _draw_frame(panel: Any, frames: list[tuple[Any, Any]], index: int, names: Sequence[str]) -> None:
    p, lines = frames[index]
    draw(panel, p, names, lines, 512 // len(names) ** 2)
    every = np.hstack([own for _, own in frames])
    panel.set(**{key: (line.min(), line.max()) for key, line in zip(("xlim", "ylim"), every, strict=False)})
    panel.set_title(f"t = {p.time:.3g}" + f", mass {p.mass:.3g}" * (p.mass < 1), fontsize="medium")
