"""Means under a density, by importance sampling, with error bars and a test for tails that are too heavy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from probflux.numerics.arrays import TINY, Array, Mask, Points

BLOCKS = 16  # independent blocks in a weighted sample. Their scatter gives the sampling error
BLOCK = 2**14  # quasi-random points in a block: a power of two, as Sobol points need
RAREST = 1e-190  # weights under this count as 0, so that a huge value times a tiny weight stays a number


@dataclass(frozen=True)
class AverageSettings:
    """How long a mean is sampled, and how its error bar is made."""

    most_points: int = 2**23  # bounds the time spent on an `rtol` that is out of reach
    standard_errors: int = 3  # in an error bar: generous, since each is estimated from few blocks
    few_hits: int = 30  # an event that fewer points met is too rare for their scatter to give its error
    light_end: float = 1e-20  # an end of the range this much lighter than another hides no missing mass


@dataclass(frozen=True)
class TailSettings:
    """When a mean is taken to be infinite. A *size* is a value's distance from the median."""

    most_share: float = 0.1  # of the mean size, that may rest on one point or on a guessed density
    usual_size: int = 10  # a size this many times under the mean is no tail, even if it is beyond the range
    outside_margin: int = 10  # how far a probability must exceed that beyond the range, to be told from it
    stride: int = 64  # thins the values for a quick look at their quartiles
    outlier_span: int = 30  # values that span fewer interquartile ranges than this have no tail to test
    fewest_points: int = 8  # beyond a quantile, for it to be more than noise
    rarest_level: float = 1e8 * RAREST  # keeps the quantiles clear of the weights that count as 0
    # A tail that just has no mean grows tenfold from one quantile to the next, ten times rarer.
    steep_growth: int = 8  # growth over this is too near that to call
    steep_rough_growth: int = 6  # lower, since a network's power law may fall too fast
    most_growth: float = 9.5  # keeps the extrapolation finite
    negligible: float = 1e-4  # a steep tail is let pass if its end adds under this share of the mean size


AVERAGE = AverageSettings()
TAIL = TailSettings()


class Estimate(float):
    """A float with an error bar, `error`, which covers both sampling and the solution's own error."""

    error: float

    def __new__(cls, value: float, error: float = 0.0) -> Self:
        self = super().__new__(cls, value)
        self.error = float(error)
        return self

    @property
    def value(self) -> float:
        """The number as a plain float."""
        return float(self)

    def __repr__(self) -> str:
        return f"{self.value:.6g} ± {float(f'{self.error:.2g}'):g}"


@dataclass(frozen=True)
class WeightedSample:
    """Points with importance weights, which stand for a density in means and quantiles.

    The methods take `values`, which are those of some quantity at each of the points.
    """

    x: Points
    weights: Array
    beyond: Mask  # the points outside the range that was solved, where the density is a guess
    local_error: Array | None  # the density's relative error at each point, if it is known
    rough_tails: bool  # see `Distribution.rough_tails`

    def mean(self, values: Array) -> Array:
        return self.weights @ values / self.weights.sum()

    def cumulative(self, values: Array) -> tuple[Array, Array]:
        """Return the values in rising order, and the probability under each."""
        order = np.argsort(values)
        order = order[self.weights[order] > 0]
        weights = self.weights[order] / self.weights.sum()
        return values[order], weights.cumsum() - weights / 2

    def quantiles(self, values: Array, levels: ArrayLike) -> Array:
        return np.interp(np.asarray(levels), *self.cumulative(values)[::-1])

    def unresolved(self, values: Array) -> bool:
        """Return whether the mean rests on a single point, as it does near a singularity."""
        shares = self.weights * np.abs(values - np.median(values))
        return bool(shares.max() > TAIL.most_share * shares.sum())

    def remainder(self, values: Array) -> float:
        """Return what the mean may gain from beyond the range that was solved, by extrapolating the tail.

        It is infinite if ever rarer values keep adding to the mean, or if much of it comes from where the
        density is a guess. The test is cautious: a power law that only just has a mean is said to have none.
        """
        unweighted = np.ptp(self.weights) == 0
        low, middle, high = np.quantile(values[:: TAIL.stride], [0.25, 0.5, 0.75])
        sizes = np.abs(values - (middle if unweighted else self.quantiles(values, 0.5)))
        mean_size = self.mean(sizes)
        in_tail = self.beyond & (sizes >= mean_size / TAIL.usual_size)  # not a wall with usual values
        outside = max(float(self.mean(in_tail)), RAREST * self.beyond.any())
        shares = self.weights * sizes
        if shares[self.beyond].sum() > (TAIL.most_share + TAIL.outside_margin * outside) * shares.sum():
            return np.inf
        if unweighted and np.ptp(values) < TAIL.outlier_span * (high - low):  # so there is no need to sort
            return 0.0

        # The sizes that are exceeded with probability 0.1, 0.01, …, as far as the sample can tell.
        falling, tail = self.cumulative(-sizes)
        lowest = max(tail[: TAIL.fewest_points].max(), TAIL.outside_margin * outside, TAIL.rarest_level)
        levels = 10.0 ** -np.arange(1, 200)
        levels = levels[levels > lowest]
        quantiles = -np.interp(np.log(levels), np.log(tail + TINY), falling)
        if len(levels) < 2 or not quantiles[-2] > 0:
            return 0.0

        # Two steep steps in a row mark a heavy tail. In a rough tail they count wherever they are.
        tested = quantiles if self.rough_tails else quantiles[-3:]
        limit = TAIL.steep_rough_growth if self.rough_tails else TAIL.steep_growth
        steep = (tested[1:] > limit * tested[:-1]) & (tested[:-1] > 0)
        last = levels[-1] * quantiles[-1]
        if (steep[1:] & steep[:-1]).any() and (self.rough_tails or last > TAIL.negligible * mean_size):
            return np.inf
        # What each level adds to the mean falls as this power of the level.
        power = 1 - np.log10(min(quantiles[-1] / quantiles[-2], TAIL.most_growth))
        return float(last * (outside / levels[-1]) ** power / power)


