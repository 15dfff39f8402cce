"""Gaussian mixtures, their densities and samples, and their fit to points by expectation-maximisation."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.lazy_jax import JaxArray, jax, jnp
from probflux.numerics.pytrees import Pytree

EM_STEPS = 25  # in a plain `fit`, which stops after these and does not test for convergence
JITTER = 1e-14  # the relative rise of each variance that keeps a flat cloud's covariance positive definite
LEAST_LOG_DENSITY = -40  # beside the largest component. Far lower ones give denormals, which are slow


class GaussianMixture(Pytree):
    """A weighted sum of k Gaussian densities in d variables."""

    weights: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array  # (k, d, d)

    @classmethod
    def fit(
        cls, points: Points, count: int, rng: np.random.Generator, steps: int = EM_STEPS
    ) -> "GaussianMixture":
        """Fit `count` components to the points, by `steps` steps of expectation-maximisation (EM).

        It starts from random points as means, and works in whitened coordinates so that thin clouds stay well
        conditioned.
        """
        dim, centre = points.shape[1], points.mean(0)
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)) + JITTER * np.diag(points.var(0)))
        z = np.linalg.solve(root, (points - centre).T).T
        design = monomials(z)
        mixture = cls(np.ones(count), rng.choice(z, count), np.tile(np.eye(dim) / 2, (count, 1, 1)))
        for _ in range(steps):
            logs = (mixture.coefficients() @ design.T).T  # NumPy is faster when the long axis is contiguous
            shares = np.exp(np.maximum(logs - logs.max(1, keepdims=True), LEAST_LOG_DENSITY))
            mixture = cls.from_sums(((design / shares.sum(1, keepdims=True)).T @ shares).T, np.eye(dim))
        return mixture.transformed(centre, root)

    @classmethod
    def from_sums(cls, sums: Array, prior: Array) -> Self:
        """Return the mixture whose components have these sums of `monomials`, which is the M step of EM.

        The covariance `prior` counts as one more point of each component, and keeps it from collapsing.
        """
        mass, dim = sums[:, 0], prior.shape[-1]
        means = sums[:, 1 : dim + 1] / mass[:, None]
        covariances = np.empty((len(sums), dim, dim))
        i, j = np.triu_indices(dim)
        covariances[:, i, j] = covariances[:, j, i] = sums[:, dim + 1 :] / mass[:, None]
        covariances += prior / (1 + mass)[:, None, None] - means[:, :, None] * means[:, None, :]
        return cls(mass / mass.sum(), means, covariances)

    def coefficients(self) -> Array:
        """Return the log of each weighted component, up to one constant, as coefficients of `monomials`."""
        precision = np.linalg.inv(self.covariances)
        i, j = np.triu_indices(self.means.shape[1])
        linear = (precision @ self.means[:, :, None])[:, :, 0]
        log_det = np.linalg.slogdet(self.covariances)[1]
        constant = np.log(self.weights) - (log_det + (linear * self.means).sum(1)) / 2
        return np.column_stack([constant, linear, -precision[:, i, j] / (1 + (i == j))])

    def transformed(self, shift: Array, matrix: Array) -> Self:
        """Return the distribution of shift + matrix @ x."""
        return type(self)(self.weights, shift + self.means @ matrix.T, matrix @ self.covariances @ matrix.T)

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, "GaussianMixture"]]) -> Self:
        """Return a mixture of mixtures, each given after its share of the probability."""
        return cls(
            np.concatenate([share * part.weights for share, part in parts]),
            np.concatenate([part.means for _, part in parts]),
            np.concatenate([part.covariances for _, part in parts]),
        )

    @property
    def pooled(self) -> Array:
        """The components' mean covariance."""
        return np.tensordot(self.weights, self.covariances, 1)

    def marginal(self, axes: Sequence[int]) -> Self:
        axes = list(axes)
        return type(self)(self.weights, self.means[:, axes], self.covariances[:, axes][:, :, axes])

    def logpdf(self, y: Points) -> Array:
        return in_chunks(partial(_logpdf, factors=self.factors()), y)

    def log_components(self, y: Points) -> Array:
        """Return the log-density of each weighted component, in shape (n, k). It needs no JAX."""
        log_peaks, inverse, shifts = self.factors()
        z = (y @ inverse.reshape(-1, y.shape[1]).T).reshape(len(y), *shifts.shape) - shifts
        return log_peaks - np.einsum("nki,nki->nk", z, z) / 2

    def score(self, y: Points) -> Array:
        """Return the gradient of the log-density at each point."""
        return in_chunks(partial(_score, factors=self.factors()), y)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        return self.complete(np.zeros((1, 0)), rng.uniform(TINY, 1, (count, self.means.shape[1] + 1)))[0]

    def complete(self, given: Array, uniforms: Array) -> Array:
        """Draw the trailing variables, conditional on each row of values `given` for the leading ones.

        `given` is (g, a), where a may be 0. `uniforms` is (n, 1 + d − a): its first column picks the
        component, and the rest become normal numbers. The result is (g, n, d), and includes the given values.
        """
        known, dim = given.shape[1], self.means.shape[1]
        roots = np.linalg.cholesky(self.covariances)
        lead = roots[:, :known, :known]
        fixed = np.linalg.solve(lead, (given - self.means[:, None, :known]).mT).mT  # whitened, (k, g, a)
        logs = (np.log(self.weights) - np.linalg.slogdet(lead)[1])[:, None] - (fixed**2).sum(2) / 2
        edges = np.exp(logs - logs.max(0)).cumsum(0)
        chosen = np.array([np.searchsorted(row[:-1] / row[-1], uniforms[:, 0]) for row in edges.T], int)
        chosen = chosen.reshape(len(given), len(uniforms))
        counts = np.bincount(chosen.ravel(), minlength=len(roots))
        groups = np.split(np.argsort(chosen, None), counts.cumsum())  # the draws from each component
        centres = self.means[:, None, :] + fixed @ roots[:, :, :known].mT
        normals = ndtri(uniforms[:, 1:])
        result = np.empty((*chosen.shape, dim))
        for k, root in enumerate(roots):
            point, draw = np.divmod(groups[k], len(uniforms))
            result[point, draw] = centres[k, point] + normals[draw] @ root[:, known:].T
        return result

    def factors(self) -> tuple[Array, Array, Array]:
        """Return the three arrays from which `log_mixture` evaluates the density.

        For each component, they are the log of its weighted peak, the inverse L⁻¹ of its covariance's
        Cholesky factor, and L⁻¹ times its mean.
        """
        inverse = np.linalg.inv(np.linalg.cholesky(self.covariances))
        log_peaks = np.log(self.weights) + np.linalg.slogdet(inverse / np.sqrt(2 * np.pi))[1]
        return log_peaks, inverse, (inverse @ self.means[:, :, None])[:, :, 0]


def monomials(z: Points) -> Array:
    """Return the design matrix whose row for a point z is 1, each zᵢ, and each zᵢzⱼ with i ≤ j.

    A Gaussian's log-density and its moments are linear in these, so each half of EM is one matrix product.
    """
    i, j = np.triu_indices(z.shape[1])
    return np.concatenate([np.ones_like(z[:, :1]), z, z[:, i] * z[:, j]], axis=1)


def log_mixture(y: AnyArray, factors: Sequence[AnyArray]) -> JaxArray:
    """Return a mixture's log-density at the points `y`, from its `factors`, inside compiled code."""
    log_peaks, inverse, shifts = factors
    distances = ((jnp.einsum("kij,nj->nki", inverse, y) - shifts) ** 2).sum(2)
    return jax.nn.logsumexp(log_peaks - distances / 2, 1)


_logpdf = compiled(log_mixture)


@compiled
def _score(y: AnyArray, factors: Sequence[AnyArray]) -> JaxArray:
    return jax.grad(lambda y: log_mixture(y, factors).sum())(y)
