"""The three ways in which a solve declines to answer, and refusals that many calls share."""

from collections.abc import Iterable
from difflib import get_close_matches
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


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word a complaint about a name, with the nearest known one."""
    known = list(known)
    if near := get_close_matches(str(name), known, n=1):
        return f"unknown {kind} {name!r}; did you mean {near[0]!r}?"
    return f"unknown {kind} {name!r}; " + (f"choose from {', '.join(known)}" if known else "there are none")
