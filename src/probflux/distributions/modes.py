"""The peaks of a density."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from probflux.model.domain import Domain
from probflux.numerics.arrays import Array, Points

NEIGHBOURS = 16
MOST_CLIMBS = 32


def modes(
    logpdf: Callable[[Points], Array],
    score: Callable[[Points], Array],
    x: Points,
    domain: Domain,
    error: float,
) -> Array:
    """Climb from each of the samples `x` that stands above its neighbours. Ripples are not peaks."""
    centre, logs = np.median(x, 0), logpdf(x)
    scale = np.quantile(np.abs(x - centre), 0.7, 0)
    z = (x - centre) / scale
    highest = np.flatnonzero(logs >= logs[KDTree(z).query(z, NEIGHBOURS)[1]].max(1))
    walls = np.where(
        domain.periodic[:, None], [-np.inf, np.inf], (domain.bounds - centre[:, None]) / scale[:, None]
    )

    def depth(z: Array) -> tuple[float, Array]:
        point = (centre + scale * z)[None]
        return -max(logpdf(point)[0], -1e30), -score(point)[0] * scale

    starts = z[highest[np.argsort(-logs[highest])[:MOST_CLIMBS]]]
    climbs = sorted(
        (minimize(depth, start, jac=True, bounds=walls + [1e-9, -1e-9]) for start in starts),
        key=lambda c: c.fun,
    )
    peaks: list[Array] = []
    periods = np.where(domain.periodic, np.ptp(domain.bounds, axis=1), 1)
    for climb in climbs:
        peak = centre + scale * climb.x
        ways = [
            other - peak - domain.periodic * periods * np.round((other - peak) / periods) for other in peaks
        ]
        if all(
            logpdf(np.linspace(peak, peak + way, 33)).min() < -climb.fun - 0.005 - 3 * error for way in ways
        ):
            peaks.append(peak)
    return domain.wrap(np.array(peaks))
