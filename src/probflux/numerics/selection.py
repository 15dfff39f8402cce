"""Choosing which of many offered terms to add to a least-squares fit."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from probflux.numerics.arrays import TINY, Array
from probflux.numerics.gauss_newton import huber_weights


def select_columns(
    jacobian: Array, candidates: Array, residuals: Array, most: int, least: float = 0.0
) -> Array:
    """Greedily pick the candidate columns that explain most of what `jacobian` cannot.

    Each must explain `least` times as much as a random column would.
    """
    weights = huber_weights(residuals)[:, None]
    known, extra = weights * jacobian, weights * np.column_stack([candidates, residuals])
    gram, cross = known.T @ known, known.T @ extra
    gram[np.diag_indices_from(gram)] += 1e-7 * np.trace(gram) / len(gram)
    left = extra.T @ extra
    floor = 1e-6 * np.diag(left)[:-1] + TINY
    left -= cross.T @ cho_solve(cho_factor(gram), cross)
    # A pivoted Cholesky factor, of which only the chosen rows are formed.
    factor, sizes, overlaps = np.zeros((most, len(left))), np.diag(left).copy(), left[-1].copy()
    chosen: list[int] = []
    for row in factor:
        size = np.maximum(sizes[:-1], 0) + floor
        gain = overlaps[:-1] ** 2 / size
        gain[chosen] = -1
        best, done = int(gain.argmax()), factor[: len(chosen)]
        if least and gain[best] < least * sizes[-1] / (len(residuals) - len(gram)):
            break
        row[:] = (left[best] - done[:, best] @ done) / np.sqrt(size[best])
        sizes, overlaps, chosen = sizes - row**2, overlaps - row * row[-1], [*chosen, best]
    return np.array(chosen, int)
