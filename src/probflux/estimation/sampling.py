"""Samples from a fit."""

import numpy as np

from probflux.arrays import CHUNK, Array
from probflux.estimation.fit import Fit
from probflux.estimation.proposal import Proposal
from probflux.model.initial import InitialLaw

MISSED = 1e-4  # the mass that may lie above the envelope


class FittedLaw(InitialLaw):
    """An earlier result, as the start of an evolution."""

    fit: Fit
    proposal: Proposal

    def log_density(self, x: Array) -> Array:
        return self.fit.network(self.fit.frame.to_frame(x)) - self.fit.log_constant

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return sample(self.fit, self.proposal, count, rng)


def sample(fit: Fit, proposal: Proposal, count: int, rng: np.random.Generator) -> Array:
    """Independent samples, by rejection under the lowest envelope that leaves out no more than MISSED."""
    kept, ceiling = [np.zeros((0, len(proposal.knots)))], None
    while sum(map(len, kept)) < count:
        x, log_proposal = proposal.draw(32 * CHUNK, rng, quasi=False)
        weights = np.exp(fit.logpdf(x) - log_proposal)
        if ceiling is None:
            falling = np.sort(weights)[::-1]
            above = falling.cumsum() - falling * np.arange(1, len(falling) + 1)
            ceiling = falling[np.searchsorted(above, MISSED * weights.sum()) - 1]
        kept.append(x[rng.random(len(x)) * ceiling < weights])
    return np.concatenate(kept)[:count]
