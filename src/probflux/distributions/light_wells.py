"""A fitted density, joined to Gaussians that stand in for light wells which the fit did not cover."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from probflux.distributions.distribution import Distribution
from probflux.distributions.gaussians import MixtureDensity
from probflux.model.domain import Domain
from probflux.numerics.arrays import TINY, AnyArray, Array, Mask, Points
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.wells import LightWells

DOUBT = 0.5  # the relative error that is allowed for Laplace's approximation of a well
CHANCE = 1 / 8  # that a sample point is drawn from the light wells


class DensityWithWells(Distribution):
    """The sum of two densities that lie far apart: `main`, and a small `share` of `wells`."""

    main: Distribution
    wells: MixtureDensity
    share: Array

    @property
    def domain(self) -> Domain:
        return self.main.domain

    def log_density(self, x: AnyArray) -> AnyArray:
        return jnp.logaddexp(
            self.main.log_density(x) + jnp.log1p(-self.share), self.wells.log_density(x) + jnp.log(self.share)
        )

    def logpdf(self, x: Points) -> Array:
        return np.logaddexp(*self._logs(x))

    def score(self, x: Points) -> Array:
        own = self._in_wells(x)[:, None]
        return (1 - own) * self.main.score(x) + own * self.wells.score(x)

    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        light = uniforms[:, 0] < CHANCE
        x, logs = (
            np.empty((len(given), len(uniforms), len(self.domain.ends))),
            np.empty((len(given), len(uniforms))),
        )
        parts = (
            (self.wells, light, 0, CHANCE, self.share),
            (self.main, ~light, CHANCE, 1 - CHANCE, 1 - self.share),
        )
        for shape, rows, least, chance, share in parts:
            own = np.column_stack([(uniforms[rows, 0] - least) / chance, uniforms[rows, 1:]])
            x[:, rows], logs[:, rows] = shape.complete(axes, given, own)
            logs[:, rows] += np.log(share / chance)
        return x, logs

    def beyond(self, x: Points) -> Mask:
        return self.main.beyond(x) & (self._in_wells(x) < 0.5)

    def local_error(self, x: Points) -> Array:
        return DOUBT * self._in_wells(x)

    def _logs(self, x: Points) -> tuple[Array, Array]:
        return self.main.logpdf(x) + np.log1p(-self.share), self.wells.logpdf(x) + np.log(self.share)

    def _in_wells(self, x: Points) -> Array:
        main, wells = self._logs(x)
        return expit(wells - main)


def with_light_wells(shape: Distribution, wells: LightWells | None) -> tuple[Distribution, dict[str, float]]:
    """Return a density with the wells added, if there are any, and the part of the error that they bring."""
    if wells is None:
        return shape, {}
    shares = np.maximum(wells.shares, TINY)
    mixture = GaussianMixture(shares / shares.sum(), wells.places, wells.covariances)
    return DensityWithWells(shape, MixtureDensity.of(mixture), np.asarray(shares.sum())), {
        "wells": 2 * DOUBT * shares.sum()
    }
