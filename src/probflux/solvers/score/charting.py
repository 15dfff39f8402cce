"""Choosing the chart that suits a model's walls and tails."""

import numpy as np

from probflux.errors import ModelError
from probflux.model.boundaries import noise_fades, require_reachable
from probflux.model.domain import OPEN
from probflux.model.generator import Generator
from probflux.model.tails import is_heavy
from probflux.model.terms.walls import AbsorbingWall, ReflectingWall, StickyWall
from probflux.numerics.arrays import TINY, Array
from probflux.solvers.meshfree.chart import ASINH, LOG, LOGIT, SOFTPLUS, STRAIGHT, Chart


def chart_for(generator: Generator, x: Array, t: float = 0.0, hot: Array | None = None) -> Chart:
    """Take logarithms at walls where the noise vanishes, and along a steady state's power-law tails.

    A steady state comes with `hot` points. They show a power law that a strong current hides in the drift.
    """
    steady = hot is not None
    domain, centre = generator.domain, np.median(x, 0)
    width = 2 * np.median(np.abs(x - centre), 0) + TINY
    logarithmic = np.zeros((generator.dim, 2), bool)
    for wall in (*generator.terms(ReflectingWall), *generator.terms(StickyWall)):
        logarithmic[wall.face] = noise_fades(generator, wall, x, t)
    require_reachable(generator, x, 0.02, t)
    for wall in generator.terms(AbsorbingWall):
        if noise_fades(generator, wall, x, t):
            raise ModelError(
                f"{wall.variable} has no noise at its absorbing wall. Only the grid, in one and two "
                "dimensions, and first_passage can serve such a wall"
            )
    warps = []
    for axis, ends in enumerate(logarithmic):
        heavy = any(
            is_heavy(generator, face, x, width[axis], t) for face in domain.faces(OPEN) if face[0] == axis
        )
        if hot is not None and domain.ends[axis] == (OPEN, OPEN):
            reach = np.quantile(np.abs(hot[:, axis] - centre[axis]), [0.9, 0.99, 0.999])
            heavy |= bool((reach[1:] > 1.7 * reach[:-1]).all() and reach[-1] > 10 * width[axis])
        if not ends.any():
            warps.append(ASINH if heavy and steady else STRAIGHT)
        elif ends.all() or OPEN not in domain.ends[axis]:
            warps.append(LOGIT if ends.all() else LOG[ends.argmax()])
        else:
            warps.append((LOG if heavy or not steady else SOFTPLUS)[ends.argmax()])
            width[axis] = max(width[axis], np.abs(x[:, axis] - centre[axis]).mean())
    return Chart(domain, tuple(warps), centre, width)
