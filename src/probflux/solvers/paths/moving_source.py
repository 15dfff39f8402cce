"""The supply of points from an evolution: ever new paths from its start."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from probflux.errors import NotConverged
from probflux.model.terms.term import Exit
from probflux.numerics.arrays import Array
from probflux.problems import InitialValueProblem
from probflux.simulation.ensemble import STRIDE
from probflux.simulation.history import History
from probflux.simulation.splitting import BLOCK, Legs, follow
from probflux.simulation.weak_order import weak_order
from probflux.solvers.meshfree.charting import chart_for
from probflux.solvers.paths.coordinates import Moments, MovingFrame
from probflux.solvers.paths.source import SNAPSHOTS, PathSource, Snapshots, first_divisor, slowest_first


@dataclass(frozen=True)
class TimeSettings:
    """Where in time the paths are looked at. A *span* is the time between two snapshots of a `History`."""

    training_times: int = 16  # of each path. More would save simulation, but be more alike
    checked_times: int = 16  # at which the error is tested, from the first that is served to the last
    frame_blocks: int = 32  # of paths, to which the frame is fitted. The network must undo their noise
    fewest_left: int = 256  # of those paths, for the frame to mean anything
    early_spans: int = 16  # half the clock goes by the logarithm of the spans over this, as densities settle
    counted_blocks: int = 64  # that give the absorbed mass after a change of step, until training adds more
    order_probes: int = 8  # snapshots at which the scheme's order is judged


TIMES = TimeSettings()


class MovingSource(PathSource):
    """Points from an evolution. Paths take the same number of equal steps in each span of `history`."""

    moving = True

    def __init__(
        self,
        problem: InitialValueProblem,
        axes: list[int],
        history: History,
        aim: float,
        rng: np.random.Generator,
    ) -> None:
        self.generator = generator = problem.generator
        self.axes, self._law = axes, problem.law
        first = max(problem.first, problem.begin)
        self.times = np.union1d(history.times[~np.isclose(history.times, first, 1e-6, 0)], first)
        self._first = int(np.searchsorted(self.times, first))
        spans = np.diff(history.times)
        probed = np.linspace(0, len(spans) - 1, TIMES.order_probes).astype(int)
        self.order = min(
            weak_order(generator, history.points[k + 1], float(spans[k]) / STRIDE, history.times[k + 1])
            for k in probed
        )
        self._steps = STRIDE
        self.shorten_step(first_divisor(aim, self.order), rng)
        self.chart = chart_for(generator, history.points[-1], problem.end).part(axes)
        self.sequence = slowest_first(generator, axes, history.points[-1])
        self.frame = self._fitted_frame(rng)
        checked = self._spans_at(np.linspace(0, 1, TIMES.checked_times))
        self._checked = np.unique(np.round(checked).astype(int))

    @property
    def lost_share(self) -> float:
        return float(np.mean(self._lost))

    def masses(self, t: Array) -> Array:
        left = np.maximum(np.sum(self._left, 0), 1) / (BLOCK * len(self._left))
        return np.exp(PchipInterpolator(self.times, np.log(left))(t))

    def for_training(self, turn: int, seed: int) -> Snapshots:
        rng, count = np.random.default_rng(seed), TIMES.training_times
        found = []
        for _ in range(SNAPSHOTS // count):
            # The first and last times get a little more than their share, since a fit is worst at its ends.
            clocks = (np.arange(count) + rng.random(count) - 0.5) / (count - 1)
            marks = np.round(self._steps * self._spans_at(np.clip(clocks, 0, 1))).astype(int)
            found.append(self._snapshots(marks, self._steps, rng, counted=True))
        times, places = zip(*found, strict=True)
        return np.concatenate(times), np.concatenate(places)

    def for_validation(self, group: int, seed: int, coarse: bool) -> Snapshots:
        steps = self._steps // self.coarsening if coarse else self._steps
        return self._snapshots(steps * self._checked, steps, np.random.default_rng(seed), counted=False)

    def shorten_step(self, divisor: float, rng: np.random.Generator) -> None:
        self._steps = self.coarsening * int(np.ceil(self._steps * divisor / self.coarsening))
        self._left: list[
            Array
        ] = []  # for each block that was trained on, its paths that are left at each time
        self._lost: list[float] = []
        for _ in range(TIMES.counted_blocks if self.generator.terms(Exit) else 1):
            self._snapshots(np.zeros(1, int), self._steps, rng, counted=True)

    def _clocks_at(self, spans: Array) -> Array:
        """Return the network's clock, from 0 at the first time served to 1, after some number of spans."""
        later, whole = spans - self._first, len(self.times) - 1 - self._first
        return (later / whole + np.log1p(later / TIMES.early_spans) / np.log1p(whole / TIMES.early_spans)) / 2

    def _spans_at(self, clocks: Array) -> Array:
        spans = np.arange(self._first, len(self.times))
        return np.interp(clocks, self._clocks_at(spans), spans)

    def _time_at(self, spans: Array) -> Array:
        return np.interp(spans, np.arange(len(self.times)), self.times)

    def _paths(self, marks: Array, steps: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield a new block of paths after each number of steps in `marks`. They hold every span's end."""
        times = self._time_at(np.r_[0, marks] / steps)
        legs = Legs(times[:-1], np.diff(times), np.diff(marks, prepend=0))
        for part in follow(self.generator, self._law.draw(BLOCK, rng).T, legs, int(rng.integers(2**62))):
            yield from part

    def _snapshots(self, marks: Array, steps: int, rng: np.random.Generator, counted: bool) -> Snapshots:
        """Return a new block of paths after each number of steps in `marks`."""
        ends = steps * np.arange(len(self.times))
        every = np.union1d(marks, ends)
        seen, left = {}, []
        for mark, x in zip(every, self._paths(every, steps, rng), strict=True):
            if mark in marks:
                seen[mark] = x[self.axes]
            if counted and mark % steps == 0:
                left.append(BLOCK - np.count_nonzero(np.isnan(x[0])))
        if counted:
            self._left.append(np.array(left))
            self._lost.append(np.isinf(x).any(0).mean())
        return self._time_at(marks / steps), np.stack([seen[mark] for mark in marks])

    def _fitted_frame(self, rng: np.random.Generator) -> MovingFrame:
        """Return the frame that follows some paths, with a knot for each of an ensemble's steps."""
        marks = np.unique(
            np.linspace(0, self._steps * (len(self.times) - 1), STRIDE * (len(self.times) - 1) + 1).round()
        )
        blocks = [self._paths(marks.astype(int), self._steps, own) for own in rng.spawn(TIMES.frame_blocks)]
        spans, moments = marks / self._steps, []
        for span, *parts in zip(spans, *blocks, strict=True):
            if span >= self._first:
                x = np.concatenate([part[self.axes] for part in parts], 1)
                x = x[:, np.isfinite(x).all(0)].T
                if len(x) < TIMES.fewest_left:
                    raise NotConverged(
                        f"too few paths are left to give a density at t = {self._time_at(span):.3g}"
                    )
                moments.append(Moments(self.chart, self.chart.warp(x)))
        spans = spans[spans >= self._first]
        return MovingFrame.through(
            self.chart, self.sequence, self._time_at(spans), self._clocks_at(spans), moments
        )
