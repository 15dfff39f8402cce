"""Adding to a fitted density the wells that it did not cover, which hold little mass, as Gaussians."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from probflux.distributions.distribution import Distribution
from probflux.distributions.gaussians import MixtureDensity
from probflux.model.domain import Domain
from probflux.numerics.arrays import TINY, AnyArray, Array, Mask, Points
from probflux.numerics.lazy_jax import jnp
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.wells import LightWells

LAPLACE_ERROR = 0.5  # the relative error that is allowed for Laplace's approximation of a well
WELL_CHANCE = 1 / 8  # of drawing a point from the wells: far over their share, so that they are resolved


class DensityWithWells(Distribution):
    """The sum of two densities that lie far apart: `main`, and a small `share` of `wells`."""

    main: Distribution
    wells: MixtureDensity
    share: Array

    @property
    def domain(self) -> Domain:
        return self.main.domain

    @property
    def rough_tails(self) -> bool:
        return self.main.rough_tails

    def log_density(self, x: AnyArray) -> AnyArray:
        return jnp.logaddexp(
            self.main.log_density(x) + jnp.log1p(-self.share), self.wells.log_density(x) + jnp.log(self.share)
        )

    def logpdf(self, x: Points) -> Array:
        return np.logaddexp(*self._logs(x))

    def score(self, x: Points) -> Array:
        in_wells = self._in_wells(x)[:, None]
        return (1 - in_wells) * self.main.score(x) + in_wells * self.wells.score(x)

    def complete(self, axes: Sequence[int], given: Points, uniforms: Array) -> tuple[Array, Array]:
        light = uniforms[:, 0] < WELL_CHANCE
        x = np.empty((len(given), len(uniforms), len(self.domain.ends)))
        logs = np.empty((len(given), len(uniforms)))
        parts = (
            (self.wells, light, 0, WELL_CHANCE, self.share),
            (self.main, ~light, WELL_CHANCE, 1 - WELL_CHANCE, 1 - self.share),
        )
        for part, rows, least, chance, share in parts:
            # The number that chose the part is stretched back over (0, 1), to serve again.
            stretched = np.column_stack([(uniforms[rows, 0] - least) / chance, uniforms[rows, 1:]])
            x[:, rows], logs[:, rows] = part.complete(axes, given, stretched)
            logs[:, rows] += np.log(share / chance)
        return x, logs

    def beyond(self, x: Points) -> Mask:
        return self.main.beyond(x) & (self._in_wells(x) < 0.5)

    def local_error(self, x: Points) -> Array:
        return LAPLACE_ERROR * self._in_wells(x)

    def _logs(self, x: Points) -> tuple[Array, Array]:
        return self.main.logpdf(x) + np.log1p(-self.share), self.wells.logpdf(x) + np.log(self.share)

    def _in_wells(self, x: Points) -> Array:
        """Return the share of the density at each point that comes from the wells."""
        main, wells = self._logs(x)
        return expit(wells - main)


def with_light_wells(main: Distribution, wells: LightWells | None) -> tuple[Distribution, dict[str, float]]:
    """Return a density with the wells added, if there are any, and the part of the error that they bring."""
    if wells is None:
        return main, {}
    shares = np.maximum(wells.shares, TINY)
    total = shares.sum()
    mixture = MixtureDensity.of(GaussianMixture(shares / total, wells.places, wells.covariances))
    return DensityWithWells(main, mixture, np.asarray(total)), {"wells": 2 * LAPLACE_ERROR * total}
