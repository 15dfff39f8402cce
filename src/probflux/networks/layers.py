"""Layers that carry their gradient and Laplacian forward, which costs d times less than a Hessian."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from probflux.arrays import Array
from probflux.networks.base import Layer, Network

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "multiquadric": lambda t: jnp.sqrt(1 + t * t),
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


class Jet(NamedTuple):
    """A layer's k outputs h, with ∇h (d, k) and D:∇²h (k,)."""

    value: Array
    gradient: Array
    laplacian: Array

    @staticmethod
    def of_point(z: Array) -> "Jet":
        return Jet(z, jnp.eye(len(z), dtype=z.dtype), jnp.zeros_like(z))

    def affine(self, weights: Array, biases: Array) -> "Jet":
        return Jet(weights @ self.value + biases, self.gradient @ weights.T, weights @ self.laplacian)

    def through(self, activation: Callable[[Array], Array], diffusion: Array) -> "Jet":
        ones = jnp.ones_like(self.value)
        (value, slope), (_, bend) = jax.jvp(
            lambda t: jax.jvp(activation, (t,), (ones,)), (self.value,), (ones,)
        )
        square = (self.gradient * (diffusion @ self.gradient)).sum(0)
        return Jet(value, self.gradient * slope, slope * self.laplacian + bend * square)

    def through_layers(self, layers: Sequence[Layer], activation: str, diffusion: Array) -> "Jet":
        for layer in layers:
            self = self.affine(*layer).through(ACTIVATIONS[activation], diffusion)
        return self


def through_layers(h: Array, layers: Sequence[Layer], activation: str) -> Array:
    for weights, biases in layers:
        h = ACTIVATIONS[activation](weights @ h + biases)
    return h


class Perceptron(Network):
    """u = heights · (the last layer). With one layer this is a sum of ridge functions."""

    layers: tuple[Layer, ...]
    heights: Array
    activation: str = eqx.field(static=True)
    frozen: bool = eqx.field(static=True, default=False)  # only the heights are fitted

    def __call__(self, z: Array) -> Array:
        return self.heights @ through_layers(z, self.layers, self.activation)

    def derivatives(self, z: Array, diffusion: Array) -> tuple[Array, Array]:
        jet = Jet.of_point(z).through_layers(self.layers, self.activation, diffusion)
        return jet.gradient @ self.heights, jet.laplacian @ self.heights

    def with_heights(self, heights: Array) -> "Perceptron":
        return Perceptron(self.layers, heights, self.activation, self.frozen)

    def trainable(self) -> Any:
        layers = jax.tree.map(lambda _: not self.frozen, self.layers)
        return Perceptron(layers, True, self.activation, self.frozen)
