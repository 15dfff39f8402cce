"""The normalising constant of a fit, over the whole space or, as in the score-loss paper, over a box."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from scipy.special import logsumexp

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import CHUNK
from probflux.numerics.compilation import compiled
from probflux.numerics.sampling import sobol
from probflux.solvers.score.networks.paper import TensorProduct

MOST_POINTS = 2**23  # importance sampling stops here even if it is not precise enough, to bound its time
PIECES = 10  # into which the quadrature cuts each axis of the box
NODES = 16  # of the Gauss-Legendre rule on each piece. The cost is only linear in the number of axes


def by_importance(
    logpdf: Callable[[Array], Array],
    draws: Iterator[tuple[Array, Array]],
    precision: float,
    on_time: Callable[[], bool] = lambda: True,
) -> tuple[float, float]:
    """Return log ∫exp(logpdf) over the whole space by importance sampling, and its standard error.

    `draws` yields points with their log-density, in independent blocks of CHUNK. They are taken until the
    error is under `precision`, or the points or the time run out.
    """
    blocks: list[float] = []
    while True:
        x, log_proposal = next(draws)
        blocks.extend(logsumexp((logpdf(x) - log_proposal).reshape(-1, CHUNK), 1) - np.log(CHUNK))
        total = logsumexp(blocks) - np.log(len(blocks))
        error = np.exp(blocks - total).std() / np.sqrt(len(blocks) - 1)
        if not error > precision or len(blocks) * CHUNK >= MOST_POINTS or not on_time():
            return float(total), float(error)


def by_uniform_points(
    logpdf: Callable[[Array], Array], lower: Array, upper: Array, count: int, rng: np.random.Generator
) -> float:
    """Return log ∫exp(logpdf) over a box, as a mean over evenly spread points (the paper's equation 9)."""
    shares = sobol(len(lower), 2 ** int(np.ceil(np.log2(count))), rng)[:count]
    logs = logpdf(lower + (upper - lower) * shares)
    return float(logsumexp(logs) - np.log(count) + np.log(upper - lower).sum())


def by_quadrature(network: TensorProduct, lower: Array, upper: Array) -> float:
    """Return log ∫exp(network) over a box, as products of Gauss-Legendre sums (the paper's Theorem 2)."""
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    fractions = ((np.arange(PIECES)[:, None] + (nodes + 1) / 2) / PIECES).ravel()
    factors = np.asarray(_log_factors(network, lower + fractions[:, None] * (upper - lower)))
    means = logsumexp(factors + np.log(np.tile(weights, PIECES) / (2 * PIECES))[:, None, None], 0)
    return float(logsumexp(means.sum(0)) + np.log(upper - lower).sum())


@compiled
def _log_factors(network: TensorProduct, z: AnyArray) -> AnyArray:
    return jax.vmap(network.log_factors)(z)
