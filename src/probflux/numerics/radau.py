"""Steps of the three-stage Radau IIA scheme, of order 5, for many small linear systems at once."""

import numpy as np

from probflux.numerics.arrays import Array, Numbers

STAGES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
BEFORE_END = 1 - 1e-9  # a step may end on a jump, and must see the side that it came from
# The integral of each stage's Lagrange polynomial, up to each stage.
_POWERS = np.arange(1, 4)
_TABLEAU = STAGES[:, None] ** _POWERS / _POWERS @ np.linalg.inv(STAGES[:, None] ** (_POWERS - 1))
_INVERSE = np.linalg.inv(_TABLEAU)


def radau_step(rows: Array, matrices: Array, step: Numbers) -> Array:
    """Return the `rows` (n, size) of dm/dt = m A at a step's STAGES, at which A is `matrices` (n, 3, …)."""
    count, size = rows.shape
    system = np.zeros((count, 3, size, 3, size))  # transposed, as LAPACK holds it
    np.multiply(matrices, -np.reshape(step, (-1, 1, 1, 1)), out=np.einsum("nkikj->nkij", system))
    np.einsum("nkili->nkli", system)[...] += _INVERSE.T[..., None]
    right = (_INVERSE.sum(1)[:, None] * rows[:, None]).reshape(count, -1, 1)
    return np.linalg.solve(system.reshape(count, 3 * size, -1).mT, right).reshape(count, 3, size)
