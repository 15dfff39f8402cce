"""Perceptrons that carry their gradient and Laplacian forward, which costs d times less than a Hessian."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from probflux.numerics.arrays import AnyArray, Array
from probflux.solvers.meshfree.layers import ACTIVATIONS, Activation, Layer, through_layers
from probflux.solvers.score.networks.base import Network


class Jet(NamedTuple):
    """The k outputs h of a layer, with their gradients ∇h (d, k) and weighted Laplacians D:∇²h (k,)."""

    value: AnyArray
    gradient: AnyArray
    laplacian: AnyArray

    @staticmethod
    def of_point(z: AnyArray) -> "Jet":
        """Return the jet of the input itself."""
        return Jet(z, jnp.eye(len(z), dtype=z.dtype), jnp.zeros_like(z))

    def affine(self, weights: Array, biases: Array) -> "Jet":
        return Jet(weights @ self.value + biases, self.gradient @ weights.T, weights @ self.laplacian)

    def through(self, activation: Activation, diffusion: AnyArray) -> "Jet":
        """Return the jet of activation(h), by the chain rule."""
        value, slope, bend = with_derivatives(activation, self.value)
        square = (self.gradient * (diffusion @ self.gradient)).sum(0)
        return Jet(value, self.gradient * slope, slope * self.laplacian + bend * square)

    def through_layers(self, layers: Sequence[Layer], activation: str, diffusion: AnyArray) -> "Jet":
        for layer in layers:
            self = self.affine(*layer).through(ACTIVATIONS[activation], diffusion)
        return self


class Perceptron(Network):
    """A multilayer perceptron, u = heights · (the last layer). With one layer it is a sum of ridges."""

    layers: tuple[Layer, ...]
    heights: Array
    activation: str = eqx.field(static=True)
    frozen: bool = eqx.field(static=True, default=False)  # only the heights are fitted

    def __call__(self, z: AnyArray) -> AnyArray:
        return self.heights @ through_layers(z, self.layers, self.activation)

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        # The last layer is summed at once, so the gradients of its units are never formed.
        weights, biases = self.layers[-1]
        last = ACTIVATIONS[self.activation]
        if len(self.layers) == 1:
            _, slope, bend = with_derivatives(last, weights @ z + biases)
            outer = (weights[:, :, None] * weights[:, None, :]).reshape(len(biases), len(z) ** 2)
            return (self.heights * slope) @ weights, (self.heights * bend) @ outer @ diffusion.ravel()
        hidden = Jet.of_point(z).through_layers(self.layers[:-1], self.activation, diffusion)
        jet = hidden.affine(weights, biases)
        _, slope, bend = with_derivatives(last, jet.value)
        slopes = self.heights * slope
        hessian = (jet.gradient * (self.heights * bend)) @ jet.gradient.T
        return jet.gradient @ slopes, slopes @ jet.laplacian + jnp.vdot(diffusion, hessian)

    def is_linear(self) -> bool:
        return self.frozen

    def trainable(self) -> Any:
        layers = jax.tree.map(lambda _: not self.frozen, self.layers)
        return Perceptron(layers, True, self.activation, self.frozen)  # type: ignore[arg-type]


def with_derivatives(activation: Activation, t: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Return an elementwise function's value at `t`, and its first and second derivatives."""
    ones = jnp.ones_like(t)
    (value, slope), (_, bend) = jax.jvp(lambda t: jax.jvp(activation, (t,), (ones,)), (t,), (ones,))
    return value, slope, bend


def log_sum_exp_derivatives(logs: Jet, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return ∇u and D:∇²u for u = log Σ exp(logs)."""
    shares = jax.nn.softmax(logs.value)
    score = logs.gradient @ shares
    squares = (logs.gradient * (diffusion @ logs.gradient)).sum(0)
    return score, shares @ (logs.laplacian + squares) - score @ diffusion @ score
