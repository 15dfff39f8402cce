"""One clock and one progress bar for a whole solve."""

import math
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self, TypeVar

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.numerics.arrays import Array
from probflux.numerics.deadline import deadline_at
from probflux.numerics.jacobian import latest

T = TypeVar("T")

# Work is abandoned this long after `max_seconds`, which leaves time for a step that can't be stopped.
GRACE_SECONDS, GRACE_SHARE = 1.8, 0.1


class Budget:
    """Says when time is up. On a terminal it shows, on standard error, how near the error is to `tol`."""

    prefix = ""  # shown before each stage's name
    ran_out = False  # whether some part of the solve used up its share of the time
    _signalled = False

    def __init__(self, max_seconds: float, tol: float, progress: bool) -> None:
        self.max_seconds, self.tol, self._start = max_seconds, tol, time.monotonic()
        console = Console(stderr=True)
        self._shown = progress and console.is_terminal
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[error]}"),
        )
        self._bar = Progress(
            *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=1, error="")

    def __enter__(self) -> Self:
        # A first Ctrl-C ends the time, so that the best result is kept. A second stops at once.
        self._catches = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._catches:
            signal.signal(signal.SIGINT, self._interrupt)
        if self._shown:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._catches:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._shown:
            self._bar.stop()
        # A loop over many solves must learn of Ctrl-C, whatever else became of this one.
        if self._signalled and isinstance(error, NotConverged):
            error.interrupted = True
        elif self._signalled and isinstance(error, ModelError | NoSteadyState):
            raise NotConverged(f"the solve was interrupted, and {error}", interrupted=True) from None

    def _interrupt(self, *_: object) -> None:
        self._signalled, self.prefix = True, "stopping: "
        signal.signal(signal.SIGINT, signal.default_int_handler)

    @property
    def elapsed(self) -> float:
        return float(self._state()[0])

    @property
    def interrupted(self) -> bool:
        return bool(self._state()[1])

    def on_time(self, needed: float = 0.0) -> bool:
        """Whether there is time for work that takes `needed` seconds."""
        seconds, interrupted = self._state()
        self.ran_out |= (late := bool(seconds + needed >= self.max_seconds))
        return not (late or interrupted)

    def enforced(self) -> AbstractContextManager[None]:
        """Abandon work that runs well past the time. Processes that solve together must keep in step."""
        grace = max(GRACE_SECONDS, GRACE_SHARE * self.max_seconds) if jax.process_count() == 1 else math.inf
        return deadline_at(self._start + self.max_seconds + grace)

    def _state(self) -> Array:
        """The same in all processes of a distributed solve, which must all ask together."""
        return latest(np.array([time.monotonic() - self._start, self._signalled]))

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
        self._bar.update(self._task, description=self.prefix + name)

    def reached(self, error: float) -> None:
        done = math.log(2 / max(error, self.tol)) / math.log(2 / min(self.tol, 1))
        self._bar.update(self._task, completed=0.99 * done, error=f"error {error:.2g}, tol {self.tol:g}")

    def run(self, name: str, steps: Iterable[T], most: int) -> Iterator[T]:
        """Pass on an optimiser's steps: at least one, and then until `most` are done or time is up."""
        before = self.elapsed
        for count, step in enumerate(steps, 1):
            self.stage(f"{name} {count}/{most}")
            yield step
            took, before = (now := self.elapsed) - before, now
            if count >= most or not self.on_time(took * (count > 1)):  # the first step compiles too
                return
