"""Standardised coordinates, in which solvers work whatever the model's units."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import numpy as np

from probflux.numerics.arrays import TINY, Array, ArrayT, Points


class Frame(eqx.Module):
    """x = centre + scale * (axes @ z). Row i of `axes` is the user's i-th variable, seen from z."""

    centre: Array
    scale: Array
    axes: Array
    whitening: Array  # the inverse of `axes`

    @classmethod
    def whiten(cls, points: Points, circles: Sequence[tuple[int, int]] = ()) -> Self:
        """The frame in which the bulk of `points` has zero mean and unit covariance.

        The two columns of each of `circles` get one scale, and are mixed with no others.
        """
        points = bulk(points)
        centre, scale = points.mean(0), points.std(0)
        mixed = np.ones(len(scale), bool)
        for pair in map(list, circles):
            scale[pair], mixed[pair] = np.linalg.norm(scale[pair]), False
        scaled = (points - centre) / scale * mixed
        values, vectors = np.linalg.eigh(scaled.T @ scaled / len(points) + np.diag(~mixed))
        roots = np.sqrt(np.maximum(values, 1e-24))
        return cls(centre, scale, vectors * roots @ vectors.T, vectors / roots @ vectors.T)

    @classmethod
    def aligned(cls, centre: Array, scale: Array) -> Self:
        """A frame that keeps the user's axes."""
        return cls(centre, scale, np.eye(len(centre)), np.eye(len(centre)))

    def to_frame(self, x: ArrayT) -> ArrayT:
        return (x - self.centre) / self.scale @ self.whitening.T

    def from_frame(self, z: ArrayT) -> ArrayT:
        return self.centre + self.scale * (z @ self.axes.T)

    @property
    def jacobian(self) -> Array:
        """∂z/∂x."""
        return self.whitening / self.scale


def bulk(points: Points) -> Points:
    """Drop the outermost 2% of points, whose moments heavy tails would make meaningless."""
    distance = np.abs(points - np.median(points, 0))
    reach = (distance / np.maximum(np.quantile(distance, 0.9, 0), TINY)).max(1)
    return points[reach <= np.quantile(reach, 0.98)]
