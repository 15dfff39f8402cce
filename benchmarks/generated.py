"""Random models with exact answers, from a seed.

A mixture, or a Student law, is skewed, bent, turned and stretched. The drift keeps that density under a
random state-dependent noise and a random current. If the model evolves, the map changes with time.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import probflux as pf
from benchmarks import problems
from benchmarks.evolutions import Evolving

STEADY_DIMS, EVOLVING_DIMS = (1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 10, 10, 5), (1, 2, 3, 2, 4)


def _base(dim, rng):
    if rng.random() < 0.25:
        law = stats.multivariate_t(np.zeros(dim), df=(df := rng.uniform(5, 9)))
        peak = law.logpdf(np.zeros(dim))
        return problems.Problem(
            dim,
            lambda y: peak - (df + dim) / 2 * jnp.log1p(y @ y / df),
            lambda rng, n: law.rvs(n, random_state=rng).reshape(n, dim),
            None,
        )
    count = rng.integers(1, 4)
    means = rng.standard_normal((count, dim))
    means *= rng.uniform(1.2, 2.2, (count, 1)) / np.linalg.norm(means, axis=1, keepdims=True)
    variances = np.where(np.arange(dim) < 3, rng.uniform(0.4, 1.2, (count, dim)), 1)
    return problems.gaussians(rng.dirichlet(np.full(count, 5)), means, variances[:, None] * np.eye(dim), None)


def _family(dim, rng):
    """The drift, the noise, and the exact law at each time. A steady model is this one at t = 1."""
    base, few = _base(dim, rng), rng.permutation(dim) < 3
    skews, bends = few * rng.uniform(-0.4, 0.4, dim), few * (np.arange(dim) % 2) * rng.uniform(-0.6, 0.6, dim)
    turn = stats.ortho_group.rvs(dim, random_state=rng) if dim > 1 else np.eye(1)
    matrix, speed, swelling = turn * rng.uniform(0.6, 1.6, dim), rng.normal(0, 1, dim), rng.uniform(-0.3, 0.3)
    inverse, log_volume = np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]

    def bend(y, t):  # each odd variable, by the even one before it
        return t * bends * jnp.sqrt(1 + jnp.roll(y, 1) ** 2)

    def forward(t, y):
        y = jnp.sinh(jnp.arcsinh(y) + t * skews)
        return jnp.exp(swelling * t) * matrix @ (y + bend(y, t)) + speed * t

    def backward(t, x):
        y = inverse @ (x - speed * t) * jnp.exp(-swelling * t)
        y = y - bend(y, t)
        return (own := jnp.sinh(jnp.arcsinh(y) - t * skews)), jnp.log((1 + own**2) / (1 + y**2)).sum() / 2

    def logpdf(t, x):
        y, log_slope = backward(t, x)
        return base.logpdf(y) + log_slope - log_volume - dim * swelling * t

    mixing = np.eye(dim) + 0.3 * rng.standard_normal((dim, dim)) / dim**0.5
    slopes, wave, spin = (rng.standard_normal(shape) / dim**0.5 for shape in ((dim, dim), dim, (dim, dim)))
    spin = 0.3 * (spin - spin.T)

    def noise(t, x):
        return mixing * (1 + 0.3 * jnp.tanh(slopes @ x))

    def holding(t, x):
        """(D + Q)∇log p + ∇·(D + Q)."""
        sigma, level, score = noise(t, x), jnp.tanh(slopes @ x), jax.grad(logpdf, 1)(t, x)
        divergence = sigma @ (0.3 * (1 - level**2) * np.diag(slopes @ mixing))
        current = spin @ ((1 + 0.5 * jnp.sin(wave @ x)) * score + 0.5 * jnp.cos(wave @ x) * wave)
        return sigma @ (score @ sigma) / 2 + divergence + current

    def moving(t, x):
        return holding(t, x) + jax.jacfwd(forward)(t, backward(t, x)[0])

    def at(t):
        def sample(rng, n):
            with jax.enable_x64(True):
                return np.asarray(jax.vmap(forward, (None, 0))(t, base.sample(rng, n)))

        return problems.Problem(dim, lambda x: logpdf(t, x), sample, noise, lambda _, x: holding(t, x))

    return moving, noise, at


def steady(seed):
    return _family(STEADY_DIMS[seed % len(STEADY_DIMS)], np.random.default_rng([0, seed]))[2](1.0)


def evolving(seed):
    dim = EVOLVING_DIMS[seed % len(EVOLVING_DIMS)]
    drift, noise, at = _family(dim, np.random.default_rng([1, seed]))
    start = pf.Law(at(0.0).logpdf, lambda n, seed: at(0.0).sample(np.random.default_rng(seed), n))
    return Evolving(pf.SDE(drift, noise, dim=dim, initial=start), 1.0, at)
