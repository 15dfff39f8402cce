"""Gaussian mixtures: fitted to points, evaluated, conditioned and drawn from."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from probflux.arrays import Array, compiled, in_chunks


class GaussianMixture(eqx.Module):
    weights: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array  # (k, d, d)

    @classmethod
    def fit(cls, points: Array, count: int, rng: np.random.Generator, steps: int = 25) -> Self:
        """Expectation-maximisation, run on whitened points so that thin clouds stay well conditioned."""
        dim, centre = points.shape[1], points.mean(0)
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)) + 1e-14 * np.diag(points.var(0)))
        z = np.linalg.solve(root, (points - centre).T).T
        # With every monomial up to degree two at hand, each half-step is one matrix product.
        i, j = np.triu_indices(dim)
        monomials = np.column_stack([np.ones(len(z)), z, z[:, i] * z[:, j]])
        means, covariances = rng.choice(z, count), np.tile(np.eye(dim) / 2, (count, 1, 1))
        mass = np.ones(count)
        for _ in range(steps):
            precision = np.linalg.inv(covariances)
            linear = (precision @ means[:, :, None])[:, :, 0]
            constant = np.log(mass) - (np.linalg.slogdet(covariances)[1] + (linear * means).sum(1)) / 2
            logs = np.column_stack([constant, linear, -precision[:, i, j] / (1 + (i == j))]) @ monomials.T
            shares = np.exp(np.maximum(logs - logs.max(0), -60))
            sums = shares / shares.sum(0) @ monomials
            mass = sums[:, 0]
            means = sums[:, 1 : dim + 1] / mass[:, None]
            covariances[:, i, j] = covariances[:, j, i] = sums[:, dim + 1 :] / mass[:, None]
            covariances -= means[:, :, None] * means[:, None, :]
            # A prior of about one point keeps a component from closing on a few.
            covariances += np.eye(dim) / (1 + mass)[:, None, None]
        return cls(mass / mass.sum(), centre + means @ root.T, root @ covariances @ root.T)

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, "GaussianMixture"]]) -> Self:
        return cls(
            np.concatenate([share * part.weights for share, part in parts]),
            np.concatenate([part.means for _, part in parts]),
            np.concatenate([part.covariances for _, part in parts]),
        )

    def marginal(self, axes: Sequence[int]) -> Self:
        axes = list(axes)
        return type(self)(self.weights, self.means[:, axes], self.covariances[:, axes][:, :, axes])

    def logpdf(self, y: Array) -> Array:
        return in_chunks(partial(_logpdf, factors=self._factors()), y)

    def score(self, y: Array) -> Array:
        return in_chunks(partial(_score, factors=self._factors()), y)

    def complete(self, given: Array, uniforms: Array) -> Array:
        """Draw the trailing variables given the leading ones, from uniform numbers (n, 1 + the rest).

        `given` is (g, a), where a may be 0; the result is (g, n, d).
        """
        known, dim = given.shape[1], self.means.shape[1]
        roots = np.linalg.cholesky(self.covariances)
        lead = roots[:, :known, :known]
        fixed = np.linalg.solve(lead, (given - self.means[:, None, :known]).mT).mT  # (k, g, a)
        logs = (np.log(self.weights) - np.linalg.slogdet(lead)[1])[:, None] - (fixed**2).sum(2) / 2
        edges = np.exp(logs - logs.max(0)).cumsum(0)
        chosen = (edges[:-1, :, None] / edges[-1, :, None] < uniforms[:, 0]).sum(0)  # (g, n)
        centres = self.means[:, None, :] + fixed @ roots[:, :, :known].mT
        normals, result = ndtri(uniforms[:, 1:]), np.empty((*chosen.shape, dim))
        for k, root in enumerate(roots):
            point, draw = np.nonzero(chosen == k)
            result[point, draw] = centres[k, point] + normals[draw] @ root[:, known:].T
        return result

    def _factors(self) -> tuple[Array, Array, Array]:
        inverse = np.linalg.inv(np.linalg.cholesky(self.covariances))
        heights = np.log(self.weights) + np.linalg.slogdet(inverse / np.sqrt(2 * np.pi))[1]
        return heights, inverse, (inverse @ self.means[:, :, None])[:, :, 0]


def _log_mixture(y: Array, factors: tuple[Array, Array, Array]) -> Array:
    heights, inverse, shifts = factors
    distances = ((jnp.einsum("kij,nj->nki", inverse, y) - shifts) ** 2).sum(2)
    return jax.nn.logsumexp(heights - distances / 2, 1)


_logpdf = compiled(_log_mixture)
_score = compiled(jax.grad(lambda y, factors: _log_mixture(y, factors).sum()))
