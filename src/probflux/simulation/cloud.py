"""Points that cover a model's steady state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.arrays import Array
from probflux.model.checks import require_precision, require_smooth
from probflux.model.ends import require_held
from probflux.model.frame import Frame
from probflux.model.sde import SDE
from probflux.simulation.burn_in import burn_in
from probflux.simulation.ensemble import PATHS, Ensemble
from probflux.simulation.wells import LightWells, among_heavy_wells, require_connected

SNAPSHOTS = 48
HOTTEST = 5.0  # the largest factor on D
BRANCHES = 4


@dataclass(frozen=True)
class Branches:
    """Groups of independent paths that share a start."""

    points: Array  # (times, starts, BRANCHES, d)
    durations: Array  # (times, starts, BRANCHES)


@dataclass(frozen=True)
class Cloud:
    """Simulated points. They show where the mass is, but their share between wells means nothing."""

    points: Array  # from the model itself
    hot: Array  # from copies with more noise, which cover barriers and tails
    branches: Branches
    ensemble: Ensemble
    wells: Array  # a point on each attractor that the points cover
    light: LightWells | None  # wells that are cut off, and too light to be worth covering


def simulate(sde: SDE, rng: np.random.Generator, on_time: Callable[[], bool] = lambda: True) -> Cloud:
    """Let paths settle from the origin, look for further wells, and then collect points."""
    ensemble, home, found = burn_in(sde, rng, on_time)
    require_held(sde, home.centre[0], home.scale[0])
    ensemble, wells, light = among_heavy_wells(sde, ensemble, found.points, home.scale, rng)
    memory = memory_of(sde, ensemble, rng)
    gap = max(1, memory // 4)
    points, _ = ensemble.record(sde, rng, SNAPSHOTS, gap)
    hot, _ = ensemble._replace(heat=HOTTEST ** rng.random(PATHS)).record(sde, rng, SNAPSHOTS, gap)
    points, hot = points.reshape(-1, sde.dim), hot.reshape(-1, sde.dim)
    require_precision(sde, points[-PATHS:])
    require_connected(sde, wells, points, hot)
    require_smooth(sde, np.concatenate([points, hot]), wells=wells)
    return Cloud(points, hot, _branch(sde, ensemble, points, memory, rng), ensemble, wells, light)


def memory_of(sde: SDE, ensemble: Ensemble, rng: np.random.Generator, most: int = 127) -> int:
    """How many strides a typical direction takes to forget where it was, up to `most`."""
    frame = Frame.whiten(ensemble.x)
    start = np.tanh(frame.to_frame(ensemble.x))
    for strides in range(1, most + 1):  # noqa: B007
        ensemble = ensemble.advance(sde, rng)
        if np.mean(start * np.tanh(frame.to_frame(ensemble.x))) < 0.25 * np.mean(start**2):
            break
    return strides


def _branch(sde: SDE, ensemble: Ensemble, points: Array, memory: int, rng: np.random.Generator) -> Branches:
    gap = -(-memory // 24)
    count = -(-memory // gap)
    runs = []
    for _ in range(min(16, 96 // count)):
        starts = np.repeat(rng.choice(points, PATHS // BRANCHES), BRANCHES, 0)
        runs.append(ensemble.restarted(starts).record(sde, rng, count, gap))
    paths, durations = (np.concatenate(part, 1) for part in zip(*runs, strict=True))
    return Branches(paths.reshape(count, -1, BRANCHES, sde.dim), durations.reshape(count, -1, BRANCHES))
