"""The Fokker-Planck operator, written for u = log p in the coordinates that a network sees.

Its coefficients are evaluated once at each point and kept. The residual of any network then follows from
the network's score ∇u and its diffusion-weighted Laplacian D:∇²u.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray, Array, ArrayT, Mask, Points, apply, dot, take
from probflux.numerics.chunks import in_chunks, over_points
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.solvers.meshfree.chart import Chart

# The numbers that a batch of points may take in compiled code, so that the batch fits in a CPU's cache.
ADDITIVE_NUMBERS = 2**17
MULTIPLICATIVE_NUMBERS = 2**20
LARGEST_BATCH = 256  # points, however few the variables


class Coefficients(NamedTuple):
    """The operator's coefficients at n points. If D is the same at all, `diffusion` has one shared row."""

    transport: Array  # b = μ − ∇·D, (n, d)
    transport_divergence: Array  # ∇·b, (n,)
    diffusion_divergence: Array  # ∇·D, (n, d)
    diffusion: Array  # D = σσᵀ/2, (n, d, d)

    def take(self, rows: Array) -> "Coefficients":
        """Return the coefficients at some of the points."""
        return Coefficients(*(take(part, rows) for part in self))

    def finite(self) -> Mask:
        """Return at which points every coefficient is finite."""
        total = dot(self.transport, self.transport) + self.diffusion_divergence.sum(1)
        return np.isfinite(total + self.transport_divergence + self.diffusion.sum((1, 2)))

    def velocity(self, score: ArrayT) -> ArrayT:
        """Return v = μ − ∇·D − D∇u. The probability current is p v."""
        return -apply(self.diffusion, score) + self.transport

    def residual(self, score: ArrayT, laplacian: ArrayT) -> ArrayT:
        """Return the residual r = ∇u·v + ∇·v = ∇·(p v)/p, given ∇u and D:∇²u. It is 0 in a steady state."""
        advected = dot(score, self.velocity(score) - self.diffusion_divergence)
        return advected + self.transport_divergence - laplacian

    def advection(self, score: Array) -> Array:
        """Return the w for which a small change δ of u changes the residual by w·∇δ − D:∇²δ."""
        return self.transport - self.diffusion_divergence - 2 * apply(self.diffusion, score)

    def balancing_score(self) -> Array:
        """Return the score D⁻¹b, at which there is no current."""
        return apply(np.linalg.inv(self.diffusion), self.transport)

    def across(self, normals: Array) -> "Coefficients":
        """Return coefficients whose residual is n·v, so that zero flux at a wall is fitted like the rest."""
        pull = apply(self.diffusion, normals)
        return Coefficients(-pull, dot(normals, self.transport), 0 * normals, 0 * self.diffusion)


class ScoreOperator(eqx.Module):
    """A model's operator, for the log-density of a chart's y as a function of standardised features z."""

    generator: Generator
    chart: Chart

    @abstractmethod
    def at(self, z: Points, /) -> Coefficients:
        """Return the coefficients at these points."""

    @abstractmethod
    def features(self, z: AnyArray) -> AnyArray:
        """Return the chart's features at one point, in code that JAX can trace."""

    @abstractmethod
    def moved(self, z: AnyArray, features: AnyArray) -> AnyArray:
        """Return the one point that has these features at the time of `z`, in code that JAX can trace."""

    def locate(self, z: Points) -> Points:
        """Return the chart's y at each point."""
        return self.chart.project(in_chunks(partial(_features, self), z))

    def place(self, z: Points, y: Points) -> Points:
        """Return the points that lie at the chart's `y`, at the same times as the points `z`."""
        return in_chunks(partial(_moved, self), z, self.chart.embed(y))

    def normals(self, z: Points, axis: int) -> Array:
        """Return ∂y/∂z of one variable at each point, which is normal to that variable's walls."""
        return in_chunks(partial(_normals, self, np.asarray(axis)), z)


