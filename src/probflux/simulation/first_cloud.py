"""The cloud from which paths first spread, in a model whose units are unknown.

Steps can begin far too short and grow. But if noise reaches a variable only through another, the cloud keeps
changing its shape, and they grow slowly: from FIRST_SCALE that takes a thousand steps. So the first moments
are passed over by Picard's iteration, which converges only while the model has hardly begun to act.
"""

import numpy as np

from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.numerics.arrays import Array, Points, apply
from probflux.simulation.degeneracy import FIRST_SCALE

TIMES = FIRST_SCALE * 10.0 ** np.arange(91)  # that are tried
PROBES = 4  # paths at each of them
MOST_ROUNDS = 8  # of the iteration, each of which carries the noise to one more variable
CONVERGED = 1e-3  # the relative change in its last round
MOST_ROOM = 0.01  # of the distance to a wall, that the cloud may cover


def first_cloud(
    generator: Generator, x: Points, room: Array, rng: np.random.Generator
) -> tuple[Points, float]:
    """Return paths a moment after they left the points `x`, and a first step for them.

    `room` is each variable's distance from the walls, or 0 if it has none.
    """
    if generator.terms(Event):  # which the iteration leaves out
        return x, FIRST_SCALE
    normals = rng.standard_normal((len(x), generator.sources))
    some = np.tile(np.arange(PROBES), len(TIMES))
    before, moves = _picard(generator, x[some], normals[some], TIMES.repeat(PROBES)[:, None])
    with np.errstate(invalid="ignore"):
        sizes, changes = (np.abs(a).reshape(len(TIMES), PROBES, -1).max(1) for a in (moves, moves - before))
        sound = ((changes <= CONVERGED * sizes) & ((sizes < MOST_ROOM * room) | (room == 0))).all(1)
    t = float(TIMES[max(np.minimum.accumulate(sound).sum() - 2, 0)])  # a tenth of the last that is sound
    y = x + _picard(generator, x, normals, t)[1]
    return (y, t) if np.isfinite(y).all() and generator.domain.contains(y).all() else (x, FIRST_SCALE)


@np.errstate(all="ignore")
def _picard(generator: Generator, x: Points, normals: Array, t: Array | float) -> list[Points]:
    """Return the last two iterates of the moves y = t μ(x + y) + √t σ(x + y) w."""
    moves = [0 * x]
    for _ in range(min(generator.dim + 2, MOST_ROUNDS)):
        y = x + moves[-1]
        moves.append(t * generator.drift_at(y) + t**0.5 * apply(generator.noise_at(y), normals))
    return moves[-2:]
