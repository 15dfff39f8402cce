"""Quantities to average: text in the model's names, or a function of one point."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.model.checks import field_at
from probflux.model.expression import evaluate, is_condition, margin_of
from probflux.model.functions import TracedField
from probflux.model.parser import Scope, parse
from probflux.model.sde import SDE


def observable(
    quantity: str | Callable[[Array], Any],
    names: Sequence[str],
    sde: SDE | None,
    condition: bool,
    typical: Array,
) -> Callable[[Array], Array]:
    """A function from points (n, len(names)) to values (n,). It is tried out at `typical`."""
    function = from_text(quantity, names, sde) if isinstance(quantity, str) else quantity
    if not callable(function):
        raise ModelError(f"expected text such as 'x^2', or a function of one point, not {quantity!r}")

    try:
        result = jax.eval_shape(lambda x: jnp.asarray(function(x)), typical)
        field = TracedField.of(lambda _, x: function(x), len(names), "function")
        at_points: Callable[[Array], Array] = partial(field_at, field)
    except jax.errors.JAXTypeError:  # written with NumPy or math: slower, but nothing is differentiated
        result = np.asarray(function(typical))
        at_points = partial(np.apply_along_axis, lambda x: np.asarray(function(x), float), 1)
    except TypeError as error:
        raise ModelError(
            f"the function must take one point, an array of shape ({len(names)},): {error}"
        ) from error
    if result.size != 1:
        raise ModelError(f"the function must give one number for one point, not shape {result.shape}")
    if condition and result.dtype != bool:
        raise ModelError("this needs a condition, such as 'x > 0', not a number")
    return lambda x: at_points(x).reshape(len(x)).astype(float)


def from_text(
    text: str, names: Sequence[str], sde: SDE | None, as_margin: bool = False
) -> Callable[[Array], Array]:
    """A JAX function of one point. As a margin, a condition is a number, positive where it holds."""
    equations, parameters = (sde.equations, sde.parameters) if sde else (None, {})
    known = [*names, *parameters]
    # A definition is offered if all that it needs is at hand.
    every = [name for name, _ in equations.definitions] if equations else []
    definitions = [name for name in every if equations and equations.needs(name) <= {*known, *every}]
    try:
        expression = parse(text, Scope([*known, *definitions], names, definitions))
    except ModelError as error:
        raise ModelError(f"in {text[:200]!r}: {error}") from None
    if as_margin and is_condition(expression):
        expression = margin_of(expression)

    def function(x: Array) -> Array:
        given = {**parameters, **dict(zip(names, x, strict=True))}
        return equations.values(given, expression)[0] if equations else evaluate(expression, given)

    return function


def margin_field(condition: str | None, sde: SDE) -> TracedField | None:
    """A field that is positive where the condition holds."""
    if condition is None:
        return None
    function = from_text(condition, sde.names, sde, as_margin=True)
    return TracedField.of(lambda _, x: function(x), sde.dim, "condition")
