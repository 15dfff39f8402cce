"""What a moving mesh must resolve, besides the density that it holds: the start, the exits and the target."""

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.grid.axis import Mesh, Region, points
from probflux.grid.balance import Balance
from probflux.grid.layout import Layout
from probflux.grid.spacing import Style
from probflux.model.initial import InitialLaw, log_densities
from probflux.model.sde import SDE
from probflux.model.start import covering


def ways_out(balance: Balance, losses: Array, layout: Layout) -> list[Array]:
    """On each axis, the places at which mass is absorbed: the tails that lead there must be right."""
    places = []
    for i, axis in enumerate(balance.mesh):
        own = [axis.faces[-side] for side in (0, 1) if losses[2 * i + side] > layout.style.floor]
        absorbed = np.moveaxis(balance.absorbed.reshape(balance.shape), i, 0).reshape(len(axis), -1)
        if losses[-1] > layout.style.floor:
            own += list(axis.faces[1:-1][np.diff(absorbed.all(1))])
        places.append(np.array(own))
    return places


def found_in(region: Region, mesh: Mesh, known: Array) -> Array:
    """The corners of the box round the region's points, which are sought between the cells' centres too."""
    lines = [
        np.interp(np.linspace(0, len(a), 2**15 // 128 ** (len(mesh) - 1)), np.arange(len(a) + 1), a.faces)
        for a in mesh
    ]
    x = np.concatenate([known, (x := points(lines))[region(x)]])
    return np.stack([x.min(0), x.max(0)]) if len(x) else x


def first_mesh(
    law: InitialLaw, sde: SDE, style: Style, t: float, resolution: float
) -> tuple[Layout, Mesh, Array, float]:
    """A mesh for the law, its values there, and the share of its samples that those account for."""
    rng = np.random.default_rng(0)
    x, cover = law.draw(4096, rng), covering(law, 4096, rng)
    layout = Layout.around(sde, cover, style, t)
    for _ in range(8):
        mesh = (layout := layout.searching(t, t)).mesh(resolution)
        lines = [axis.centres for axis in mesh]
        logs = log_densities(law, points(lines))
        if not np.isfinite(logs.max()):
            raise ModelError(
                "the start's logpdf must be a number where its samples lie, and never NaN or +inf"
            )
        p = np.exp(logs - logs.max()).reshape(list(map(len, mesh)))
        layout = layout.adapted(mesh, [p], [np.zeros(0)] * len(mesh))
        if layout.suits(mesh, resolution, 1.2):
            break
    tabulated = RegularGridInterpolator(lines, p, bounds_error=False, fill_value=None)(x)
    missed = tabulated < np.exp(np.minimum(log_densities(law, x) - logs.max(), 9)) / 2
    return layout, mesh, p, max(1 - missed.mean(), 0.01)