class DensityErrors(NamedTuple):
    """The errors of a density that are not known point by point, sorted by how they move a mean."""

    shape: float  # the standard deviation of a relative error that varies from place to place
    relative: float  # a relative error that is about as large everywhere
    missing: float  # the mass that lies beyond the range


def average(
    function: Callable[[WeightedSample], Array],
    samples: Iterator[WeightedSample],
    errors: DensityErrors,
    rtol: float | None,
) -> Estimate:
    """Return the mean of the values that `function` gives for a sample, with its error bar.

    It uses one of the `samples`, or as many as bring two standard errors under `rtol` times the mean.
    """
    sums = np.zeros((4, 0))  # a column for each block
    shift = 0.0  # is taken off the values, so that their squares keep their precision
    hits = 0  # the points whose value is not the usual one
    edge_value = 0.0  # the largest size of a value where mass may be missing
    for sample in samples:
        values = function(sample)
        shift = shift if sums.size else float(sample.mean(values))
        hits += int(np.count_nonzero(values != np.median(values)))
        values = values - shift
        least = max(RAREST, AVERAGE.light_end * sample.weights[sample.beyond].max(initial=0))
        edge_value = max(edge_value, np.abs(values[sample.beyond & (sample.weights > least)]).max(initial=0))
        local_error = 0 if sample.local_error is None else sample.local_error
        relative_error = sample.beyond + errors.relative + local_error
        products = sample.weights * values  # first, since a value's square may overflow
        parts = np.stack([sample.weights, products, products * values, np.abs(products) * relative_error])
        sums = np.hstack([sums, parts.reshape(4, -1, BLOCK).sum(2)])
        _, mean, square, pointwise = sums.sum(1) / sums[0].sum()
        blocks = sums.shape[1]
        noise = (sums[1] - mean * sums[0]).std() / sums[0].mean() / np.sqrt(blocks - 1)
        if rtol is None or 2 * noise < rtol * abs(shift + mean) or blocks * BLOCK >= AVERAGE.most_points:
            break
    # A relative error g in the density moves the mean by at most sd(f)·sd(g).
    moved = np.sqrt(max(square - mean**2, 0)) * errors.shape if errors.shape else 0
    # By the rule of three, an event that none of n points met may have a probability of 3/n.
    unseen = (3 / (blocks * BLOCK) + errors.missing) * (hits < AVERAGE.few_hits)
    spread = np.hypot(AVERAGE.standard_errors * noise, moved)
    return Estimate(shift + mean, spread + pointwise + unseen + errors.missing * edge_value)
