"""Building blocks of the networks of both the score method and the flow method."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array

Layer = tuple[Array, Array]  # weights (out, in) and biases (out,)


Activation = Callable[[AnyArray], jax.Array]
ACTIVATIONS: dict[str, Activation] = {
    "multiquadric": lambda t: jnp.sqrt(1 + t * t),
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def through_layers(h: AnyArray, layers: Sequence[Layer], activation: str) -> AnyArray:
    for weights, biases in layers:
        h = ACTIVATIONS[activation](weights @ h + biases)
    return h


def random_layer(size: int, inputs: int, rng: np.random.Generator) -> Layer:
    return rng.standard_normal((size, inputs)) / np.sqrt(inputs), rng.standard_normal(size)


def legendre(x: AnyArray, count: int) -> jax.Array:
    values = [jnp.ones_like(x), x]
    for n in range(1, count - 1):
        values.append(((2 * n + 1) * x * values[-1] - n * values[-2]) / (n + 1))
    return jnp.stack(values)
