"""What a mesh's range leaves out, and the signs that this has no bound."""

import numpy as np

from probflux.arrays import Array
from probflux.grid.axis import Mesh
from probflux.grid.layout import Layout
from probflux.grid.spacing import Profile
from probflux.model.ends import collapse, escape

# The power of the distance by which a tail's mass must fall, to be told from one that does not: in the open,
# and towards a wall.
SLOWEST, SLOWEST_AT_WALL = 0.02, 0.002


def cut_off(layout: Layout, mesh: Mesh, density: Array, scale: Array) -> float:
    """Return the share beyond the range, or hidden in the cell at a singular wall.

    Raises `NoSteadyState` if it has no bound. `scale` is the width of the density's bulk.
    """
    sde, total = layout.sde, 0.0
    for i, axis in enumerate(mesh):
        profile = Profile(mesh, density, i)
        for side in (0, 1):
            if axis.faces[-side] != sde.domain.bounds[i, side]:
                mass, power = profile.tail[-side], profile.power(side)
                extreme, refusal = np.ptp(axis.faces) > 1e12 * scale[i], escape(sde.names[i])
                slowest = SLOWEST
            elif np.isfinite(layout.singular[i, side]):
                mass, power = profile.density[-side] * axis.widths[-side], profile.power(side, from_wall=True)
                extreme, refusal = axis.widths[-side] < 1e-8 * axis.widths.max(), collapse(sde, (i, side))
                slowest = SLOWEST_AT_WALL
            else:
                continue
            if extreme and power < slowest and mass > 1e-4:
                raise refusal
            total += mass / max(power, slowest)
    return total
