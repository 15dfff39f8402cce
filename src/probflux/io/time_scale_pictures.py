"""The pictures of a `Relaxation`, a `Correlation` and a `Transition`, which are typed as in `pictures.py`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from probflux.io.figures import name_axes, panels_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_MODES = 9  # in one figure
FAINTEST = 0.03  # of the strongest current, for a streamline to be drawn


def relaxation(result: Any, ax: "Axes | None") -> "Figure":
    """Draw each mode's real part, but only one of each conjugate pair."""
    shown = [(k, z) for k, z in enumerate(result.eigenvalues) if z.imag >= 0][:MOST_MODES]
    lines, flat = result.lines(301 if len(result.names) == 1 else 81), len(result.names) == 1
    figure, panels = panels_for(1 if flat else len(shown), result.caption(), ax)
    grid = np.stack(np.meshgrid(*lines), -1)
    for (k, z), panel in zip(shown, panels * len(shown), strict=False):
        values, label = result.mode(k, grid).real, f"λ = {z.real:.3g}" + f" ± {z.imag:.3g}i" * bool(z.imag)
        if flat:
            panel.plot(lines[0], values, label=label)
            panel.legend(frameon=False)
        else:
            panel.contourf(*lines, values, np.abs(values).max() * np.linspace(-1, 1, 22), cmap="RdBu_r")
            panel.set_title(label)
        name_axes(panel, *[*map(result.label, result.names), "mode"][:2])
    return figure


def correlation(result: Any, ax: "Axes | None") -> "Figure":
    """Draw the covariance against time, and beside it the size of the spectrum on logarithmic axes."""
    figure, panels = panels_for(1 if ax else 2, result.caption(), ax)
    t, omega = result.times(1501), result.solution.frequencies(1500)
    panels[0].plot(t, result.at(t), color="black")
    name_axes(panels[0], result.label("t"), "covariance")
    for panel in panels[1:]:
        panel.loglog(omega, np.abs(result.spectrum(omega)), color="black")
        name_axes(panel, "angular frequency", "spectrum" if result.is_auto else "size of the cross-spectrum")
    return figure


def transition(result: Any, ax: "Axes | None") -> "Figure":
    """Draw the committor as a curve, or in colour under the streamlines of the reactive current."""
    figure, [panel] = panels_for(1, result.caption(f"rate {result.rate:.3g}"), ax)
    lines = result.lines(401 if len(result.names) == 1 else 121)
    grid = np.stack(np.meshgrid(*lines), -1)
    name_axes(panel, *[*map(result.label, result.names), "committor"][:2])
    if len(lines) == 1:
        panel.plot(lines[0], result.committor(grid), color="black")
        return figure
    filled = panel.contourf(*lines, result.committor(grid), np.linspace(0, 1, 11), cmap="coolwarm")
    figure.colorbar(filled, label="chance of reaching the target first")
    current = result.current(grid)
    strength = np.linalg.norm(current / np.ptp(lines, axis=1), axis=-1)
    strength /= np.quantile(strength, 0.995)
    flow = np.ma.masked_where(np.stack([strength < FAINTEST] * 2), np.moveaxis(current, -1, 0))
    panel.streamplot(*lines, *flow, color="black", linewidth=0.2 + 1.8 * np.minimum(strength, 1), density=1.3)
    return figure
