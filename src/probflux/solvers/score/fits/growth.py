"""Growing the default network where the residual says that it is too coarse."""

from collections.abc import Callable

import numpy as np

from probflux.numerics.arrays import TINY, Array, dot
from probflux.numerics.selection import select_columns
from probflux.solvers.meshfree.layers import Layer
from probflux.solvers.score.fits.losses import Loss
from probflux.solvers.score.networks.adaptive import ridges
from probflux.solvers.score.networks.base import Growing

SITES = 256
CANDIDATES = 3 * SITES


def useful_ridges(
    network: Growing,
    loss: Loss,
    residual_at: Callable[[Array], Array],
    axes: Array,
    count: int,
    rng: np.random.Generator,
) -> Layer:
    """Offer ridges through the worst points, and return the `count` that would lower the loss most."""
    residuals, dim = loss.residuals(network), len(axes)
    blame = np.minimum(np.abs(residuals), np.quantile(np.abs(residuals), 0.995)) ** 2 + TINY
    centres = rng.choice(loss.z, CANDIDATES, p=blame / blame.sum())

    # A feature that the network lacks makes the residual change fastest across it.
    around = centres[:SITES, None, :] + 1e-4 * np.eye(dim + 1, dim)
    nearby = residual_at(around.reshape(-1, dim)).reshape(SITES, dim + 1)
    across = nearby[:, :-1] - nearby[:, -1:] + TINY
    known = np.concatenate([axes, network.ridge_layer[0]])
    directions = np.concatenate([across, rng.choice(axes, SITES), rng.choice(known, SITES)])
    directions = directions / np.abs(directions).max(1, keepdims=True)
    weights = directions * (0.5 * 40 ** rng.random(CANDIDATES) / np.linalg.norm(directions, axis=1))[:, None]
    biases = rng.normal(0, 0.3, CANDIDATES) - dot(weights, centres)

    offered = loss.jacobian(network, network.as_added(ridges(weights, biases)))
    chosen = select_columns(loss.jacobian(network).rows(), offered.rows(), residuals, count)
    return weights[chosen], biases[chosen]
