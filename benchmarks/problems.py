"""Models whose steady density is known exactly, with independent samples from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad
from scipy.linalg import block_diag
from scipy.stats import special_ortho_group

import probflux as pf


@dataclass(frozen=True)
class Problem:
    dim: int
    logpdf: Callable  # exact and normalised, of one point
    sample: Callable  # (rng, n) -> exact samples
    noise: object
    drift: Callable | None = None  # left out: the one without a current
    box: float | None = None  # the paper's test points are drawn from ±box ...
    floor: float | None = None  # ... and moved uphill until p exceeds this
    domain: dict | None = None

    def diffusion(self, x):
        noise = self.noise(0.0, x) if callable(self.noise) else self.noise * jnp.eye(self.dim)
        return noise @ noise.T / 2

    def drift_with(self, stirring):
        """μ = (D + Q)∇log p + ∇·(D + Q) keeps p steady for any antisymmetric Q(x)."""

        def matrix(x):
            return self.diffusion(x) + stirring(x)

        def drift(t, x):
            return matrix(x) @ jax.grad(self.logpdf)(x) + jnp.einsum("ijj->i", jax.jacfwd(matrix)(x))

        return drift

    def sde(self):
        return pf.SDE(
            self.drift or self.drift_with(lambda x: 0.0), self.noise, dim=self.dim, domain=self.domain
        )

    def exact(self, x):
        with jax.enable_x64(True):
            return np.asarray(jax.jit(jax.vmap(self.logpdf))(x))


def stirred(problem):
    """The same density, under a current that varies in space and couples each axis to the next."""
    dim = problem.dim
    cycle = np.roll(np.eye(dim), 1, 1) if dim > 2 else np.eye(dim, k=1)

    def stirring(x):
        size = jnp.trace(problem.diffusion(jnp.zeros(dim))) / dim
        upper = size * cycle * (1 + 0.5 * jnp.sin(x + jnp.roll(x, -2)))[:, None]
        return upper - upper.T

    return replace(problem, drift=problem.drift_with(stirring))


def rotated(problem):
    turn = special_ortho_group.rvs(problem.dim, random_state=1)
    return Problem(
        problem.dim,
        lambda x: problem.logpdf(x @ turn),
        lambda rng, n: problem.sample(rng, n) @ turn.T,
        problem.noise,
    )


def by_inversion(log_density, low, high):
    """A sampler for a 1-D density, and the log of its integral."""
    grid = np.linspace(low, high, 200_001)
    cdf = np.exp(log_density(grid)).cumsum()
    total = quad(lambda x: np.exp(log_density(x)), low, high, limit=200)[0]
    return lambda rng, shape: np.interp(rng.random(shape), cdf / cdf[-1], grid), np.log(total)


def _tilted_gaussian(form, factor, bound):
    """A sampler for exp(−xᵀ form x)·factor(x), by rejection from a Gaussian of twice the variance."""

    def sample(rng, n):
        kept = np.zeros((0, len(form)))
        while len(kept) < n:
            x = rng.multivariate_normal(np.zeros(len(form)), np.linalg.inv(form), 1_000_000)
            ratio = factor(x) * np.exp(-((x @ form) * x).sum(1) / 2) / bound
            assert ratio.max() <= 1
            kept = np.concatenate([kept, x[rng.random(len(x)) < ratio]])
        return kept[:n]

    return sample


def _block(size, diagonal, coupling):
    """The matrix of diagonal·(Σ xᵢ² + coupling·Σ xᵢxⱼ), with i < j."""
    return diagonal * (np.eye(size) * (1 - coupling / 2) + coupling / 2)


def _normal(rng, n, form):
    return rng.multivariate_normal(np.zeros(len(form)), np.linalg.inv(2 * form), n)


def ring():
    radius, _ = by_inversion(lambda r: 3 * np.log(r) - 2 * (r**2 - 1) ** 2, 1e-9, 3)

    def sample(rng, n):
        x = rng.standard_normal((n, 4))
        return x / np.linalg.norm(x, axis=1, keepdims=True) * radius(rng, (n, 1))

    def drift(t, x):
        return -4 * x * (x @ x - 1) + jnp.array([x[1], -x[0], 0, 0])

    return Problem(
        4, lambda x: -2 * (x @ x - 1) ** 2 - np.log(12.4222285101916), sample, 1.0, drift, 1.8, 1e-3
    )


def unimodal():
    first, _ = by_inversion(lambda x: -2 * x**8, -2, 2)

    def logpdf(x):
        return -3 * jnp.sum((x[::2] ** 4 - x[1::2]) ** 2 + 2 * x[1::2] ** 2) - np.log(1.06257983664097)

    def sample(rng, n):
        x = first(rng, (n, 3))
        return np.stack([x, x**4 / 3 + rng.standard_normal((n, 3)) / 18**0.5], 2).reshape(n, 6)

    return Problem(6, logpdf, sample, 2**0.5, None, 1.2, 1e-5)


def multimodal6():
    near, far = _block(3, 2, 0.5), _block(3, 0.5, 0.2)
    form = block_diag(near, far)
    first = _tilted_gaussian(near, lambda x: (x[:, :2] ** 2 + 0.02).prod(1), 0.4)

    def logpdf(x):
        return -x @ form @ x + jnp.log(x[:2] ** 2 + 0.02).sum() - np.log(3.24729309964116)

    return Problem(
        6, logpdf, lambda rng, n: np.hstack([first(rng, n), _normal(rng, n, far)]), 2**0.5, None, 2, 1e-5
    )


def multimodal10():
    pair = _block(2, 3, -0.01)
    rest = block_diag(_block(3, 2.5, 0.1), _block(3, 2, 0.2), pair)
    form = block_diag(rest, pair)
    last = _tilted_gaussian(pair, lambda x: 2 * x[:, 0] ** 2 + 0.02, 0.6)

    def logpdf(x):
        return -x @ form @ x + jnp.log(2 * x[8] ** 2 + 0.02) - np.log(1.09396764651324)

    return Problem(
        10, logpdf, lambda rng, n: np.hstack([_normal(rng, n, rest), last(rng, n)]), 2**0.5, None, 1.2, 1e-8
    )


def gaussians(weights, means, covariances, noise):
    means, covariances = np.array(means, float), np.array(covariances, float)
    precisions, roots = np.linalg.inv(covariances), np.linalg.cholesky(covariances)
    heights = np.log(weights) - np.linalg.slogdet(2 * np.pi * covariances)[1] / 2

    def logpdf(x):
        return jax.nn.logsumexp(heights - jnp.einsum("ki,kij,kj->k", x - means, precisions, x - means) / 2)

    def sample(rng, n):
        k = rng.choice(len(weights), n, p=weights)
        return means[k] + np.einsum("nij,nj->ni", roots[k], rng.standard_normal((n, means.shape[1])))

    return Problem(means.shape[1], logpdf, sample, noise)


def mixture():
    means = [[-1.5, -0.8, 1.3, 0.2, -0.1, 0, 0, 0, 0, 0], [1.2, 1, -1.5, 0, 0, 0.1, 0, 0, 0, 0]]
    middle = (
        [[1.5, -0.1, -0.2], [-0.1, 1.2, -0.2], [-0.2, -0.2, 0.8]],
        [[1.2, -0.4, 0.2], [-0.4, 1.2, -0.1], [0.2, -0.1, 1.2]],
    )
    covariances = [
        block_diag(np.diag([2.2, 1.2, 2]), middle[0], [[0.4, 0.3], [0.3, 0.9]], np.eye(2)),
        block_diag(np.diag([2.2, 1, 1.5]), middle[1], np.diag([0.8, 0.3]), np.eye(2)),
    ]
    return gaussians([0.55, 0.45], means, covariances, 2**0.5)


def gaussian():
    return replace(gaussians([1.0], [np.zeros(20)], [0.375 * np.eye(20)], 1.5), drift=lambda t, x: -3 * x)


def duffing():
    position, log_total = by_inversion(lambda x: x**2 / 2 - x**4 / 40, -9, 9)
    return Problem(
        2,
        lambda x: x[0] ** 2 / 2 - x[0] ** 4 / 40 - x[1] ** 2 / 2 - log_total - np.log(2 * np.pi) / 2,
        lambda rng, n: np.column_stack([position(rng, n), rng.standard_normal(n)]),
        np.array([[0.0], [0.8**0.5]]),
        lambda t, x: jnp.array([x[1], x[0] - 0.1 * x[0] ** 3 - 0.4 * x[1]]),
    )


def full_noise():
    """Three correlated, skewed and curved pairs, under a full noise matrix that varies in space."""
    first, log_total = by_inversion(lambda x: x**2 / 2 - x**4 / 4 + 0.3 * x, -6, 6)
    mixing = np.eye(6) + 0.25 * np.random.default_rng(0).standard_normal((6, 6))

    def ridge(x, xp):
        return 0.3 * x**2 + 0.5 * xp.roll(x, 1, -1)

    def logpdf(x):
        a, b = x[:3], x[3:]
        each = a**2 / 2 - a**4 / 4 + 0.3 * a - (b - ridge(a, jnp)) ** 2 - log_total - np.log(np.pi) / 2
        return each.sum()

    def sample(rng, n):
        a = first(rng, (n, 3))
        return np.hstack([a, ridge(a, np) + rng.standard_normal((n, 3)) / 2**0.5])

    def noise(t, x):
        return mixing * (1 + 0.3 * jnp.tanh(x))[:, None] + 0.1 * jnp.sin(x[:, None] - x[None, :])

    return stirred(Problem(6, logpdf, sample, noise))


def double_well(barrier=12.0, dim=2):
    """A tilted double well along the first axis, whose paths almost never cross."""
    first, log_total = by_inversion(lambda x: -barrier * (x**2 - 1) ** 2 + 0.5 * x, -3, 3)

    def logpdf(x):
        across = -2 * x[1:] @ x[1:] - (dim - 1) * np.log(np.pi / 2) / 2
        return -barrier * (x[0] ** 2 - 1) ** 2 + 0.5 * x[0] - log_total + across

    return Problem(
        dim, logpdf, lambda rng, n: np.column_stack([first(rng, n), rng.normal(0, 0.5, (n, dim - 1))]), 1.0
    )


PAPER = {
    "ring": ring,
    "unimodal": unimodal,
    "multimodal-6": multimodal6,
    "multimodal-10": multimodal10,
    "mixture": mixture,
    "gaussian": gaussian,
}

PROBLEMS = {
    **PAPER,
    **{f"stirred-{name}": lambda make=make: stirred(make()) for name, make in list(PAPER.items())[:5]},
    "duffing": duffing,
    "full-noise": full_noise,
    "rotated-multimodal-6": lambda: stirred(rotated(multimodal6())),
    "double-well": lambda: stirred(rotated(double_well(dim=4))),
}
