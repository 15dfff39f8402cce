"""Simulated points that cover a model's steady state, and so show the score method where to fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.model.checks import require_precision, require_smooth
from probflux.model.generator import Generator
from probflux.model.tails import require_normalisable
from probflux.numerics.arrays import Array, Points
from probflux.numerics.frame import Frame
from probflux.simulation.burn_in import burn_in
from probflux.simulation.ensemble import PATHS, Ensemble
from probflux.simulation.wells import LightWells, among_heavy_wells, require_connected

MOST_MEMORY = 127  # strides for which decorrelation is awaited, since paths in deep wells never forget


@dataclass(frozen=True)
class SampleSettings:
    """How many points are collected, and how far apart. Each count trades coverage against time."""

    snapshots: int = 48  # of the ordinary paths, and as many again of the hot ones
    per_memory: int = 4  # snapshots in one decorrelation time; nearer ones would be much alike
    hottest: float = 5.0  # the largest factor on D: hotter paths cross more barriers, but stray further
    forgotten: float = 0.25  # the autocorrelation under which paths have forgotten where they were
    branches: int = 4  # paths that share a start, whose mean cancels part of their noise
    branch_snapshots: int = 24  # the most along one branch, which lasts one decorrelation time
    all_branch_snapshots: int = 96  # the most over all runs of branches, so short runs are repeated more
    most_branch_runs: int = 16  # bounds those repeats


SAMPLE = SampleSettings()


@dataclass(frozen=True)
class Branches:
    """Groups of independent paths that share a start, along which the error estimate integrates residuals."""

    points: Array  # (times, starts, branches, d)
    durations: Array  # (times, starts, branches): the time that each point stands for


@dataclass(frozen=True)
class SteadySample:
    """What simulation found of a steady state. It shows where the mass is, but not the weights of wells."""

    points: Points  # from the model itself
    hot: Points  # from copies with more noise, which cover barriers and tails
    branches: Branches
    ensemble: Ensemble  # settled paths, with the step that they found
    memory: int  # the strides in which its paths forget where they were
    wells: Points  # a point on each attractor that the points cover
    light: LightWells | None  # wells that are cut off, and too light to be worth covering


def sample_steady_state(
    generator: Generator, rng: np.random.Generator, on_time: Callable[[], bool] = lambda: True
) -> SteadySample:
    """Burn paths in, and collect points from them. Refuse a model that the score method can't fit."""
    ensemble, home, found = burn_in(generator, rng, on_time)
    require_normalisable(generator, home.centre[0], home.scale[0])
    ensemble, wells, light = among_heavy_wells(generator, ensemble, found.points, home.scale, rng)
    memory = decorrelation_strides(generator, ensemble, rng)
    gap = max(1, memory // SAMPLE.per_memory)
    points, _ = ensemble.record(generator, rng, SAMPLE.snapshots, gap)
    heated = ensemble._replace(heat=SAMPLE.hottest ** rng.random(PATHS))
    hot, _ = heated.record(generator, rng, SAMPLE.snapshots, gap)
    points, hot = points.reshape(-1, generator.dim), hot.reshape(-1, generator.dim)
    require_precision(generator, points[-PATHS:])
    require_connected(generator, wells, points, hot)
    require_smooth(generator, np.concatenate([points, hot]), wells=wells)
    branches = _branches(generator, ensemble, points, memory, rng)
    return SteadySample(points, hot, branches, ensemble, memory, wells, light)


def decorrelation_strides(
    generator: Generator, ensemble: Ensemble, rng: np.random.Generator, most: int = MOST_MEMORY
) -> int:
    """Return the decorrelation time of a typical direction, in strides, up to `most`."""
    frame = Frame.whiten(ensemble.x)
    start = np.tanh(frame.to_frame(ensemble.x))  # bounded, since tails may be heavy
    for strides in range(1, most + 1):  # noqa: B007
        ensemble = ensemble.advance(generator, rng)
        if np.mean(start * np.tanh(frame.to_frame(ensemble.x))) < SAMPLE.forgotten * np.mean(start**2):
            break
    return strides


def _branches(
    generator: Generator, ensemble: Ensemble, points: Points, memory: int, rng: np.random.Generator
) -> Branches:
    """Run groups of paths for `memory` strides, each from a random one of `points`."""
    gap = -(-memory // SAMPLE.branch_snapshots)
    count = -(-memory // gap)
    runs = []
    for _ in range(min(SAMPLE.most_branch_runs, SAMPLE.all_branch_snapshots // count)):
        starts = np.repeat(rng.choice(points, PATHS // SAMPLE.branches), SAMPLE.branches, 0)
        runs.append(ensemble.restarted(starts).record(generator, rng, count, gap))
    paths, durations = (np.concatenate(part, 1) for part in zip(*runs, strict=True))
    shape = count, -1, SAMPLE.branches
    return Branches(paths.reshape(*shape, generator.dim), durations.reshape(shape))
