"""Solving again on finer cells, until two answers agree."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import TypeVar

from probflux.numerics.budget import Budget
from probflux.numerics.refinement import Round, refine
from probflux.solvers.solver import Solution

REFINEMENT = 1.5
AIM = 0.3  # the share of `tol` at which the cells' error is aimed
FASTEST = REFINEMENT**5  # the most by which one refinement is believed to lower the error
USELESS = 0.5  # a change that shows the coarser answer to be none at all, and says little of the finer

T = TypeVar("T")


def refine_mesh(
    run: Callable[[float], T],
    judge: Callable[[T, T], Solution],
    resolution: float,
    tol: float,
    budget: Budget,
    fewest: int = 3,
) -> Solution:
    """Solve at `fewest` or more resolutions. `run` solves at one, and `judge` compares it with the last.

    Two answers can agree by chance. So their difference counts as no less than the last one, scaled down.
    """

    def rounds(resolution: float) -> Iterator[Round[Solution]]:
        coarse, before = run(resolution), 0.0
        for levels in count(2):
            resolution *= REFINEMENT
            began, fine = budget.elapsed, run(resolution)
            found, coarse = judge(fine, coarse), fine
            change = found.errors["cells"]
            found = found.with_errors(cells=max(change, before / FASTEST))
            enough = found.errors["cells"] < max(AIM * tol, found.error / 4) or found.error < 2 * AIM * tol
            seconds = REFINEMENT * (budget.elapsed - began)
            yield Round(found, found.error, enough and levels >= fewest, seconds, supersedes=True)
            before = change if change < USELESS else USELESS / 50

    return refine(rounds(resolution), budget)


def share_left(order: int, usual: float) -> float:
    """Return the share of the change on refining that is left: `usual`, or more at a low order."""
    return max(usual, 1 / (REFINEMENT**order - 1))
