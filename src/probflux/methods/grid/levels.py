"""Solving again on finer cells, until two answers agree."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from probflux.errors import NotConverged
from probflux.fitting.budget import Budget
from probflux.methods.request import Outcome

REFINEMENT = 1.5
AIM = 0.3  # the share of `tol` at which the cells' error is aimed
FASTEST = REFINEMENT**5  # the most by which one refinement is believed to lower the error
USELESS = 0.5  # a change that shows the coarser answer to be none at all, and says little of the finer

T = TypeVar("T")


def refined(
    run: Callable[[float], T],
    judge: Callable[[T, T], Outcome],
    resolution: float,
    tol: float,
    budget: Budget,
    fewest: int = 3,
) -> Outcome:
    """Solve at `fewest` or more resolutions. `run` solves at one, and `judge` compares it with the last.

    Two answers can agree by chance. So their difference counts as no less than the last one, scaled down.
    """
    outcome, before = None, 0.0
    coarse: Any = run(resolution)
    for levels in count(2):
        resolution *= REFINEMENT
        try:
            began, fine = budget.elapsed, run(resolution)
            found, coarse = judge(fine, coarse), fine
        except NotConverged:  # out of cells or time
            if outcome is None:
                raise
            break
        change = found.parts["cells"]
        outcome = replace(found, error_parts=found.error_parts | {"cells": max(change, before / FASTEST)})
        budget.reached(outcome.error)
        enough = outcome.parts["cells"] < max(AIM * tol, outcome.error / 4) or outcome.error < 2 * AIM * tol
        if (enough and levels >= fewest) or not budget.on_time(REFINEMENT * (budget.elapsed - began)):
            break
        before = change if change < USELESS else USELESS / 50
    assert outcome is not None
    return outcome


def share_left(order: int, usual: float) -> float:
    """Return the share of the change on refining that is left: `usual`, or more at a low order."""
    return max(usual, 1 / (REFINEMENT**order - 1))
