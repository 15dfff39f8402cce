"""Measures of how far paths have come towards some goals, along which a weighted ensemble splits them."""

from abc import abstractmethod
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.pytrees import Pytree

ARRIVAL = 0.85  # the share of Σ 1/distance² over the wells that one has, once a path lies in it


class Basins(NamedTuple):
    """The mean and covariance of the paths in each of k wells."""

    means: Points
    covariances: Array


class ReactionCoordinate(Pytree):
    """The progress towards each of k goals, which is 0 at home and 1 at the goal."""

    @property
    @abstractmethod
    def goals(self) -> int: ...

    @abstractmethod
    def __call__(self, generator: Generator, x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Return the progress of the paths (d, n), its gradient (k, d, n), and which goals they lie in."""


class TowardsWells(ReactionCoordinate):
    """The way from the well `home` to each of the others, along Fisher's discriminant of the two."""

    means: Points
    metrics: Array  # for each well: from home to it, and inside it
    home: Array

    @classmethod
    def of(cls, basins: Basins, home: int) -> Self:
        metrics = np.linalg.inv([basins.covariances + basins.covariances[home], basins.covariances])
        return cls(basins.means, metrics, np.asarray(home))

    @property
    def goals(self) -> int:
        return len(self.means)

    def __call__(self, generator: Generator, x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        domain, means, (between, within) = generator.domain, self.means, self.metrics

        def offsets(x: AnyArray, centres: AnyArray) -> AnyArray:
            """Return the offsets of the points from k centres, the short way round any angle."""
            plain = x - centres[..., None]
            period = jnp.where(domain.periodic, domain.bounds[:, 1] - domain.bounds[:, 0], 1)[:, None]
            turns = domain.periodic[:, None] * jnp.round(plain / period)
            return plain - period * turns if domain.bounded else plain

        def squares(metrics: AnyArray, offsets: AnyArray) -> AnyArray:
            return ((metrics @ offsets) * offsets).sum(1)

        gaps = squares(between, offsets(means[self.home][:, None], means)) + TINY
        ahead, behind = offsets(x, means), offsets(x, means[self.home] + 0 * means)
        directions = between @ (behind - ahead) / gaps[..., None]
        progress = jnp.nan_to_num((directions * (behind + ahead)).sum(1) + 1) / 2
        progress = jnp.where(np.arange(self.goals)[:, None] == self.home, -np.inf, progress)
        nearness = 1 / (squares(within, ahead) + 1)
        return progress, directions, (progress > 1) & (nearness > ARRIVAL * nearness.sum(0))


class TowardsExits(ReactionCoordinate):
    """The way to each of a generator's exits, as a share of the `clearances` at home. The exits end paths."""

    clearances: Array

    @property
    def goals(self) -> int:
        return len(self.clearances)

    def __call__(self, generator: Generator, x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        progress = jnp.nan_to_num(1 - generator.clearances(x.T) / self.clearances).T
        directions = jnp.moveaxis(-generator.normals(x.T) / self.clearances[:, None], 0, -1)
        return progress, jnp.nan_to_num(directions), jnp.zeros(progress.shape, bool)
