"""Quasi-random points, and resampling of weighted ones."""

import numpy as np
from scipy.special import softmax
from scipy.stats import qmc

from probflux.numerics.arrays import Array, Points

# The range of the random offset in resampling. It avoids 0 and 1, where rounding could change the group.
OFFSET_RANGE = (0.01, 0.99)


def sobol(dim: int, count: int, rng: np.random.Generator) -> Points:
    """Return scrambled Sobol points, strictly inside the unit cube."""
    return qmc.Sobol(dim, rng=rng).random(count) + 2.0**-31  # half the spacing of its 30-bit points


def resampled(log_weights: Array, rng: np.random.Generator, groups: int = 1) -> Array:
    """Return indices that turn weighted points into as many of equal weight, by systematic resampling.

    The points form `groups` consecutive runs of equal length, and each run is resampled from itself.
    """
    edges = (softmax(log_weights.reshape(groups, -1), 1).cumsum(1) + np.arange(groups)[:, None]).ravel()
    positions = (np.arange(len(edges)) + rng.uniform(*OFFSET_RANGE)) * groups / len(edges)
    return np.searchsorted(edges[:-1], positions)
