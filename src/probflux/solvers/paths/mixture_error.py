"""The error of a mixture of Gaussians, by a χ² test on fresh simulated points."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
from scipy.special import ndtr

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.mixture import GaussianMixture, monomials, relative_densities
from probflux.simulation.stationary_paths import PATHS

FIRST = 32  # components of the first mixture. Each later one has a multiple of this
CELLS = 256  # at most, into which each component is cut for the error
SLICES = 48


def mixture_error(
    mixture: GaussianMixture, supply: Iterator[Array], aim: float, rng: np.random.Generator, budget: Budget
) -> float:
    """The root of χ², over cells that are equally likely within each component.

    Each is cut into boxes, and again into thin slices across its thinnest axis. The worse of the two counts.
    Two independent halves of the paths are tallied, so that the product of their deviations is free of noise.
    """
    (size, dim), coefficients = mixture.means.shape, mixture.coefficients().astype(np.float32)
    (variances, axes), bins = np.linalg.eigh(mixture.covariances), min(16, int(CELLS ** (1 / dim)))
    cuts = np.full(dim, bins), np.r_[SLICES, np.ones(dim - 1, int)]
    tallies = [np.zeros((2, size, cut.prod())) for cut in cuts]
    while True:
        z = np.concatenate(list(islice(supply, max(16, size // 16))))
        owners = in_chunks(
            partial(_owners, coefficients), z.astype(np.float32), rng.random(len(z), np.float32), size=512
        )
        local = ndtr(
            np.einsum("ni,nij->nj", z - mixture.means[owners], (axes / np.sqrt(variances[:, None]))[owners])
        )
        found = []
        for cut, tally in zip(cuts, tallies, strict=True):
            cells = np.ravel_multi_index(np.minimum(cut * local, cut - 1).astype(int).T, cut)
            np.add.at(tally, (np.arange(len(z)) // (PATHS // 2) % 2, owners, cells), 1)
            expected = mixture.weights[:, None] / cut.prod()
            one, other = tally / (tally.sum() / 2) - expected
            found.append(
                ((one * other / expected).sum(), np.linalg.norm((one - other) ** 2 / expected) / np.sqrt(12))
            )
        square, noise = np.max(found, 0)
        if noise < max(square, aim**2 - square) / 4 or tally.sum() > 2**25 or not budget.on_time():
            return float(np.fmin(np.sqrt(max(square, 0) + noise), 2.0))


@compiled
def _owners(coefficients: AnyArray, z: AnyArray, uniforms: AnyArray) -> AnyArray:
    """A component for each point, drawn by its share there: first a group of FIRST, then one of those."""
    shares = relative_densities(coefficients, monomials(z)).reshape(len(z), -1, FIRST)
    edges = shares.sum(2).cumsum(1)
    group = (edges[:, :-1] < (level := uniforms[:, None] * edges[:, -1:])).sum(1)
    own, above = shares[np.arange(len(z)), group], edges[np.arange(len(z)), group, None]
    return FIRST * group + ((above - own.sum(1, keepdims=True) + own.cumsum(1))[:, :-1] < level).sum(1)
