"""The score method's solution over time, which is normalised at each time that is asked for."""

from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class SliceSettings:
    """How the proposal for one time is found, from the rough density of its whole window."""

    draws: int = 32 * CHUNK  # from the rough density, which are then weighted by the fit
    peak_gauge: float = 0.7  # the peak is sought within this share of the region, where the network is sound
    weight_quantile: float = 0.99  # larger weights are clipped, so that many points count even in a poor fit
    resampled: int = 10 * CHUNK  # points to which the proposal is fitted


SLICE = SliceSettings()


class ScoreWindow(eqx.Module):
    """The fitted network of one window of time, with what is needed to normalise it."""

    window: Window
    network: Network  # of (z, s)
    region: TrainingRegion  # where, in z, it was trained
    clusters: GaussianMixture  # a rough density of z over the whole window
    times: Array
    drifts: Array  # at those times, how far the network's level has strayed from the log of the mass


class ScoreEvolution(TransientSolution):
    """A density over time, as a fitted network for each of the consecutive windows in `windows`."""

    chart: Chart
    windows: tuple[ScoreWindow, ...]

    @property
    def end(self) -> float:
        return float(self.windows[-1].window.end)

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        stage = next(stage for stage in self.windows if t <= stage.window.end)
        sliced = FixedTimeNetwork(stage.network, np.asarray(stage.window.coordinate(t)))
        frame, chart = stage.window.frame_at(t), self.chart
        z, log_rough = Proposal.plain(stage.clusters).draw(SLICE.draws, rng)
        y = chart.project(frame.from_frame(z))
        folded = frame.to_frame(chart.embed(chart.box.fold(y[:CHUNK])))
        peak = values(sliced, folded[stage.region.gauge(z[:CHUNK]) < SLICE.peak_gauge]).max()
        fit = NetworkFit(chart, frame, GuardedNetwork.unbounded(sliced, stage.region, peak), np.zeros(()))
        if len(chart.angles):  # z lies off the circles, so its density says little of y's
            log_rough = Proposal.fit(y, y, rng).logpdf(y)
        weights = softmax(fit.logpdf(y) - log_rough)
        weights = np.minimum(weights, np.quantile(weights, SLICE.weight_quantile)) + TINY
        proposal = Proposal.fit(rng.choice(y, SLICE.resampled, p=weights / weights.sum()), y, rng)
        log_constant, noise = by_importance(fit.logpdf, proposal.draws(rng), CONSTANT_SHARE * tol)
        log_mass = log_constant - chart.log_volume(frame) - np.interp(t, stage.times, stage.drifts)
        mass = float(np.exp(np.minimum(log_mass, 0))) if chart.domain.faces(ABSORBING) else 1.0
        fit = replace(fit, log_constant=np.asarray(log_constant))
        return TimeSlice(ScoreDensity(fit, proposal), mass, {"constant": 2 * noise})
