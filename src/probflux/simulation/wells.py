"""The drift's stable fixed points: wells that no path may ever come near."""

from functools import partial

import jax
import numpy as np

from probflux.arrays import Array, compiled, in_chunks
from probflux.errors import NotConverged
from probflux.model.dynamics import Dynamics
from probflux.model.frame import Frame
from probflux.model.sde import SDE

STARTS = 256
FARTHEST = 1e4  # in standard deviations


def find_wells(sde: SDE, frame: Frame, rng: np.random.Generator) -> Array:
    """Newton's method from points near and far. A well that many starts find is returned many times."""
    scale, dim = frame.scale, len(frame.scale)
    starts = _starts(dim)
    directions = rng.standard_normal((starts, dim))
    directions[::2] *= np.eye(dim)[rng.integers(dim, size=starts // 2)]
    x = sde.domain.fold(frame.centre + scale * FARTHEST ** rng.random((starts, 1)) * directions)
    with np.errstate(all="ignore"):
        for _ in range(50):
            slope, drift = linearised(sde, x, scale)
            usable = np.isfinite(drift.sum(1)) & np.isfinite(np.linalg.slogdet(slope)[1])
            x, slope = x[usable], slope[usable]
            step = np.linalg.solve(slope, drift[usable, :, None])[..., 0]
            x = sde.domain.wrap(x - scale * step)
            if not np.abs(step).max(initial=0) > 1e-7:
                break
    found = (np.abs(step).max(1) < 1e-6) & (np.abs((x - frame.centre) / scale).max(1) < 10 * FARTHEST)
    off_walls = (np.abs(x[:, :, None] - sde.domain.bounds).min(2) > 1e-6 * scale) | sde.domain.periodic
    found &= sde.domain.contains(x) & off_walls.all(1)
    return x[found][np.linalg.eigvals(slope[found]).real.max(1) < 0]


def require_connected(sde: SDE, wells: Array, home: Frame, points: Array, hot: Array) -> None:
    """Refuse if paths stay in a well that not even hot ones reach or leave: nothing fixes its weight."""
    z, everywhere = home.to_frame(points[-4096:]), home.to_frame(np.concatenate([points, hot]))
    for well in wells:
        way = home.to_frame(well)
        if way @ way < 1 or not (np.abs(z @ way / (way @ way) - 1) < 0.2).any():
            continue
        stations = np.histogram(everywhere @ way / (way @ way), 8, (0, 1))[0]
        if not stations.all() and not sde.domain.periodic.any():  # the way may lead round the back
            raise NotConverged(
                f"the well at {sde.describe(well)} is cut off by a barrier that paths never cross, "
                "even with much more noise. The weights of such wells can't be found"
            )


def linearised(sde: SDE, x: Array, scale: Array) -> tuple[Array, Array]:
    """The drift's slope, and the drift, in units of `scale`."""
    slope, drift = in_chunks(partial(_linearised, sde.dynamics), x, size=_starts(sde.dim))
    return slope * scale / scale[:, None], drift / scale


def _starts(dim: int) -> int:
    """Each costs a linear solve at every step."""
    return STARTS if dim <= 30 else STARTS // 4


@compiled
def _linearised(dynamics: Dynamics, x: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.jacfwd(lambda point: (dynamics.drift(np.zeros(()), point),) * 2, has_aux=True))(x)
