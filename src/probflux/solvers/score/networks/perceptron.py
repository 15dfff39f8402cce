"""Layers that carry their gradient and Laplacian forward, which costs d times less than a Hessian."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from probflux.numerics.arrays import AnyArray, Array
from probflux.solvers.meshfree.layers import ACTIVATIONS, Activation, Layer, through_layers
from probflux.solvers.score.networks.base import Network


class Jet(NamedTuple):
    """A layer's k outputs h, with ∇h (d, k) and D:∇²h (k,)."""

    value: Array
    gradient: Array
    laplacian: Array

    @staticmethod
    def of_point(z: AnyArray) -> "Jet":
        return Jet(z, jnp.eye(len(z), dtype=z.dtype), jnp.zeros_like(z))

    def affine(self, weights: Array, biases: Array) -> "Jet":
        return Jet(weights @ self.value + biases, self.gradient @ weights.T, weights @ self.laplacian)

    def through(self, activation: Activation, diffusion: Array) -> "Jet":
        value, slope, bend = with_derivatives(activation, self.value)
        square = (self.gradient * (diffusion @ self.gradient)).sum(0)
        return Jet(value, self.gradient * slope, slope * self.laplacian + bend * square)

    def through_layers(self, layers: Sequence[Layer], activation: str, diffusion: Array) -> "Jet":
        for layer in layers:
            self = self.affine(*layer).through(ACTIVATIONS[activation], diffusion)
        return self


class Perceptron(Network):
    """u = heights · (the last layer). With one layer this is a sum of ridge functions."""

    layers: tuple[Layer, ...]
    heights: Array
    activation: str = eqx.field(static=True)
    frozen: bool = eqx.field(static=True, default=False)  # only the heights are fitted

    def __call__(self, z: AnyArray) -> AnyArray:
        return self.heights @ through_layers(z, self.layers, self.activation)

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        # The last layer is summed at once, so the gradients of its units are never formed.
        (weights, biases), last = self.layers[-1], ACTIVATIONS[self.activation]
        if len(self.layers) == 1:
            _, slope, bend = with_derivatives(last, weights @ z + biases)
            outer = (weights[:, :, None] * weights[:, None, :]).reshape(len(biases), len(z) ** 2)
            return (self.heights * slope) @ weights, (self.heights * bend) @ outer @ diffusion.ravel()
        jet = (
            Jet.of_point(z)
            .through_layers(self.layers[:-1], self.activation, diffusion)
            .affine(weights, biases)
        )
        _, slope, bend = with_derivatives(last, jet.value)
        hessian = (jet.gradient * (self.heights * bend)) @ jet.gradient.T
        return jet.gradient @ (self.heights * slope), (self.heights * slope) @ jet.laplacian + jnp.vdot(
            diffusion, hessian
        )

    def is_linear(self) -> bool:
        return self.frozen

    def trainable(self) -> Any:
        layers = jax.tree.map(lambda _: not self.frozen, self.layers)
        return Perceptron(layers, True, self.activation, self.frozen)


def with_derivatives(activation: Activation, t: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    ones = jnp.ones_like(t)
    (value, slope), (_, bend) = jax.jvp(lambda t: jax.jvp(activation, (t,), (ones,)), (t,), (ones,))
    return value, slope, bend


def of_sum(logs: Jet, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
    """∇u and D:∇²u for u = log Σ exp(logs)."""
    shares = jax.nn.softmax(logs.value)
    score = logs.gradient @ shares
    squares = (logs.gradient * (diffusion @ logs.gradient)).sum(0)
    return score, shares @ (logs.laplacian + squares) - score @ diffusion @ score
