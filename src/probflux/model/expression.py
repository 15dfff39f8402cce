"""Expressions as trees of tuples, and their values. Only the operations listed here exist."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import erf

from probflux.arrays import Array

# A number, a name, or (operation, *operands).
Expression = Any

CONSTANTS = {"pi": math.pi, "π": math.pi}

_UNARY = "sin cos tan sinh cosh tanh exp expm1 log log1p log2 log10 sqrt cbrt abs sign".split()
_INVERSE = "sin cos tan sinh cosh tanh".split()
_RECIPROCALS = {"cot": "tan", "sec": "cos", "csc": "sin", "coth": "tanh", "sech": "cosh", "csch": "sinh"}

# Each function, with the number of its arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Array], int]] = {
    **{name: (getattr(jnp, name), 1) for name in _UNARY},
    **{prefix + name: (getattr(jnp, "arc" + name), 1) for name in _INVERSE for prefix in ("a", "arc")},
    **{name: (lambda x, of=of: 1 / getattr(jnp, of)(x), 1) for name, of in _RECIPROCALS.items()},
    "ln": (jnp.log, 1),
    "erf": (erf, 1),
    "atan2": (jnp.arctan2, 2),
    "min": (jnp.minimum, 2),
    "max": (jnp.maximum, 2),
}

COMPARISONS = {"<": jnp.less, "<=": jnp.less_equal, ">": jnp.greater, ">=": jnp.greater_equal}

_OPERATIONS: dict[str, Callable[..., Array]] = {
    "+": lambda *terms: reduce(jnp.add, terms),
    "*": lambda *factors: reduce(jnp.multiply, factors),
    "/": jnp.divide,
    "^": jnp.power,
    "neg": jnp.negative,
    "and": lambda *parts: reduce(jnp.logical_and, parts),
    "or": lambda *parts: reduce(jnp.logical_or, parts),
    "not": jnp.logical_not,
    **COMPARISONS,
    **{name: function for name, (function, _) in FUNCTIONS.items()},
}


def evaluate(expression: Expression, values: Mapping[str, Array]) -> Array:
    match expression:
        case str(name):
            return values[name]
        case ("^", base, float(power)) if power.is_integer() and abs(power) <= 64:
            # Repeated multiplication is faster, and has finite derivatives at 0.
            return jnp.asarray(evaluate(base, values)) ** int(power)
        case (operation, *operands):
            return _OPERATIONS[operation](*(evaluate(operand, values) for operand in operands))
    return expression


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from names_in(operand)


def is_condition(expression: Expression) -> bool:
    return isinstance(expression, tuple) and expression[0] in (*COMPARISONS, "and", "or", "not")


def margin_of(condition: Expression) -> Expression:
    """A continuous function that is positive just where `condition` holds."""
    operation, *operands = condition
    if operation in COMPARISONS:
        larger, smaller = operands if ">" in operation else operands[::-1]
        return ("+", larger, ("neg", smaller))
    margins = map(margin_of, operands)
    if operation == "not":
        return ("neg", *margins)
    return reduce(lambda a, b: ("min" if operation == "and" else "max", a, b), margins)
