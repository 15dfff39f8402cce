"""The two networks of the score-loss paper. Both model p as a sum of r positive terms; here u = log p."""

from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import ModelError
from probflux.numerics.arrays import AnyArray, Array
from probflux.solvers.meshfree.layers import Layer, through_layers
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.perceptron import Jet, of_sum


@dataclass(frozen=True)
class SoftplusNetwork:
    """p = Σⱼ fⱼ(x), from a tanh perceptron whose last layer is a softplus. `layers` are the widths."""

    layers: tuple[int, ...] = (20, 20, 20, 20)

    def build(self, dim: int, rng: np.random.Generator) -> "SoftplusSum":
        return SoftplusSum(_layers((dim, *self.layers), (), rng))


@dataclass(frozen=True)
class TensorNetwork:
    """p = Σⱼ Πᵢ fᵢⱼ(xᵢ), with one perceptron for each axis, fed the powers xᵢ, …, xᵢ^order."""

    order: int = 8
    layers: tuple[int, ...] = (64, 128)

    def build(self, dim: int, rng: np.random.Generator) -> "TensorProduct":
        return TensorProduct(_layers((self.order, *self.layers), (dim,), rng))


class SoftplusSum(Network):
    """Of z/2, which has about the range of the paper's inputs."""

    layers: tuple[Layer, ...]

    def __call__(self, z: AnyArray) -> AnyArray:
        return jax.nn.logsumexp(_log_terms(z / 2, self.layers))

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        return of_sum(
            _log_term_jets(Jet(*(part / 2 for part in Jet.of_point(z))), self.layers, diffusion), diffusion
        )


class TensorProduct(Network):
    layers: tuple[Layer, ...]  # with a leading axis for the d perceptrons

    def __call__(self, z: AnyArray) -> AnyArray:
        return jax.nn.logsumexp(self.log_factors(z).sum(0))

    def log_factors(self, z: AnyArray) -> AnyArray:
        """log fᵢⱼ(zᵢ), of shape (d, r)."""
        return jax.vmap(_log_terms)(self._powers(z).value, self.layers)

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        one = jnp.ones((1, 1), z.dtype)
        value, slope, bend = jax.vmap(_log_term_jets, (0, 0, None))(self._powers(z), self.layers, one)
        return of_sum(Jet(value.sum(0), slope[:, 0], jnp.diag(diffusion) @ bend), diffusion)

    def _powers(self, z: AnyArray) -> Jet:
        """The power embedding of z/2, which has about the range of the paper's inputs."""
        powers = range(1, self.layers[0][0].shape[-1] + 1)
        value, slope, bend = (
            jnp.stack(
                [np.prod([(k - i) / 2 for i in range(n)]).item() * (z / 2) ** max(k - n, 0) for k in powers],
                1,
            )
            for n in range(3)
        )
        return Jet(value, slope[:, None], bend)


def _log_softplus(t: AnyArray) -> AnyArray:
    # Lower down, derivatives of the logarithm would overflow in float32.
    return jnp.where(
        t < -12, t - jnp.exp(jnp.minimum(t, 0)) / 2, jnp.log(jax.nn.softplus(jnp.maximum(t, -12)))
    )


def _log_terms(h: Array, layers: tuple[Layer, ...]) -> Array:
    weights, biases = layers[-1]
    return _log_softplus(weights @ through_layers(h, layers[:-1], "tanh") + biases)


def _log_term_jets(jet: Jet, layers: tuple[Layer, ...], diffusion: Array) -> Jet:
    return (
        jet.through_layers(layers[:-1], "tanh", diffusion)
        .affine(*layers[-1])
        .through(_log_softplus, diffusion)
    )


def _layers(sizes: tuple[int, ...], copies: tuple[int, ...], rng: np.random.Generator) -> tuple[Layer, ...]:
    if len(sizes) < 2 or not all(isinstance(size, int) and 1 <= size <= 4096 for size in sizes):
        raise ModelError(f"a network needs at least one layer, and sizes from 1 to 4096, not {sizes}")
    return tuple(
        (rng.uniform(-1, 1, (*copies, out, into)) / into**0.5, rng.uniform(-1, 1, (*copies, out)) / into**0.5)
        for into, out in pairwise(sizes)
    )
