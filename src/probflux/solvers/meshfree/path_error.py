"""The error of a fit over time, from its residual along simulated paths.

To first order, log p̂ − log p at (t, x) is the mean integral of the residual over the paths that arrive
there. So the integral is regressed on where each path is, and the part that this explains is the error.
"""

import numpy as np

from probflux.numerics.arrays import TINY, Array

STEPS = 48


def regressors(z: Array, residual: Array, rng: np.random.Generator) -> Array:
    """Smooth functions of z, and the residual itself, which the error's fastest part resembles."""
    dim = z.shape[1]
    directions = rng.standard_normal((dim, STEPS))
    directions *= rng.uniform(0.7, 3, STEPS) / np.linalg.norm(directions, axis=0)
    offsets = (z[:STEPS] * directions.T).sum(1)
    i, j = np.triu_indices(dim) if dim <= 10 else np.diag_indices(dim)
    return np.column_stack(
        [z, z[:, i] * z[:, j], np.clip(z, -3, 3) ** 3, np.tanh(z @ directions - offsets), _trimmed(residual)]
    )


def explained(integrals: Array, features: Array) -> float:
    """The standard deviation of E[integral | features], rid of overfitting and raised by its own noise."""
    integrals = _trimmed(integrals)
    if not np.isfinite(integrals.sum() + features.sum()):
        return 2.0
    features = (features - features.mean(0)) / (features.std(0) + TINY)
    sizes, turn = np.linalg.eigh(features.T @ features)
    kept = sizes > 1e-6 * sizes[-1]
    basis, integrals = features @ (turn[:, kept] / np.sqrt(sizes[kept])), integrals - integrals.mean()
    parts = integrals @ basis
    overfit = (basis**2).sum(1) @ (integrals - basis @ parts) ** 2
    variance = max(parts @ parts - overfit, 0) + overfit * np.sqrt(2 / kept.sum())
    return float(np.sqrt(variance / len(integrals)))


def _trimmed(values: Array) -> Array:
    return np.clip(values, *np.quantile(values, [0.001, 0.999]))
