"""The choice of new ridges for the default network, where its residual shows that it is too coarse."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import TINY, Array, dot
from probflux.numerics.selection import select_columns
from probflux.solvers.meshfree.layers import Layer
from probflux.solvers.score.fits.losses import Loss
from probflux.solvers.score.networks.adaptive import ridges
from probflux.solvers.score.networks.base import Growing


@dataclass(frozen=True)
class RidgeSettings:
    """How candidate ridges are drawn."""

    each_kind: int = 256  # candidates with each of the three kinds of direction. Each is a Jacobian's column
    clipped_quantile: float = 0.995  # larger residuals are clipped, so that outliers don't draw all ridges
    difference_step: float = 1e-4  # in z, for the residual's gradient
    least_sharpness: float = 0.5  # |w| is log-uniform from this ...
    sharpness_range: float = 40  # ... to this many times as much, since the width of a feature is unknown
    offset: float = 0.3  # in ridge widths: the scatter about a point, so that ridges through one point differ


RIDGES = RidgeSettings()


def useful_ridges(
    network: Growing,
    loss: Loss,
    residual_at: Callable[[Array], Array],
    axes: Array,
    count: int,
    rng: np.random.Generator,
) -> Layer:
    """Return the `count` ridges that would lower the loss most, of many drawn through its worst points.

    A candidate's direction is the residual's gradient, one of the `axes`, or that of a ridge already there.
    """
    residuals = loss.residuals(network)
    dim, each, total = len(axes), RIDGES.each_kind, 3 * RIDGES.each_kind
    sizes = np.abs(residuals)
    squares = np.minimum(sizes, np.quantile(sizes, RIDGES.clipped_quantile)) ** 2 + TINY
    centres = rng.choice(loss.z, total, p=squares / squares.sum())

    # A feature that the network lacks makes the residual change fastest across it.
    around = centres[:each, None, :] + RIDGES.difference_step * np.eye(dim + 1, dim)
    nearby = residual_at(around.reshape(-1, dim)).reshape(each, dim + 1)
    across = nearby[:, :-1] - nearby[:, -1:] + TINY
    known = np.concatenate([axes, network.ridge_layer[0]])
    directions = np.concatenate([across, rng.choice(axes, each), rng.choice(known, each)])
    directions = directions / np.abs(directions).max(1, keepdims=True)
    sharpness = RIDGES.least_sharpness * RIDGES.sharpness_range ** rng.random(total)
    weights = directions * (sharpness / np.linalg.norm(directions, axis=1))[:, None]
    biases = rng.normal(0, RIDGES.offset, total) - dot(weights, centres)

    offered = loss.jacobian(network, network.as_added(ridges(weights, biases)))
    chosen = select_columns(loss.jacobian(network).rows(), offered.rows(), residuals, count)
    return weights[chosen], biases[chosen]
