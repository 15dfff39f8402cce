"""Chains of up to 100 sites, whose density is known exactly."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.problems import Problem, by_inversion, stirred

GRID = np.linspace(-3.2, 3.2, 1601)


def stirred_along(logpdf):
    """The drift that `stirred` gives, written out so that it costs d operations and not d³."""

    def drift(t, x):
        score, phase = jax.grad(logpdf)(x), x + jnp.roll(x, -2)
        link = 1 + 0.5 * jnp.sin(phase)
        return (score + link * jnp.roll(score, -1) - jnp.roll(link * score + 0.5 * jnp.cos(phase), 1)) / 2

    return drift


def chain(dim):
    """Double wells on springs, stirred. The constant and the samples come from the transfer matrix."""
    step = GRID[1] - GRID[0]
    own, links = np.exp(-((GRID**2 - 1) ** 2) / 2) * step, np.exp(-((GRID - GRID[:, None]) ** 2))
    ahead, log_total = [own], 0.0  # the weight of a site and of all those after it
    for _ in range(dim - 1):
        log_total += np.log(total := ahead[0].sum())
        ahead.insert(0, own * (links @ ahead[0]) / total)
    log_total += np.log(ahead[0].sum())

    def logpdf(x):
        return -((x**2 - 1) ** 2).sum() / 2 - (jnp.diff(x) ** 2).sum() - log_total

    def sample(rng, n):
        cells = [rng.choice(len(GRID), n, p=ahead[0] / ahead[0].sum())]
        for weights in ahead[1:]:
            # Row k of the conditional distribution functions runs from k to k + 1.
            ladder = (
                (links * weights).cumsum(1) / (links @ weights)[:, None] + np.arange(len(GRID))[:, None]
            ).ravel()
            cells.append(np.searchsorted(ladder, cells[-1] + rng.random(n)) % len(GRID))
        return GRID[np.transpose(cells)] + step * rng.uniform(-0.5, 0.5, (n, dim))

    plain = Problem(dim, logpdf, sample, 1.0)
    return replace(plain, drift=stirred_along(logpdf)) if dim > 2 else stirred(plain)


def soft_chain(dim):
    """Skewed sites, each pulled towards a bounded function of the one before. No polynomial gives this."""
    kick, log_total = by_inversion(lambda y: 0.5 * y - 2 * np.hypot(1, y) - y**2 / 4, -12, 12)

    def logpdf(x):
        y = x - 0.6 * jnp.tanh(jnp.pad(x[:-1], (1, 0)))
        return (0.5 * y - 2 * jnp.sqrt(1 + y**2) - y**2 / 4 - log_total).sum()

    def sample(rng, n):
        x = kick(rng, (n, dim))
        for i in range(1, dim):
            x[:, i] += 0.6 * np.tanh(x[:, i - 1])
        return x

    return Problem(dim, logpdf, sample, 1.0, stirred_along(logpdf))


LATTICES = {
    **{f"chain-{dim}": lambda dim=dim: chain(dim) for dim in (2, 5, 10, 20, 50, 100)},
    "soft-chain-40": lambda: soft_chain(40),
}
