"""Times at which a step must end, so that it does not pass over a pulse or across a jump."""

import numpy as np

from probflux.model.features import Features, find_features
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array

STRETCHES = 16  # the time is searched in this many stretches, each from where the paths then are
FUNCTION_BOXES = 512  # in a stretch, for a model of functions, which is seen only at four times in each
PLACES = 8


class StopTimes:
    """Searches the model ahead of an integrator, and cuts its steps short. `end` may be infinite."""

    def __init__(self, generator: Generator, end: float) -> None:
        self._generator, self._end, self._searched = generator, end, -np.inf
        self._jumps, self._details = np.zeros(0), np.zeros((0, 3))

    def next(self, t: float, wanted: float, x: Array) -> float:
        """Return where a step from `t` should end: at `wanted`, or earlier. `x` are typical points."""
        if self._generator.time_dependent and wanted > self._searched:
            self._search(
                t, t + max(2 * (wanted - t), (self._end if self._end < np.inf else 4 * t) / STRETCHES), x
            )
        lower, upper, spacing = self._details.T
        # A long step must not so much as end on a pulse's flank, so steps shrink and grow again by halves.
        longest = 2 * spacing + np.maximum((lower - t) / 2, 0) + np.maximum(t - upper, 0)
        return float(np.r_[wanted, t + longest, self._jumps[self._jumps > t * (1 + 1e-13)]].min())

    def is_jump(self, t: float) -> bool:
        return bool((np.abs(self._jumps - t) <= 1e-13 * t).any())

    def add(self, features: Features, t: float) -> None:
        """Take in what some search has found, and forget what lies long before `t`."""
        jumps = np.union1d(self._jumps, features.jumps[-1])
        self._jumps = jumps[(jumps >= t) & (np.diff(jumps, prepend=-np.inf) > 1e-11 * jumps)]
        recent = self._details[:, 1] > t / 2
        self._details = np.concatenate([self._details[recent], features.details[-1]])

    def _search(self, t: float, until: float, x: Array) -> None:
        times = np.linspace(t, until, 1 + (16 if self._generator.equations else FUNCTION_BOXES))
        places = x[np.linspace(0, len(x) - 1, PLACES).astype(int)].repeat(len(times) - 1, 0)
        lower, upper = (np.column_stack([places, np.tile(ends, PLACES)]) for ends in (times[:-1], times[1:]))
        scale = np.maximum(x.std(0), 1e-9 * np.abs(x).max(0) + 1e-100)
        self.add(find_features(self._generator, lower, upper, scale), t)
        self._searched = until
