"""The loop by which solvers improve a solution until it is good enough, or time is up."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from probflux.errors import NotConverged
from probflux.numerics.budget import Budget

T = TypeVar("T")


class Round(NamedTuple, Generic[T]):
    """A solver's result after one more round of work, such as a finer mesh or more training."""

    result: T
    error: float
    final: bool  # whether the error is small enough, or more work would not lower it
    next_seconds: float = 0.0  # that another round needs at the least
    supersedes: bool = False  # whether it is better than earlier rounds even if its error is larger


def refine(rounds: Iterable[Round[T]], budget: Budget, keep: Callable[[T], None] = lambda _: None) -> T:
    """Take rounds until one is final or time is up, and return the best result. The later wins a tie.

    If a round raises `NotConverged`, as for want of time or memory, the best before it is returned. `keep` is
    given the best result between rounds, so that it can save a checkpoint.
    """
    best = None
    try:
        for found in rounds:
            if best is None or found.supersedes or found.error <= best.error:
                best = found
            budget.show_error(best.error)
            if found.final or not budget.on_time(found.next_seconds):
                break
            keep(best.result)
    except NotConverged:
        if best is None:
            raise
    assert best is not None
    return best.result
