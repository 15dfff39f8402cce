"""Steps of the three-stage Radau IIA scheme, of order 5, for many small linear systems at once."""

import numpy as np

from probflux.numerics.arrays import Array

STAGES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
BEFORE_END = 1 - 1e-9  # a step may end on a jump, and must see the side that it came from
# The integral of each stage's Lagrange polynomial, up to each stage.
_POWERS = np.arange(1, 4)
_TABLEAU = STAGES[:, None] ** _POWERS / _POWERS @ np.linalg.inv(STAGES[:, None] ** (_POWERS - 1))
_INVERSE = np.linalg.inv(_TABLEAU)


def radau_step(rows: Array, matrices: Array) -> Array:
    """Return the `rows` (n, size) of dm/dt = m A at a step's STAGES. `matrices` is A, times the step."""
    count, size = rows.shape
    system = np.tile(
        (_INVERSE[:, None, :, None] * np.eye(size)[:, None]).reshape(3 * size, -1), (count, 1, 1)
    )
    for k in range(3):
        system[:, k * size : (k + 1) * size, k * size : (k + 1) * size] -= matrices[:, k].mT
    right = (_INVERSE.sum(1)[:, None] * rows[:, None]).reshape(count, -1, 1)
    return np.linalg.solve(system, right).reshape(count, 3, size)
