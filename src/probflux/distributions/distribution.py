"""What every method's density must offer, and the samples that follow from it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from probflux.distributions.averages import BLOCK, BLOCKS, Estimate, WeightedSample
from probflux.model.domain import Domain, Face
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import TINY, Array, Mask, Points
from probflux.numerics.sampling import sobol

FARTHEST = 1e60  # in standard deviations: p is 0 long before, and squares stay finite
MOST_TRIES = 200  # for each sample. Past this, the points on a poor fit's spikes are repeated
MISSED = 1e-4  # the mass that may lie above the envelope when sampling


class Distribution(InitialLaw):
    """A normalised density of all its variables. Points are (n, d), with periodic variables wrapped."""

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @abstractmethod
    def logpdf(self, x: Points) -> Array: ...

    @abstractmethod
    def score(self, x: Points) -> Array: ...

    @abstractmethod
    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        """Importance sampling of the other variables, for g values of the variables `axes`.

        From uniform numbers (n, 1 + the others), it gives whole points (g, n, d) and log-weights (g, n).
        The mean weight is the marginal density.
        """

    @abstractmethod
    def beyond(self, x: Points) -> Mask:
        """Whether the density at each point is a guess, outside the range that was solved."""

    def local_error(self, x: Points) -> Array | None:
        """The relative error at each point, where it is known."""
        return None

    def rare_probability(
        self, generator: Generator, event: Callable[[Points], Array], error: float, rng: np.random.Generator
    ) -> Estimate | None:
        """Return a steady probability with a relative error, if there is a way that suits rare events."""
        return None

    @property
    def on_mesh(self) -> bool:
        """Whether it was solved on a mesh, and so knows its error point by point."""
        return False

    @property
    def rough_tails(self) -> bool:
        """Whether a network stands in for a power law."""
        return False

    @property
    def continuous(self) -> "Distribution":
        """The density of the paths that have not died out at a wall."""
        return self

    @property
    def wall_shares(self) -> dict[Face, float]:
        """The share of the paths that has died out at each wall."""
        return {}

    def weighted_samples(self, rng: np.random.Generator) -> Iterator[WeightedSample]:
        while True:
            size = len(self.domain.ends) + 1
            x, weights = self._weighted(np.concatenate([sobol(size, BLOCK, rng) for _ in range(BLOCKS)]))
            yield WeightedSample(x, weights, self.beyond(x), self.local_error(x), self.rough_tails)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Independent samples, by rejection under the lowest envelope that leaves out no more than MISSED."""
        dim, ceiling = len(self.domain.ends), None
        kept = [np.zeros((0, dim))]
        while sum(map(len, kept)) < count:
            x, weights = self._weighted(rng.uniform(TINY, 1, (4 * BLOCK, dim + 1)))
            if ceiling is None:
                falling = np.sort(weights)[::-1]
                above = falling.cumsum() - falling * np.arange(1, len(falling) + 1)
                ceiling = falling[np.searchsorted(above, MISSED * weights.sum()) - 1]
            copies = rng.random(len(x)) + np.minimum(weights, ceiling) / min(
                ceiling, MOST_TRIES * weights.mean()
            )
            kept.append(rng.permutation(x.repeat(copies.astype(int), 0)))
        return np.concatenate(kept)[:count]

    def distance(self, other: "Distribution") -> float:
        """Return the L1 distance to another density, from samples of both."""
        rng = np.random.default_rng(0)
        x = np.concatenate([shape.draw(4096, rng) for shape in (self, other)])
        with np.errstate(invalid="ignore"):
            return float(2 * np.nanmean(np.abs(np.tanh((self.logpdf(x) - other.logpdf(x)) / 2))))

    def axes_first(self, axes: Sequence[int]) -> list[int]:
        return [*axes, *np.setdiff1d(np.arange(len(self.domain.ends)), axes)]

    def _weighted(self, uniforms: Array) -> tuple[Array, Array]:
        [x], [logs] = self.complete([], np.zeros((1, 0)), uniforms)
        return x, np.exp(logs)


def within_reach(x: Array, centre: Array, scale: Array) -> Array:
    return np.clip(x, centre - FARTHEST * scale, centre + FARTHEST * scale)
