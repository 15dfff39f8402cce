"""A fit over one window of time, and the normalised density that it gives at each moment."""

import equinox as eqx
import numpy as np
from scipy.special import softmax

from probflux.arrays import CHUNK
from probflux.estimation.constants import by_importance
from probflux.estimation.fit import Fit
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.proposal import Proposal
from probflux.model.window import Window
from probflux.networks.base import Network, values
from probflux.networks.evolving import Slice
from probflux.networks.guard import Guarded, Region


class Stage(eqx.Module):
    window: Window
    network: Network  # of y = (z, s)
    region: Region  # where, in z, it was trained
    clusters: GaussianMixture  # a rough density of z over the whole window

    def shape_at(self, t: float) -> Fit:
        """The density at time `t`, up to its constant."""
        sliced = Slice(self.network, np.asarray(self.window.coordinate(t)))
        peak = values(Guarded.unbounded(sliced, self.region), self.clusters.means).max()
        return Fit(Guarded.unbounded(sliced, self.region, peak), self.window.frame_at(t))

    def normalised_at(
        self, t: float, precision: float, rng: np.random.Generator
    ) -> tuple[Fit, Proposal, float]:
        """The fit at time `t`, a proposal for it, and the standard error of its constant."""
        fit = self.shape_at(t)
        z, log_rough = Proposal.plain(self.clusters).draw(32 * CHUNK, rng)
        x, logs = fit.frame.from_frame(z), values(fit.network, z)
        # The root of the weights keeps many points alive even where the fit is poor.
        weights = np.sqrt(softmax(logs - log_rough))
        weights = np.minimum(weights, np.quantile(weights, 0.99)) ** 2 + 1e-300
        proposal = Proposal.fit(rng.choice(x, 10 * CHUNK, p=weights / weights.sum()), x, rng)
        log_constant, noise = by_importance(fit.logpdf, proposal, precision, rng)
        return Fit(fit.network, fit.frame, log_constant), proposal, noise
