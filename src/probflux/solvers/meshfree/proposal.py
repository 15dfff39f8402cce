"""A law that resembles the density, has heavier tails, and is easy to draw from and to condition."""

from collections.abc import Iterator, Sequence
from typing import Self

import equinox as eqx
import numpy as np
from scipy.special import ndtr

from probflux.numerics.arrays import Array
from probflux.numerics.chunks import CHUNK
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import sobol

LEVELS = np.linspace(-3.0, 3.0, 19)
FITTED_POINTS = 16_384


class Proposal(eqx.Module):
    """A Gaussian mixture in y, where each xᵢ is a piecewise linear function of yᵢ."""

    knots: Array  # (d, len(LEVELS)): the x at each level of y
    mixture: GaussianMixture

    @classmethod
    def fit(cls, points: Array, hot: Array, rng: np.random.Generator) -> Self:
        """Fit to points from the density and to hotter ones, which cover barriers and tails."""
        dim = points.shape[1]
        count = int(np.clip(600 // (dim + 2) ** 1.3, 2, 24))
        quantiles = np.quantile(points, ndtr(LEVELS), 0).T
        straight = np.median(points, 0)[:, None] + np.ptp(quantiles, axis=1)[:, None] / 6 * LEVELS
        # Making each variable normal helps with many uneven ones, but would bend a thin ridge.
        shuffled = rng.permutation(points)
        held, used = shuffled[:CHUNK], shuffled[CHUNK : CHUNK + FITTED_POINTS]
        options = [
            cls(knots, GaussianMixture.fit(_unwarp(knots, used)[0], count, rng))
            for knots in (straight, 0.999 * quantiles + 0.001 * straight)
        ]
        best = max(options, key=lambda option: option.logpdf(held).mean())
        warm = GaussianMixture.fit(
            _unwarp(best.knots, rng.choice(hot, FITTED_POINTS // 2))[0], count // 2, rng
        )
        wide = GaussianMixture.fit(_unwarp(best.knots, rng.choice(hot, CHUNK))[0], 1, rng, steps=1)
        wide = GaussianMixture(wide.weights, wide.means, 6 * wide.covariances)
        parts = [(0.75, best.mixture), (0.21, warm), (0.04, wide)]
        return cls(best.knots, GaussianMixture.blend(parts))

    @classmethod
    def plain(cls, mixture: GaussianMixture) -> Self:
        """The mixture itself, standardised by straight knots."""
        centre, scale = mixture.means[0], np.sqrt(np.diag(mixture.covariances[0]))
        scaled = (mixture.means - centre) / scale, mixture.covariances / scale / scale[:, None]
        return cls(centre[:, None] + scale[:, None] * LEVELS, GaussianMixture(mixture.weights, *scaled))

    def refitted(self, points: Array, rng: np.random.Generator) -> Self:
        """On the same knots, a law somewhat wider than `points`."""
        close = GaussianMixture.fit(_unwarp(self.knots, points)[0], 6, rng)
        return type(self)(self.knots, GaussianMixture(close.weights, close.means, 1.7 * close.covariances))

    def blended(self, other: Self, share: float) -> Self:
        return type(self)(
            self.knots, GaussianMixture.blend([(1 - share, self.mixture), (share, other.mixture)])
        )

    def logpdf(self, x: Array) -> Array:
        y, log_slope = _unwarp(self.knots, x)
        return self.mixture.logpdf(y) - log_slope

    def marginal(self, axes: Sequence[int]) -> Self:
        """The law of the variables `axes`, in that order."""
        return type(self)(self.knots[list(axes)], self.mixture.marginal(axes))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points and their log-density, in independent blocks of CHUNK that are quasi-random within."""
        uniforms = np.concatenate([sobol(len(self.knots) + 1, CHUNK, rng) for _ in range(count // CHUNK)])
        x, logpdf = self.complete(np.zeros((1, 0)), uniforms)
        return x[0], logpdf[0]

    def draws(self, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        while True:
            yield self.draw(32 * CHUNK, rng)

    def complete(self, given: Array, uniforms: Array) -> tuple[Array, Array]:
        """For g values of the leading variables, n whole points (g, n, d) and their joint log-density."""
        y = self.mixture.complete(_unwarp(self.knots[: given.shape[1]], given)[0], uniforms)
        flat = y.reshape(-1, len(self.knots))
        spacing = LEVELS[1] - LEVELS[0]
        cell = np.clip((flat - LEVELS[0]) // spacing, 0, len(LEVELS) - 2).astype(int)
        axis = np.arange(len(self.knots))
        slope = (np.diff(self.knots) / spacing)[axis, cell]
        x = self.knots[axis, cell] + slope * (flat - LEVELS[cell])
        return x.reshape(y.shape), (self.mixture.logpdf(flat) - np.log(slope).sum(1)).reshape(y.shape[:2])


def _unwarp(knots: Array, x: Array) -> tuple[Array, Array]:
    """y, and log |∂x/∂y|."""
    y, log_slope = np.empty_like(x), np.zeros(len(x))
    for i, row in enumerate(knots):
        cell = np.searchsorted(row[1:-1], x[:, i])
        slope = (np.diff(row) / np.diff(LEVELS))[cell]
        y[:, i] = LEVELS[cell] + (x[:, i] - row[cell]) / slope
        log_slope += np.log(slope)
    return y, log_slope
