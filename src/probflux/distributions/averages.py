"""Means under a density, by importance sampling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from probflux.numerics.arrays import Array, Mask, Points
from probflux.solvers.score.densities.normalisation import MOST_POINTS

BLOCKS, BLOCK = 16, 2**14  # a pool is so many independent blocks, each of so many quasi-random points
RAREST = 1e-190  # weights under this count as 0, so that a huge value times a tiny weight stays a number
STANDARD_ERRORS = 3  # of sampling, in an error bar. Each is itself estimated, from only 16 blocks


class Estimate(float):
    """A number with an `error`, which covers sampling and the solution's own error."""

    error: float

    def __new__(cls, value: float, error: float = 0.0) -> Self:
        self = super().__new__(cls, value)
        self.error = float(error)
        return self

    @property
    def value(self) -> float:
        return float(self)

    def __repr__(self) -> str:
        return f"{self.value:.6g} ± {float(f'{self.error:.2g}'):g}"


@dataclass(frozen=True)
class WeightedSample:
    x: Points
    weights: Array
    beyond: Mask  # whether the density at each point is a guess
    local_error: Array | None  # its relative error, where that is known
    rough_tails: bool  # a power law may fall too fast far out, so any stretch of it counts, with a margin

    def mean(self, values: Array) -> Array:
        return self.weights @ values / self.weights.sum()

    def cumulative(self, values: Array) -> tuple[Array, Array]:
        """The values in order, and the probability under each."""
        order = np.argsort(values)
        order = order[self.weights[order] > 0]
        weights = self.weights[order] / self.weights.sum()
        return values[order], weights.cumsum() - weights / 2

    def quantiles(self, values: Array, levels: ArrayLike) -> Array:
        return np.interp(np.asarray(levels), *self.cumulative(values)[::-1])

    def unresolved(self, values: Array) -> bool:
        """Whether a mean rests on a single point."""
        shares = self.weights * np.abs(values - np.median(values))
        return bool(shares.max() > 0.1 * shares.sum())

    def diverges(self, values: Array) -> bool:
        """Whether a mean may be infinite."""
        return self.remainder(values) == np.inf

    def remainder(self, values: Array) -> float:
        """Return what the mean may gain from beyond the range that was solved, by extrapolating the tail.

        It is infinite if the mean is carried by ever rarer points, or by a guess.
        """
        plain, (low, middle, high) = np.ptp(self.weights) == 0, np.quantile(values[::64], [0.25, 0.5, 0.75])
        sizes = np.abs(values - (middle if plain else self.quantiles(values, 0.5)))
        in_tail = self.beyond & (sizes >= self.mean(sizes) / 10)  # not a wall with usual values
        shares, outside = self.weights * sizes, max(float(self.mean(in_tail)), RAREST * self.beyond.any())
        if shares[self.beyond].sum() > (0.1 + 10 * outside) * shares.sum():
            return np.inf
        if plain and np.ptp(values) < 30 * (high - low):  # no outliers, so no need to sort
            return 0.0
        # With a tail like 1/y, each tenfold rarer quantile is ten times larger.
        falling, tail = self.cumulative(-sizes)
        levels = 10.0 ** -np.arange(1, 200)
        levels = levels[levels > max(tail[:8].max(), 10 * outside, 1e8 * RAREST)]
        quantiles = -np.interp(np.log(levels), np.log(tail), falling)
        if len(levels) < 2 or not quantiles[-2] > 0:
            return 0.0
        deepest, limit = (quantiles, 6) if self.rough_tails else (quantiles[-3:], 8)
        steep = (deepest[1:] > limit * deepest[:-1]) & (deepest[:-1] > 0)
        last = levels[-1] * quantiles[-1]
        if (steep[1:] & steep[:-1]).any() and (self.rough_tails or last > 1e-4 * self.mean(sizes)):
            return np.inf
        power = 1 - np.log10(min(quantiles[-1] / quantiles[-2], 9.5))  # of the level, by which shares fall
        return float(last * (outside / levels[-1]) ** power / power)


class DensityErrors(NamedTuple):
    """The errors of a density that are not known point by point, by how they move a mean."""

    shape: float  # a relative error that varies from place to place, by its standard deviation
    relative: float  # one that is about as large everywhere
    missing: float  # mass that lies beyond the range


def average(
    function: Callable[[WeightedSample], Array],
    source: Iterator[WeightedSample],
    doubts: DensityErrors,
    rtol: float | None,
) -> Estimate:
    """The mean of `function`, from as many pools as bring its sampling error under `rtol`."""
    sums, shift, met, rim = np.zeros((4, 0)), 0.0, 0, 0.0
    for sample in source:
        values = function(sample)
        shift = shift if sums.size else float(sample.mean(values))  # so that squares keep their precision
        met += int(np.count_nonzero(values != np.median(values)))
        values = values - shift
        # What is missing does not lie beyond an end that is far lighter than another.
        least = max(RAREST, 1e-20 * sample.weights[sample.beyond].max(initial=0))
        rim = max(rim, np.abs(values[sample.beyond & (sample.weights > least)]).max(initial=0))
        local_error = (
            sample.beyond + doubts.relative + (0 if sample.local_error is None else sample.local_error)
        )
        products = sample.weights * values  # first, since a value's square may overflow
        parts = np.stack([sample.weights, products, products * values, np.abs(products) * local_error])
        sums = np.hstack([sums, parts.reshape(4, -1, BLOCK).sum(2)])
        _, mean, square, doubted = sums.sum(1) / sums[0].sum()
        noise = (sums[1] - mean * sums[0]).std() / sums[0].mean() / np.sqrt(sums.shape[1] - 1)
        if rtol is None or 2 * noise < rtol * abs(shift + mean) or sums.shape[1] * BLOCK >= MOST_POINTS:
            break
    # A relative error g in the density moves the mean by at most sd(f)·sd(g).
    moved = np.sqrt(max(square - mean**2, 0)) * doubts.shape if doubts.shape else 0
    unseen = (3 / (sums.shape[1] * BLOCK) + doubts.missing) * (met < 30)  # an event that few points met
    return Estimate(
        shift + mean, np.hypot(STANDARD_ERRORS * noise, moved) + doubted + unseen + doubts.missing * rim
    )
