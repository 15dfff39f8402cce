"""One window of an evolution, posed as a problem for `train`.

Over time the equation has false solutions, in which probability flows in from infinity. Three defences work
together: a first guess with steep tails, an upwinded loss in the first round, and a ceiling on u where no
path went. Under a drift steeper than a cubic they may not be enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from probflux.numerics.arrays import TINY, Array, Points, apply, dot
from probflux.numerics.chunks import CHUNK
from probflux.numerics.error_budget import WORST
from probflux.numerics.frame import Frame
from probflux.numerics.gauss_newton import Batch
from probflux.numerics.jacobian import BLOCK
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.history import History
from probflux.solvers.meshfree.path_error import explained_deviation, regressors
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.window import EDGE, WindowOperator
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.fits.base import ScoreFit
from probflux.solvers.score.fits.losses import (
    CeilingPenalty,
    JointLoss,
    ProjectionLoss,
    ScoreLoss,
    UpwindLoss,
    levelling,
)
from probflux.solvers.score.networks.base import Network, derivatives, values
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.networks.window import FixedTimeNetwork
from probflux.solvers.score.walls import ValidationPoints, flux_rows, tail_points


@dataclass(frozen=True)
class WindowSettings:
    """A window's training points, and the Gaussian mixtures that stand in for its density."""

    points: int = 24 * CHUNK  # the paths' points, shaken so that the fit is not tested where it was trained
    typical: int = 16 * CHUNK  # of those, this many still follow the density ...
    gentle_shake: float = 0.15  # ... since they move only this far, in standard deviations
    hard_shake: tuple[float, float] = (0.3, 1.5)  # the rest move farther, to cover tails and barriers
    tail_points: int = 2 * CHUNK  # more, far down warped tails
    start_batch: int = 2 * CHUNK  # points in each step towards the first guess
    cluster_points: int = 4 * CHUNK  # to which each half of the rough density of z is fitted
    cluster_budget: int = 64  # its components × variables, since each component costs more in more variables
    cluster_counts: tuple[int, int] = (4, 16)  # the fewest and most components
    cluster_shares: tuple[float, float] = (0.8, 0.2)  # of the half for typical points, and that for far ones
    guess_points: int = 16 * CHUNK  # to which the guess, a density of (z, s), is fitted
    guess_budget: int = 96  # its components × variables ...
    guess_extra: int = 2  # ... and this many components more, so that many variables still get several


@dataclass(frozen=True)
class InflowSettings:
    """The defences against probability that flows in from afar. Depths are falls in the guess's log p."""

    steep_quantile: float = 0.05  # of the guess at late points, under which the first guess is made steeper
    steep_ramp: float = 3  # the depth over which that sets in, so that the score stays smooth
    most_steepening: float = 4  # times its own size, that may be added to the score
    tail_depth: float = 2.5  # from here on, the loss may be upwinded ...
    inward_drift: float = 0.5  # ... if this share of the drift points inwards ...
    inward_noise: float = 0.25  # ... and the diffusion that way is this share of its mean over directions
    void_depth: float = 8.0  # from here on, a place is empty and gets a ceiling
    void_points: int = 8 * CHUNK  # at which ceilings are sought
    void_gauge: float = 0.3  # they lie at least this far towards the region's edge, as its middle is full
    trusted_depth: float = 0.5  # the share of a depth that is trusted, since the guess may be too narrow
    deepest_ceiling: float = 25.0  # a lower ceiling would gain nothing


@dataclass(frozen=True)
class MassSettings:
    """How a window's mass is integrated, and compared with what the paths say."""

    times: int = 9  # at which the error is estimated, counting the window's start
    points: int = 8 * CHUNK  # of importance sampling at each time
    clusters: int = 8  # in the mixture fitted to the paths there ...
    cluster_steps: int = 10  # ... by this many steps of EM, since a proposal may be rough
    shares: tuple[float, ...] = (0.68, 0.22, 0.1)  # of that mixture, a wide copy and a vast one, in the blend
    wide: float = 1.5  # the wide copy adds this many times the paths' covariance
    vast: float = 0.8  # the share of the region's radius at which the vast copy's points lie
    absorption_bias: float = 0.01  # the relative error allowed in the simulated loss of mass
    significance: float = 3  # the standard errors by which the mass may stray before that counts


