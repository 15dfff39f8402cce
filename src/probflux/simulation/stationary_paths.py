"""Samples of the steady state from many paths with one fixed step, for a model whose paths mix fast."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.simulation.driver import drive, normals_for

PATHS = 8 * CHUNK  # whole chunks, so that no work is spent on padding
GAP = 8  # steps between two snapshots, since nearer ones would be much alike


@dataclass(frozen=True)
class MixingSettings:
    """The test that paths have forgotten their start, which compares the cells they were in then and now."""

    cells: int = 32  # more tell more wells apart, but make the correlation noisier
    test_every: int = 8  # snapshots, since a test assigns every path to a cell
    forgotten: float = 0.25  # the correlation under which the start counts as forgotten
    margin: int = 5  # paths run this many times as long as that took, so that what is left dies away
    most_snapshots: int = 2048  # within which the start must be forgotten, or the model is refused


MIXING = MixingSettings()


def snapshots(generator: Generator, x: Points, dt: float, rng: np.random.Generator) -> Iterator[Points]:
    """Yield the paths from `x` after every GAP steps of length `dt`, without end.

    All paths take the same step, since shorter ones in some places would weigh those places more.
    """
    kernel = partial(_advanced, generator, np.asarray(dt))
    while True:
        x = in_chunks(kernel, x, rng.integers(2**62, size=len(x)))
        if not np.isfinite(x).all():
            raise NotConverged("the model is too stiff in places for paths that share one step")
        yield x


def mixed(
    generator: Generator, x: Points, dt: float, rng: np.random.Generator, on_time: Callable[[], bool]
) -> Points:
    """Return PATHS points from the steady state, by running paths until they have forgotten their start `x`.

    The start may give the wells any weights. Raise `NotConverged` if the paths mix too slowly.
    """
    frame = Frame.whiten(x)
    z = frame.to_frame(x)
    centres = [0]
    while len(centres) < MIXING.cells:  # farthest-point sampling, so that every well gets a cell
        centres.append(int(np.linalg.norm(z[:, None] - z[centres], axis=2).min(1).argmax()))

    def cells(x: Points) -> Array:
        return np.linalg.norm(frame.to_frame(x)[:, None] - z[centres], axis=2).argmin(1)

    x = np.resize(x, (PATHS, generator.dim))
    before = cells(x)
    mixing_time = np.inf  # in snapshots
    for count, now in enumerate(snapshots(generator, x, dt, rng), 1):
        if count % MIXING.test_every == 0 and mixing_time == np.inf:
            joint = np.histogram2d(before, cells(now), MIXING.cells, [(0, MIXING.cells)] * 2)[0]
            # The second singular value is the highest correlation between any functions of the two cells.
            scaled = joint / np.sqrt(np.outer(joint.sum(1) + 1, joint.sum(0) + 1))
            if np.linalg.svd(scaled, compute_uv=False)[1] < MIXING.forgotten:
                mixing_time = count
        if count >= MIXING.margin * mixing_time:
            return now
        if (count > MIXING.most_snapshots and mixing_time == np.inf) or not on_time():
            break
    raise NotConverged("paths take too long to forget where they began, so they can't give the density")


@compiled
def _advanced(generator: Generator, dt: AnyArray, x: AnyArray, seeds: AnyArray) -> AnyArray:
    """Return one chunk of paths GAP steps later. Its first row's seed serves the whole chunk."""
    one_path = partial(drive, generator, lambda *_: dt, jnp.zeros(()))
    return jax.vmap(one_path, (0, 1))(x, normals_for(generator, seeds[0], GAP, len(x))).x
