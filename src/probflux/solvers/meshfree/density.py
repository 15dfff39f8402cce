"""A mesh-free density: a fitted function of a chart's y, and a proposal with which to integrate it."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import numpy as np

from probflux.distributions.distribution import Distribution, within_reach
from probflux.model.domain import Domain
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import ASINH, LOG, Chart
from probflux.solvers.meshfree.proposal import Proposal


class LogDensityFit(eqx.Module):
    """The log-density of y."""

    chart: Chart
    frame: Frame

    @abstractmethod
    def log_density(self, y: AnyArray) -> AnyArray:
        """Of one point, in JAX."""

    @abstractmethod
    def logpdf(self, y: Array) -> Array:
        """Of many points: −inf outside the domain, or outside a periodic variable's own period."""

    def score(self, y: Array) -> Array:
        return in_chunks(partial(_scores, self), self.within_reach(y))

    def beyond(self, y: Array) -> Array:
        return np.zeros(len(y), bool)

    def within_reach(self, y: Array) -> Array:
        return within_reach(y, self.frame.centre[: y.shape[1]], self.frame.scale[: y.shape[1]])


class ChartDensity(Distribution):
    fit: LogDensityFit
    proposal: Proposal

    @property
    def domain(self) -> Domain:
        return self.fit.chart.domain

    @property
    def rough_tails(self) -> bool:
        return not {ASINH, *LOG}.isdisjoint(self.fit.chart.warps)

    def log_density(self, x: AnyArray) -> AnyArray:
        return self.fit.log_density(self.fit.chart.warp(x)) + self.fit.chart.log_slopes(x).sum()

    def logpdf(self, x: Array) -> Array:
        chart = self.fit.chart
        logs = self.fit.logpdf(chart.warp(x)) + chart.log_slopes(x).sum(1)
        return np.where(self.domain.contains(x), logs, -np.inf)

    def score(self, x: Array) -> Array:
        chart = self.fit.chart
        return self.fit.score(chart.warp(x)) * np.exp(chart.log_slopes(x)) + chart.log_slope_gradients(x)

    def beyond(self, x: Array) -> Array:
        return self.fit.beyond(self.fit.chart.warp(x))

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        order, known, log_own = self.axes_first(axes), given, np.zeros(1)
        if len(axes):
            own, chart = self.proposal.marginal(axes), self.fit.chart.part(axes)
            reach = 1e4 * np.ptp(own.knots, axis=1)
            known = np.clip(chart.warp(given), own.knots[:, 0] - reach, own.knots[:, -1] + reach)
            log_own = own.logpdf(known) + chart.log_slopes(given).sum(1)
            log_own[~chart.domain.contains(given)] = -np.inf
        y, log_joint = self.proposal.marginal(order).complete(known, uniforms)
        y[..., : len(axes)] = known[:, None]  # exactly, for a value on a wall
        y = y[..., np.argsort(order)]
        logs = self.fit.logpdf(y.reshape(-1, len(order))).reshape(log_joint.shape)
        return self.domain.fold(self.fit.chart.unwarp(y)), logs - log_joint + log_own[:, None]


@compiled
def _scores(fit: LogDensityFit, y: AnyArray) -> AnyArray:
    return jax.vmap(jax.grad(fit.log_density))(y)
