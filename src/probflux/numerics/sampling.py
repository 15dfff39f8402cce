"""Quasi-random points, and resampling of weighted ones."""

import numpy as np
from scipy.special import softmax
from scipy.stats import qmc

from probflux.numerics.arrays import Array, Points


def sobol(dim: int, count: int, rng: np.random.Generator) -> Points:
    """Scrambled Sobol points, strictly inside the unit cube."""
    return qmc.Sobol(dim, rng=rng).random(count) + 2.0**-31


def resampled(log_weights: Array, rng: np.random.Generator, groups: int = 1) -> Array:
    """Rows that count equally, by systematic resampling within each of `groups` equal runs."""
    edges = (softmax(log_weights.reshape(groups, -1), 1).cumsum(1) + np.arange(groups)[:, None]).ravel()
    return np.searchsorted(
        edges[:-1], (np.arange(len(edges)) + rng.uniform(0.01, 0.99)) * groups / len(edges)
    )
