"""Estimating the mass that a mesh's range leaves out, and refusing a density whose tail has no bound."""

from typing import NamedTuple

import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.solvers.grid.profile import AxisProfile
from probflux.solvers.mesh.axis import Mesh

# Only a mesh that has followed a tail very far can prove that it has no bound.
PROVING_WIDTH = 1e-8  # of the cell at a wall, as a share of the widest cell
PROVING_RANGE = 1e12  # in widths of the density's bulk


class Truncation(NamedTuple):
    """The shares of a density that a mesh does not hold."""

    beyond: float  # past the ends of the range
    at_walls: float  # hidden in the cells at singular walls


def truncation(generator: Generator, mesh: Mesh, density: Array, scale: Array, singular: Array) -> Truncation:
    """Return the mass in the density's extrapolated tails, or raise `NoSteadyState` if one has no bound.

    `scale` is the width of the density's bulk, and `singular` marks the walls to look at, in shape (d, 2).
    """
    shares = [0.0, 0.0]
    for i, axis in enumerate(mesh):
        profile = AxisProfile(mesh, density, i)
        for side in (0, 1):
            at_wall = bool(axis.faces[-side] == generator.domain.bounds[i, side])
            if at_wall and not singular[i, side]:
                continue
            if at_wall:
                extreme = axis.widths[-side] < PROVING_WIDTH * axis.widths.max()
            else:
                extreme = np.ptp(axis.faces) > PROVING_RANGE * scale[i]
            if (tail := profile.end_tail(side, at_wall)).diverges and extreme:
                raise tail.refusal(generator, (i, side))
            shares[at_wall] += tail.beyond
    return Truncation(*shares)
