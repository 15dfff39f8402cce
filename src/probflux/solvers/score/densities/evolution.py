"""An evolution from the score method: a fit over each window of time, normalised when it is asked for."""

from dataclasses import replace

import equinox as eqx
import numpy as np
from scipy.special import softmax

from probflux.distributions.transient import CONSTANT_SHARE, TimeSlice, TransientSolution
from probflux.model.domain import ABSORBING
from probflux.numerics.arrays import TINY, Array
from probflux.numerics.chunks import CHUNK
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.window import Window
from probflux.solvers.score.densities.importance import ScoreDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.densities.normalisation import by_importance
from probflux.solvers.score.networks.base import Network, values
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.networks.window import FixedTimeNetwork


class ScoreWindow(eqx.Module):
    window: Window
    network: Network  # of (z, s)
    region: TrainingRegion  # where, in z, it was trained
    clusters: GaussianMixture  # a rough density of z over the whole window
    times: Array
    drifts: Array  # at those times, how far the network's level has strayed from the log of the mass


class ScoreEvolution(TransientSolution):
    chart: Chart
    stages: tuple[ScoreWindow, ...]

    @property
    def end(self) -> float:
        return float(self.stages[-1].window.end)

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        stage = next(stage for stage in self.stages if t <= stage.window.end)
        sliced = FixedTimeNetwork(stage.network, np.asarray(stage.window.coordinate(t)))
        frame, chart = stage.window.frame_at(t), self.chart
        z, log_rough = Proposal.plain(stage.clusters).draw(32 * CHUNK, rng)
        y = chart.project(frame.from_frame(z))
        peak = values(
            sliced,
            frame.to_frame(chart.embed(chart.box.fold(y[:CHUNK])))[stage.region.gauge(z[:CHUNK]) < 0.7],
        ).max()
        fit = NetworkFit(chart, frame, GuardedNetwork.unbounded(sliced, stage.region, peak), np.zeros(()))
        if len(chart.angles):  # z lies off the circles, so its density says little of y's
            log_rough = Proposal.fit(y, y, rng).logpdf(y)
        # The cap keeps many points alive even where the fit is poor.
        weights = softmax(fit.logpdf(y) - log_rough)
        weights = np.minimum(weights, np.quantile(weights, 0.99)) + TINY
        proposal = Proposal.fit(rng.choice(y, 10 * CHUNK, p=weights / weights.sum()), y, rng)
        log_constant, noise = by_importance(fit.logpdf, proposal.draws(rng), CONSTANT_SHARE * tol)
        log_mass = log_constant - chart.log_volume(frame) - np.interp(t, stage.times, stage.drifts)
        mass = float(np.exp(min(log_mass, 0))) if chart.domain.faces(ABSORBING) else 1.0
        fit = replace(fit, log_constant=np.asarray(log_constant))
        return TimeSlice(ScoreDensity(fit, proposal), mass, {"constant": 2 * noise})
