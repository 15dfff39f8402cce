"""An endless supply of points from a model's steady state, if its paths mix fast enough to give one."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.simulation.driver import drive, normals_for

PATHS = 8 * CHUNK
GAP = 8  # steps between two snapshots
CELLS = 32
MOST_SNAPSHOTS = 2048  # in which paths must forget where they began


def snapshots(generator: Generator, x: Array, dt: float, rng: np.random.Generator) -> Iterator[Array]:
    """All paths take the same step, since shorter ones in some places would weigh those more."""
    while True:
        kernel = partial(_advanced, generator, np.asarray(dt))
        x = in_chunks(kernel, x, rng.integers(2**62, size=len(x)))
        if not np.isfinite(x).all():
            raise NotConverged("the model is too stiff in places for paths that share one step")
        yield x


def mixed(
    generator: Generator, x: Array, dt: float, rng: np.random.Generator, on_time: Callable[[], bool]
) -> Array:
    """PATHS points that owe nothing to the start `x`, whose share between wells means nothing."""
    frame = Frame.whiten(x)
    z, centres = frame.to_frame(x), [0]
    while len(centres) < CELLS:  # each as far as can be from the rest, so that every well gets one
        centres.append(int(np.linalg.norm(z[:, None] - z[centres], axis=2).min(1).argmax()))

    def cells(x: Array) -> Array:
        return np.linalg.norm(frame.to_frame(x)[:, None] - z[centres], axis=2).argmin(1)

    x = np.resize(x, (PATHS, generator.dim))
    before, forgotten = cells(x), np.inf
    for count, now in enumerate(snapshots(generator, x, dt, rng), 1):
        if count % 8 == 0 and forgotten == np.inf:
            joint = np.histogram2d(before, cells(now), CELLS, [(0, CELLS)] * 2)[0]
            # The second singular value is the highest correlation between any functions of the two cells.
            ties = joint / np.sqrt(np.outer(joint.sum(1) + 1, joint.sum(0) + 1))
            forgotten = count if np.linalg.svd(ties, compute_uv=False)[1] < 0.25 else np.inf
        if count >= 5 * forgotten:
            return now
        if (count > MOST_SNAPSHOTS and forgotten == np.inf) or not on_time():
            break
    raise NotConverged("paths take too long to forget where they began, so they can't give the density")


@compiled
def _advanced(generator: Generator, dt: AnyArray, x: AnyArray, seeds: AnyArray) -> AnyArray:
    one_path = partial(drive, generator, lambda *_: dt, jnp.zeros(()))
    return jax.vmap(one_path, (0, 1))(x, normals_for(generator, seeds[0], GAP, len(x))).x
