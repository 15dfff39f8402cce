"""Observables: the quantities and conditions that a user gives as text, or as a function of one point."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probflux.errors import ModelError
from probflux.language.expression import NUMPY, is_condition, margin_of
from probflux.language.formulas import Formulas
from probflux.language.indices import with_sums
from probflux.language.parser import Scope, parse
from probflux.model.generator import Generator
from probflux.model.terms.fields import field_at
from probflux.model.terms.target import Target
from probflux.model.terms.traced_field import TracedField
from probflux.numerics.arrays import Array, Points
from probflux.numerics.lazy_jax import jax, jnp

NO_CONDITION = "this needs a condition, such as 'x > 0', not a number"


def observable(
    quantity: str | Callable[[Any], Any],
    names: Sequence[str],
    generator: Generator | None,
    condition: bool,
    typical: Array,
) -> Callable[[Points], Array]:
    """Return a function that gives the `quantity` at each of many points, as floats of shape (n,).

    `names` are the points' variables. Text may also use the parameters and definitions of the `generator`.
    If `condition` is set, the quantity must be true or false. A function is tried at the point `typical`.
    """
    if isinstance(quantity, str):
        formulas = _read(quantity, names, generator)
        if condition and not is_condition(formulas.expressions[0]):
            raise ModelError(NO_CONDITION)
        return lambda x: np.broadcast_to(_value(formulas, names, generator, x.T), len(x)).astype(float)
    if not callable(function := quantity):
        raise ModelError(f"expected text such as 'x^2', or a function of one point, not {quantity!r}")

    try:
        result = jax.eval_shape(lambda x: jnp.asarray(function(x)), typical)
        field = TracedField.of(lambda _, x: function(x), len(names), "function")
        at_points: Callable[[Points], Array] = partial(field_at, field)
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


def target_of(condition: str, generator: Generator) -> Target:
    """Return the term that ends paths where a condition holds."""
    formulas, names = _read(condition, generator.names, generator), generator.names
    margin = replace(formulas, expressions=(margin_of(*formulas.expressions),))
    parameters = generator.parameters
    return Target(margin, (*names, *parameters), np.array(list(parameters.values())))


def _read(text: str, names: Sequence[str], generator: Generator | None) -> Formulas:
    """Parse an expression in the variables `names`, and return it with the model's definitions."""
    equations = generator.equations if generator else None
    known = [*names, *(generator.parameters if generator else ())]
    # A definition is offered if all that it needs is at hand.
    every = [name for name, _ in equations.definitions] if equations else []
    definitions = [name for name in every if equations and equations.needs(name) <= {*known, *every}]
    try:
        expression = parse(
            with_sums(text, {*known, *every}), Scope([*known, *definitions], names, definitions)
        )
    except ModelError as error:
        raise ModelError(f"in {text[:200]!r}: {error}") from None
    return Formulas(equations.definitions if equations else (), (expression,))


def _value(formulas: Formulas, names: Sequence[str], generator: Generator | None, x: Array) -> Array:
    """Evaluate the expression that `_read` returned. The first axis of `x` runs over the variables."""
    parameters = generator.parameters if generator else {}
    with np.errstate(all="ignore"):
        return formulas.evaluate({**parameters, **dict(zip(names, x, strict=True))}, NUMPY)[0]
