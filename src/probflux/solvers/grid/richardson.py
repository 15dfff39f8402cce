"""Mesh refinement: solving on ever finer cells, and taking the error from the change in the answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from probflux.numerics.budget import Budget
from probflux.numerics.refinement import Round, refine
from probflux.solvers.solver import Solution

REFINEMENT = 1.5  # the factor on the number of cells along each axis, from one solve to the next
MARCHES = (3, 2)  # the fewest resolutions for a solve over time, by dimension. Each costs much more in two
# The first of them, from a broad start and from a point. Coarser cells would make ripples of the tails.
FIRST_MARCH = ((0.8, 0.8), (0.5, 0.6))


@dataclass(frozen=True)
class StoppingSettings:
    """When the change between two meshes is small enough, and how far it is believed."""

    aim: float = 0.3  # the cells' error is aimed at this share of `tol`
    enough: float = 0.6  # and this share will do for the total
    minor_share: float = 0.25  # of the total error: finer cells would hardly help once theirs is under this
    fastest_fall: float = REFINEMENT**5  # the most by which one refinement is believed to lower the error
    useless_change: float = 0.5  # shows the coarser answer to be none at all, and says little of the finer
    after_useless: float = 0.01  # stands for such a change, when the next one is compared with it


STOPPING = StoppingSettings()

T = TypeVar("T")


def refine_mesh(
    run: Callable[[float], T],
    compare: Callable[[T, T], Solution],
    resolution: float,
    tol: float,
    budget: Budget,
    fewest: Callable[[], int] = lambda: 3,
) -> Solution:
    """Solve at rising resolutions until the error meets `tol` or time is up, and return the last solution.

    `run` solves at one resolution. `compare` makes a solution from a finer and a coarser result, with an
    error named "cells". Two answers can agree by chance, so at least `fewest` are wanted, and their
    difference counts as no less than the one before it, scaled down.
    """

    def rounds(resolution: float) -> Iterator[Round[Solution]]:
        coarse, before = run(resolution), 0.0
        for levels in count(2):
            resolution *= REFINEMENT
            began = budget.elapsed
            fine = run(resolution)
            solution = compare(fine, coarse)
            coarse, change = fine, solution.errors["cells"]
            solution = solution.with_errors(cells=max(change, before / STOPPING.fastest_fall))
            error, aim = solution.error, STOPPING.aim * tol
            enough = (
                solution.errors["cells"] < max(aim, STOPPING.minor_share * error)
                or error < STOPPING.enough * tol
            )
            seconds = REFINEMENT * (budget.elapsed - began)
            yield Round(solution, error, enough and levels >= fewest(), seconds, supersedes=True)
            before = change if change < STOPPING.useless_change else STOPPING.after_useless

    return refine(rounds(resolution), budget)


def error_share(order: int, usual: float) -> float:
    """Return the finer answer's error as a share of the change on refining, for a scheme of this order.

    Richardson's estimate of it is 2 at first order and 0.8 at second. It is taken as no less than `usual`.
    """
    return max(usual, 1 / (REFINEMENT**order - 1))
