"""What a network offers to a solver, and the compiled kernels that serve all networks."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import in_chunks, over_points
from probflux.numerics.compilation import compiled
from probflux.numerics.jacobian import Jacobian
from probflux.numerics.trainable import Trainable
from probflux.solvers.meshfree.layers import Layer


class Network(Trainable):
    """An unnormalised log-density u(z) of one standardised point."""

    @abstractmethod
    def __call__(self, z: AnyArray) -> AnyArray: ...

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        """∇u and D:∇²u. Automatic here; families that can carry them forward do so."""
        return jax.grad(self)(z), jnp.vdot(diffusion, jax.hessian(self)(z))


class Growing(Network):
    """A network that can be given more units without changing its values."""

    @property
    @abstractmethod
    def ridge_layer(self) -> Layer:
        """The ridges that it has."""

    @abstractmethod
    def grown(self, new_ridges: Layer, new_units: int, rng: np.random.Generator) -> Self: ...

    def as_added(self, term: Network) -> Network:
        """What a new term would add to u."""
        return term


class SumNetwork(Network):
    terms: tuple[Network, ...]

    def __call__(self, z: AnyArray) -> AnyArray:
        return sum(term(z) for term in self.terms)

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        scores, laplacians = zip(*(term.derivatives(z, diffusion) for term in self.terms), strict=True)
        return sum(scores), sum(laplacians)

    def trainable(self) -> Any:
        return type(self)(tuple(term.trainable() for term in self.terms))

    @property
    def linear(self) -> Array:
        return np.concatenate([term.linear for term in self.terms])


class CustomNetwork(Network):
    """A user's equinox module from a standardised point to a scalar log-density."""

    module: Any

    def __call__(self, z: AnyArray) -> AnyArray:
        return jnp.reshape(self.module(z), ())


def values(network: Network, z: Array) -> Array:
    """u at points (n, d)."""
    return in_chunks(partial(_values, network), z)


def derivatives(network: Network, z: Array, diffusion: Array) -> tuple[Array, Array]:
    """∇u (n, d) and D:∇²u (n,), for D of shape (n or 1, d, d)."""
    return in_chunks(partial(_derivatives, network), z, diffusion)


def sensitivities(network: Network, z: Array, weights: Array, advection: Array, diffusion: Array) -> Jacobian:
    """weights × ∂(w·∇u − D:∇²u)/∂θ. The Jacobian of a loss on the score has this form."""
    return Jacobian.of(partial(_sensitivities, network), z, weights, advection, diffusion)


def value_sensitivities(network: Network, z: Array, weights: Array) -> Jacobian:
    """weights × ∂u/∂θ."""
    return Jacobian.of(partial(_value_sensitivities, network), z, weights)


def _by_parameters(network: Network, form: Callable[[Network], AnyArray]) -> AnyArray:
    free, fixed = eqx.partition(network, network.trainable())
    slopes = jax.grad(lambda free: form(eqx.combine(free, fixed)))(free)
    return jnp.concatenate([jnp.ravel(a).astype(np.float32) for a in jax.tree.leaves(slopes)])


def _over_points(function: Any, diffusion: AnyArray, *arrays: AnyArray) -> Any:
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

        return _by_parameters(network, form)

    return _over_points(row, diffusion, z, weights, advection)


@compiled
def _value_sensitivities(network: Network, z: AnyArray, weights: AnyArray) -> AnyArray:
    return over_points(
        lambda y, weight: _by_parameters(network, lambda varied: weight * varied(y)), z, weights
    )