WINDOW = WindowSettings()
INFLOW = InflowSettings()
MASS = MassSettings()


class WindowErrors(NamedTuple):
    """A window's estimated errors at several times, and what the result and the next window need of them."""

    times: Array
    errors: Array  # in L1
    drifts: Array  # the mean integral of the residual, by which the network's level is off
    carried: Array  # each path's integral at the end


class ScoreWindowFit(ScoreFit):
    """The fit of a network of (z, s) over one window, from the network `start` of z at its beginning.

    `history` holds the paths during the window. They place the training points, and the error is estimated
    along them. `self.z` holds their points by snapshot and path, and `self.s` the snapshots' times.
    """

    _fresh = False  # the network is a first guess, whose tails may go either way

    def __init__(
        self, operator: WindowOperator, start: Network, history: History, rng: np.random.Generator
    ) -> None:
        window, chart = operator.window, operator.chart
        frames = [window.frame_at(t) for t in history.times]
        self.operator = operator
        self.start = start
        self.history = history
        self.s = window.coordinate(history.times)
        self.z = np.stack(
            [f.to_frame(chart.features(x)) for f, x in zip(frames, history.points, strict=True)]
        )
        snapshots, paths, dim = self.z.shape
        self.axes = np.eye(dim + 1)
        self.axes[:-1, :-1] = frames[snapshots // 2].axes
        self._paths = ValidationPoints(
            operator, np.column_stack([self.z.reshape(-1, dim), self.s.repeat(paths)])
        )
        self._last: tuple[Network, Array] | None = None
        self._seed = rng.integers(2**32)

        self.typical = self.visited = WINDOW.typical
        points = self._training_points(rng)
        self.training = Collocation.join(
            [Collocation.at(operator, points), *flux_rows(operator, points, rng)]
        )
        z = points[:, :-1]
        self.region = TrainingRegion.around(np.concatenate([z, self.z[-1], self.z[0]]), self.axes[:-1, :-1])
        self.clusters = self._clusters(z, rng)
        self._checked = np.linspace(0, snapshots - 1, MASS.times).round().astype(int)
        self._nodes = [self._quadrature(frames[k], history.points[k], rng) for k in self._checked]
        sample = self.thickened(rng.choice(self._paths.points.z, WINDOW.guess_points), rng)
        self._guess = GaussianMixture.fit(sample, WINDOW.guess_budget // (dim + 1) + WINDOW.guess_extra, rng)
        self._usual = np.median(self._guess.logpdf(self.training.z[:CHUNK]))
        self._voids, self._ceilings = self._empty_places(rng)

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield the score loss, upwinded in the first round, with a ceiling where no path went."""
        importance = self.importance(network)
        fresh, self._fresh = self._fresh, False
        while True:
            loss = self.score_loss(importance, size, rng)
            rows = rng.integers(len(self._voids), size=BLOCK)
            ceiling = CeilingPenalty(self._voids[rows], self._ceilings[rows])
            yield JointLoss(self._upwind(loss) if fresh else loss, ceiling)

    def first_guess_batches(self, rng: np.random.Generator) -> Iterator[ProjectionLoss]:
        """Yield losses towards the likelier of two guesses: a mixture fitted to the paths, or the start.

        A guess that is too wide is the danger, since the fit then balances it with mass flowing in from afar.
        A mixture is no guide at a wall, where it fades.
        """
        dim, z, bounded = len(self.axes), self._paths.points.z, self.operator.chart.box.bounded
        mixture = self._guess
        self._fresh = True
        late = rng.choice(z[3 * len(z) // 4 :], WINDOW.start_batch)  # the last quarter has changed most
        fitted = mixture.logpdf(late) - mixture.marginal([dim - 1]).logpdf(late[:, -1:])
        unchanged = values(self.start, late[:, :-1]) - self._log_mass(self.start, 0)[0]
        level = np.quantile(mixture.logpdf(late), INFLOW.steep_quantile)
        while True:
            points = self.training.take(rng.integers(WINDOW.points, size=WINDOW.start_batch))
            y = points.z
            if fitted.mean() > unchanged.mean() and not bounded:
                score = mixture.score(y)[:, :-1]
            else:
                score = derivatives(self.start, y[:, :-1], np.zeros((1, dim - 1, dim - 1)))[0]
            # In the tails, be at least as steep as the drift would make a steady state.
            transport, _, _, diffusion = points.coefficients
            spreading = dot(score, apply(diffusion[:, :-1, :-1], score))
            squeeze = dot(transport[:, :-1], score) / (spreading + TINY)
            depth = np.clip((level - mixture.logpdf(y)) / INFLOW.steep_ramp, 0, 1)
            score = score * (1 + depth * np.clip(squeeze - 1, 0, INFLOW.most_steepening))[:, None]
            probes = rng.standard_normal(score.shape) / np.sqrt(dim)
            yield ProjectionLoss(
                y, levelling(score), np.pad(probes, ((0, 0), (0, 1))), dot(probes, score), 0 * diffusion
            )

    def estimate_error(self, network: Network, aim: float) -> float:
        return float(self.window_errors(network, np.zeros(self.z.shape[1])).errors.max())

    def window_errors(self, network: Network, carried: Array) -> WindowErrors:
        """Estimate the network's error at several times, from its residual along the paths and from its mass.

        `carried` is each path's integral of the residual so far, which holds the errors of earlier windows.
        """
        residuals, history = self._residuals(network), self.history
        integrals = [carried]
        for k, parents in enumerate(history.parents[1:], 1):
            piece = (residuals[k - 1][parents] + residuals[k]) / 2 * (self.s[k] - self.s[k - 1])
            integrals.append(integrals[-1][parents] + piece)
        rng, checked = np.random.default_rng(self._seed), self._checked
        slices = [FixedTimeNetwork(network, np.asarray(self.s[k])) for k in checked]
        masses, noises = np.transpose([self._log_mass(sliced, i) for i, sliced in enumerate(slices)])
        drifts = np.array([integrals[k].mean() for k in checked])
        survivals = np.log(history.masses[checked])
        absorbed = survivals[0] - survivals
        # The fit's mass must change as the paths say. Any more lies where no path went.
        unexplained = masses - drifts - survivals
        spreads = np.hypot([integrals[k].std() for k in checked], np.sqrt(np.expm1(absorbed)))
        noises += noises[0] + spreads / np.sqrt(len(carried)) + MASS.absorption_bias * absorbed
        strays = np.maximum(0, np.abs(unexplained - unexplained[0]) - MASS.significance * noises)
        shapes = [
            explained_deviation(integrals[k], regressors(self.z[k], residuals[k], rng)) if k else 0
            for k in checked
        ]
        # Stray mass counts twice, since after normalising it is also missing from the right place.
        return WindowErrors(
            history.times[checked], np.fmin(shapes + 2 * strays, WORST), drifts, integrals[-1]
        )

    def _training_points(self, rng: np.random.Generator) -> Points:
        """Return points (z, s): the typical ones, those shaken hard, and then those down warped tails."""
        operator, count = self.operator, WINDOW.points
        snapshots, paths, _ = self.z.shape
        s = rng.uniform(-EDGE, EDGE, count)
        nearest = np.interp(s, self.s, np.arange(snapshots)).round().astype(int)
        hard = rng.uniform(*WINDOW.hard_shake, count)
        shake = np.where(np.arange(count) < self.typical, WINDOW.gentle_shake, hard)
        z = self.z[nearest, rng.integers(paths, size=count)]
        z = np.column_stack([z + shake[:, None] * rng.standard_normal(z.shape), s])
        if operator.chart.domain.bounded:
            z = operator.place(z, operator.chart.box.fold(operator.locate(z)))
        return np.concatenate([z, tail_points(operator, z[: self.typical], WINDOW.tail_points, rng)])

    def _clusters(self, z: Points, rng: np.random.Generator) -> GaussianMixture:
        """Return a rough density of z over the whole window, from the first and last training points."""
        count = int(np.clip(WINDOW.cluster_budget // z.shape[1], *WINDOW.cluster_counts))
        parts = z[: WINDOW.cluster_points], z[-WINDOW.cluster_points :]
        halves = [GaussianMixture.fit(self.thickened(part, rng), count, rng) for part in parts]
        return GaussianMixture.blend(list(zip(WINDOW.cluster_shares, halves, strict=True)))

    def _upwind(self, loss: ScoreLoss) -> UpwindLoss:
        """Return `loss`, upwinded in the tails where the drift points inwards and the noise opposes it."""
        normals = self._guess.score(loss.z)[:, :-1]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + TINY
        transport, diffusion = loss.coefficients.transport[:, :-1], loss.coefficients.diffusion[:, :-1, :-1]
        in_tail = self._guess.logpdf(loss.z) < self._usual - INFLOW.tail_depth
        inward = dot(normals, transport) > INFLOW.inward_drift * np.linalg.norm(transport, axis=1)
        mean_diffusion = np.trace(diffusion, axis1=1, axis2=2) / normals.shape[1]
        noisy = dot(normals, apply(diffusion, normals)) > INFLOW.inward_noise * mean_diffusion
        chosen = in_tail & inward & noisy
        return UpwindLoss(**vars(loss), normals=np.pad(normals * chosen[:, None], ((0, 0), (0, 1))))

    def _empty_places(self, rng: np.random.Generator) -> tuple[Points, Array]:
        """Return points all over the region, and the most that u may be at each."""
        operator = self.operator
        y = rng.choice(self.training.z[: WINDOW.points], INFLOW.void_points)
        y[:, :-1] *= (rng.uniform(INFLOW.void_gauge, 1, len(y)) / self.region.gauge(y[:, :-1]))[:, None]
        if operator.chart.domain.bounded:
            y = operator.place(y, operator.chart.box.fold(operator.locate(y)))
        depths = self._usual - self._guess.logpdf(y)
        # Nearly all of the depth is trusted where the drift would sweep mass in. There a quartic well's depth
        # is a quarter of the Péclet number.
        transport, _, _, diffusion = operator.at(y)
        z = y[:, :-1]
        peclet = -dot(transport[:, :-1], z) * dot(z, z) / (dot(z, apply(diffusion[:, :-1, :-1], z)) + 1e-100)
        trusted = np.fmax(
            INFLOW.trusted_depth * depths, np.minimum(peclet / 4, depths - INFLOW.void_depth / 2)
        )
        ceilings = np.median(values(self.start, self.z[0])) - np.minimum(trusted, INFLOW.deepest_ceiling)
        # The start's own tail may be heavier, and fades over the window.
        ceilings += (1 - y[:, -1] / EDGE) / 2 * np.maximum(values(self.start, z) - ceilings, 0)
        return y, np.where(depths > INFLOW.void_depth, ceilings, np.inf)

    def _residuals(self, network: Network) -> Array:
        """Return the residual by snapshot and path. The last is kept, since it is asked for twice."""
        if self._last is None or self._last[0] is not network:
            self._last = network, self._paths.velocity_and_residual(network)[1] * self._paths.shares
        return self._last[1].reshape(self.z.shape[:2])

    def _quadrature(self, frame: Frame, x: Points, rng: np.random.Generator) -> tuple[Points, Array]:
        """Return nodes z and log-weights that integrate a density like that of the points `x`."""
        chart = self.operator.chart
        y = chart.warp(x)
        close = GaussianMixture.fit(y, MASS.clusters, rng, steps=MASS.cluster_steps)
        # The widest part reaches the region's corners, where a false peak could outweigh all the rest.
        vast = (MASS.vast * self.region.radius) ** 2 / y.shape[1]
        spread = np.atleast_2d(np.cov(y.T))
        copies = [replace(close, covariances=close.covariances + k * spread) for k in (0, MASS.wide, vast)]
        mixture = GaussianMixture.blend(list(zip(MASS.shares, copies, strict=True)))
        y, log_proposal = Proposal.plain(mixture).draw(MASS.points, rng)
        logs = (
            chart.log_wall_factor(chart.unwarp(y)) - chart.log_volume(frame) - log_proposal - np.log(len(y))
        )
        return frame.to_frame(chart.embed(chart.box.fold(y))), np.where(chart.box.contains(y), logs, -np.inf)

    def _log_mass(self, network: Network, index: int) -> tuple[float, float]:
        """Return the log of a network's mass, and its standard error, at the checked time of this `index`."""
        z, log_weights = self._nodes[index]
        logs = values(GuardedNetwork.unbounded(network, self.region), z) + log_weights
        blocks = logsumexp(logs.reshape(-1, CHUNK), 1)
        total = logsumexp(blocks)
        return total, np.exp(blocks - total).std(ddof=1) * np.sqrt(len(blocks))
