"""Integrating variables out of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from probflux.arrays import Array
from probflux.estimation.fit import Fit
from probflux.estimation.proposal import Proposal, sobol

MOST_NODES = 2**14


@dataclass(frozen=True)
class Marginal:
    """The density of the variables `axes`. The rest are drawn from the proposal, given those.

    Every point uses the same quasi-random nodes, so the result is repeatable and nearly smooth.
    """

    fit: Fit
    proposal: Proposal
    axes: Sequence[int]
    nodes: int = 512
    seed: int = 0

    def refined(self, x: Array, precision: float) -> tuple[Self, float]:
        """A copy with enough nodes for an L1 error of `precision`, and its error, judged at samples `x`."""
        while True:
            error = float(np.abs(self.logpdf(x) - replace(self, seed=1).logpdf(x)).mean() / np.sqrt(2))
            if error <= precision or self.nodes >= MOST_NODES:
                return self, error
            self = replace(self, nodes=min(MOST_NODES, self.nodes * (4 if error > 2 * precision else 2)))

    def logpdf(self, x: Array) -> Array:
        return self._integrate(x, lambda logs, _: logsumexp(logs, 1))

    def conditional_mean(self, field: Callable[[Array], Array], x: Array) -> Array:
        """The mean of a vector field's components on `axes`, given the values `x` there."""

        def mean(logs: Array, points: Array) -> Array:
            vectors = field(points.reshape(-1, points.shape[-1])).reshape(points.shape)[..., self.axes]
            return (softmax(logs, 1)[..., None] * vectors).sum(1)

        # A field varies more over the nodes than the density does.
        return replace(self, nodes=4 * self.nodes)._integrate(x, mean)

    def _integrate(self, x: Array, reduce: Callable[[Array, Array], Array]) -> Array:
        dim = len(self.proposal.knots)
        order = [*self.axes, *(i for i in range(dim) if i not in self.axes)]
        back, axes = np.argsort(order), list(self.axes)
        if len(axes) == dim:
            parts = (part[:, back] for part in np.array_split(x, len(x) // 2**16 + 1))
            return np.concatenate([reduce(self.fit.logpdf(part)[:, None], part[:, None]) for part in parts])

        joint, own = self.proposal.marginal(order), self.proposal.marginal(axes)
        uniforms = sobol(dim - len(axes) + 1, self.nodes, np.random.default_rng(self.seed))
        centre, reach = self.fit.frame.centre[axes], 1e4 * np.ptp(own.knots, axis=1)
        results = []
        for part in np.array_split(
            np.clip(x, centre - reach, centre + reach), len(x) * self.nodes // 2**17 + 1
        ):
            points, log_joint = joint.complete(part, uniforms)
            points = points[..., back]
            logs = self.fit.logpdf(points.reshape(-1, dim)).reshape(log_joint.shape)
            results.append(reduce(logs - log_joint + own.logpdf(part)[:, None] - np.log(self.nodes), points))
        return np.concatenate(results)
