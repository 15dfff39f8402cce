"""Densities that are sums of Gaussians, whose marginals and samples are exact; and evolutions of them."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from probflux.arrays import Array
from probflux.estimation.course import Course, Still
from probflux.estimation.mixture import GaussianMixture, log_mixture
from probflux.estimation.shape import Shape, within_reach
from probflux.model.domain import Domain


class Gaussians(Shape):
    mixture: GaussianMixture
    factors: tuple[Array, Array, Array]  # the mixture's, for use in compiled code

    @classmethod
    def of(cls, mixture: GaussianMixture) -> Self:
        return cls(mixture, mixture.factors())

    @property
    def domain(self) -> Domain:
        return Domain.unbounded(self.mixture.means.shape[1])

    def log_density(self, x: Array) -> Array:
        return log_mixture(x[None], self.factors)[0]

    def logpdf(self, x: Array) -> Array:
        return self.mixture.logpdf(_within_reach(self.mixture, x))

    def score(self, x: Array) -> Array:
        return self.mixture.score(_within_reach(self.mixture, x))

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        order, own = self.axes_first(axes), self.mixture.marginal(axes)
        given = _within_reach(own, given)
        logs = own.logpdf(given) if len(axes) else np.zeros(1)
        x = self.mixture.marginal(order).complete(given, uniforms)[..., np.argsort(order)]
        return x, np.repeat(logs[:, None], len(uniforms), 1)

    def beyond(self, x: Array) -> Array:
        return np.zeros(len(x), bool)


class MovingGaussians(Course):
    """Each component's mean and covariance, as cubics in time."""

    weights: Array
    times: Array
    moments: Array  # (times, components, d, 1 + d): the mean, and then the covariance
    rates: Array  # their derivatives

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> Still:
        return Still(Gaussians.of(self.mixture(t)[0]), 1.0, {})

    def mixture(self, t: float) -> tuple[GaussianMixture, Array]:
        """At time `t`, and the rate at which its moments change."""
        after = int(np.clip(np.searchsorted(self.times, t), 1, len(self.times) - 1))
        cubic = partial(
            CubicHermiteSpline(*(a[after - 1 : after + 1] for a in (self.times, self.moments, self.rates))), t
        )
        return GaussianMixture(self.weights, cubic()[..., 0], cubic()[..., 1:]), cubic(1)


def _within_reach(mixture: GaussianMixture, x: Array) -> Array:
    return within_reach(x, mixture.means[0], np.sqrt(np.diag(mixture.covariances[0])))
