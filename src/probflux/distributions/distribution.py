"""The interface that every solver's density implements, and the sampling that is built on it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from probflux.distributions.averages import BLOCK, BLOCKS, DensityErrors, Estimate, WeightedSample
from probflux.model.domain import Domain, Face
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import TINY, Array, Mask, Points
from probflux.numerics.sampling import shifted_lattice, sobol

FARTHEST = 1e60  # in standard deviations: p is 0 long before, and squares stay finite
DISTANCE_SAMPLES = 4096  # from each of two densities, to compare them. A rough distance is enough

# Rejection sampling
PROPOSALS = 4 * BLOCK  # points in a round. The first round must be large enough to set the envelope
MOST_TRIES = 200  # for each sample, on average. Past this, the points on a poor fit's spikes are repeated
CLIPPED_MASS = 1e-4  # may lie above the envelope, so that a few large weights don't slow all the sampling


class Distribution(InitialLaw):
    """A normalised density that a solver has found. The user's `Density` wraps one.

    A subclass gives `domain`, `logpdf`, `log_density`, `score`, `complete` and `beyond`. Samples, means and
    marginals follow from those. Points have all the variables, with the periodic ones wrapped into bounds.
    """

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @abstractmethod
    def logpdf(self, x: Points) -> Array:
        """Return log p at many points, on the host. `log_density` is its form for compiled code."""

    @abstractmethod
    def score(self, x: Points) -> Array:
        """Return ∇log p at each point."""

    @abstractmethod
    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        """Fill in the other variables by importance sampling, for g `given` values of the variables `axes`.

        Each of the n rows of `uniforms` holds a number in (0, 1) for each other variable, and one more to
        choose among a mixture's parts. The results are whole points (g, n, d) and log-weights (g, n). The
        mean of the n weights estimates the marginal density at the given value.
        """

    @abstractmethod
    def beyond(self, x: Points) -> Mask:
        """Return which points lie outside the range that was solved, where the density is a guess."""

    def log_densities(self, x: Points) -> Array:
        return self.logpdf(self.domain.wrap(x))

    def local_error(self, x: Points) -> Array | None:
        """Return the density's relative error at each point, or None if that is not known."""
        return None

    def rare_probability(
        self, generator: Generator, event: Callable[[Points], Array], error: float, rng: np.random.Generator
    ) -> Estimate | None:
        """Return the steady probability of `event` by a method that suits rare ones, if there is any.

        `event` is 1 at the points where it holds and 0 elsewhere, and `error` is the density's L1 error.
        """
        return None

    @property
    def simulated_errors(self) -> DensityErrors | None:
        """If `weighted_samples` gives simulated paths, their errors, which owe nothing to the density's."""
        return None

    @property
    def on_mesh(self) -> bool:
        """Whether it was solved on a mesh, and so knows its error point by point."""
        return False

    @property
    def rough_tails(self) -> bool:
        """Whether a network stands in for a power-law tail, which may then fall too fast far out."""
        return False

    @property
    def continuous(self) -> "Distribution":
        """The density of the paths that have not died out at a wall."""
        return self

    @property
    def wall_shares(self) -> dict[Face, float]:
        """The share of the paths that has died out at each wall."""
        return {}

    def quasi_random(self, dim: int, count: int, rng: np.random.Generator) -> Array:
        """Return evenly spread uniform numbers for `complete`. `count` is a power of two."""
        return (shifted_lattice if self.on_mesh else sobol)(dim, count, rng)

    def weighted_samples(self, rng: np.random.Generator) -> Iterator[WeightedSample]:
        """Yield weighted samples without end, each of `BLOCKS` independent blocks of `BLOCK` points."""
        size = len(self.domain.ends) + 1
        while True:
            x, weights = self._weighted(
                np.concatenate([self.quasi_random(size, BLOCK, rng) for _ in range(BLOCKS)])
            )
            yield WeightedSample(x, weights, self.beyond(x), self.local_error(x), self.rough_tails)

    def outline(self) -> Points | None:
        """Return a few samples that show a picture's range, if they cost far less than `weighted_samples`."""
        return None

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Return independent samples, by rejection under the lowest envelope that `CLIPPED_MASS` allows."""
        dim = len(self.domain.ends)
        ceiling = None
        kept = [np.zeros((0, dim))]
        while sum(map(len, kept)) < count:
            x, weights = self._weighted(rng.uniform(TINY, 1, (PROPOSALS, dim + 1)))
            if ceiling is None:
                falling = np.sort(weights)[::-1]
                above = falling.cumsum() - falling * np.arange(1, len(falling) + 1)
                ceiling = falling[np.searchsorted(above, CLIPPED_MASS * weights.sum()) - 1]
            envelope = min(ceiling, MOST_TRIES * weights.mean())
            copies = rng.random(len(x)) + np.minimum(weights, ceiling) / envelope  # rounded at random
            kept.append(rng.permutation(x.repeat(copies.astype(int), 0)))
        return np.concatenate(kept)[:count]

    def distance(self, other: "Distribution") -> float:
        """Return the L1 distance to another density, from samples of both."""
        rng = np.random.default_rng(0)
        x = np.concatenate([density.draw(DISTANCE_SAMPLES, rng) for density in (self, other)])
        # ∫|p − q| is twice the mean of |p − q|/(p + q) under (p + q)/2.
        with np.errstate(invalid="ignore"):
            return float(2 * np.nanmean(np.abs(np.tanh((self.logpdf(x) - other.logpdf(x)) / 2))))

    def axes_first(self, axes: Sequence[int]) -> list[int]:
        """Return the indices of all the variables, with `axes` at the front."""
        return [*axes, *np.setdiff1d(np.arange(len(self.domain.ends)), axes)]

    def _weighted(self, uniforms: Array) -> tuple[Points, Array]:
        """Return a point and its importance weight for each row of uniform numbers."""
        [x], [logs] = self.complete([], np.zeros((1, 0)), uniforms)
        return x, np.exp(logs)


def within_reach(x: Array, centre: Array, scale: Array) -> Array:
    """Return the points, pulled in if they are so far out that a log-density would overflow."""
    return np.clip(x, centre - FARTHEST * scale, centre + FARTHEST * scale)
