"""The error of a mixture of Gaussians, by a χ² test on fresh simulated points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from scipy.special import ndtr

from probflux.numerics.arrays import AnyArray, Points
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.error_budget import WORST
from probflux.numerics.mixture import GaussianMixture, monomials, relative_densities
from probflux.simulation.stationary_paths import PATHS

GROUP = 32  # components are chosen from in groups of this many, so a mixture must have a multiple of it


@dataclass(frozen=True)
class HistogramSettings:
    """The cells of the test, and its points. It does not see structure that is finer than the cells."""

    most_boxes: int = 256  # into which each component is cut. More see finer errors, and need more points
    most_bins: int = 16  # along one axis of those boxes
    slices: int = 48  # across each component's thinnest axis, to see the sheets within it
    fewest_snapshots: int = 16  # of all the paths, between two evaluations of χ²
    components_per_snapshot: int = 16  # a larger mixture has more cells to fill, so it takes more snapshots
    noise_margin: float = 4  # stop once χ², or its distance under the aim, is this many times its noise
    most_points: int = 2**25  # bounds the time, if the noise falls too slowly
    chunk: int = 512  # points at once. Each takes a number for every component


HISTOGRAM = HistogramSettings()


def mixture_error(
    mixture: GaussianMixture, supply: Iterator[Points], aim: float, rng: np.random.Generator, budget: Budget
) -> float:
    """Return the root of the χ² distance from the mixture to the points in `supply`, raised by its noise.

    Each component is cut into equally likely boxes, and again into thin slices across its thinnest axis. The
    worse of the two counts. Points are added until the distance is known well enough to compare with `aim`.
    """
    size, dim = mixture.means.shape
    draw_owners = partial(_owners, mixture.coefficients().astype(np.float32))
    variances, axes = np.linalg.eigh(mixture.covariances)
    whitening = axes / np.sqrt(variances[:, None])
    bins = min(HISTOGRAM.most_bins, int(HISTOGRAM.most_boxes ** (1 / dim)))
    cuts = np.full(dim, bins), np.r_[HISTOGRAM.slices, np.ones(dim - 1, int)]
    tallies = [np.zeros((2, size, cut.prod())) for cut in cuts]
    snapshots = max(HISTOGRAM.fewest_snapshots, size // HISTOGRAM.components_per_snapshot)
    while True:
        z = np.concatenate(list(islice(supply, snapshots)))
        uniforms = rng.random(len(z), np.float32)
        owners = in_chunks(draw_owners, z.astype(np.float32), uniforms, size=HISTOGRAM.chunk)
        quantiles = ndtr(np.einsum("ni,nij->nj", z - mixture.means[owners], whitening[owners]))
        # The two halves of the paths are independent, so noise does not bias the product of their deviations.
        halves = np.arange(len(z)) // (PATHS // 2) % 2
        found = []
        for cut, tally in zip(cuts, tallies, strict=True):
            cells = np.ravel_multi_index(np.minimum(cut * quantiles, cut - 1).astype(int).T, cut)
            np.add.at(tally, (halves, owners, cells), 1)
            expected = mixture.weights[:, None] / cut.prod()
            one, other = tally / (tally.sum() / 2) - expected
            noise = np.linalg.norm((one - other) ** 2 / expected) / np.sqrt(12)
            found.append(((one * other / expected).sum(), noise))
        square, noise = np.max(found, 0)
        clear = noise < max(square, aim**2 - square) / HISTOGRAM.noise_margin
        if clear or tally.sum() > HISTOGRAM.most_points or not budget.on_time():
            return float(np.fmin(np.sqrt(max(square, 0) + noise), WORST))


@compiled
def _owners(coefficients: AnyArray, z: AnyArray, uniforms: AnyArray) -> AnyArray:
    """Draw a component for each point, by its share of the density there: first a group, then one in it."""
    shares = relative_densities(coefficients, monomials(z)).reshape(len(z), -1, GROUP)
    edges = shares.sum(2).cumsum(1)
    level = uniforms[:, None] * edges[:, -1:]
    group = (edges[:, :-1] < level).sum(1)
    own, above = shares[np.arange(len(z)), group], edges[np.arange(len(z)), group, None]
    return GROUP * group + ((above - own.sum(1, keepdims=True) + own.cumsum(1))[:, :-1] < level).sum(1)
