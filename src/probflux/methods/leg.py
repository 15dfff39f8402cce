"""One window of an evolution, posed as a problem for `refine`."""

from collections.abc import Iterator

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import logsumexp

from probflux.arrays import CHUNK, Array, apply, dot
from probflux.estimation.collocation import Collocation
from probflux.estimation.mixture import GaussianMixture
from probflux.estimation.path_error import explained, regressors
from probflux.estimation.proposal import Proposal
from probflux.methods.losses import Projection
from probflux.methods.refinement import Problem, Verdict
from probflux.model.window import EDGE, WindowOperator
from probflux.networks.base import Network, derivatives, values
from probflux.networks.evolving import Slice
from probflux.networks.guard import Guarded, Region

TRAINING = 24 * CHUNK


class Leg(Problem):
    def __init__(
        self,
        operator: WindowOperator,
        start: Network,
        times: Array,
        points: list[Array],
        rng: np.random.Generator,
    ) -> None:
        window = operator.window
        frames = [window.frame_at(t) for t in times]
        self.operator, self.start, self.times, self.s = operator, start, times, window.coordinate(times)
        self.z = np.stack([frame.to_frame(x) for frame, x in zip(frames, points, strict=True)])
        looks, paths, dim = self.z.shape
        self.axes = np.eye(dim + 1)
        self.axes[:-1, :-1] = frames[looks // 2].axes
        y = np.column_stack([self.z.reshape(-1, dim), self.s.repeat(paths)])
        self._paths = Collocation.at(operator, y)
        self._last: tuple[Network | None, Array] = None, None
        self._seed = rng.integers(2**32)

        # Training points are the paths' points, shaken so that the fit is not judged where it was trained.
        # A third are shaken hard, to cover tails and barriers.
        s = rng.uniform(-EDGE, EDGE, TRAINING)
        look = np.interp(s, self.s, np.arange(looks)).round().astype(int)
        self.typical = self.visited = 2 * TRAINING // 3
        shake = np.where(np.arange(TRAINING) < self.typical, 0.15, rng.uniform(0.3, 1.5, TRAINING))
        z = self.z[look, rng.integers(paths, size=TRAINING)]
        z += shake[:, None] * rng.standard_normal(z.shape)
        self.training = Collocation.at(operator, np.column_stack([z, s]))
        self.region = Region.around(np.concatenate([z, self.z[-1], self.z[0]]), self.axes[:-1, :-1])
        count = int(np.clip(64 // dim, 4, 16))
        rough = [GaussianMixture.fit(part[: 4 * CHUNK], count, rng) for part in (z, z[self.typical :])]
        self.clusters = GaussianMixture.blend([(0.8, rough[0]), (0.2, rough[1])])
        self._nodes = Proposal.plain(self.clusters).draw(16 * CHUNK, rng)

    def starts(self, rng: np.random.Generator) -> Iterator[Projection]:
        """Start from the likelier of two guesses: a mixture fitted to the paths, or no change of shape.

        A guess that is too wide is the danger: the fit then balances it with mass flowing in from afar.
        """
        dim, size = len(self.axes), len(self._paths.z)
        mixture = GaussianMixture.fit(self._paths.z[rng.integers(size, size=16 * CHUNK)], 96 // dim + 2, rng)
        late = self._paths.z[rng.integers(3 * size // 4, size, size=2 * CHUNK)]
        fitted = mixture.logpdf(late) - mixture.marginal([dim - 1]).logpdf(late[:, -1:])
        unchanged = values(self.start, late[:, :-1]) - self._log_mass(self.start)[0]
        level = np.quantile(mixture.logpdf(late), 0.05)
        while True:
            points = self.training.take(rng.integers(TRAINING, size=2 * CHUNK))
            y = points.z
            if fitted.mean() > unchanged.mean():
                score = mixture.score(y)[:, :-1]
            else:
                score = derivatives(self.start, y[:, :-1], np.zeros((1, dim - 1, dim - 1)))[0]
            # In the tails, be at least as steep as the drift would make a steady state.
            transport, _, _, diffusion = points.coefficients
            squeeze = dot(transport[:, :-1], score) / (
                dot(score, apply(diffusion[:, :-1, :-1], score)) + 1e-300
            )
            depth = np.clip((level - mixture.logpdf(y)) / 3, 0, 1)
            score = score * (1 + depth * np.clip(squeeze - 1, 0, 4))[:, None]
            probes = rng.standard_normal(score.shape) / np.sqrt(dim)
            speed = dot(score, score)
            weights = (1 + speed / np.quantile(speed, 0.75)) ** -0.5
            yield Projection(y, weights, np.pad(probes, ((0, 0), (0, 1))), dot(probes, score), 0 * diffusion)

    def examine(self, network: Network, aim: float) -> Verdict:
        return Verdict(network, float(self.errors(network, 0.0)[1].max()))

    def errors(self, network: Network, carried: Array) -> tuple[Array, Array, Array]:
        """Some of the times, the error at each, and each path's integral of the residual at the end.

        `carried` is that integral at the start, by which earlier windows' errors are counted.
        """
        residuals = self._residuals(network)
        integrals = cumulative_trapezoid(residuals, self.s, axis=0, initial=0)
        rng, looks = np.random.default_rng(self._seed), np.linspace(0, len(self.s) - 1, 9).round().astype(int)
        masses = np.array([self._log_mass(Slice(network, np.asarray(self.s[k]))) for k in looks])
        errors = []
        for k, (mass, noise) in zip(looks[1:], masses[1:], strict=True):
            shape = explained(carried + integrals[k], regressors(self.z[k], residuals[k], rng))
            # The fit's mass must grow as the paths say. Any more lies where no path went.
            noise += masses[0, 1] + integrals[k].std() / np.sqrt(integrals.shape[1])
            stray = max(0, abs(mass - masses[0, 0] - integrals[k].mean()) - 3 * noise)
            errors.append(shape + 2 * stray)
        return self.times[looks[1:]], np.fmin(errors, 2.0), carried + integrals[-1]

    def _residuals(self, network: Network) -> Array:
        """On the paths, by look. The last network's are kept, since they are asked for twice."""
        if self._last[0] is not network:
            self._last = network, self._paths.velocity_and_residual(network)[1] * self._paths.usable
        return self._last[1].reshape(self.z.shape[:2])

    def _log_mass(self, network: Network) -> tuple[float, float]:
        """The log of the integral of exp(network) over z, and its standard error."""
        z, log_proposal = self._nodes
        logs = values(Guarded.unbounded(network, self.region), z) - log_proposal - np.log(len(z))
        blocks = logsumexp(logs.reshape(-1, CHUNK), 1)
        total = logsumexp(blocks)
        return total, np.exp(blocks - total).std() * np.sqrt(len(blocks))
