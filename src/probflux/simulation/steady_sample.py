"""Points that cover a model's steady state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.model.checks import require_precision, require_smooth
from probflux.model.generator import Generator
from probflux.model.tails import require_held
from probflux.numerics.arrays import Array
from probflux.numerics.frame import Frame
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
class SteadySample:
    """Simulated points. They show where the mass is, but their share between wells means nothing."""

    points: Array  # from the model itself
    hot: Array  # from copies with more noise, which cover barriers and tails
    branches: Branches
    ensemble: Ensemble
    memory: int  # the strides in which its paths forget where they were
    wells: Array  # a point on each attractor that the points cover
    light: LightWells | None  # wells that are cut off, and too light to be worth covering


def sample_steady_state(
    generator: Generator, rng: np.random.Generator, on_time: Callable[[], bool] = lambda: True
) -> SteadySample:
    """Let paths settle from the origin, look for further wells, and then collect points."""
    ensemble, home, found = burn_in(generator, rng, on_time)
    require_held(generator, home.centre[0], home.scale[0])
    ensemble, wells, light = among_heavy_wells(generator, ensemble, found.points, home.scale, rng)
    memory = decorrelation_strides(generator, ensemble, rng)
    gap = max(1, memory // 4)
    points, _ = ensemble.record(generator, rng, SNAPSHOTS, gap)
    hot, _ = ensemble._replace(heat=HOTTEST ** rng.random(PATHS)).record(generator, rng, SNAPSHOTS, gap)
    points, hot = points.reshape(-1, generator.dim), hot.reshape(-1, generator.dim)
    require_precision(generator, points[-PATHS:])
    require_connected(generator, wells, points, hot)
    require_smooth(generator, np.concatenate([points, hot]), wells=wells)
    return SteadySample(
        points, hot, _branch(generator, ensemble, points, memory, rng), ensemble, memory, wells, light
    )


def decorrelation_strides(
    generator: Generator, ensemble: Ensemble, rng: np.random.Generator, most: int = 127
) -> int:
    """How many strides a typical direction takes to forget where it was, up to `most`."""
    frame = Frame.whiten(ensemble.x)
    start = np.tanh(frame.to_frame(ensemble.x))
    for strides in range(1, most + 1):  # noqa: B007
        ensemble = ensemble.advance(generator, rng)
        if np.mean(start * np.tanh(frame.to_frame(ensemble.x))) < 0.25 * np.mean(start**2):
            break
    return strides


def _branch(
    generator: Generator, ensemble: Ensemble, points: Array, memory: int, rng: np.random.Generator
) -> Branches:
    gap = -(-memory // 24)
    count = -(-memory // gap)
    runs = []
    for _ in range(min(16, 96 // count)):
        starts = np.repeat(rng.choice(points, PATHS // BRANCHES), BRANCHES, 0)
        runs.append(ensemble.restarted(starts).record(generator, rng, count, gap))
    paths, durations = (np.concatenate(part, 1) for part in zip(*runs, strict=True))
    return Branches(paths.reshape(count, -1, BRANCHES, generator.dim), durations.reshape(count, -1, BRANCHES))
