"""A fitted log-density in the user's coordinates."""

from functools import partial

import equinox as eqx
import jax
import numpy as np

from probflux.arrays import Array, compiled, in_chunks
from probflux.model.frame import Frame
from probflux.networks.base import Network, values
from probflux.networks.guard import Guarded

FARTHEST = 1e60  # in standard deviations: p is 0 long before, and squares stay finite


class Fit(eqx.Module):
    """log p(x) = network(z) − log_constant."""

    network: Guarded
    frame: Frame
    log_constant: float = 0.0

    def logpdf(self, x: Array) -> Array:
        return values(self.network, self._standardise(x)) - self.log_constant

    def score(self, x: Array) -> Array:
        return in_chunks(partial(_gradients, self.network), self._standardise(x)) @ self.frame.jacobian

    def gauge(self, x: Array) -> Array:
        """At most 1 where the network was trained."""
        return self.network.region.gauge(self._standardise(x))

    def _standardise(self, x: Array) -> Array:
        reach = FARTHEST * self.frame.scale
        return self.frame.to_frame(np.clip(x, self.frame.centre - reach, self.frame.centre + reach))


@compiled
def _gradients(network: Network, z: Array) -> Array:
    return jax.vmap(jax.grad(network))(z)
