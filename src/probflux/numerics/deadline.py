"""The hard deadline at which a solve must give up whatever it is doing.

Loops watch their `Budget`, and stop in good time. In case one can't, the lowest layers, which all work passes
through, call `check_deadline`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from probflux.errors import NotConverged

_DEADLINE = ContextVar("deadline", default=float("inf"))


class OutOfTime(NotConverged):
    """The deadline passed before some piece of work was done."""


@contextmanager
def deadline_at(moment: float) -> Iterator[None]:
    """Set the deadline for this thread, on the clock of `time.monotonic`."""
    token = _DEADLINE.set(moment)
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def check_deadline(cost: float = 0.0) -> None:
    """Raise `OutOfTime` unless work that takes `cost` seconds, and can't be stopped, would end in time."""
    if time.monotonic() + cost > _DEADLINE.get():
        raise OutOfTime("max_seconds ran out before there was any result. Allow more time")
