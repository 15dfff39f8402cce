"""An evolution that was solved in the frame of some moving walls, as it is in the model's own variables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from probflux.distributions.averages import DensityErrors, WeightedSample
from probflux.distributions.distribution import Distribution
from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.domain import Domain, Face
from probflux.model.terms.moving_walls import MovingWalls
from probflux.numerics.arrays import AnyArray, Array, Mask, Points, namespace


class BetweenWalls(TransientSolution):
    """The evolution up to the time `last`, of the variables `axes` out of `dim`.

    `inner` may end sooner, once the walls have closed in and next to no path is left.
    """

    inner: TransientSolution
    walls: MovingWalls
    axes: tuple[int, ...]
    dim: int
    last: float

    @property
    def end(self) -> float:
        return self.last

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        found = self.inner.at(solved := min(t, self.inner.end), tol, rng)
        shift, scale = self.walls.frame(np.asarray(solved), self.dim)[:2, list(self.axes)]
        return TimeSlice(
            Stretched(found.distribution, shift, scale), found.mass * (t == solved), found.error_parts
        )


class Stretched(Distribution):
    """The distribution of shift + scale × y, where y has the distribution `inner`."""

    inner: Distribution
    shift: Array
    scale: Array

    @property
    def domain(self) -> Domain:
        return replace(self.inner.domain, bounds=self._moved(self.inner.domain.bounds.T).T)

    def logpdf(self, x: Points) -> Array:
        return self.inner.logpdf(self._unmoved(x)) - np.log(self.scale).sum()

    def log_density(self, x: AnyArray) -> AnyArray:
        return self.inner.log_density((x - self.shift) / self.scale) - namespace(x).log(self.scale).sum()

    def score(self, x: Points) -> Array:
        return self.inner.score(self._unmoved(x)) / self.scale

    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        shift, scale = self.shift[list(axes)], self.scale[list(axes)]
        y, logs = self.inner.complete(axes, (given - shift) / scale, uniforms)
        return self._moved(y), logs - np.log(scale).sum()

    def beyond(self, x: Points) -> Mask:
        return self.inner.beyond(self._unmoved(x))

    def local_error(self, x: Points) -> Array | None:
        return self.inner.local_error(self._unmoved(x))

    def weighted_samples(self, rng: np.random.Generator) -> Iterator[WeightedSample]:
        return (replace(sample, x=self._moved(sample.x)) for sample in self.inner.weighted_samples(rng))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        return self._moved(self.inner.draw(count, rng))

    @property
    def simulated_errors(self) -> DensityErrors | None:
        return self.inner.simulated_errors

    @property
    def on_mesh(self) -> bool:
        return self.inner.on_mesh

    @property
    def continuous(self) -> Distribution:
        return replace(self, inner=self.inner.continuous)

    @property
    def wall_shares(self) -> dict[Face, float]:
        return self.inner.wall_shares

    def _moved(self, y: Array) -> Array:
        return self.shift + self.scale * y

    def _unmoved(self, x: Points) -> Points:
        """Return the points of `inner`. Rounding must not put one that lies on a wall beyond it."""
        y = (x - self.shift) / self.scale
        return np.where(self.domain.contains(x)[:, None], np.clip(y, *self.inner.domain.bounds.T), y)
