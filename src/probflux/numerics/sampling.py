"""Quasi-random points, and resampling of weighted ones."""

import numpy as np
from scipy.special import softmax

from probflux.numerics.arrays import Array, Points

# The range of the random offset in resampling. It avoids 0 and 1, where rounding could change the group.
OFFSET_RANGE = (0.01, 0.99)
LATTICE_STEPS = np.array([1, 182667, 469891])  # Cools, Kuo and Nuyens (2006), for any power of two to 2²⁰


def sobol(dim: int, count: int, rng: np.random.Generator) -> Points:
    """Return scrambled Sobol points, strictly inside the unit cube."""
    from scipy.stats import qmc  # takes longer to import than a small solve does to run

    return qmc.Sobol(dim, rng=rng).random(count) + 2.0**-31  # half the spacing of its 30-bit points


def shifted_lattice(dim: int, count: int, rng: np.random.Generator) -> Points:
    """Return a randomly shifted rank-1 lattice, strictly inside a cube of up to three dimensions.

    `count` is a power of two. The points are folded by the tent map, so that they integrate a smooth function
    at second order even if it is not periodic.
    """
    turns = np.arange(count) * (LATTICE_STEPS[:dim, None] % count / count) + rng.random((dim, 1))
    return np.clip(2 * np.abs(turns - np.rint(turns)), 2.0**-50, 1 - 2.0**-50).T


def resampled(log_weights: Array, rng: np.random.Generator, groups: int = 1) -> Array:
    """Return indices that turn weighted points into as many of equal weight, by systematic resampling.

    The points form `groups` consecutive runs of equal length, and each run is resampled from itself.
    """
    edges = (softmax(log_weights.reshape(groups, -1), 1).cumsum(1) + np.arange(groups)[:, None]).ravel()
    positions = (np.arange(len(edges)) + rng.uniform(*OFFSET_RANGE)) * groups / len(edges)
    return np.searchsorted(edges[:-1], positions)
