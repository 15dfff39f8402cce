"""Densities that are mixtures of Gaussians."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from probflux.distributions.distribution import Distribution, within_reach
from probflux.model.domain import Domain
from probflux.numerics.arrays import AnyArray, Array, Mask, Points
from probflux.numerics.mixture import GaussianMixture, log_mixture


class MixtureDensity(Distribution):
    """A Gaussian mixture as a `Distribution`. Its marginals and samples are exact."""

    mixture: GaussianMixture
    factors: tuple[Array, Array, Array]  # `mixture.factors()`, kept for use in compiled code

    @classmethod
    def of(cls, mixture: GaussianMixture) -> Self:
        return cls(mixture, mixture.factors())

    @property
    def domain(self) -> Domain:
        return Domain.unbounded(self.mixture.means.shape[1])

    def log_density(self, x: AnyArray) -> AnyArray:
        return log_mixture(x[None], self.factors)[0]

    def logpdf(self, x: Points) -> Array:
        return self.mixture.logpdf(_within_reach(self.mixture, x))

    def score(self, x: Points) -> Array:
        return self.mixture.score(_within_reach(self.mixture, x))

    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        order = self.axes_first(axes)
        marginal = self.mixture.marginal(axes)
        given = _within_reach(marginal, given)
        logs = marginal.logpdf(given) if len(axes) else np.zeros(1)
        x = self.mixture.marginal(order).complete(given, uniforms)[..., np.argsort(order)]
        return x, np.repeat(logs[:, None], len(uniforms), 1)

    def beyond(self, x: Points) -> Mask:
        return np.zeros(len(x), bool)


def _within_reach(mixture: GaussianMixture, x: Points) -> Points:
    return within_reach(x, mixture.means[0], np.sqrt(np.diag(mixture.covariances[0])))
