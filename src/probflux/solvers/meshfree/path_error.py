"""The error of a fit over time, from its residual along simulated paths.

To first order, log p̂ − log p at (t, x) is the mean integral of the residual over the paths that arrive
there. So the integral is regressed on where each path is, and the part that this explains is the error.
"""

from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.error_budget import WORST


@dataclass(frozen=True)
class RegressionSettings:
    """The functions on which the integrals are regressed. More of them see more error, and add more noise."""

    ridges: int = 48  # tanh steps along random directions, each through one of the points
    steepness: tuple[float, float] = (0.7, 3)  # the range of their slopes, from broad to sharp
    most_for_products: int = 10  # variables. With more, the quadratics are only the squares
    cubic_reach: float = 3  # z is clipped to this in the cubes, so that a few far points don't rule them
    kept_quantiles: tuple[float, float] = (0.001, 0.999)  # residuals are heavy-tailed, so clip them to these
    rank_cutoff: float = 1e-6  # of the largest eigenvalue: weaker combinations repeat the other functions


REGRESSION = RegressionSettings()


def regressors(z: Points, residual: Array, rng: np.random.Generator) -> Array:
    """Return, as columns, functions of the standardised points z that may explain the error there.

    They are smooth functions, and the residual itself, which the error's fastest part resembles.
    """
    dim = z.shape[1]
    directions = rng.standard_normal((dim, REGRESSION.ridges))
    directions *= rng.uniform(*REGRESSION.steepness, REGRESSION.ridges) / np.linalg.norm(directions, axis=0)
    offsets = (z[: REGRESSION.ridges] * directions.T).sum(1)
    i, j = np.triu_indices(dim) if dim <= REGRESSION.most_for_products else np.diag_indices(dim)
    cubes = np.clip(z, -REGRESSION.cubic_reach, REGRESSION.cubic_reach) ** 3
    ridges = np.tanh(z @ directions - offsets)
    return np.column_stack([z, z[:, i] * z[:, j], cubes, ridges, _winsorised(residual)])


def explained_deviation(integrals: Array, features: Array) -> float:
    """Return the standard deviation of E[integral | features], by least squares over the paths.

    The variance that noise alone would explain is taken off, and the standard error of that is added.
    """
    integrals = _winsorised(integrals)
    if not np.isfinite(integrals.sum() + features.sum()):
        return WORST
    features = (features - features.mean(0)) / (features.std(0) + TINY)
    values, vectors = np.linalg.eigh(features.T @ features)
    kept = values > REGRESSION.rank_cutoff * values[-1]
    basis = features @ (vectors[:, kept] / np.sqrt(values[kept]))
    integrals = integrals - integrals.mean()
    parts = integrals @ basis
    overfit = (basis**2).sum(1) @ (integrals - basis @ parts) ** 2
    variance = max(parts @ parts - overfit, 0) + overfit * np.sqrt(2 / kept.sum())
    return float(np.sqrt(variance / len(integrals)))


def _winsorised(values: Array) -> Array:
    return np.clip(values, *np.quantile(values, REGRESSION.kept_quantiles))
