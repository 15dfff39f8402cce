"""Interval arithmetic, which bounds an expression over whole boxes as no sample of points can.

An interval is a pair of arrays, its lower and upper ends. A plain number stands for itself. Bounds can be too
wide where a name appears twice, but they close in as the box shrinks. Rounding is ignored.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from probflux.language.expression import GATE, LARGEST_WHOLE_POWER, MEAN, NUMPY, Operations, completed
from probflux.numerics.arrays import Array, Mask

Interval = tuple[Array, Array]

# The functions that only rise, each with the range of arguments that it takes.
_RISING = {
    **dict.fromkeys("sinh tanh exp expm1 cbrt sign heaviside erf atan asinh".split(), (-np.inf, np.inf)),
    **dict.fromkeys("log log2 log10 sqrt".split(), (0.0, np.inf)),
    **{"log1p": (-1.0, np.inf), "asin": (-1.0, 1.0), "atanh": (-1.0, 1.0), "acosh": (1.0, np.inf)},
}


def ends(value: Any) -> Interval:
    """Return the two ends of an interval or a number."""
    return value if isinstance(value, tuple) else (value, value)


def _hull(*values: Array) -> Interval:
    """Return the smallest interval that holds the values. A NaN, as from 0 × ∞ at one corner, is ignored."""
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _holds_zero(u: Interval) -> Mask:
    return (u[0] <= 0) & (u[1] >= 0)


def _multiply(u: Interval, v: Interval) -> Interval:
    return _hull(*(np.multiply(a, b) for a in u for b in v))


def _divide(u: Interval, v: Interval) -> Interval:
    # The sums with 0.0 fix the sign of a zero end, so that its reciprocal is the right infinity.
    lower, upper = _multiply(u, (np.divide(1.0, v[0] + 0.0), np.divide(-1.0, 0.0 - v[1])))
    across = (v[0] < 0) & (v[1] > 0) & ((u[0] != 0) | (u[1] != 0))
    return np.where(across, -np.inf, lower), np.where(across, np.inf, upper)


def _abs(u: Interval) -> Interval:
    lower, upper = _hull(np.abs(u[0]), np.abs(u[1]))
    return np.where(_holds_zero(u), 0.0, lower), upper


def _whole_power(base: Any, power: int) -> Interval:
    if power < 0:
        return _divide(ends(1.0), _whole_power(base, -power))
    lower, upper = ends(base) if power % 2 else _abs(ends(base))
    return NUMPY["whole power"](lower, power), NUMPY["whole power"](upper, power)


def _power(u: Interval, v: Interval) -> Interval:
    if np.ndim(v[0]) == 0 and v[0] == v[1] and float(v[0]).is_integer() and abs(v[0]) <= LARGEST_WHOLE_POWER:
        return _whole_power(u, int(v[0]))  # a parameter's value, under which the base may be negative
    # A negative base has a power, of either sign, wherever the exponent is a whole number.
    signed = (u[0] < 0) & (np.ceil(v[0]) <= v[1])
    bases = (np.where(signed, size, np.maximum(end, 0.0)) for size, end in zip(_abs(u), u, strict=True))
    lower, upper = _hull(*(np.power(a, b) for a in bases for b in v))
    return np.where(signed, -upper, lower), upper


def _sin(u: Interval) -> Interval:
    def passes(phase: float) -> Mask:
        return ~(np.floor((u[0] - phase) / (2 * np.pi)) == np.floor((u[1] - phase) / (2 * np.pi)))

    lower, upper = _hull(np.sin(u[0]), np.sin(u[1]))
    return np.where(passes(-np.pi / 2), -1.0, lower), np.where(passes(np.pi / 2), 1.0, upper)


def _cos(u: Interval) -> Interval:
    return _sin((u[0] + np.pi / 2, u[1] + np.pi / 2))


def _atan2(u: Interval, v: Interval) -> Interval:
    lower, upper = _hull(*(np.atan2(a, b) for a in u for b in v))
    cut = _holds_zero(u) & (v[0] <= 0)
    return np.where(cut, -np.pi, lower), np.where(cut, np.pi, upper)


def _rising(name: str) -> Callable[[Interval], Interval]:
    """Return the interval form of an increasing function, with its argument clipped to its domain."""
    least, most = _RISING[name]
    return lambda u: (NUMPY[name](np.maximum(u[0], least)), NUMPY[name](np.minimum(u[1], most)))


def _of_numbers_too(operation: Callable[..., Interval]) -> Callable[..., Interval]:
    """Wrap an operation on intervals so that it also takes plain numbers."""
    return lambda *operands: operation(*map(ends, operands))


_BASIC: Operations = {
    **{name: _rising(name) for name in _RISING},
    "+": lambda u, v: (u[0] + v[0], u[1] + v[1]),
    "neg": lambda u: (-u[1], -u[0]),
    "*": _multiply,
    GATE: lambda on, u: tuple(np.where((on[0] == 0) & (on[1] == 0), 0.0, end) for end in _multiply(on, u)),
    "/": _divide,
    "^": _power,
    "abs": _abs,
    "sin": _sin,
    "cos": _cos,
    "tan": lambda u: _divide(_sin(u), _cos(u)),
    "cosh": lambda u: _hull(*map(np.cosh, _abs(u))),
    "acos": lambda u: (np.acos(np.minimum(u[1], 1.0)), np.acos(np.maximum(u[0], -1.0))),
    "atan2": _atan2,
    "min": lambda u, v: (np.minimum(u[0], v[0]), np.minimum(u[1], v[1])),
    "max": lambda u, v: (np.maximum(u[0], v[0]), np.maximum(u[1], v[1])),
    MEAN: lambda u, weights: tuple(end.sum(0) for end in _multiply(u, weights)),
    "delta": lambda u: (0.0, np.where(_holds_zero(u) & (u[0] < u[1]), np.inf, 0.0)),
}
INTERVALS = completed(
    {name: _of_numbers_too(operation) for name, operation in _BASIC.items()} | {"whole power": _whole_power}
)
