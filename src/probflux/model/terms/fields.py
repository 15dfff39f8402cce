"""Fields: the functions of (t, x) that give a drift or a noise, from text or from a constant."""

from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.language.equations import Equations
from probflux.language.vectors import Vectors
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled

Field = Callable[[AnyArray, AnyArray], AnyArray]


class TextField(eqx.Module):
    """The drift or the noise of a model in text, as a function of (t, x)."""

    equations: Equations = eqx.field(static=True)
    is_noise: bool = eqx.field(static=True)
    parameters: Array

    def __call__(self, t: AnyArray, x: AnyArray) -> AnyArray:
        equations = self.equations
        wanted = equations.noise_entries if self.is_noise else equations.drift
        needed, vectors = equations.needs(*wanted), Vectors()
        for names, vector in (
            (["t"], jnp.reshape(t, 1)),
            (equations.parameters, self.parameters),
            (equations.variables, x),
        ):
            vectors.add(names, vector)  # later names win
        vectors.define({name: expression for name, expression in equations.definitions if name in needed})
        values = vectors.evaluate(wanted)
        return values.reshape(len(x), -1) if self.is_noise else values


class ConstantField(eqx.Module):
    value: Array

    def __call__(self, t: AnyArray, x: AnyArray) -> AnyArray:
        return jnp.asarray(self.value)


def field_at(field: Field, x: Array, t: float = 0.0) -> Array:
    """A field at points, with shape (n, rows, columns)."""
    values = in_chunks(partial(_field_at, field, np.asarray(t)), x, size=CHUNK if x.shape[1] <= 4 else 64)
    return values if values.ndim == 3 else values.reshape(len(x), -1, 1)


@compiled
def _field_at(field: Field, t: AnyArray, x: AnyArray) -> AnyArray:
    return jax.vmap(lambda point: field(t, point))(x)
