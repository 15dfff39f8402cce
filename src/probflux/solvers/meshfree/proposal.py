"""The proposal for importance sampling of a mesh-free density.

It resembles the density, has heavier tails, and is easy to draw from and to condition. One proposal serves
the normalising constant, samples, means and marginals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import equinox as eqx
import numpy as np
from scipy.special import ndtr

from probflux.numerics.arrays import Array, Points
from probflux.numerics.chunks import CHUNK
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import sobol

LEVELS = np.linspace(-3.0, 3.0, 19)  # the y at the knots. They are part of the saved format


@dataclass(frozen=True)
class ProposalSettings:
    """How a proposal is made. A closer one gives more even weights, and a wider one rarer large ones."""

    fitted_points: int = 16_384  # bounds the cost of fitting. The hot mixture gets half as many
    # A Gaussian costs more in more variables, so there are `effort / (d + 2)^cost_power`, within limits.
    effort: int = 600
    cost_power: float = 1.3
    components: tuple[int, int] = (2, 24)
    line_share: float = 0.001  # of a straight line in the knots, which keeps equal quantiles apart
    close_share: float = 0.75  # of the draws, for the bulk of the density
    hot_share: float = 0.21  # for its barriers and tails
    wide_share: float = 0.04  # for one broad Gaussian, which bounds the weights where the others miss
    wide_inflation: float = 6  # that Gaussian's covariance, over that of the hot points
    refit_components: int = 6  # few, since a refit only adds to a whole proposal
    refit_inflation: float = 1.7  # of a refit's covariances, so that it reaches past its points
    blocks: int = 32  # in a batch of draws: enough for their scatter to give the sampling error


PROPOSAL = ProposalSettings()


class Proposal(eqx.Module):
    """A Gaussian mixture in y, where each xᵢ is a piecewise linear function of yᵢ.

    Here x is whatever the proposal was fitted to, such as a chart's coordinates, and y is the proposal's own.
    """

    knots: Array  # (d, len(LEVELS)): the x at each level of y
    mixture: GaussianMixture

    @classmethod
    def fit(cls, points: Points, hot: Points, rng: np.random.Generator) -> Self:
        """Fit to points from the density, and to `hot` ones, which spread over its barriers and tails."""
        dim = points.shape[1]
        count = int(np.clip(PROPOSAL.effort // (dim + 2) ** PROPOSAL.cost_power, *PROPOSAL.components))
        quantiles = np.quantile(points, ndtr(LEVELS), 0).T
        slopes = np.ptp(quantiles, axis=1) / np.ptp(LEVELS)
        straight = np.median(points, 0)[:, None] + slopes[:, None] * LEVELS
        normalising = (1 - PROPOSAL.line_share) * quantiles + PROPOSAL.line_share * straight
        # Making each variable normal helps with many uneven ones, but would bend a thin ridge. So try both.
        shuffled = rng.permutation(points)
        held_out, used = shuffled[:CHUNK], shuffled[CHUNK : CHUNK + PROPOSAL.fitted_points]
        options = [
            cls(knots, GaussianMixture.fit(_unwarp(knots, used)[0], count, rng))
            for knots in (straight, normalising)
        ]
        best = max(options, key=lambda option: option.logpdf(held_out).mean())
        hot_y = _unwarp(best.knots, rng.choice(hot, PROPOSAL.fitted_points // 2))[0]
        warm = GaussianMixture.fit(hot_y, count // 2, rng)
        wide = GaussianMixture.fit(_unwarp(best.knots, rng.choice(hot, CHUNK))[0], 1, rng, steps=1)
        wide = GaussianMixture(wide.weights, wide.means, PROPOSAL.wide_inflation * wide.covariances)
        parts = (PROPOSAL.close_share, best.mixture), (PROPOSAL.hot_share, warm), (PROPOSAL.wide_share, wide)
        return cls(best.knots, GaussianMixture.blend(parts))

    @classmethod
    def plain(cls, mixture: GaussianMixture) -> Self:
        """Return the mixture itself as a proposal, with straight knots that only standardise it."""
        centre, scale = mixture.means[0], np.sqrt(np.diag(mixture.covariances[0]))
        scaled = (mixture.means - centre) / scale, mixture.covariances / scale / scale[:, None]
        return cls(centre[:, None] + scale[:, None] * LEVELS, GaussianMixture(mixture.weights, *scaled))

    def refitted(self, points: Points, rng: np.random.Generator) -> Self:
        """Return a proposal on the same knots that is somewhat wider than `points`."""
        close = GaussianMixture.fit(_unwarp(self.knots, points)[0], PROPOSAL.refit_components, rng)
        wider = GaussianMixture(close.weights, close.means, PROPOSAL.refit_inflation * close.covariances)
        return type(self)(self.knots, wider)

    def blended(self, other: Self, share: float) -> Self:
        """Return the proposal that takes `share` of its draws from `other`, which has the same knots."""
        mixture = GaussianMixture.blend([(1 - share, self.mixture), (share, other.mixture)])
        return type(self)(self.knots, mixture)

    def logpdf(self, x: Points) -> Array:
        y, log_slope = _unwarp(self.knots, x)
        return self.mixture.logpdf(y) - log_slope

    def marginal(self, axes: Sequence[int]) -> Self:
        """Return the law of the variables `axes`, in that order."""
        return type(self)(self.knots[list(axes)], self.mixture.marginal(axes))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Points, Array]:
        """Return points and their log-density, in independent quasi-random blocks of CHUNK points."""
        uniforms = np.concatenate([sobol(len(self.knots) + 1, CHUNK, rng) for _ in range(count // CHUNK)])
        x, logpdf = self.complete(np.zeros((1, 0)), uniforms)
        return x[0], logpdf[0]

    def draws(self, rng: np.random.Generator) -> Iterator[tuple[Points, Array]]:
        """Yield batches of points with their log-density, without end."""
        while True:
            yield self.draw(PROPOSAL.blocks * CHUNK, rng)

    def complete(self, given: Array, uniforms: Array) -> tuple[Array, Array]:
        """Draw the trailing variables for each of g values of the leading ones, from n rows of uniforms.

        The results are whole points (g, n, d) and their joint log-density (g, n).
        """
        y = self.mixture.complete(_unwarp(self.knots[: given.shape[1]], given)[0], uniforms)
        flat = y.reshape(-1, len(self.knots))
        spacing = LEVELS[1] - LEVELS[0]
        cell = np.clip((flat - LEVELS[0]) // spacing, 0, len(LEVELS) - 2).astype(int)
        axis = np.arange(len(self.knots))
        slope = (np.diff(self.knots) / spacing)[axis, cell]
        x = self.knots[axis, cell] + slope * (flat - LEVELS[cell])
        return x.reshape(y.shape), (self.mixture.logpdf(flat) - np.log(slope).sum(1)).reshape(y.shape[:2])


def _unwarp(knots: Array, x: Points) -> tuple[Points, Array]:
    """Return y and log |∂x/∂y| at each point. The outermost pieces go on beyond the knots."""
    y, log_slope = np.empty_like(x), np.zeros(len(x))
    for i, row in enumerate(knots):
        cell = np.searchsorted(row[1:-1], x[:, i])
        slope = (np.diff(row) / np.diff(LEVELS))[cell]
        y[:, i] = LEVELS[cell] + (x[:, i] - row[cell]) / slope
        log_slope += np.log(slope)
    return y, log_slope
