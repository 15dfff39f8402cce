"""A log-likelihood to a given error, which is a continuous function of the model's parameters."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from probflux.inference.data import Observations, Terms
from probflux.sde import SDE


@dataclass(frozen=True)
class LevelSettings:
    """How the error is found from two levels, and how one level hands over to the next."""

    change_share: float = (
        0.6  # of the change from the level before is the error. It falls far faster as a rule
    )
    unfinished: float = 2.5  # on an error that the last level leaves over `tol`, as it was falling slowly
    coarse_tol: float = 0.5  # from which the coarsest level may be enough to compare with
    handover: tuple[float, float] = (
        0.4,
        0.9,
    )  # the errors, in shares of `tol`, between which the next takes over


LEVELS = LevelSettings()


class Value(NamedTuple):
    """A log-likelihood, its error, and the finest level that went into it."""

    value: float
    error: float
    level: int


def total(terms: Terms) -> float:
    """Return the weighted sum of some terms. It is −inf if any observation is impossible."""
    return float(terms.weights @ terms.logs) if np.isfinite(terms.logs).all() else -np.inf


def evaluate(observations: Observations, sde: SDE, tol: float) -> Value:
    """Solve at ever finer levels until the error is under `tol`, or there are no more.

    A level whose error is near `tol` is blended with the next, so that the value has no jump where one takes
    over.
    """
    value, error, left, (lower, upper) = 0.0, 0.0, 1.0, LEVELS.handover
    terms_at, last = cache(observations.ladder(sde)), observations.levels(sde)
    spectral = observations.method(sde) == "galerkin"
    # The coarsest level serves a search, and is seldom worth comparing with.
    first = int(tol < LEVELS.coarse_tol and spectral and sde.dim == 1)
    # A spectral level is solved for comparison only when the next one has no doubts that rule it out.
    for level in range(first + spectral, last):
        terms = terms_at(level)
        if (own := total(terms)) == -np.inf and (level > first or not terms.doubts.any()):
            return Value(own, np.inf if terms.doubts[np.isinf(terms.logs)].any() else 0.0, level)
        own_error = float(np.abs(terms.weights) @ terms.doubts)
        if terms.error is not None:
            own_error += terms.error
        elif own_error < upper * tol or level == last - 1:
            own_error += _change(terms, terms_at(level - 1)) if level > first else np.inf
        rest = float(np.clip((own_error / tol - lower) / (upper - lower), 0, 1)) * (level < last - 1)
        rest = rest**2 * (3 - 2 * rest)
        if rest < 1:
            value, error = value + left * (1 - rest) * own, error + left * (1 - rest) * own_error
        if not (left := left * rest):
            break
    return Value(value, error * (LEVELS.unfinished if error > tol else 1), level)


def _change(terms: Terms, before: Terms) -> float:
    """Return the error that the change from the level `before` shows."""
    if not np.isfinite(before.logs).all():
        return np.inf
    # The changes may cancel in their sum by chance, so their scatter counts too.
    changes = terms.logs - before.logs
    return LEVELS.change_share * float(
        np.hypot(terms.weights @ changes, np.sqrt(np.abs(terms.weights) @ changes**2))
    )
