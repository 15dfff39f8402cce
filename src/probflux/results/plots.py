"""Pictures of densities."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError

# The marginal density of the variables with the given indices, at points (n, len(indices)).
Marginals = Callable[[Sequence[int], Array], Array]


def density(pdf: Marginals, names: Sequence[str], ranges: Array, title: str, ax: Any) -> Any:
    lines = [np.linspace(low - (high - low) / 12, high + (high - low) / 12, 241) for low, high in ranges]
    figure, panels = _panels(1 if len(names) == 2 else len(names), title, ax)
    if len(names) == 2:
        grid = np.meshgrid(lines[0][::3], lines[1][::3])
        heights = pdf([0, 1], np.stack(grid, -1).reshape(-1, 2)).reshape(grid[0].shape)
        figure.colorbar(panels[0].contourf(*grid, heights, 24, cmap="magma_r"), label="density")
        panels[0].set(xlabel=names[0], ylabel=names[1])
        return figure
    for i, (panel, line) in enumerate(zip(panels, lines, strict=True)):
        panel.plot(line, pdf([i], line[:, None]))
        panel.set(xlabel=names[i], ylabel="density")
        panel.set_ylim(bottom=0, auto=None)
    return figure


def _panels(count: int, title: str, ax: Any) -> tuple[Any, list[Any]]:
    import matplotlib.pyplot as plt  # slow to import, and most solves draw nothing

    if ax is not None:
        if count > 1:
            raise ModelError("one ax holds one or two variables: plot a marginal, or leave ax out")
        ax.set_title(title, parse_math=False)
        return ax.figure, [ax]
    columns = int(np.ceil(np.sqrt(count)))
    rows = -(-count // columns)
    figure = plt.figure(figsize=(3.6 + 2.2 * columns, 2.4 + 1.8 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
