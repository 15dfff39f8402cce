"""A mesh-free density: a fitted function of a chart's y, and a proposal with which to integrate it."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import numpy as np

from probflux.distributions.distribution import Distribution, within_reach
from probflux.model.domain import Domain
from probflux.numerics.arrays import AnyArray, Array, Mask, Points
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import ASINH, LOG, Chart
from probflux.solvers.meshfree.proposal import Proposal

REACH = 1e4  # in spans of the proposal's knots. A given value is clipped to this, so that weights stay finite


class LogDensityFit(eqx.Module):
    """A fitted, normalised log-density of a chart's y. `frame` standardises the features of y."""

    chart: Chart
    frame: Frame

    @abstractmethod
    def log_density(self, y: AnyArray) -> AnyArray:
        """Return the log-density at one point, in code that JAX can trace."""

    @abstractmethod
    def logpdf(self, y: Points) -> Array:
        """Return the log-density at many points: −inf outside the domain, or outside an angle's period."""

    def score(self, y: Points) -> Array:
        return in_chunks(partial(_scores, self), self.within_reach(y))

    def beyond(self, y: Points) -> Mask:
        """Return which points lie outside the region that was fitted, where the density is a guess."""
        return np.zeros(len(y), bool)

    def within_reach(self, y: Points) -> Points:
        """Return the points, with any that are far enough away to overflow drawn in."""
        return within_reach(y, self.frame.centre[: y.shape[1]], self.frame.scale[: y.shape[1]])


class ChartDensity(Distribution):
    """The density of x that follows from a fit in y. Its integrals are by importance sampling in y."""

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

    def logpdf(self, x: Points) -> Array:
        chart = self.fit.chart
        logs = self.fit.logpdf(chart.warp(x)) + chart.log_slopes(x).sum(1)
        return np.where(self.domain.contains(x), logs, -np.inf)

    def score(self, x: Points) -> Array:
        chart = self.fit.chart
        return self.fit.score(chart.warp(x)) * np.exp(chart.log_slopes(x)) + chart.log_slope_gradients(x)

    def beyond(self, x: Points) -> Mask:
        return self.fit.beyond(self.fit.chart.warp(x))

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        # The other variables come from the proposal's conditional law, which is its joint over its marginal.
        order = self.axes_first(axes)
        known, log_marginal = given, np.zeros(1)
        if len(axes):
            marginal, chart = self.proposal.marginal(axes), self.fit.chart.part(axes)
            reach = REACH * np.ptp(marginal.knots, axis=1)
            known = np.clip(chart.warp(given), marginal.knots[:, 0] - reach, marginal.knots[:, -1] + reach)
            log_marginal = marginal.logpdf(known) + chart.log_slopes(given).sum(1)
            log_marginal[~chart.domain.contains(given)] = -np.inf
        y, log_joint = self.proposal.marginal(order).complete(known, uniforms)
        y[..., : len(axes)] = known[:, None]  # exactly, for a value on a wall
        y = y[..., np.argsort(order)]
        logs = self.fit.logpdf(y.reshape(-1, len(order))).reshape(log_joint.shape)
        return self.domain.fold(self.fit.chart.unwarp(y)), logs - log_joint + log_marginal[:, None]


@compiled
def _scores(fit: LogDensityFit, y: AnyArray) -> AnyArray:
    return jax.vmap(jax.grad(fit.log_density))(y)
