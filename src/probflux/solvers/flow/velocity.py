"""A velocity field over a window: an affine part with polynomial coefficients in time, and a perceptron."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.trainable import Trainable
from probflux.solvers.meshfree.layers import Layer, legendre, random_layer, through_layers
from probflux.solvers.meshfree.window import EDGE

TERMS = 12  # Legendre polynomials in s, for each affine coefficient. They undo the wiggles of the frame
WIDTH = 24  # of both hidden layers. The cost of a Gauss-Newton step grows fast with it
# These scale the first layer's random start, so that its units bend sharply and at places all over the cloud.
WEIGHT_GAIN = 2
BIAS_GAIN = 1.5


class VelocityNetwork(Trainable):
    """The velocity at features z and clock s. Its formula is part of the saved format.

    A Gaussian's velocity is affine, so the perceptron has only to learn how the density differs from one.
    """

    affine: Array  # (outputs, 1 + features, TERMS)
    layers: tuple[Layer, ...]
    heights: Array  # (outputs, WIDTH)

    @classmethod
    def at_rest(cls, features: int, outputs: int, rng: np.random.Generator) -> Self:
        """Return a network whose output is zero, with random hidden layers."""
        weights, biases = random_layer(WIDTH, features + 1, rng)
        layers = (WEIGHT_GAIN * weights, BIAS_GAIN * biases), random_layer(WIDTH, WIDTH, rng)
        return cls(np.zeros((outputs, features + 1, TERMS)), layers, np.zeros((outputs, WIDTH)))

    def __call__(self, z: AnyArray, s: AnyArray) -> AnyArray:
        affine = self.affine @ legendre(s / EDGE, self.affine.shape[-1]) @ jnp.append(z, 1)
        return affine + self.heights @ through_layers(jnp.append(z, s), self.layers, "silu")
