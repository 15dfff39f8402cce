"""The two networks of the score-loss paper (Liu, Wu and Zhang, ICLR 2025).

Both model p as a sum of r positive terms. `SoftplusNetwork` and `TensorNetwork` are the options that users
pass, and they describe a `SoftplusSum` and a `TensorProduct`, which give u = log p.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import ModelError
from probflux.numerics.arrays import AnyArray
from probflux.solvers.meshfree.layers import Layer, through_layers
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.perceptron import Jet, log_sum_exp_derivatives
from probflux.solvers.score.options import SoftplusNetwork, TensorNetwork

INPUT_SCALE = 2  # z over this has about the range of the paper's inputs. Part of the saved format
SOFTPLUS_TAIL = -12  # below this, the derivatives of log softplus would overflow in float32
WIDEST_LAYER = 4096  # a user's layer may be no wider, so that a slip does not exhaust the memory


class SoftplusSum(Network):
    """The log-density u = log Σⱼ fⱼ(z), with the weights of a `SoftplusNetwork`."""

    layers: tuple[Layer, ...]

    def __call__(self, z: AnyArray) -> AnyArray:
        return jax.nn.logsumexp(_log_terms(z / INPUT_SCALE, self.layers))

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        inputs = Jet(*(part / INPUT_SCALE for part in Jet.of_point(z)))
        return log_sum_exp_derivatives(_log_term_jets(inputs, self.layers, diffusion), diffusion)


class TensorProduct(Network):
    """The log-density u = log Σⱼ Πᵢ fᵢⱼ(zᵢ), with the weights of a `TensorNetwork`."""

    layers: tuple[Layer, ...]  # with a leading axis for the d perceptrons

    def __call__(self, z: AnyArray) -> AnyArray:
        return jax.nn.logsumexp(self.log_factors(z).sum(0))

    def log_factors(self, z: AnyArray) -> AnyArray:
        """Return log fᵢⱼ(zᵢ), of shape (d, r)."""
        return jax.vmap(_log_terms)(self._powers(z).value, self.layers)

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        one = jnp.ones((1, 1), z.dtype)
        value, slope, bend = jax.vmap(_log_term_jets, (0, 0, None))(self._powers(z), self.layers, one)
        return log_sum_exp_derivatives(Jet(value.sum(0), slope[:, 0], jnp.diag(diffusion) @ bend), diffusion)

    def spanning(self, reach: AnyArray) -> "TensorProduct":
        """Return the network that does at z what this one would do with the inputs z/`reach`."""
        (weights, biases), powers = (
            self.layers[0],
            np.arange(1, 1 + self.layers[0][0].shape[-1], dtype=np.float32),
        )
        return TensorProduct(
            ((weights * (INPUT_SCALE / reach[:, None, None]) ** powers, biases), *self.layers[1:])
        )

    def _powers(self, z: AnyArray) -> Jet:
        """Return each perceptron's inputs, the powers of its scaled variable, with their derivatives."""
        powers = range(1, self.layers[0][0].shape[-1] + 1)

        def derivative(k: int, n: int) -> AnyArray:
            factor = np.prod([(k - i) / INPUT_SCALE for i in range(n)]).item()
            return factor * (z / INPUT_SCALE) ** max(k - n, 0)

        value, slope, bend = (jnp.stack([derivative(k, n) for k in powers], 1) for n in range(3))
        return Jet(value, slope[:, None], bend)


def paper_network(options: SoftplusNetwork | TensorNetwork, dim: int, rng: np.random.Generator) -> Network:
    """Return the network of `dim` inputs that the options describe, with random weights."""
    if isinstance(options, SoftplusNetwork):
        return SoftplusSum(_layers((dim, *options.layers), (), rng))
    return TensorProduct(_layers((options.order, *options.layers), (dim,), rng))


def _log_softplus(t: AnyArray) -> jax.Array:
    series = t - jnp.exp(jnp.minimum(t, 0)) / 2
    return jnp.where(t < SOFTPLUS_TAIL, series, jnp.log(jax.nn.softplus(jnp.maximum(t, SOFTPLUS_TAIL))))


def _log_terms(h: AnyArray, layers: tuple[Layer, ...]) -> AnyArray:
    """Return the logarithms of a perceptron's softplus outputs, for the inputs `h`."""
    weights, biases = layers[-1]
    return _log_softplus(weights @ through_layers(h, layers[:-1], "tanh") + biases)


def _log_term_jets(jet: Jet, layers: tuple[Layer, ...], diffusion: AnyArray) -> Jet:
    """Return `_log_terms` with its derivatives."""
    hidden = jet.through_layers(layers[:-1], "tanh", diffusion)
    return hidden.affine(*layers[-1]).through(_log_softplus, diffusion)


def _layers(sizes: tuple[int, ...], copies: tuple[int, ...], rng: np.random.Generator) -> tuple[Layer, ...]:
    """Return random layers between these `sizes`, with leading axes of the shape `copies`."""
    if len(sizes) < 2 or not all(isinstance(size, int) and 1 <= size <= WIDEST_LAYER for size in sizes):
        raise ModelError(
            f"a network needs at least one layer, and sizes from 1 to {WIDEST_LAYER}, not {sizes}"
        )
    return tuple(
        (rng.uniform(-1, 1, (*copies, out, into)) / into**0.5, rng.uniform(-1, 1, (*copies, out)) / into**0.5)
        for into, out in pairwise(sizes)
    )
