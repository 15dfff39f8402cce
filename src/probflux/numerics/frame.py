"""Standardised coordinates, in which solvers work whatever the model's units."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from probflux.numerics.arrays import TINY, Array, ArrayT, Points
from probflux.numerics.pytrees import Pytree

BULK_SHARE = 0.98  # of points. The rest are outliers, which would rule the moments of a heavy tail
SPREAD_QUANTILE = 0.9  # of the distances from the median: each variable's unit, which outliers can't inflate
LEAST_VARIANCE = 1e-24  # along any direction, so that points on a plane still give an invertible frame


class Frame(Pytree):
    """An affine change of variables, x = centre + scale * (axes @ z), to standardised coordinates z.

    Row i of `axes` is the direction of the i-th variable of x, as seen in z.
    """

    centre: Array
    scale: Array
    axes: Array
    whitening: Array  # the inverse of `axes`

    @classmethod
    def whiten(cls, points: Points, circles: Sequence[tuple[int, int]] = ()) -> Self:
        """Return the frame in which the `bulk` of `points` has zero mean and unit covariance.

        The whitening is symmetric, so the axes turn as little as they can. Each of `circles` is a pair of
        columns that hold an angle's cosine and sine. Those get one scale, and are mixed with no others.
        """
        points = bulk(points)
        centre, scale = points.mean(0), points.std(0)
        mixed = np.ones(len(scale), bool)
        for pair in map(list, circles):
            scale[pair], mixed[pair] = np.linalg.norm(scale[pair]), False
        scaled = (points - centre) / scale * mixed
        values, vectors = np.linalg.eigh(scaled.T @ scaled / len(points) + np.diag(~mixed))
        roots = np.sqrt(np.maximum(values, LEAST_VARIANCE))
        return cls(centre, scale, vectors * roots @ vectors.T, vectors / roots @ vectors.T)

    @classmethod
    def aligned(cls, centre: Array, scale: Array) -> Self:
        """Return a frame that only shifts and scales each variable."""
        return cls(centre, scale, np.eye(len(centre)), np.eye(len(centre)))

    def to_frame(self, x: ArrayT) -> ArrayT:
        return (x - self.centre) / self.scale @ self.whitening.T

    def from_frame(self, z: ArrayT) -> ArrayT:
        return self.centre + self.scale * (z @ self.axes.T)

    @property
    def jacobian(self) -> Array:
        """The matrix ∂z/∂x."""
        return self.whitening / self.scale


def bulk(points: Points) -> Points:
    """Return the points without the outermost, whose heavy tails would make moments meaningless."""
    distance = np.abs(points - np.median(points, 0))
    radius = (distance / np.maximum(np.quantile(distance, SPREAD_QUANTILE, 0), TINY)).max(1)
    return points[radius <= np.quantile(radius, BULK_SHARE)]
