"""The times at which an integrator's steps must end, lest they pass over a pulse or a jump in the model."""

from dataclasses import dataclass

import numpy as np

from probflux.errors import ModelError
from probflux.model.features import Features, find_features_and_rates
from probflux.model.generator import Generator
from probflux.model.roughness import ROUNDING
from probflux.numerics.arrays import Array, Points
from probflux.numerics.deadline import check_deadline


@dataclass(frozen=True)
class StopSettings:
    """How the time ahead of an integrator is searched for features."""

    stretches: int = 16  # the time is searched in this many parts, each from where the paths then are
    horizon: float = 4  # without an end, the whole time is taken as this multiple of the time so far
    steps_ahead: float = 2  # a stretch is at least this many steps, so that not every step needs a search
    places: int = 8  # typical points at which the model is watched
    text_boxes: int = 16  # in a stretch. Few will do, since interval bounds see between the samples
    function_boxes: int = 512  # for a model of functions, which is seen only at four times in each
    least_width: float = 1e-9  # as a share of the points' size, for points that have not spread yet
    unspread: float = 0.1  # or this share of how far the noise will spread them in the stretch
    most: int = 10**5  # stops that are listed at once
    same_time: float = 1e-13  # a time this near a jump, as a share of itself, is on it


STOPS = StopSettings()


class StopTimes:
    """A limit on an integrator's steps, from a search for features in time that keeps ahead of it.

    `end` is the time at which the integration stops, and may be infinite. Steps near a feature are
    shorter by the factor `fineness`.
    """

    def __init__(self, generator: Generator, end: float, fineness: float = 1.0) -> None:
        self._generator, self._end, self._fineness = generator, end, fineness
        self._searched = -np.inf  # the time up to which the features are known
        self._jumps, self._details = np.zeros(0), np.zeros((0, 3))  # as in `Features`, along time

    def next(self, t: float, wanted: float, x: Points) -> float:
        """Return where a step from `t` should end: at `wanted`, or earlier. `x` are typical points."""
        if self._generator.time_dependent and wanted > self._searched:
            whole = self._end if self._end < np.inf else STOPS.horizon * t
            self._search(t, t + max(STOPS.steps_ahead * (wanted - t), whole / STOPS.stretches), x)
        lower, upper, spacing = self._details.T
        # A long step must not so much as end on a pulse's flank, so steps shrink and grow again by halves.
        longest = (2 * spacing + np.maximum((lower - t) / 2, 0) + np.maximum(t - upper, 0)) / self._fineness
        return float(
            np.r_[wanted, t + longest, self._jumps[self._jumps > t + STOPS.same_time * abs(t)]].min()
        )

    def is_jump(self, t: float) -> bool:
        """Say whether the model jumps at the time `t`."""
        return bool((np.abs(self._jumps - t) <= STOPS.same_time * abs(t)).any())

    def all_between(self, t: float, end: float, x: Points) -> tuple[Array, Array]:
        """Return all the stops that the model's features call for, and those of them that are jumps."""
        stops, jumps = list[float](), list[float]()
        while t < end:
            check_deadline()
            if len(stops) > STOPS.most:
                raise ModelError(
                    f"the model changes too fast: it needs over {STOPS.most:,} steps by t = {t:.6g}"
                )
            wanted = min(t + self._end / STOPS.stretches, end)
            t = self.next(t, wanted, x)
            stops += [t] * bool(t < wanted or self.is_jump(t))
            jumps += [t] * self.is_jump(t)
        return np.array(stops), np.array(jumps)

    def add(self, features: Features, t: float) -> None:
        """Take in what some search has found, and forget what lies long before `t`."""
        jumps = np.union1d(self._jumps, features.jumps[-1])
        self._jumps = jumps[(jumps >= t) & (np.diff(jumps, prepend=-np.inf) > ROUNDING * jumps)]
        recent = self._details[:, 1] > t / 2
        self._details = np.concatenate([self._details[recent], features.details[-1]])

    def _search(self, t: float, until: float, x: Points) -> None:
        """Add the features between `t` and `until`, as they are at a few of the points."""
        boxes = STOPS.text_boxes if self._generator.equations else STOPS.function_boxes
        times = np.linspace(t, until, 1 + boxes)
        places = x[np.linspace(0, len(x) - 1, STOPS.places).astype(int)].repeat(boxes, 0)
        lower = np.column_stack([places, np.tile(times[:-1], STOPS.places)])
        upper = np.column_stack([places, np.tile(times[1:], STOPS.places)])
        # Beside the width of points that have yet to spread, the noise would seem to drown any pulse.
        spread = (
            np.linalg.norm(self._generator.noise_at(places[::boxes], t), axis=2).mean(0) * (until - t) ** 0.5
        )
        scale = np.fmax(x.std(0), STOPS.unspread * spread)
        scale = np.maximum(scale, STOPS.least_width * np.abs(x).max(0) + 1e-100)
        self.add(find_features_and_rates(self._generator.seeing(x, t=t), lower, upper, scale), t)
        self._searched = until
