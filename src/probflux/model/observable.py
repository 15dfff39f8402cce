"""Quantities to average: text in the model's names, or a function of one point."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.model.checks import field_at
from probflux.model.expression import JAX, NUMPY, Operations, is_condition, margin_of
from probflux.model.formulas import Formulas
from probflux.model.functions import TracedField
from probflux.model.parser import Scope, parse
from probflux.model.sde import SDE

NO_CONDITION = "this needs a condition, such as 'x > 0', not a number"


def observable(
    quantity: str | Callable[[Array], Any],
    names: Sequence[str],
    sde: SDE | None,
    condition: bool,
    typical: Array,
) -> Callable[[Array], Array]:
    """A function from points (n, len(names)) to values (n,). It is tried out at `typical`."""
    if isinstance(quantity, str):
        formulas = _read(quantity, names, sde)
        if condition and not is_condition(formulas.expressions[0]):
            raise ModelError(NO_CONDITION)
        return lambda x: np.broadcast_to(_value(formulas, names, sde, x.T, NUMPY), len(x)).astype(float)
    if not callable(function := quantity):
        raise ModelError(f"expected text such as 'x^2', or a function of one point, not {quantity!r}")

    try:
        result = jax.eval_shape(lambda x: jnp.asarray(function(x)), typical)
        field = TracedField.of(lambda _, x: function(x), len(names), "function")
        at_points: Callable[[Array], Array] = partial(field_at, field)
    except jax.errors.JAXTypeError:  # written with NumPy or math: slower, but nothing is differentiated
        result = np.asarray(function(typical))
        at_points = partial(np.apply_along_axis, lambda x: np.asarray(function(x), float), 1)
    except ModelError:
        raise
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"the function must take one point, an array of shape ({len(names)},): {error}"
        ) from error
    if result.dtype.kind not in "biuf":
        raise ModelError(f"the function must give a real number, not one of type {result.dtype}")
    if result.size != 1:
        raise ModelError(f"the function must give one number for one point, not shape {result.shape}")
    if condition and result.dtype != bool:
        raise ModelError(NO_CONDITION)
    return lambda x: at_points(x).reshape(len(x)).astype(float)


def margin_field(condition: str | None, sde: SDE) -> TracedField | None:
    """A field that is positive where the condition holds."""
    if condition is None:
        return None
    formulas = _read(condition, sde.names, sde)
    margin = replace(formulas, expressions=(margin_of(*formulas.expressions),))
    return TracedField.of(lambda _, x: _value(margin, sde.names, sde, x, JAX), sde.dim, "condition")


def _read(text: str, names: Sequence[str], sde: SDE | None) -> Formulas:
    equations, known = sde.equations if sde else None, [*names, *(sde.parameters if sde else ())]
    # A definition is offered if all that it needs is at hand.
    every = [name for name, _ in equations.definitions] if equations else []
    definitions = [name for name in every if equations and equations.needs(name) <= {*known, *every}]
    try:
        expression = parse(text, Scope([*known, *definitions], names, definitions))
    except ModelError as error:
        raise ModelError(f"in {text[:200]!r}: {error}") from None
    return Formulas(equations.definitions if equations else (), (expression,))


def _value(formulas: Formulas, names: Sequence[str], sde: SDE | None, x: Array, on: Operations) -> Array:
    with np.errstate(all="ignore"):
        return formulas.evaluate({**(sde.parameters if sde else {}), **dict(zip(names, x, strict=True))}, on)[
            0
        ]
