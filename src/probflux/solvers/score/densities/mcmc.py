"""A density of many variables: a fit, and points from it that Markov chains carry on."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from scipy.special import logsumexp

from probflux.distributions.averages import BLOCK, BLOCKS, WeightedSample
from probflux.distributions.distribution import Distribution
from probflux.model.domain import Domain
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.mixture import GaussianMixture
from probflux.numerics.sampling import resampled
from probflux.solvers.score.densities.annealing import HMCKernel
from probflux.solvers.score.densities.network_fit import NetworkFit

FORGETTING = 16  # moves, after which copies of one point count as independent
NODES = 16  # for each variable that is integrated out at a point


class MCMCDensity(Distribution):
    fit: NetworkFit
    base: GaussianMixture  # a rough density of z, which shapes the moves
    z: Array  # in float32. Copies of one point are neighbours
    step: Array

    @classmethod
    def of(
        cls, fit: NetworkFit, base: GaussianMixture, z: Array, log_weights: Array, rng: np.random.Generator
    ) -> Self:
        z = z[resampled(log_weights, rng)]
        step = HMCKernel(fit.network, base, rng).step_for(rng.choice(z, 256), 1.0)
        return cls(
            fit, base, cls(fit, base, z, step)._moved(z, FORGETTING, rng).astype(np.float32), np.asarray(step)
        )

    @property
    def domain(self) -> Domain:
        return self.fit.chart.domain

    def log_density(self, x: AnyArray) -> AnyArray:
        return self.fit.log_density(x)

    def logpdf(self, x: Array) -> Array:
        return self.fit.logpdf(x)

    def score(self, x: Array) -> Array:
        return self.fit.score(x)

    def beyond(self, x: Array) -> Array:
        return self.fit.beyond(x)

    def weighted_samples(self, rng: np.random.Generator) -> Iterator[WeightedSample]:
        z, count = self.z, BLOCKS * BLOCK // len(self.z)
        while True:
            # A chain's points stay in one block, since blocks must be independent.
            states = np.stack([z := self._moved(z, 3, rng) for _ in range(count)], 1)
            x = self.fit.frame.from_frame(states.reshape(BLOCKS * BLOCK, -1))
            yield WeightedSample(x, np.ones(len(x)), self.beyond(x), None, False)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = self.z[np.resize(rng.permutation(len(self.z)), count)]
        return self.fit.frame.from_frame(self._moved(z, FORGETTING, rng))

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        """The other variables come from the points, and each weight is the conditional density of `given`.

        Its normaliser is sampled at the point's own value and at others, which makes the weight unbiased.
        """
        rng, axes = np.random.default_rng(uniforms[0].view(np.uint64)), list(axes)
        # In order, so that a pool's blocks have chains of their own. If all are taken, they move on first.
        places = (np.arange(len(uniforms)) + rng.random(len(uniforms))) / len(uniforms) * len(self.z)
        rows, copies = np.unique(places.astype(int), return_inverse=True)
        frame = self.fit.frame
        z = self._moved(self.z[rows].astype(float), FORGETTING * (len(uniforms) > len(self.z)), rng)
        precision = np.linalg.inv(self.base.pooled)
        root = 1.2 * np.linalg.cholesky(np.linalg.inv(precision[np.ix_(axes, axes)]))
        shifts = (z - self.base.weights @ self.base.means) @ precision[:, axes] @ root @ root.T / 1.2**2
        terms, x = [], frame.from_frame(z)
        for node in range(NODES * min(len(axes), 4)):
            normals = rng.standard_normal(shifts.shape) if node else np.linalg.solve(root, shifts.T).T
            x[:, axes] = frame.centre[axes] + frame.scale[axes] * (z[:, axes] - shifts + normals @ root.T)
            terms.append(self.logpdf(x) + (normals**2).sum(1) / 2)
        volume = np.log(np.sqrt(2 * np.pi) * frame.scale[axes] * np.diag(root)).sum()
        x = np.repeat(x[None], len(given), 0)
        x[..., axes] = given[:, None]
        logs = self.logpdf(x.reshape(-1, z.shape[1])).reshape(x.shape[:2])
        return x[:, copies], (logs - logsumexp(terms, 0) + np.log(len(terms)) - volume)[:, copies]

    def _moved(self, z: Array, moves: int, rng: np.random.Generator) -> Array:
        kernel = HMCKernel(self.fit.network, self.base, rng)
        for _ in range(moves):
            z = kernel.move(z, 1.0, float(self.step))[0]
        return z
