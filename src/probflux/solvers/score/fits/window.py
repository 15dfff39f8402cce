"""One window of an evolution, posed as a problem for `train`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from probflux.numerics.arrays import TINY, Array, apply, dot
from probflux.numerics.chunks import CHUNK
from probflux.numerics.frame import Frame
from probflux.numerics.gauss_newton import Batch
from probflux.numerics.jacobian import BLOCK
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.history import History
from probflux.solvers.meshfree.path_error import explained, regressors
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.training import Candidate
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
from probflux.solvers.score.walls import ValidationPoints, deeper, flux_rows

TRAINING = 24 * CHUNK
DEEPEST = 25.0  # e-folds: a lower ceiling would gain nothing
TAIL, VOID = 2.5, 8.0  # e-folds under the usual density, from which on a place is in a tail, or empty


class WindowErrors(NamedTuple):
    times: Array
    errors: Array
    drifts: Array  # the mean integral of the residual, by which the network's level is off
    carried: Array  # each path's integral at the end


class ScoreWindowFit(ScoreFit):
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
        looks, paths, dim = self.z.shape
        self.axes = np.eye(dim + 1)
        self.axes[:-1, :-1] = frames[looks // 2].axes
        self._paths = ValidationPoints(
            operator, np.column_stack([self.z.reshape(-1, dim), self.s.repeat(paths)])
        )
        self._last: tuple[Network | None, Array] = None, None
        self._seed = rng.integers(2**32)

        # Training points are the paths' points, shaken so that the fit is not judged where it was trained.
        # A third are shaken hard, to cover tails and barriers.
        s = rng.uniform(-EDGE, EDGE, TRAINING)
        look = np.interp(s, self.s, np.arange(looks)).round().astype(int)
        self.typical = self.visited = 2 * TRAINING // 3
        shake = np.where(np.arange(TRAINING) < self.typical, 0.15, rng.uniform(0.3, 1.5, TRAINING))
        z = self.z[look, rng.integers(paths, size=TRAINING)]
        z = np.column_stack([z + shake[:, None] * rng.standard_normal(z.shape), s])
        if chart.domain.bounded:
            z = operator.place(z, chart.box.fold(operator.locate(z)))
        z = np.concatenate([z, deeper(operator, z[: self.typical], 2 * CHUNK, rng)])
        self.training = Collocation.join([Collocation.at(operator, z), *flux_rows(operator, z, rng)])
        z = z[:, :-1]
        self.region = TrainingRegion.around(np.concatenate([z, self.z[-1], self.z[0]]), self.axes[:-1, :-1])
        count, parts = int(np.clip(64 // dim, 4, 16)), (z[: 4 * CHUNK], z[-4 * CHUNK :])
        rough = [GaussianMixture.fit(self.thickened(part, rng), count, rng) for part in parts]
        self.clusters = GaussianMixture.blend([(0.8, rough[0]), (0.2, rough[1])])
        self._looks = np.linspace(0, looks - 1, 9).round().astype(int)
        self._nodes = [self._quadrature(frames[k], history.points[k], rng) for k in self._looks]
        z = self.thickened(rng.choice(self._paths.points.z, 16 * CHUNK), rng)
        self._guess = GaussianMixture.fit(z, 96 // (dim + 1) + 2, rng)
        self._usual = np.median(self._guess.logpdf(self.training.z[:CHUNK]))
        self._voids, self._ceilings = self._empty_places(rng)

    def batches(self, network: Network, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """The residual alone lets mass lie where no path went, or flow in from there."""
        importance = self.importance(network)
        fresh, self._fresh = self._fresh, False
        while True:
            loss, rows = self.score_loss(importance, size, rng), rng.integers(len(self._voids), size=BLOCK)
            yield JointLoss(
                self._upwind(loss) if fresh else loss, CeilingPenalty(self._voids[rows], self._ceilings[rows])
            )

    def starts(self, rng: np.random.Generator) -> Iterator[ProjectionLoss]:
        """Start from the likelier of two guesses: a mixture fitted to the paths, or no change of shape.

        A guess that is too wide is the danger: the fit then balances it with mass flowing in from afar.
        A mixture is no guide at a wall, where it fades.
        """
        dim, z, bounded = len(self.axes), self._paths.points.z, self.operator.chart.box.bounded
        mixture, self._fresh = self._guess, True
        late = rng.choice(z[3 * len(z) // 4 :], 2 * CHUNK)
        fitted = mixture.logpdf(late) - mixture.marginal([dim - 1]).logpdf(late[:, -1:])
        unchanged = values(self.start, late[:, :-1]) - self._log_mass(self.start, 0)[0]
        level = np.quantile(mixture.logpdf(late), 0.05)
        while True:
            points = self.training.take(rng.integers(TRAINING, size=2 * CHUNK))
            y = points.z
            if fitted.mean() > unchanged.mean() and not bounded:
                score = mixture.score(y)[:, :-1]
            else:
                score = derivatives(self.start, y[:, :-1], np.zeros((1, dim - 1, dim - 1)))[0]
            # In the tails, be at least as steep as the drift would make a steady state.
            transport, _, _, diffusion = points.coefficients
            squeeze = dot(transport[:, :-1], score) / (
                dot(score, apply(diffusion[:, :-1, :-1], score)) + TINY
            )
            depth = np.clip((level - mixture.logpdf(y)) / 3, 0, 1)
            score = score * (1 + depth * np.clip(squeeze - 1, 0, 4))[:, None]
            probes = rng.standard_normal(score.shape) / np.sqrt(dim)
            yield ProjectionLoss(
                y, levelling(score), np.pad(probes, ((0, 0), (0, 1))), dot(probes, score), 0 * diffusion
            )

    def estimate_error(self, network: Network, aim: float) -> Candidate:
        return Candidate(network, float(self.window_errors(network, np.zeros(self.z.shape[1])).errors.max()))

    def window_errors(self, network: Network, carried: Array) -> WindowErrors:
        """`carried` is each path's integral of the residual so far, which holds earlier windows' errors."""
        residuals, history = self._residuals(network), self.history
        integrals = [carried]
        for k, parents in enumerate(history.parents[1:], 1):
            piece = (residuals[k - 1][parents] + residuals[k]) / 2 * (self.s[k] - self.s[k - 1])
            integrals.append(integrals[-1][parents] + piece)
        rng, looks = np.random.default_rng(self._seed), self._looks
        masses, noises = np.transpose(
            [self._log_mass(FixedTimeNetwork(network, np.asarray(self.s[k])), i) for i, k in enumerate(looks)]
        )
        drifts, survivals = np.array([integrals[k].mean() for k in looks]), np.log(history.masses[looks])
        # The fit's mass must change as the paths say. Any more lies where no path went.
        unexplained = masses - drifts - survivals
        spreads = np.hypot([integrals[k].std() for k in looks], np.sqrt(np.expm1(survivals[0] - survivals)))
        noises += noises[0] + spreads / np.sqrt(len(carried)) + 0.01 * (survivals[0] - survivals)
        strays = np.maximum(0, np.abs(unexplained - unexplained[0]) - 3 * noises)
        shapes = [
            explained(integrals[k], regressors(self.z[k], residuals[k], rng)) if k else 0 for k in looks
        ]
        return WindowErrors(history.times[looks], np.fmin(shapes + 2 * strays, 2.0), drifts, integrals[-1])

    def _upwind(self, loss: ScoreLoss) -> UpwindLoss:
        """In the tails, where the drift points straight in and the noise opposes it."""
        normals = self._guess.score(loss.z)[:, :-1]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + TINY
        transport, diffusion = loss.coefficients.transport[:, :-1], loss.coefficients.diffusion[:, :-1, :-1]
        chosen = (
            (self._guess.logpdf(loss.z) < self._usual - TAIL)
            & (dot(normals, transport) > np.linalg.norm(transport, axis=1) / 2)
            & (
                dot(normals, apply(diffusion, normals))
                > np.trace(diffusion, axis1=1, axis2=2) / (4 * normals.shape[1])
            )
        )
        return UpwindLoss(**vars(loss), normals=np.pad(normals * chosen[:, None], ((0, 0), (0, 1))))

    def _empty_places(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points all over the region, and the most that u may be at each."""
        operator, y = self.operator, rng.choice(self.training.z[:TRAINING], 8 * CHUNK)
        y[:, :-1] *= (rng.uniform(0.3, 1, len(y)) / self.region.gauge(y[:, :-1]))[:, None]
        if operator.chart.domain.bounded:
            y = operator.place(y, operator.chart.box.fold(operator.locate(y)))
        depths = self._usual - self._guess.logpdf(y)
        # The guess may be too narrow, so half its depth is trusted; but nearly all of it where the drift
        # would sweep mass in. There a quartic well's depth is a quarter of the Péclet number.
        (transport, _, _, diffusion), z = operator.at(y), y[:, :-1]
        peclet = -dot(transport[:, :-1], z) * dot(z, z) / (dot(z, apply(diffusion[:, :-1, :-1], z)) + 1e-100)
        trusted = np.fmax(depths / 2, np.minimum(peclet / 4, depths - VOID / 2))
        ceilings = np.median(values(self.start, self.z[0])) - np.minimum(trusted, DEEPEST)
        # The start's own tail may be heavier, and fades over the window.
        ceilings += (1 - y[:, -1] / EDGE) / 2 * np.maximum(values(self.start, z) - ceilings, 0)
        return y, np.where(depths > VOID, ceilings, np.inf)

    def _residuals(self, network: Network) -> Array:
        """On the paths, by look. The last network's are kept, since they are asked for twice."""
        if self._last[0] is not network:
            self._last = network, self._paths.velocity_and_residual(network)[1] * self._paths.shares
        return self._last[1].reshape(self.z.shape[:2])

    def _quadrature(self, frame: Frame, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Nodes z and log-weights, with which the exponential of a network sums to its mass."""
        chart = self.operator.chart
        y = chart.warp(x)
        close = GaussianMixture.fit(y, 8, rng, steps=10)
        # The widest part reaches the region's corners, where a false peak could outweigh all the rest.
        spread, vast = np.atleast_2d(np.cov(y.T)), (0.8 * self.region.radius) ** 2 / y.shape[1]
        mixture = GaussianMixture.blend(
            [
                (share, replace(close, covariances=close.covariances + widening * spread))
                for share, widening in ((0.68, 0), (0.22, 1.5), (0.1, vast))
            ]
        )
        y, log_proposal = Proposal.plain(mixture).draw(8 * CHUNK, rng)
        logs = chart.log_fading(chart.unwarp(y)) - chart.log_volume(frame) - log_proposal - np.log(len(y))
        return frame.to_frame(chart.embed(chart.box.fold(y))), np.where(chart.box.contains(y), logs, -np.inf)

    def _log_mass(self, network: Network, look: int) -> tuple[float, float]:
        """The log of the network's mass at one of the looks that are judged, and its standard error."""
        z, log_weights = self._nodes[look]
        logs = values(GuardedNetwork.unbounded(network, self.region), z) + log_weights
        blocks = logsumexp(logs.reshape(-1, CHUNK), 1)
        total = logsumexp(blocks)
        return total, np.exp(blocks - total).std(ddof=1) * np.sqrt(len(blocks))
