"""Forward selection, which chooses the terms that a growing network adds to its least-squares fit."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from probflux.numerics.arrays import TINY, Array
from probflux.numerics.gauss_newton import huber_weights

RIDGE = 1e-7  # of the mean diagonal of the fit's Gram matrix, which may be singular without it
# Of a candidate's squared length. It is added to the part that is new, so that a candidate which the fit
# already spans can't win by rounding error.
NORM_FLOOR = 1e-6


def select_columns(
    jacobian: Array, candidates: Array, residuals: Array, most: int, least: float = 0.0
) -> Array:
    """Return the indices of up to `most` columns of `candidates` that best explain the `residuals`.

    Columns are picked one at a time, each for how far it lowers the robustly weighted sum of squares beyond
    what `jacobian` and the earlier picks can (orthogonal least squares). The picking stops early at a column
    that explains less than `least` times as much as a random one would.
    """
    weights = huber_weights(residuals)[:, None]
    known, extra = weights * jacobian, weights * np.column_stack([candidates, residuals])
    gram, cross = known.T @ known, known.T @ extra
    gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) / len(gram)
    schur = extra.T @ extra
    floor = NORM_FLOOR * np.diag(schur)[:-1] + TINY
    schur -= cross.T @ cho_solve(cho_factor(gram), cross)  # project out what the fit already spans
    # A pivoted Cholesky factor, of which only the chosen rows are formed.
    factor = np.zeros((most, len(schur)))
    sizes = np.diag(schur).copy()  # the squared length that each column has left. The last is the residuals'
    overlaps = schur[-1].copy()  # each column's scalar product with the residuals
    chosen: list[int] = []
    for row in factor:
        size = np.maximum(sizes[:-1], 0) + floor
        gain = overlaps[:-1] ** 2 / size
        gain[chosen] = -1
        best = int(gain.argmax())
        if least and gain[best] < least * sizes[-1] / (len(residuals) - len(gram)):
            break
        done = factor[: len(chosen)]
        row[:] = (schur[best] - done[:, best] @ done) / np.sqrt(size[best])
        sizes, overlaps = sizes - row**2, overlaps - row * row[-1]
        chosen.append(best)
    return np.array(chosen, int)
