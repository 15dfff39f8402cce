"""Smooth curves of the exits over time, from the ends of simulated paths."""

import numpy as np
from scipy.interpolate import CubicSpline

from probflux.numerics.arrays import Array

KNOTS = 25  # at quantiles that are evenly spaced in their logit, so that each piece rests on many paths
LOGIT_REACH = 7  # the outermost of those leave about a thousandth of the exits beyond them


def curves_of(times: Array, way: Array, ways: int) -> tuple[Array, Array, Array]:
    """Return the `times`, `shares` and `rates` of an `ExitSolution`, from each path's time and way out."""
    levels = np.r_[0, 1 / (1 + np.exp(-np.linspace(-LOGIT_REACH, LOGIT_REACH, KNOTS))), 1]
    knots = np.unique(np.r_[0, np.quantile(times[np.isfinite(times)], levels)])
    counts = [np.searchsorted(np.sort(times[way == k]), knots, "right") for k in range(ways)]
    shares = np.stack(counts, 1) / len(times)
    rates = np.maximum(CubicSpline(np.log(knots[1:]), shares[1:])(np.log(knots[1:]), 1) / knots[1:, None], 0)
    rates[[0, -1]] = 0
    return knots, shares, np.pad(rates, ((1, 0), (0, 0)))