class SteadyOperator(ScoreOperator):
    """The operator at one time, in a fixed frame."""

    frame: Frame

    @classmethod
    def unscaled(cls, generator: Generator) -> "SteadyOperator":
        """Return the operator in the user's own variables, with no regard to the domain."""
        chart = Chart.straight(Domain.unbounded(generator.dim))
        return cls(generator, chart, Frame.aligned(np.zeros(generator.dim), np.ones(generator.dim)))

    def at(self, z: Points, t: float = 0.0) -> Coefficients:
        return Coefficients(*in_chunks(partial(_coefficients, self, np.asarray(t)), z))

    def features(self, z: AnyArray) -> AnyArray:
        return self.frame.from_frame(z)

    def moved(self, z: AnyArray, features: AnyArray) -> AnyArray:
        return self.frame.to_frame(features)


def pulled_back(
    operator: ScoreOperator, frame: Frame, t: AnyArray, z: AnyArray
) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
    """Return b = μ − ∇·D, ∇·b, ∇·D and σ at one point z, in the coordinates of the chart and `frame`."""
    generator, chart = operator.generator, operator.chart
    x = chart.unwarp(chart.project(frame.from_frame(z)))

    def transport(x: AnyArray) -> tuple[AnyArray, tuple[AnyArray, AnyArray]]:
        divergence = generator.diffusion.divergence(t, x)
        b = generator.ito_drift(t, x) - divergence
        return b, (b, divergence)

    def with_derivative(function: Callable[[AnyArray], AnyArray]) -> Callable[[AnyArray], Any]:
        # Each output depends on one variable, so a single tangent gives all the derivatives.
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))

    slope, (b, divergence) = jax.jacfwd(transport, has_aux=True)(x)
    b_divergence = jnp.trace(slope)
    noise = generator.diffusion.noise(t, x)
    variance = (noise**2).sum(1) / 2
    if not chart.plain:
        # The density of x is the network's, times a known factor for each variable.
        gradient, bend = with_derivative(
            lambda x: chart.log_slope_gradients(x) + jax.grad(chart.log_wall_factor)(x)
        )(x)
        pull = noise @ (gradient @ noise) / 2
        b_divergence += gradient @ (b - pull - divergence) - variance @ bend
        b, divergence = b - pull, divergence + pull
        # Itô's lemma, from x to the features.
        (_, slopes), (_, bends) = with_derivative(with_derivative(chart.features))(x)
        b, noise = slopes * b[chart.sources], slopes[:, None] * noise[chart.sources]
        divergence = slopes * divergence[chart.sources] + bends * variance[chart.sources]
    return frame.jacobian @ b, b_divergence, frame.jacobian @ divergence, frame.jacobian @ noise


def batch_for(generator: Generator, dim: int) -> int:
    """Return how many points to evaluate together, as a power of two.

    The drift's Jacobian takes d² numbers for each point, and the second derivatives of the noise take d⁴.
    """
    fitting = ADDITIVE_NUMBERS // dim**2 if generator.diffusion.additive else MULTIPLICATIVE_NUMBERS // dim**4
    return 1 << int(np.clip(fitting, 1, LARGEST_BATCH)).bit_length() - 1


@compiled
def _coefficients(operator: SteadyOperator, t: AnyArray, z: AnyArray) -> tuple[AnyArray, ...]:
    at = partial(pulled_back, operator, operator.frame, t)
    shared = operator.generator.diffusion.additive and operator.chart.plain
    batch_size = batch_for(operator.generator, z.shape[1])
    parts = over_points(lambda z: at(z)[: 3 if shared else 4], z, batch_size=batch_size)
    noise = at(z[0])[3][None] if shared else parts[3]
    return *parts[:3], noise @ noise.mT / 2


@compiled
def _features(operator: ScoreOperator, z: AnyArray) -> AnyArray:
    return jax.vmap(operator.features)(z)


@compiled
def _moved(operator: ScoreOperator, z: AnyArray, features: AnyArray) -> AnyArray:
    return jax.vmap(operator.moved)(z, features)


@compiled
def _normals(operator: ScoreOperator, axis: AnyArray, z: AnyArray) -> AnyArray:
    return jax.vmap(jax.grad(lambda point: operator.features(point)[axis]))(z)
