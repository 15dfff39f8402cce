"""The Fokker-Planck operator, written for u = log p."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array, apply, compiled, dot, in_chunks, take
from probflux.model.dynamics import Dynamics
from probflux.model.frame import Frame
from probflux.model.sde import SDE


class Coefficients(NamedTuple):
    """The operator at n points. With additive noise, `diffusion` has one shared row."""

    transport: Array  # b = μ − ∇·D, (n, d)
    transport_divergence: Array  # ∇·b, (n,)
    diffusion_divergence: Array  # ∇·D, (n, d)
    diffusion: Array  # D = σσᵀ/2, (n, d, d)

    def take(self, rows: Array) -> "Coefficients":
        return Coefficients(*(take(part, rows) for part in self))

    def finite(self) -> Array:
        total = dot(self.transport, self.transport) + self.diffusion_divergence.sum(1)
        return np.isfinite(total + self.transport_divergence + self.diffusion.sum((1, 2)))

    def velocity(self, score: Array) -> Array:
        """v = μ − ∇·D − D∇u. The probability current is p v."""
        return self.transport - apply(self.diffusion, score)

    def residual(self, score: Array, laplacian: Array) -> Array:
        """The score residual r = ∇u·v + ∇·v = ∇·(p v)/p, given ∇u and D:∇²u. It is 0 in a steady state."""
        return (
            dot(score, self.velocity(score) - self.diffusion_divergence)
            + self.transport_divergence
            - laplacian
        )

    def advection(self, score: Array) -> Array:
        """The w for which a small change δ of u changes the residual by w·∇δ − D:∇²δ."""
        return self.transport - self.diffusion_divergence - 2 * apply(self.diffusion, score)


class AnyOperator(Protocol):
    def at(self, z: Array, /) -> Coefficients: ...


class Operator(eqx.Module):
    """A model's operator in a frame's coordinates."""

    dynamics: Dynamics
    frame: Frame

    @classmethod
    def unscaled(cls, sde: SDE) -> "Operator":
        return cls(sde.dynamics, Frame.aligned(np.zeros(sde.dim), np.ones(sde.dim)))

    def at(self, z: Array, t: float = 0.0) -> Coefficients:
        return in_chunks(partial(_coefficients, self, np.asarray(t)), z)


def pulled_back(dynamics: Dynamics, frame: Frame, t: Array, x: Array) -> tuple[Array, Array, Array]:
    """b, ∇·b and ∇·D at one point, in a frame's coordinates."""

    def transport(x: Array) -> tuple[Array, tuple[Array, Array]]:
        divergence = dynamics.diffusion_divergence(t, x)
        b = dynamics.ito_drift(t, x) - divergence
        return b, (b, divergence)

    slope, (b, divergence) = jax.jacfwd(transport, has_aux=True)(x)
    return frame.jacobian @ b, jnp.trace(slope), frame.jacobian @ divergence


def over_points(function: Callable[[Array], Any], points: Array, dynamics: Dynamics) -> Any:
    """`vmap`, in smaller batches if need be: second derivatives of a (d, d) noise take d⁴ numbers a point."""
    count, dim = points.shape
    together = count if dynamics.additive else max(1, min(count, 2**22 // dim**4))
    return jax.lax.map(function, points, batch_size=1 << together.bit_length() - 1)


@compiled
def _coefficients(operator: Operator, t: Array, z: Array) -> Coefficients:
    dynamics, frame = operator.dynamics, operator.frame
    x = frame.from_frame(z)
    b, spreading, divergence = over_points(partial(pulled_back, dynamics, frame, t), x, dynamics)
    noise = frame.jacobian @ jax.vmap(dynamics.noise, (None, 0))(t, x[:1] if dynamics.additive else x)
    return Coefficients(b, spreading, divergence, noise @ noise.mT / 2)
