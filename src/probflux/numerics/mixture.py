"""Gaussian mixtures: fitted to points, evaluated, conditioned and drawn from."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from probflux.numerics.arrays import TINY, AnyArray, Array, ArrayT, Points
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled


class GaussianMixture(eqx.Module):
    weights: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array  # (k, d, d)

    @classmethod
    def fit(cls, points: Points, count: int, rng: np.random.Generator, steps: int = 25) -> "GaussianMixture":
        """Expectation-maximisation, run on whitened points so that thin clouds stay well conditioned."""
        dim, centre = points.shape[1], points.mean(0)
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)) + 1e-14 * np.diag(points.var(0)))
        z = np.linalg.solve(root, (points - centre).T).T
        table = monomials(z)
        mixture = cls(np.ones(count), rng.choice(z, count), np.tile(np.eye(dim) / 2, (count, 1, 1)))
        fits = expectation_maximisation(
            mixture,
            lambda mixture: component_sums(mixture.coefficients(), table),
            lambda sums, _: cls.from_sums(sums, np.eye(dim)),
        )
        *_, (_, fitted) = islice(fits, steps)
        return fitted.transformed(centre, root)

    @classmethod
    def from_sums(cls, sums: Array, prior: Array) -> Self:
        """From each component's sums of `monomials`. A `prior`, worth one point, keeps it from collapsing."""
        mass, dim = sums[:, 0], prior.shape[-1]
        means, covariances = sums[:, 1 : dim + 1] / mass[:, None], np.empty((len(sums), dim, dim))
        i, j = np.triu_indices(dim)
        covariances[:, i, j] = covariances[:, j, i] = sums[:, dim + 1 :] / mass[:, None]
        covariances += prior / (1 + mass)[:, None, None] - means[:, :, None] * means[:, None, :]
        return cls(mass / mass.sum(), means, covariances)

    def coefficients(self) -> Array:
        """Of `monomials`, in the log of each weighted component, up to one constant."""
        precision, (i, j) = np.linalg.inv(self.covariances), np.triu_indices(self.means.shape[1])
        linear = (precision @ self.means[:, :, None])[:, :, 0]
        constant = (
            np.log(self.weights) - (np.linalg.slogdet(self.covariances)[1] + (linear * self.means).sum(1)) / 2
        )
        return np.column_stack([constant, linear, -precision[:, i, j] / (1 + (i == j))])

    def transformed(self, shift: Array, matrix: Array) -> Self:
        return type(self)(self.weights, shift + self.means @ matrix.T, matrix @ self.covariances @ matrix.T)

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, "GaussianMixture"]]) -> Self:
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

    def score(self, y: Points) -> Array:
        return in_chunks(partial(_score, factors=self.factors()), y)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        return self.complete(np.zeros((1, 0)), rng.uniform(TINY, 1, (count, self.means.shape[1] + 1)))[0]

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
        chosen = np.array([np.searchsorted(row[:-1] / row[-1], uniforms[:, 0]) for row in edges.T], int)
        chosen = chosen.reshape(len(given), len(uniforms))
        groups = np.split(
            np.argsort(chosen, None), np.bincount(chosen.ravel(), minlength=len(roots)).cumsum()
        )
        centres = self.means[:, None, :] + fixed @ roots[:, :, :known].mT
        normals, result = ndtri(uniforms[:, 1:]), np.empty((*chosen.shape, dim))
        for k, root in enumerate(roots):
            point, draw = np.divmod(groups[k], len(uniforms))
            result[point, draw] = centres[k, point] + normals[draw] @ root[:, known:].T
        return result

    def factors(self) -> tuple[Array, Array, Array]:
        inverse = np.linalg.inv(np.linalg.cholesky(self.covariances))
        heights = np.log(self.weights) + np.linalg.slogdet(inverse / np.sqrt(2 * np.pi))[1]
        return heights, inverse, (inverse @ self.means[:, :, None])[:, :, 0]


def expectation_maximisation(
    mixture: GaussianMixture,
    expect: Callable[[GaussianMixture], Array],
    maximise: Callable[[Array, GaussianMixture], GaussianMixture],
    momentum: float = 0.0,
) -> Iterator[tuple[Array, GaussianMixture]]:
    """Yield the sums and the mixture of each step of EM (Dempster, Laird and Rubin, 1977), without end.

    `expect` gives a mixture's `component_sums`, over fixed points or fresh ones. `maximise` makes a mixture
    of those sums, and is also given the one that they came from.
    """
    earlier = mixture
    while True:
        plain = maximise(sums := expect(mixture), mixture)
        yield sums, plain
        earlier, mixture = mixture, _carried_on(plain, mixture, earlier, momentum) if momentum else plain


def component_sums(coefficients: AnyArray, table: ArrayT) -> ArrayT:
    """Return the sums of a table of `monomials`, with each point shared between a mixture's components."""
    shares = relative_densities(coefficients, table)
    return ((table / shares.sum(1, keepdims=True)).T @ shares).T


def relative_densities(coefficients: AnyArray, table: ArrayT) -> ArrayT:
    """Return each weighted component's density at each point, beside the largest there. For NumPy or JAX."""
    xp = table.__array_namespace__()
    # NumPy is faster when the long axis is the contiguous one, and XLA when the short one is.
    logs = (coefficients @ table.T).T if xp is np else table @ coefficients.T
    return xp.exp(xp.maximum(logs - logs.max(1, keepdims=True), -40))  # denormal numbers are slow


def _carried_on(
    new: GaussianMixture, now: GaussianMixture, before: GaussianMixture, momentum: float
) -> GaussianMixture:
    """`new`, plus a share of the last step. Covariances move by their factors, and so stay positive."""
    root, *roots = (np.linalg.cholesky(part.covariances) for part in (new, now, before))
    root += momentum * (roots[0] - roots[1])
    weights = new.weights * (now.weights / before.weights) ** momentum
    covariances = 0.99 * root @ root.mT + 0.01 * new.covariances
    return GaussianMixture(
        weights / weights.sum(), new.means + momentum * (now.means - before.means), covariances
    )


def monomials(z: ArrayT) -> ArrayT:
    """Of degree up to two. With these at hand, each half of an EM step is one matrix product."""
    xp, (i, j) = z.__array_namespace__(), np.triu_indices(z.shape[1])
    return xp.concatenate([xp.ones_like(z[:, :1]), z, z[:, i] * z[:, j]], axis=1)


def log_mixture(y: AnyArray, factors: Sequence[AnyArray]) -> jax.Array:
    heights, inverse, shifts = factors
    distances = ((jnp.einsum("kij,nj->nki", inverse, y) - shifts) ** 2).sum(2)
    return jax.nn.logsumexp(heights - distances / 2, 1)


_logpdf = compiled(log_mixture)
_score = compiled(jax.grad(lambda y, factors: log_mixture(y, factors).sum()))
