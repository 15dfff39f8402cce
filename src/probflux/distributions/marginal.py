"""Integrating variables out of a density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from probflux.distributions.distribution import Distribution
from probflux.numerics.arrays import Array, Points
from probflux.numerics.sampling import sobol

MOST_NODES = 2**14


@dataclass(frozen=True)
class Marginal:
    """The density of the variables `axes`, by importance sampling of the rest.

    Every point uses the same quasi-random nodes, so the result is repeatable and nearly smooth.
    """

    shape: Distribution
    axes: Sequence[int]
    nodes: int = 512
    seed: int = 0

    def refined(self, x: Points, precision: float) -> tuple[Self, float]:
        """A copy with enough nodes for an L1 error of `precision`, and its error, judged at samples `x`."""
        while True:
            error = float(np.abs(self.logpdf(x) - replace(self, seed=1).logpdf(x)).mean() / np.sqrt(2))
            if error <= precision or self.nodes >= MOST_NODES:
                return self, error
            self = replace(self, nodes=min(MOST_NODES, self.nodes * (4 if error > 2 * precision else 2)))

    def logpdf(self, x: Points) -> Array:
        return self._integrate(x, lambda logs, _: logs[:, 0] if logs.shape[1] == 1 else logsumexp(logs, 1))

    def conditional_mean(self, field: Callable[[Points], Array], x: Points) -> Array:
        """The mean of a vector field's components on `axes`, given the values `x` there. 0 off the domain."""

        def mean(logs: Array, points: Array) -> Array:
            shares = softmax(np.maximum(logs, -1e300), 1) * (logs != -np.inf)
            vectors = np.zeros_like(points)
            vectors[shares != 0] = field(points[shares != 0])
            return (shares[..., None] * vectors[..., self.axes]).sum(1)

        # A field varies more over the nodes than the density does.
        return replace(self, nodes=4 * self.nodes)._integrate(x, mean)

    def _integrate(self, x: Points, reduce: Callable[[Array, Array], Array]) -> Array:
        others = len(self.shape.domain.ends) - len(self.axes)
        uniforms = (
            sobol(others + 1, self.nodes, np.random.default_rng(self.seed)) if others else np.zeros((1, 1))
        )
        results = []
        for part in np.array_split(x, len(x) * len(uniforms) // 2**17 + 1):
            part = self.shape.domain.part(self.axes).wrap(np.clip(part, -1e150, 1e150))
            if others:
                points, logs = self.shape.complete(self.axes, part, uniforms)
                results.append(reduce(logs - np.log(self.nodes), points))
            else:
                part = part[:, np.argsort(self.axes)]
                results.append(reduce(self.shape.logpdf(part)[:, None], part[:, None]))
        return np.concatenate(results)
