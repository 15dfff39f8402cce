"""Building blocks of the networks of both the score method and the flow method."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array

Layer = tuple[Array, Array]  # weights (out, in) and biases (out,)
Activation = Callable[[AnyArray], jax.Array]

# Saved networks name their activation, so these keys are part of the saved format.
ACTIVATIONS: dict[str, Activation] = {
    "multiquadric": lambda t: jnp.sqrt(1 + t * t),
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def through_layers(h: AnyArray, layers: Sequence[Layer], activation: str) -> AnyArray:
    """Pass one input through dense layers, each followed by the named activation."""
    for weights, biases in layers:
        h = ACTIVATIONS[activation](weights @ h + biases)
    return h


def random_layer(size: int, inputs: int, rng: np.random.Generator) -> Layer:
    """Return a layer of `size` units, scaled so that standardised inputs give outputs of order one."""
    return rng.standard_normal((size, inputs)) / np.sqrt(inputs), rng.standard_normal(size)


def legendre(x: AnyArray, count: int) -> jax.Array:
    """Return the first `count` Legendre polynomials at `x`, along a new first axis."""
    values = [jnp.ones_like(x), x]
    for n in range(1, count - 1):
        values.append(((2 * n + 1) * x * values[-1] - n * values[-2]) / (n + 1))
    return jnp.stack(values)
