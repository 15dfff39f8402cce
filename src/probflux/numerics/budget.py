"""The time allowed for a solve, its progress bar, and its response to Ctrl-C."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.numerics.arrays import Array
from probflux.numerics.deadline import deadline_at
from probflux.numerics.error_budget import WORST
from probflux.numerics.processes import is_distributed, max_over_processes

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

# Work is abandoned only some time after `max_seconds`, so that a step that can't be stopped may end. That
# time is the longer of these: a number of seconds, and a share of `max_seconds`.
GRACE_SECONDS = 1.8
GRACE_SHARE = 0.1
FULL_BAR = 0.99  # the bar stops short of 1, at which rich would halt its spinner and its clock


class Budget:
    """The clock of one solve, which loops ask whether there is time to go on.

    Inside a `with` block, a first Ctrl-C ends the time, so that the best result is kept, and a second stops
    at once. If `progress` is set and standard error is a terminal, a bar shows how near the error is to
    `tol`. In a distributed solve, every process must read the clock at the same points in the code.
    """

    prefix = ""  # shown before each stage's name
    ran_out = False  # whether some part of the solve used up its share of the time
    _signalled = False  # whether Ctrl-C was pressed in this process

    def __init__(self, max_seconds: float, tol: float, progress: bool) -> None:
        self.max_seconds, self.tol = max_seconds, tol
        self._start = time.monotonic()
        self._bar = _progress_bar() if progress and sys.stderr and sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        # Only the main thread may set a handler, and one that the user has set is left in place.
        self._catches = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._catches:
            signal.signal(signal.SIGINT, self._interrupt)
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._catches:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._bar:
            self._bar.stop()
        # A loop over many solves must learn of Ctrl-C, whatever else became of this one.
        if self._signalled and isinstance(error, NotConverged):
            error.interrupted = True
        elif self._signalled and isinstance(error, ModelError | NoSteadyState):
            raise NotConverged(f"the solve was interrupted, and {error}", interrupted=True) from None

    def _interrupt(self, *_: object) -> None:
        self._signalled = True
        self.prefix = "stopping: "
        signal.signal(signal.SIGINT, signal.default_int_handler)

    @property
    def elapsed(self) -> float:
        return float(self._state()[0])

    @property
    def interrupted(self) -> bool:
        return bool(self._state()[1])

    def on_time(self, needed: float = 0.0) -> bool:
        """Return whether there is time for work that takes `needed` seconds. After Ctrl-C there is none."""
        seconds, interrupted = self._state()
        late = bool(seconds + needed >= self.max_seconds)
        self.ran_out |= late
        return not (late or interrupted)

    def enforced(self) -> AbstractContextManager[None]:
        """Return a context in which work that runs well past `max_seconds` raises `OutOfTime`.

        A distributed solve has no such deadline, since its processes must keep in step.
        """
        grace = math.inf if is_distributed() else max(GRACE_SECONDS, GRACE_SHARE * self.max_seconds)
        return deadline_at(self._start + self.max_seconds + grace)

    def _state(self) -> Array:
        """Return the seconds elapsed and whether Ctrl-C was pressed, as all processes agree on them."""
        return max_over_processes(np.array([time.monotonic() - self._start, self._signalled]))

    @contextmanager
    def limited(self, share: float, reserve: float = 0.0) -> Iterator[None]:
        """Allow only a share of the time that is left, after keeping `reserve` seconds for what follows."""
        whole = self.max_seconds
        self.max_seconds = min(whole, (1 - share) * self.elapsed + share * (whole - reserve))
        try:
            yield
        finally:
            self.max_seconds = whole

    def stage(self, name: str) -> None:
        """Show the name of the work under way beside the progress bar."""
        self._show(description=self.prefix + name)

    def show_error(self, error: float) -> None:
        """Move the progress bar to `error`, on a logarithmic scale that ends at `tol`."""
        done = math.log(WORST / max(error, self.tol)) / math.log(WORST / min(self.tol, 1))
        self._show(completed=FULL_BAR * done, error=f"error {error:.2g}, tol {self.tol:g}")

    def _show(self, **fields: Any) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], **fields)

    def run(self, name: str, steps: Iterable[T], most: int) -> Iterator[T]:
        """Yield an optimiser's steps: at least one, and then until `most` are done or time is short."""
        before = self.elapsed
        for count, step in enumerate(steps, 1):
            self.stage(f"{name} {count}/{most}")
            yield step
            now = self.elapsed
            took, before = now - before, now
            if count >= most or not self.on_time(took * (count > 1)):  # the first step compiles too
                return


def _progress_bar() -> "Progress":
    """Return a bar for standard error. rich is slow to import, so a solve that shows none does without it."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[error]}"),
    )
    bar = Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    bar.add_task("", total=1, error="")
    return bar
