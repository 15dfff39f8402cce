"""The densities that the paths method returns, steady and over time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import PchipInterpolator

from probflux.distributions.averages import BLOCK, BLOCKS, DensityErrors, WeightedSample
from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled_for_rows
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.density import ChartDensity, LogDensityFit
from probflux.solvers.meshfree.proposal import PROPOSAL, Proposal
from probflux.solvers.paths.coordinates import MovingFrame, standardised
from probflux.solvers.paths.network import AutoregressiveNetwork, Conditionals, Standardised

TAIL_WIDENING = 1.3  # of the points from which a proposal learns to cover the tails


class AutoregressiveFit(LogDensityFit):
    """The log-density that an autoregressive network gives at one `clock`. Its frame is triangular."""

    network: AutoregressiveNetwork
    clock: Array

    def log_density(self, y: AnyArray) -> AnyArray:
        return self.network.logpdf(self.standardised(y[:, None]))[0]

    def logpdf(self, y: Points) -> Array:
        return np.where(
            self.chart.box.contains(y), in_chunks(partial(_logpdf, self), self.within_reach(y)), -np.inf
        )

    def draw(self, uniforms: Array) -> Points:
        """Return an exact sample of y for each row of uniform numbers."""
        return self.chart.box.fold(in_chunks(partial(_draw, self), uniforms))

    def standardised(self, y: AnyArray) -> Standardised:
        frame = self.frame
        return standardised(self.chart, self.clock, frame.centre, frame.scale, frame.whitening, y)


class PathsDensity(ChartDensity):
    """An autoregressive fit as a density. It is sampled exactly, and only marginals need the proposal.

    A fit that missed `tol` also keeps simulated `points`, whose means are better than its own can be shown to
    be. They are in BLOCKS independent runs, and `bias` is the χ distance that the simulator's step leaves in
    them.
    """

    fit: AutoregressiveFit
    points: Points | None = None
    bias: Array | None = None

    @classmethod
    def of(cls, chart: Chart, frame: MovingFrame, network: AutoregressiveNetwork, t: float) -> Self:
        dim, rng = len(chart.warps), np.random.default_rng(0)
        own, clock = frame.at(t, dim)
        fit = AutoregressiveFit(chart, own, network, clock)
        y = fit.draw(rng.uniform(TINY, 1, (PROPOSAL.fitted_points, dim)))
        return cls(fit, Proposal.fit(y, y.mean(0) + TAIL_WIDENING * (y - y.mean(0)), rng))

    @property
    def simulated_errors(self) -> DensityErrors | None:
        if self.points is None or self.bias is None:
            return None
        return DensityErrors(float(self.bias), 0.0, 3 / len(self.points))  # the rule of three

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        if len(axes):
            return super().complete(axes, given, uniforms)
        x = self.domain.fold(self.fit.chart.unwarp(self.fit.draw(uniforms[:, :-1])))
        return x[None], np.zeros((1, len(x)))

    def weighted_samples(self, rng: np.random.Generator) -> Iterator[WeightedSample]:
        if self.points is None:
            yield from super().weighted_samples(rng)
        else:
            x = np.repeat(self.points, BLOCKS * BLOCK // len(self.points), 0)
            yield WeightedSample(x, np.ones(len(x)), np.zeros(len(x), bool), None, False)


class PathsEvolution(TransientSolution):
    """An autoregressive network with time as an input. `masses` are the shares left at the `times`."""

    chart: Chart
    frame: MovingFrame
    network: AutoregressiveNetwork
    times: Array
    masses: Array

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        mass = float(np.exp(PchipInterpolator(self.times, np.log(self.masses))(t)))
        return TimeSlice(PathsDensity.of(self.chart, self.frame, self.network, t), mass, {})


@compiled_for_rows
def _logpdf(fit: AutoregressiveFit, y: AnyArray) -> AnyArray:
    return fit.network.logpdf(fit.standardised(y.T))


@compiled_for_rows
def _draw(fit: AutoregressiveFit, uniforms: AnyArray) -> AnyArray:
    """Draw each variable in turn. A network sees only those before its own, so the rest may be anything."""
    frame = fit.frame

    def next_variable(y: jax.Array, group: Conditionals) -> tuple[jax.Array, None]:
        axis, points = group.axes, fit.standardised(y)
        change = fit.network.mixture(group, points).draw(uniforms[:, axis]) - points.targets[axis]
        return y.at[axis].add(change * frame.scale[axis] / frame.whitening[axis, axis]), None

    y = jnp.broadcast_to(frame.centre[:, None], uniforms.T.shape)
    for group in fit.network.groups:
        y = jax.lax.scan(next_variable, y, group)[0]
    return y.T
