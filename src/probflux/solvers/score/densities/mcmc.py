"""The score method's density in many variables, which is sampled by Markov chain Monte Carlo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from probflux.distributions.averages import BLOCK, BLOCKS, WeightedSample
from probflux.distributions.distribution import Distribution
from probflux.model.domain import Domain
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import resampled
from probflux.solvers.score.densities.annealing import HMC, HMCKernel
from probflux.solvers.score.densities.network_fit import NetworkFit


@dataclass(frozen=True)
class ChainSettings:
    """How far the chains move between uses, and how a marginal is integrated."""

    forgetting: int = 16  # moves, after which copies of one point count as independent
    thinning: int = 3  # moves between the points of a mean, since closer ones would add little
    nodes: int = 16  # for each given variable, to normalise its conditional density at a point ...
    most_node_axes: int = 4  # ... counting no more variables than this, which bounds the cost
    widening: float = 1.2  # nodes are drawn this much wider than the base says, so that they cover the tails


CHAINS = ChainSettings()


class MCMCDensity(Distribution):
    """A fitted network, with points from it that Hamiltonian moves carry on to give samples and means."""

    fit: NetworkFit
    base: GaussianMixture  # a rough density of z, which shapes the moves
    z: Points  # in float32. Copies of one point are neighbours
    step: Array  # of the Hamiltonian moves

    @classmethod
    def of(
        cls, fit: NetworkFit, base: GaussianMixture, z: Points, log_weights: Array, rng: np.random.Generator
    ) -> Self:
        """Return the density, with chains that start from the weighted points `z`."""
        z = z[resampled(log_weights, rng)]
        step = np.asarray(HMCKernel(fit.network, base, rng).step_for(rng.choice(z, HMC.batch), 1.0))
        moved = cls(fit, base, z, step)._moved(z, CHAINS.forgetting, rng)
        return cls(fit, base, moved.astype(np.float32), step)

    @property
    def domain(self) -> Domain:
        return self.fit.chart.domain

    def log_density(self, x: AnyArray) -> AnyArray:
        return self.fit.log_density(x)

    def logpdf(self, x: Points) -> Array:
        return self.fit.logpdf(x)

    def score(self, x: Points) -> Array:
        return self.fit.score(x)

    def beyond(self, x: Points) -> Array:
        return self.fit.beyond(x)

    def weighted_samples(self, rng: np.random.Generator) -> Iterator[WeightedSample]:
        z, count = self.z, BLOCKS * BLOCK // len(self.z)
        while True:
            # A chain's points stay in one block, since blocks must be independent.
            states = np.stack([z := self._moved(z, CHAINS.thinning, rng) for _ in range(count)], 1)
            x = self.fit.frame.from_frame(states.reshape(BLOCKS * BLOCK, -1))
            yield WeightedSample(x, np.ones(len(x)), self.beyond(x), None, False)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = self.z[np.resize(rng.permutation(len(self.z)), count)]
        return self.fit.frame.from_frame(self._moved(z, CHAINS.forgetting, rng))

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        """Take the other variables from the chains, and weigh each by the conditional density of `given`.

        That density's normaliser is sampled at the chain's own value and at others, which makes the weight
        unbiased.
        """
        rng, axes = np.random.default_rng(uniforms[0].view(np.uint64)), list(axes)
        # In order, so that a sample's blocks have chains of their own. If all are taken, they move on first.
        places = (np.arange(len(uniforms)) + rng.random(len(uniforms))) / len(uniforms) * len(self.z)
        rows, copies = np.unique(places.astype(int), return_inverse=True)
        frame = self.fit.frame
        z = self._moved(self.z[rows].astype(float), CHAINS.forgetting * (len(uniforms) > len(self.z)), rng)
        precision = np.linalg.inv(self.base.pooled)
        root = CHAINS.widening * np.linalg.cholesky(np.linalg.inv(precision[np.ix_(axes, axes)]))
        offsets = z - self.base.weights @ self.base.means
        shifts = offsets @ precision[:, axes] @ root @ root.T / CHAINS.widening**2
        terms, x = [], frame.from_frame(z)
        for node in range(CHAINS.nodes * min(len(axes), CHAINS.most_node_axes)):
            normals = rng.standard_normal(shifts.shape) if node else np.linalg.solve(root, shifts.T).T
            x[:, axes] = frame.centre[axes] + frame.scale[axes] * (z[:, axes] - shifts + normals @ root.T)
            terms.append(self.logpdf(x) + (normals**2).sum(1) / 2)
        volume = np.log(np.sqrt(2 * np.pi) * frame.scale[axes] * np.diag(root)).sum()
        x = np.repeat(x[None], len(given), 0)
        x[..., axes] = given[:, None]
        logs = self.logpdf(x.reshape(-1, z.shape[1])).reshape(x.shape[:2])
        return x[:, copies], (logs - logsumexp(terms, 0) + np.log(len(terms)) - volume)[:, copies]

    def _moved(self, z: Points, moves: int, rng: np.random.Generator) -> Array:
        kernel = HMCKernel(self.fit.network, self.base, rng)
        for _ in range(moves):
            z = kernel.move(z, 1.0, float(self.step))[0]
        return z
