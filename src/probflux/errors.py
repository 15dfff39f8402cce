"""The three exceptions that probflux raises, and the wording of a refusal that many calls share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class ModelError(ValueError):
    """A model, file or argument can't be used. The message gives the cause, and any line and remedy."""


class NoSteadyState(RuntimeError):
    """The model has no steady density, or more than one. The message says why, as when a variable escapes.

    If a mean-field model has several, `states` holds their densities.
    """

    def __init__(self, message: str, states: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.states = list(states)


class NotConverged(RuntimeError):
    """A solve ended without meeting `tol`.

    `solution` is the best result, whose `error` says how good it is, or None if there is no result.
    `interrupted` says whether Ctrl-C stopped the solve.
    """

    def __init__(self, message: str, solution: Any = None, interrupted: bool = False) -> None:
        super().__init__(message)
        self.solution, self.interrupted = solution, interrupted


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message that `name` is no known `kind` of thing, with the nearest name or all the choices."""
    known = list(known)
    if near := get_close_matches(str(name), known, n=1):
        return f"unknown {kind} {name!r}; did you mean {near[0]!r}?"
    return f"unknown {kind} {name!r}; " + (f"choose from {', '.join(known)}" if known else "there are none")
