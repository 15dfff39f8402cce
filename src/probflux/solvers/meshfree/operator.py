"""The Fokker-Planck operator, written for u = log p."""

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


class Coefficients(NamedTuple):
    """The operator at n points. Where D is the same at all of them, `diffusion` has one shared row."""

    transport: Array  # b = μ − ∇·D, (n, d)
    transport_divergence: Array  # ∇·b, (n,)
    diffusion_divergence: Array  # ∇·D, (n, d)
    diffusion: Array  # D = σσᵀ/2, (n, d, d)

    def take(self, rows: Array) -> "Coefficients":
        return Coefficients(*(take(part, rows) for part in self))

    def finite(self) -> Mask:
        total = dot(self.transport, self.transport) + self.diffusion_divergence.sum(1)
        return np.isfinite(total + self.transport_divergence + self.diffusion.sum((1, 2)))

    def velocity(self, score: ArrayT) -> ArrayT:
        """v = μ − ∇·D − D∇u. The probability current is p v."""
        return self.transport - apply(self.diffusion, score)

    def residual(self, score: ArrayT, laplacian: ArrayT) -> ArrayT:
        """The score residual r = ∇u·v + ∇·v = ∇·(p v)/p, given ∇u and D:∇²u. It is 0 in a steady state."""
        return (
            dot(score, self.velocity(score) - self.diffusion_divergence)
            + self.transport_divergence
            - laplacian
        )

    def advection(self, score: Array) -> Array:
        """The w for which a small change δ of u changes the residual by w·∇δ − D:∇²δ."""
        return self.transport - self.diffusion_divergence - 2 * apply(self.diffusion, score)

    def balancing_score(self) -> Array:
        """The score D⁻¹b, at which there is no current."""
        return apply(np.linalg.inv(self.diffusion), self.transport)

    def across(self, normals: Array) -> "Coefficients":
        """Coefficients whose residual is n·v, so that a wall's zero flux is fitted like the equation."""
        pull, none = apply(self.diffusion, normals), 0 * self.diffusion
        return Coefficients(-pull, dot(normals, self.transport), 0 * normals, none)


class ScoreOperator(eqx.Module):
    """A model's operator, for the log-density of a chart's y as a function of standardised features z."""

    generator: Generator
    chart: Chart

    @abstractmethod
    def at(self, z: Points, /) -> Coefficients: ...

    @abstractmethod
    def features(self, z: AnyArray) -> AnyArray:
        """Of one point, in JAX."""

    @abstractmethod
    def moved(self, z: AnyArray, features: AnyArray) -> AnyArray:
        """The point that has these features, at the same time as `z`. Of one point, in JAX."""

    def locate(self, z: Points) -> Points:
        """y at each point."""
        return self.chart.project(in_chunks(partial(_features, self), z))

    def place(self, z: Points, y: Points) -> Points:
        """The points `z`, moved to `y`."""
        return in_chunks(partial(_moved, self), z, self.chart.embed(y))

    def normals(self, z: Points, axis: int) -> Array:
        """∂y/∂z of one variable."""
        return in_chunks(partial(_normals, self, np.asarray(axis)), z)


class SteadyOperator(ScoreOperator):
    """The operator at one time, in a fixed frame."""

    frame: Frame

    @classmethod
    def unscaled(cls, generator: Generator) -> "SteadyOperator":
        """In the user's own variables."""
        chart = Chart.straight(Domain.unbounded(generator.dim))
        return cls(generator, chart, Frame.aligned(np.zeros(generator.dim), np.ones(generator.dim)))

    def at(self, z: Points, t: float = 0.0) -> Coefficients:
        return in_chunks(partial(_coefficients, self, np.asarray(t)), z)

    def features(self, z: AnyArray) -> AnyArray:
        return self.frame.from_frame(z)

    def moved(self, z: AnyArray, features: AnyArray) -> AnyArray:
        return self.frame.to_frame(features)


def pulled_back(
    operator: ScoreOperator, frame: Frame, t: AnyArray, z: AnyArray
) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
    """b, ∇·b, ∇·D and σ at one point, in a frame's coordinates."""
    generator, chart = operator.generator, operator.chart
    x = chart.unwarp(chart.project(frame.from_frame(z)))

    def transport(x: AnyArray) -> tuple[AnyArray, tuple[AnyArray, AnyArray]]:
        divergence = generator.diffusion.divergence(t, x)
        b = generator.ito_drift(t, x) - divergence
        return b, (b, divergence)

    def with_derivative(function: Callable[[AnyArray], AnyArray]) -> Callable[[AnyArray], Any]:
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))

    slope, (b, divergence) = jax.jacfwd(transport, has_aux=True)(x)
    spreading, noise = jnp.trace(slope), generator.diffusion.noise(t, x)
    variance = (noise**2).sum(1) / 2
    if not chart.plain:
        # The density of x is the network's, times a known factor for each variable.
        gradient, bend = with_derivative(
            lambda x: chart.log_slope_gradients(x) + jax.grad(chart.log_fading)(x)
        )(x)
        pull = noise @ (gradient @ noise) / 2
        spreading += gradient @ (b - pull - divergence) - variance @ bend
        b, divergence = b - pull, divergence + pull
        # Itô's lemma, from x to the features.
        (_, slopes), (_, bends) = with_derivative(with_derivative(chart.features))(x)
        b, noise = slopes * b[chart.sources], slopes[:, None] * noise[chart.sources]
        divergence = slopes * divergence[chart.sources] + bends * variance[chart.sources]
    return frame.jacobian @ b, spreading, frame.jacobian @ divergence, frame.jacobian @ noise


def batch_for(generator: Generator, dim: int) -> int:
    """Points to take together. The drift's slope takes d² numbers for each, and the noise's bend d⁴."""
    fitting = 2**17 // dim**2 if generator.diffusion.additive else 2**20 // dim**4
    return 1 << int(np.clip(fitting, 1, 256)).bit_length() - 1


@compiled
def _coefficients(operator: SteadyOperator, t: AnyArray, z: AnyArray) -> Coefficients:
    at = partial(pulled_back, operator, operator.frame, t)
    shared = operator.generator.diffusion.additive and operator.chart.plain
    parts = over_points(
        lambda z: at(z)[: 3 if shared else 4], z, together=batch_for(operator.generator, z.shape[1])
    )
    noise = at(z[0])[3][None] if shared else parts[3]
    return Coefficients(*parts[:3], noise @ noise.mT / 2)  # type: ignore[call-arg]


@compiled
def _features(operator: ScoreOperator, z: AnyArray) -> AnyArray:
    return jax.vmap(operator.features)(z)


@compiled
def _moved(operator: ScoreOperator, z: AnyArray, features: AnyArray) -> AnyArray:
    return jax.vmap(operator.moved)(z, features)


@compiled
def _normals(operator: ScoreOperator, axis: AnyArray, z: AnyArray) -> AnyArray:
    return jax.vmap(jax.grad(lambda point: operator.features(point)[axis]))(z)
