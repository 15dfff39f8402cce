"""Checks on the arguments of public calls, which turn bad ones into a `ModelError`."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral, Real
from os import PathLike, fsdecode
from pathlib import Path
from typing import Any

import numpy as np

from probflux.errors import ModelError, unknown
from probflux.numerics.arrays import Array

SHORTEST = 1e-60  # of times, and its inverse is the longest, so that their squares fit in a float


def require_real(value: Any, what: str) -> None:
    """Refuse complex numbers, in any nest of lists and arrays: a cast would drop their imaginary parts."""
    if _has_complex(value):
        raise ModelError(
            f"{what} is complex, and probflux works in real numbers. If the real part is meant, take .real; "
            "if a complex variable is, write its real and imaginary parts as two variables"
        )


def as_numbers(value: Any, what: str, finite: bool = False) -> Array:
    """Return a user's number, or nest of numbers, as an array of floats. `what` names it in a refusal."""
    require_real(value, what)
    with suppress(TypeError, ValueError, OverflowError):
        numbers = np.asarray(value if value is not None else "", float)
        if not finite or np.isfinite(numbers).all():
            return numbers
    raise ModelError(f"{what} must be given in {'finite ' * finite}numbers, not {value!r:.80}")


def as_path(path: object) -> Path:
    """Return a public call's argument as a path, or refuse it."""
    if not isinstance(path, str | PathLike) or "\0" in (name := fsdecode(path)) or not name:
        raise ModelError(f"expected the path of a file, not {path!r:.80}")
    return Path(name)


def require_seed(seed: Any) -> int:
    """Return a seed as an int, or refuse it."""
    if not isinstance(seed, Integral) or seed < 0:
        raise ModelError(f"the seed must be a whole number from 0 up, not {seed!r:.80}")
    return int(seed)


def require_time(t_end: Any) -> None:
    """Refuse a `t_end` that is not a positive number of a size that can be computed with."""
    is_number = isinstance(t_end, Real) and not isinstance(t_end, bool)
    if not (is_number and SHORTEST <= t_end <= 1 / SHORTEST):
        raise ModelError(
            f"t_end must be a positive time, from {SHORTEST:g} to {1 / SHORTEST:g}, not {t_end!r:.80}"
        )


def axes_of(wanted: Any, names: Sequence[str]) -> list[int]:
    """Return the places in `names` of the variables that the user named, or refuse them."""
    for name in wanted:
        if not isinstance(name, str) or name not in names:
            raise ModelError(unknown("variable", name, names))
    if not wanted or len(set(wanted)) < len(wanted):
        raise ModelError(f"name one or more different variables, from {', '.join(names)}")
    return [names.index(name) for name in wanted]


def _has_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_complex, value))
    return not isinstance(value, str) and np.iscomplexobj(value)
