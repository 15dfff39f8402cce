"""The choice of the chart, which is the change of variables that suits a model's walls and tails."""

from dataclasses import dataclass

import numpy as np

from probflux.errors import ModelError
from probflux.model.boundaries import noise_fades, require_reachable
from probflux.model.domain import OPEN
from probflux.model.generator import Generator
from probflux.model.tails import is_heavy
from probflux.model.terms.walls import AbsorbingWall, ReflectingWall, StickyWall
from probflux.numerics.arrays import TINY, Points
from probflux.solvers.meshfree.chart import ASINH, LOG, LOGIT, SOFTPLUS, STRAIGHT, Chart


@dataclass(frozen=True)
class ChartSettings:
    """What decides a chart's widths, and which tails and walls it treats as special."""

    width: float = 2  # in median absolute deviations: a warp is nearly straight over the bulk
    most_repulsion: float = 0.02  # at an absorbing wall. With more, p does not fall linearly to zero there
    tail_quantiles: tuple[float, ...] = (0.9, 0.99, 0.999)  # of the hot points' distances from the centre
    tail_growth: float = 1.7  # under a power law, each of those is this many times the one before ...
    tail_widths: float = 10  # ... and the last is this many widths out


CHART = ChartSettings()


def chart_for(generator: Generator, x: Points, t: float = 0.0, hot: Points | None = None) -> Chart:
    """Return a chart in which the density of the simulated points `x` has no singular end or heavy tail.

    A wall at which the noise vanishes is sent to infinity by a logarithm, an inverse softplus or a logit. A
    steady state's power-law tail is made exponential by an asinh or a logarithm. Only a steady state comes
    with `hot` points, simulated with more noise. They show a power law that a strong current hides in the
    drift.
    """
    steady = hot is not None
    domain = generator.domain
    centre = np.median(x, 0)
    width = CHART.width * np.median(np.abs(x - centre), 0) + TINY
    logarithmic = np.zeros((generator.dim, 2), bool)
    for wall in (*generator.terms(ReflectingWall), *generator.terms(StickyWall)):
        logarithmic[wall.face] = noise_fades(generator, wall, x, t)
    require_reachable(generator, x, CHART.most_repulsion, t)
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
            reach = np.quantile(np.abs(hot[:, axis] - centre[axis]), CHART.tail_quantiles)
            growing = (reach[1:] > CHART.tail_growth * reach[:-1]).all()
            heavy |= bool(growing and reach[-1] > CHART.tail_widths * width[axis])
        if not ends.any():
            warps.append(ASINH if heavy and steady else STRAIGHT)
        elif ends.all() or OPEN not in domain.ends[axis]:
            warps.append(LOGIT if ends.all() else LOG[ends.argmax()])
        else:
            warps.append((LOG if heavy or not steady else SOFTPLUS)[ends.argmax()])
            width[axis] = max(width[axis], np.abs(x[:, axis] - centre[axis]).mean())
    return Chart(domain, tuple(warps), centre, width)
