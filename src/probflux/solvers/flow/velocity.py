"""A velocity field over a window: an affine part with polynomial coefficients in time, and a perceptron."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.trainable import Trainable
from probflux.solvers.meshfree.layers import Layer, legendre, random_layer, through_layers
from probflux.solvers.meshfree.window import EDGE

TERMS = 6  # of each polynomial
WIDTH = 24


class VelocityNetwork(Trainable):
    affine: Array  # (outputs, 1 + features, TERMS)
    layers: tuple[Layer, ...]
    heights: Array  # (outputs, WIDTH)

    @classmethod
    def at_rest(cls, features: int, outputs: int, rng: np.random.Generator) -> Self:
        weights, biases = random_layer(WIDTH, features + 1, rng)
        layers = (2 * weights, 1.5 * biases), random_layer(WIDTH, WIDTH, rng)
        return cls(np.zeros((outputs, features + 1, TERMS)), layers, np.zeros((outputs, WIDTH)))

    def __call__(self, z: AnyArray, s: AnyArray) -> AnyArray:
        straight = self.affine @ legendre(s / EDGE, TERMS) @ jnp.append(z, 1)
        return straight + self.heights @ through_layers(jnp.append(z, s), self.layers, "silu")
