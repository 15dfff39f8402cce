"""The score method's density in up to 30 variables, which is integrated by importance sampling."""

from collections.abc import Callable

import numpy as np

from probflux.distributions.averages import Estimate
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.solvers.meshfree.density import ChartDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.error.rare_events import rare_probability


class ScoreDensity(ChartDensity):
    """A fitted network as a density, with a proposal that resembles it for samples and means."""

    fit: NetworkFit

    def rare_probability(
        self, generator: Generator, event: Callable[[Array], Array], error: float, rng: np.random.Generator
    ) -> Estimate | None:
        return rare_probability(self, self.fit, generator, event, error, rng)
