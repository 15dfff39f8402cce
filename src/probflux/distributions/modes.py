"""Finding the peaks of a density, by climbing from its samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from probflux.model.domain import Domain
from probflux.numerics.arrays import Array, Points


@dataclass(frozen=True)
class ModeSettings:
    """How peaks are sought, and told from ripples."""

    samples: int = 1024  # with `neighbours`, this decides how light a peak can be and still be found
    neighbours: int = 16  # a climb starts from each sample that is the highest of so many near it
    most_climbs: int = 32  # bounds the cost, and so the number of peaks
    scale_quantile: float = 0.7  # of the distance from the median: a width that heavy tails don't inflate
    wall_gap: float = 1e-9  # in widths. Climbs stop short of a wall, where log p may not be finite
    line_points: int = 33  # at which the line between two peaks is searched for a valley
    least_dip: float = 0.005  # of log p in that valley, for the peaks to count as two
    dip_per_error: int = 3  # the dip must also exceed the ripples that the density's error may cause


MODES = ModeSettings()


def modes(
    logpdf: Callable[[Points], Array],
    score: Callable[[Points], Array],
    x: Points,
    domain: Domain,
    error: float,
) -> Points:
    """Return the peaks of a density, highest first, given samples `x` from it and its L1 `error`.

    It climbs from each sample that stands above its neighbours, and keeps a peak if a valley parts it from
    every higher one.
    """
    centre = np.median(x, 0)
    scale = np.quantile(np.abs(x - centre), MODES.scale_quantile, 0)
    z = (x - centre) / scale
    logs = logpdf(x)
    highest = np.flatnonzero(logs >= logs[KDTree(z).query(z, MODES.neighbours)[1]].max(1))
    starts = z[highest[np.argsort(-logs[highest])[: MODES.most_climbs]]]
    walls = (domain.bounds - centre[:, None]) / scale[:, None]
    bounds = np.where(domain.periodic[:, None], [-np.inf, np.inf], walls) + [MODES.wall_gap, -MODES.wall_gap]

    def depth(z: Array) -> tuple[float, Array]:
        point = (centre + scale * z)[None]
        return -max(logpdf(point)[0], -1e30), -score(point)[0] * scale

    climbs = [minimize(depth, start, jac=True, bounds=bounds) for start in starts]
    peaks: list[Array] = []
    for climb in sorted(climbs, key=lambda climb: climb.fun):
        peak = centre + scale * climb.x
        valley = -climb.fun - MODES.least_dip - MODES.dip_per_error * error
        gaps = [domain.nearest_image(other - peak) for other in peaks]
        if all(logpdf(np.linspace(peak, peak + gap, MODES.line_points)).min() < valley for gap in gaps):
            peaks.append(peak)
    return domain.wrap(np.array(peaks))
