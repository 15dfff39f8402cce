"""Solving again on finer cells, until two answers agree."""

from collections.abc import Callable
from typing import Any, TypeVar

from probflux.errors import NotConverged
from probflux.fitting.budget import Budget
from probflux.methods.request import Outcome

REFINEMENT = 1.5
AIM = 0.3  # the share of `tol` at which the cells' error is aimed

T = TypeVar("T")


def refined(
    run: Callable[[float], T], judge: Callable[[T, T], Outcome], dim: int, tol: float, budget: Budget
) -> Outcome:
    """`run` solves at a resolution, and `judge` compares a finer answer with the one before."""
    resolution, outcome = REFINEMENT ** (1 - dim), None
    coarse: Any = run(resolution)
    while True:
        resolution *= REFINEMENT
        try:
            fine = run(resolution)
        except NotConverged:  # out of cells or time
            if outcome is None:
                raise
            return outcome
        outcome, coarse = judge(fine, coarse), fine
        budget.reached(outcome.error)
        if (
            outcome.parts["cells"] < max(AIM * tol, outcome.error / 4)
            or outcome.error < 2 * AIM * tol
            or not budget.on_time()
        ):
            return outcome
