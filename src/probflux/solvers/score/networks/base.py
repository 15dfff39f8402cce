"""The interface of a log-density network, and the compiled kernels that evaluate one at many points."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.chunks import in_background, in_chunks, over_points
from probflux.numerics.compilation import compiled
from probflux.numerics.jacobian import Jacobian
from probflux.numerics.trainable import Trainable
from probflux.solvers.meshfree.layers import Layer


class Network(Trainable):
    """An unnormalised log-density u(z), as a function of one standardised point."""

    @abstractmethod
    def __call__(self, z: AnyArray) -> AnyArray:
        """Return u at one point."""

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return the score ∇u and the weighted Laplacian D:∇²u at one point.

        This default forms the whole Hessian. Subclasses override it with cheaper formulas.
        """
        return jax.grad(self)(z), jnp.vdot(diffusion, jax.hessian(self)(z))


class Growing(Network):
    """A network that can be given more units without changing its values."""

    @property
    @abstractmethod
    def ridge_layer(self) -> Layer:
        """The weights and biases of the network's ridges, which are units of the form f(w·z + b)."""

    @abstractmethod
    def grown(self, new_ridges: Layer, new_units: int, rng: np.random.Generator) -> Self:
        """Return the same function, with `new_ridges` added and its hidden layers wider by `new_units`."""

    def as_added(self, term: Network) -> Network:
        """Return what `term` would add to u if it became part of this network."""
        return term


class SumNetwork(Network):
    """The sum of several networks."""

    terms: tuple[Network, ...]

    def __call__(self, z: AnyArray) -> AnyArray:
        return jnp.asarray(sum(term(z) for term in self.terms))

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        scores, laplacians = zip(*(term.derivatives(z, diffusion) for term in self.terms), strict=True)
        return jnp.asarray(sum(scores)), jnp.asarray(sum(laplacians))

    def trainable(self) -> Any:
        return type(self)(tuple(term.trainable() for term in self.terms))

    @property
    def linear(self) -> Array:
        return np.concatenate([term.linear for term in self.terms])


class CustomNetwork(Network):
    """A user's equinox module, which maps a standardised point to a scalar log-density."""

    module: Any

    def __call__(self, z: AnyArray) -> AnyArray:
        return jnp.reshape(self.module(z), ())


def values(network: Network, z: Points) -> Array:
    """Return u at each point."""
    return in_chunks(partial(_values, network), z)


def derivatives(network: Network, z: Points, diffusion: Array) -> tuple[Array, Array]:
    """Return ∇u (n, d) and D:∇²u (n,) at each point, for D of shape (n or 1, d, d)."""
    return in_chunks(partial(_derivatives, network), z, diffusion)


def sensitivities(
    network: Network, z: Points, weights: Array, advection: Array, diffusion: Array
) -> Jacobian:
    """Return weights × ∂(w·∇u − D:∇²u)/∂θ, where w is `advection` and θ the trainable parameters.

    The Jacobian of every loss on the score has this form.
    """
    return Jacobian.of(partial(_sensitivities, network), z, weights, advection, diffusion)


def value_sensitivities(network: Network, z: Points, weights: Array) -> Jacobian:
    """Return weights × ∂u/∂θ, where θ are the trainable parameters."""
    return Jacobian.of(partial(_value_sensitivities, network), z, weights)


def compile_ahead(network: Network, dim: int, shared_diffusion: bool) -> None:
    """Compile the kernels for networks of this shape in the background, while other work goes on."""
    z = np.zeros((2, dim))
    diffusion = np.zeros((1 if shared_diffusion else 2, dim, dim))
    in_background(lambda: (sensitivities(network, z, np.zeros(2), z, diffusion), values(network, z)))
    in_background(lambda: derivatives(network, z, diffusion))


def _parameter_gradient(network: Network, form: Callable[[Network], AnyArray]) -> AnyArray:
    """Return the gradient of `form(network)` in the trainable parameters, as one float32 vector."""
    free, fixed = eqx.partition(network, network.trainable())
    slopes = jax.grad(lambda free: form(eqx.combine(free, fixed)))(free)
    return jnp.concatenate([jnp.ravel(a).astype(np.float32) for a in jax.tree.leaves(slopes)])


def _over_points(function: Callable[..., Any], diffusion: AnyArray, *arrays: AnyArray) -> Any:
    """Map `function(D, *rows)` over points, without copying a D that they all share."""
    if len(diffusion) == 1:
        return over_points(partial(function, diffusion[0]), *arrays)
    return over_points(function, diffusion, *arrays)


@compiled
def _values(network: Network, z: AnyArray) -> AnyArray:
    return over_points(network, z)


@compiled
def _derivatives(network: Network, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
    return _over_points(lambda d, y: network.derivatives(y, d), diffusion, z)


@compiled
def _sensitivities(
    network: Network, z: AnyArray, weights: AnyArray, advection: AnyArray, diffusion: AnyArray
) -> AnyArray:
    def row(d: AnyArray, y: AnyArray, weight: AnyArray, w: AnyArray) -> AnyArray:
        def form(varied: Network) -> AnyArray:
            score, laplacian = varied.derivatives(y, d)
            return weight * (w @ score - laplacian)

        return _parameter_gradient(network, form)

    return _over_points(row, diffusion, z, weights, advection)


@compiled
def _value_sensitivities(network: Network, z: AnyArray, weights: AnyArray) -> AnyArray:
    return over_points(
        lambda y, weight: _parameter_gradient(network, lambda varied: weight * varied(y)), z, weights
    )
