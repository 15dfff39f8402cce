"""The three ways in which a solve declines to answer, and refusals that many calls share."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from os import PathLike, fsdecode
from pathlib import Path
from typing import Any


class ModelError(ValueError):
    """A model, file or argument that can't be used. The message gives the line, cause and remedy."""


class NoSteadyState(RuntimeError):
    """The model has no steady density, or more than one."""


class NotConverged(RuntimeError):
    """`tol` was missed. `solution` is the best result, with its honest `error`, or None if there is none."""

    def __init__(self, message: str, solution: Any = None, interrupted: bool = False) -> None:
        super().__init__(message)
        self.solution, self.interrupted = solution, interrupted


def as_path(path: object) -> Path:
    """Return a public call's argument as a path, or refuse it."""
    if not isinstance(path, str | PathLike) or "\0" in (name := fsdecode(path)) or not name:
        raise ModelError(f"expected the path of a file, not {path!r:.80}")
    return Path(name)


def require_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise ModelError(f"the seed must be a whole number from 0 up, not {seed!r:.80}")
    return int(seed)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word a complaint about a name, with the nearest known one."""
    known = list(known)
    if near := get_close_matches(str(name), known, n=1):
        return f"unknown {kind} {name!r}; did you mean {near[0]!r}?"
    return f"unknown {kind} {name!r}; " + (f"choose from {', '.join(known)}" if known else "there are none")
