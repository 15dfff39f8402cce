"""Marginal densities, which integrate some variables out of a `Distribution`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from probflux.distributions.distribution import Distribution
from probflux.numerics.arrays import Array, Points


@dataclass(frozen=True)
class MarginalSettings:
    """How finely the other variables are integrated out. Each node costs one value of the density."""

    first_nodes: int = 512  # where refinement starts: a power of two, as Sobol points need
    most_nodes: int = 2**14  # bounds the cost of each point
    field_factor: int = 4  # more nodes for a field's mean, which varies more over them than the density does
    batch: int = 2**17  # points times nodes that are evaluated at once, which bounds memory
    test_points: int = 64  # at which the error of integration is measured
    error_ratio: int = 4  # that error is brought this many times under the density's, so that it adds little


MARGINAL = MarginalSettings()


@dataclass(frozen=True)
class Marginal:
    """The density of the variables `axes`, by importance sampling of the rest.

    Every point uses the same quasi-random nodes, so the result is repeatable and nearly smooth.
    """

    joint: Distribution
    axes: Sequence[int]
    nodes: int = MARGINAL.first_nodes
    seed: int = 0

    def refined(self, x: Points, precision: float) -> tuple[Self, float]:
        """Return a copy with enough nodes for an L1 error of `precision`, if it can be had, and its error.

        The error comes from the difference between two independent sets of nodes, at the samples `x`.
        """
        while True:
            error = float(np.abs(self.logpdf(x) - replace(self, seed=1).logpdf(x)).mean() / np.sqrt(2))
            if error <= precision or self.nodes >= MARGINAL.most_nodes:
                return self, error
            growth = 4 if error > 2 * precision else 2  # four times the nodes halve the error
            self = replace(self, nodes=min(MARGINAL.most_nodes, self.nodes * growth))

    def logpdf(self, x: Points) -> Array:
        return self._integrate(x, lambda logs, _: logs[:, 0] if logs.shape[1] == 1 else logsumexp(logs, 1))

    def conditional_mean(self, field: Callable[[Points], Array], x: Points) -> Array:
        """Return the mean of a vector field's components on `axes`, given that those variables equal `x`.

        It is 0 outside the domain.
        """

        def mean(logs: Array, points: Array) -> Array:
            shares = softmax(np.maximum(logs, -1e300), 1) * (logs != -np.inf)
            vectors = np.zeros_like(points)
            vectors[shares != 0] = field(points[shares != 0])
            return (shares[..., None] * vectors[..., self.axes]).sum(1)

        return replace(self, nodes=MARGINAL.field_factor * self.nodes)._integrate(x, mean)

    def _integrate(self, x: Points, reduce: Callable[[Array, Array], Array]) -> Array:
        """Return `reduce` of the nodes' log-weights (n, nodes) and whole points (n, nodes, d) at each `x`."""
        others = len(self.joint.domain.ends) - len(self.axes)
        rng = np.random.default_rng(self.seed)
        uniforms = self.joint.quasi_random(others + 1, self.nodes, rng) if others else np.zeros((1, 1))
        results = []
        for part in np.array_split(x, len(x) * len(uniforms) // MARGINAL.batch + 1):
            part = self.joint.domain.part(self.axes).wrap(np.clip(part, -1e150, 1e150))  # squares stay finite
            if others:
                points, logs = self.joint.complete(self.axes, part, uniforms)
                results.append(reduce(logs - np.log(self.nodes), points))
            else:
                part = part[:, np.argsort(self.axes)]
                results.append(reduce(self.joint.logpdf(part)[:, None], part[:, None]))
        return np.concatenate(results)
