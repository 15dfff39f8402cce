"""Fields: the functions of (t, x) that give a drift or a noise, from text or from a constant."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from probflux.language.equations import Equations
from probflux.language.expression import jax_operations
from probflux.language.intervals import ends
from probflux.language.vectors import Vectors
from probflux.model.terms.mean_field import MeanField, means_given
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.lazy_jax import jax, jnp
from probflux.numerics.pytrees import STATIC, Pytree

Field = Callable[[AnyArray, AnyArray], AnyArray]  # a function of the time and one point, for JAX to compile


@dataclass(frozen=True)
class ChunkSettings:
    """How many points go through compiled code at once. A point's matrices grow with the variables."""

    usual: int = CHUNK  # for values in few variables
    medium: int = 256  # for a generator's values in more, and for its Jacobians
    small: int = 64  # for a lone field in more than few variables, and for Jacobians in more than many
    few_variables: int = 4
    many_variables: int = 30


CHUNKS = ChunkSettings()


class TextField(Pytree):
    """The drift or the noise of a model in text, as a function of (t, x)."""

    equations: Equations = dataclasses.field(metadata=STATIC)
    is_noise: bool = dataclasses.field(metadata=STATIC)
    parameters: Array  # in the order of `equations.parameters`
    population: MeanField | None = None  # that the means in the equations are over

    def __call__(self, t: AnyArray, x: AnyArray) -> AnyArray:
        equations = self.equations
        wanted = equations.noise_entries if self.is_noise else equations.drift
        if equations.pairs:  # whose names stand for vectors already
            found = equations.formulas(*wanted).evaluate(self.given(t, list(x)), jax_operations())
            values: AnyArray = jnp.array(found, float)
        else:
            needed, vectors = equations.needs(*wanted), Vectors()
            # A later name hides an earlier one.
            vectors.add(["t"], jnp.reshape(t, 1))
            vectors.add(equations.parameters, self.parameters)
            vectors.add(equations.variables, x)
            if means := means_given(equations, self.population, t, 0):
                vectors.add(list(means), jnp.stack(list(means.values())))
            vectors.define({name: expression for name, expression in equations.definitions if name in needed})
            values = vectors.evaluate(wanted)
        return values.reshape(len(x), -1) if self.is_noise else values

    def given(self, t: Any, columns: Any) -> dict[str, Any]:
        """Return each name's value, from the time and a column for each variable, which may be intervals."""
        equations = self.equations
        rank = np.ndim(ends(columns[0])[0])
        means = means_given(equations, self.population, ends(t)[0], rank)
        if isinstance(t, tuple) and means:
            later = means_given(equations, self.population, t[1], rank)
            means = {
                name: (np.minimum(a, later[name]), np.maximum(a, later[name])) for name, a in means.items()
            }
        # A parameter may be called t, and then hides the time.
        given = {"t": t} | dict(zip(equations.parameters, self.parameters, strict=True))
        return {**given, **dict(zip(equations.variables, columns, strict=True)), **means}


class ConstantField(Pytree):
    """A field that has the same value at every time and place."""

    value: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def __call__(self, t: AnyArray, x: AnyArray) -> AnyArray:
        return jnp.asarray(self.value)


def field_at(field: Field, x: Points, t: float = 0.0) -> Array:
    """Return a field's values at points, with shape (n, rows, columns). A vector is one column."""
    size = CHUNKS.usual if x.shape[1] <= CHUNKS.few_variables else CHUNKS.small
    values = in_chunks(partial(_field_at, field, np.asarray(t)), x, size=size)
    return values if values.ndim == 3 else values.reshape(len(x), -1, 1)


@compiled
def _field_at(field: Field, t: AnyArray, x: AnyArray) -> AnyArray:
    return jax.vmap(lambda point: field(t, point))(x)
