"""Networks over a window of time, which equal a given start exactly at its beginning.

Here y = (z, s) is a point together with the window's time s, which runs from −EDGE to EDGE.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.layers import Layer, legendre
from probflux.solvers.meshfree.window import EDGE
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork, linear_terms, polynomials
from probflux.solvers.score.networks.base import Growing, Network, SumNetwork

DEGREE = 3  # in time, of a separable network's parameters. Part of the saved format
# The factor at an absorbing wall falls no lower than this when a start is divided by it, so that a start
# that does not vanish there stays finite. It is in the formula of `initial_network`, in the saved format.
FADING_FLOOR = 0.02


class InitialNetwork(Network):
    """The log-density of an initial law as a function of z, from which the first window starts."""

    law: InitialLaw
    chart: Chart
    frame: Frame

    def __call__(self, z: AnyArray) -> AnyArray:
        chart = self.chart
        x = chart.unwarp(chart.project(self.frame.from_frame(z)))
        known = chart.log_slopes(x).sum() + chart.log_wall_factor(x, FADING_FLOOR)
        return self.law.log_density(x) - known + chart.log_volume(self.frame)


class FixedTimeNetwork(Network):
    """A network of (z, s) at one time s, as a network of z."""

    network: Network
    s: Array

    def __call__(self, z: AnyArray) -> AnyArray:
        return self.network(jnp.append(z, self.s))

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        score, laplacian = self.network.derivatives(jnp.append(z, self.s), jnp.pad(diffusion, (0, 1)))
        return score[:-1], laplacian


class Separable(Network):
    """A linear network of z whose parameters are Legendre series in s, plus a series `levels` in s alone.

    It supplies what would cost a perceptron many units, such as a quadratic that changes in time.
    """

    terms: Network  # each trainable leaf has a first axis of Legendre coefficients, from degree 1 up
    levels: Array

    def __call__(self, y: AnyArray) -> AnyArray:
        return legendre(y[-1] / EDGE, len(self.levels)) @ self.levels + self._at(y[-1])(y[:-1])

    def derivatives(self, y: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        z, s = y[:-1], y[-1]
        score, laplacian = self._at(s).derivatives(z, diffusion[:-1, :-1])
        rate = jax.jvp(lambda s: self(jnp.append(z, s)), (s,), (jnp.ones(()),))[1]
        return jnp.append(score, rate), laplacian

    def _at(self, s: AnyArray) -> Network:
        """Return the network of z, with its parameters at the time `s`."""
        factors = legendre(s / EDGE, DEGREE + 1)[1:]
        return jax.tree.map(
            lambda leaf, free: factors @ leaf if free else leaf, self.terms, self.terms.trainable()
        )

    def trainable(self) -> "Separable":
        return Separable(self.terms.trainable(), True)  # type: ignore[arg-type]


class WindowNetwork(Growing):
    """The log-density u = (1 − τ) start(z) + τ change(z, s), where τ goes from 0 to 1 over the window.

    The start has no part in u at the end, so windows follow each other without the network getting deeper. A
    start of None counts as zero.
    """

    start: Network | None
    change: SumNetwork  # its first term is the one that grows

    @classmethod
    def fresh(
        cls, start: Network, y: Points, axes: Array, rng: np.random.Generator, quartic: bool = True
    ) -> Self:
        """Return an unfitted network that goes from `start` to a standard normal, and covers the points `y`.

        With `quartic`, it has cubic and quartic terms if the points' tails are light.
        """
        body = AdaptiveNetwork.standard_normal(y, axes, rng)
        z, space = y[:, :-1], axes[:-1, :-1]
        linear = SumNetwork((*linear_terms(z, space), *(polynomials(z, space) if quartic else ())))
        stacked = jax.tree.map(
            lambda leaf, free: np.zeros((DEGREE, len(leaf))) if free else leaf, linear, linear.trainable()
        )
        return cls(start, SumNetwork((body, Separable(stacked, np.zeros(2 * DEGREE)))))

    def __call__(self, y: AnyArray) -> AnyArray:
        share = (y[-1] / EDGE + 1) / 2
        return share * self.change(y) + (0 if self.start is None else (1 - share) * self.start(y[:-1]))

    def derivatives(self, y: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        share = (y[-1] / EDGE + 1) / 2
        rise = self.change(y)  # ∂u/∂τ
        score, laplacian = (share * part for part in self.change.derivatives(y, diffusion))
        if self.start is not None:
            start_score, start_laplacian = self.start.derivatives(y[:-1], diffusion[:-1, :-1])
            score = score + (1 - share) * jnp.append(start_score, 0)
            laplacian = laplacian + (1 - share) * start_laplacian
            rise = rise - self.start(y[:-1])
        return score.at[-1].add(rise / (2 * EDGE)), laplacian

    def trainable(self) -> "WindowNetwork":
        return WindowNetwork(jax.tree.map(lambda _: False, self.start), self.change.trainable())

    @property
    def end(self) -> Network:
        """The network of z at the window's end, from which the next window starts."""
        return FixedTimeNetwork(self.change, np.asarray(EDGE))

    @property
    def ridge_layer(self) -> Layer:
        return self._body.ridge_layer

    def as_added(self, term: Network) -> Network:
        return WindowNetwork(None, SumNetwork((term,)))

    def grown(self, new_ridges: Layer, new_units: int, rng: np.random.Generator) -> Self:
        body = self._body.grown(new_ridges, new_units, rng)
        return replace(self, change=SumNetwork((body, *self.change.terms[1:])))

    @property
    def _body(self) -> Growing:
        body = self.change.terms[0]
        assert isinstance(body, Growing)
        return body
