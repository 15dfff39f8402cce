"""Expressions as trees of tuples, and the operations in them. Only those listed here can be run."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from types import ModuleType
from typing import Any

import numpy as np
import scipy.special

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.lazy_jax import jax, jnp

# A float, a name, or a tuple (operation, *operands). So 2 sin(x) is ("*", 2.0, ("sin", "x")).
Expression = Any

# How each operation is carried out, on one kind of value: JAX arrays, NumPy arrays or intervals.
Operations = Mapping[str, Callable[..., Any]]

# A mean over pairs is (MEAN, integrand, WEIGHTS). Primed variables, and the weights, have a first axis for
# the other members of the population.
MEAN, PRIME, WEIGHTS = "mean", "'", "the weights"

GATE = "gate"  # a product that is 0 where its first factor is, even if the second has no value there
DERIVATIVE = "derivative"  # (DERIVATIVE, definition, variable), until the equations are read whole

CONSTANTS = {"pi": math.pi, "π": math.pi}
LARGEST_WHOLE_POWER = 64  # that is done by multiplying. A larger one goes to the general power function

_UNARY = "sin cos tan sinh cosh tanh exp expm1 log log1p log2 log10 sqrt cbrt abs sign".split()
_INVERSE = ["a" + name for name in "sin cos tan sinh cosh tanh".split()]
RECIPROCALS = {"cot": "tan", "sec": "cos", "csc": "sin", "coth": "tanh", "sech": "cosh", "csch": "sinh"}
SYNONYMS = {"ln": "log", **{"arc" + name[1:]: name for name in _INVERSE}}

# Each function that users may call, with the number of its arguments.
FUNCTIONS = {
    **dict.fromkeys([*_UNARY, *_INVERSE, *RECIPROCALS, *SYNONYMS, "erf", "heaviside"], 1),
    **dict.fromkeys(["atan2", "min", "max"], 2),
}
JUMPING = {"sign", "heaviside"}
ROUGH = JUMPING | {"abs", "min", "max", "sqrt", "cbrt", "log", "ln", "atan2"}  # may have a kink or worse
COMPARISONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


def completed(basic: Operations) -> Operations:
    """Return the `basic` operations with those made from them: synonyms and reciprocals."""

    def reciprocal(name: str) -> Callable[[Any], Any]:
        return lambda x: basic["/"](1.0, basic[name](x))

    return {
        **basic,
        **{name: reciprocal(of) for name, of in RECIPROCALS.items()},
        **{name: basic[same] for name, same in SYNONYMS.items()},
    }


def _on_arrays(xp: ModuleType, erf: Callable, whole_power: Callable) -> Operations:
    """Return the operations on the arrays of `xp`, which is NumPy or `jax.numpy`."""
    names = {"+": "add", "*": "multiply", "/": "divide", "^": "power", "neg": "negative", **COMPARISONS}
    names |= {
        "not": "logical_not",
        "and": "logical_and",
        "or": "logical_or",
        "min": "minimum",
        "max": "maximum",
    }
    names |= {name: name for name in (*_UNARY, *_INVERSE, "atan2")}
    more: Operations = {
        "erf": erf,
        "whole power": whole_power,
        "delta": xp.zeros_like,  # Dirac's, the slope of a jump
        "heaviside": lambda u: 1.0 * xp.greater_equal(u, 0),
        GATE: lambda on, u: xp.where(on == 0, 0.0, on * u),
        MEAN: lambda *factors: xp.einsum("i...,i...->...", *xp.broadcast_arrays(*factors)),
    }
    return completed({**{name: getattr(xp, own) for name, own in names.items()}, **more})


def _by_multiplying(base: Array, power: int) -> Array:
    """Return a whole power by repeated squaring, since NumPy's own power is many times slower."""
    if power < 0:
        return np.divide(1.0, _by_multiplying(base, -power))
    if power < 2:
        return base if power else np.ones_like(base)
    square = np.square(_by_multiplying(base, power // 2))
    return square * base if power % 2 else square


NUMPY = _on_arrays(np, scipy.special.erf, _by_multiplying)


@cache
def jax_operations() -> Operations:
    """Return the operations on JAX's arrays."""
    return _on_arrays(jnp, jax.scipy.special.erf, lambda base, power: jnp.asarray(base) ** power)


def operations_for(array: AnyArray) -> Operations:
    """Return the operations on arrays of this one's kind."""
    return NUMPY if isinstance(array, np.ndarray) else jax_operations()


def names_in(expression: Expression) -> Iterator[str]:
    """Yield each name in an expression, as often as it appears."""
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from names_in(operand)


def parts_of(expression: Expression) -> Iterator[tuple[Any, ...]]:
    """Yield each operation in an expression, with its operands."""
    if isinstance(expression, tuple):
        yield expression
        for operand in expression[1:]:
            yield from parts_of(operand)


def substituted(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """Return an expression with others in place of some of its names."""
    if isinstance(expression, tuple):
        return expression[0], *(substituted(operand, values) for operand in expression[1:])
    return values.get(expression, expression) if isinstance(expression, str) else expression


def is_condition(expression: Expression) -> bool:
    """Return whether an expression is true or false, and not a number."""
    return isinstance(expression, tuple) and expression[0] in (*COMPARISONS, "and", "or", "not")


def indicator_of(condition: Expression) -> Expression:
    """Return the number that is 1 where a condition holds, and 0 elsewhere."""
    operation, *operands = condition
    if operation in COMPARISONS:
        margin = margin_of(condition)
        return ("heaviside", margin) if "=" in operation else complement(("heaviside", ("neg", margin)))
    parts = list(map(indicator_of, operands))
    if operation == "or":
        return complement(("*", *map(complement, parts)))
    return ("*", *parts) if operation == "and" else complement(*parts)


def complement(share: Expression) -> Expression:
    return "+", 1.0, ("neg", share)


def margin_of(condition: Expression) -> Expression:
    """Return a continuous expression that is positive inside a condition's region, and negative outside."""
    operation, *operands = condition
    if operation in COMPARISONS:
        larger, smaller = operands if ">" in operation else operands[::-1]
        return ("+", larger, ("neg", smaller))
    margins = map(margin_of, operands)
    if operation == "not":
        return ("neg", *margins)
    return reduce(lambda a, b: ("min" if operation == "and" else "max", a, b), margins)
