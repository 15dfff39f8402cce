"""Data on one path, or a few, that was seen at any times."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.inference.bridges import standardised
from probflux.inference.data import Data, Observations, Panel, Terms, conditions_in
from probflux.inference.snapshots import panel_of
from probflux.inference.table import Table
from probflux.inference.transitions import TRANSITIONS, transitions
from probflux.model.draws import ONE_DRAW, has_simple_draws
from probflux.model.terms.events import Event, Reset
from probflux.model.wall_frame import in_wall_frame, into_frame
from probflux.numerics.arrays import Array, Points
from probflux.sde import SDE


class TimeSeries(Data):
    """A path seen at the times in the column `time`, with a column for each of the model's variables.

    The first row is taken as given. `table` is as for `ExitTimes`, and a column that has a parameter's name
    sets that parameter over the gap before its row. If the times are dates, `unit` is the model's unit of
    time, from "second" to "year". `path` names a column that tells several paths apart.
    """

    def __init__(self, table: Any, time: str = "t", unit: str | None = None, path: str | None = None) -> None:
        self.table = Table.of(table, [name for name in (time, path) if isinstance(name, str)])
        self.time, self.unit = self.table.column(time), unit
        self.path = None if path is None else self.table.column(path)
        self.table.times(self.time, unit)

    def require_inside(self, sde: SDE) -> None:
        self._require_inside(sde, range(sde.dim), self._points(sde))

    def _points(self, sde: SDE) -> Points:
        if missing := [name for name in sde.names if not self.table.find(name, {*sde.names, self.time})]:
            raise ModelError(
                f"{self.table.source} has no column for {', '.join(missing)}. "
                "A series must hold every variable"
            )
        return np.column_stack([self.table.numbers(self.table.column(name, sde.names)) for name in sde.names])

    def _read(self, sde: SDE) -> "Steps":
        if sde.generator.terms(Reset):
            raise ModelError(f"the likelihood of a series does not serve {Reset.name}")
        if not all(map(has_simple_draws, sde.generator.terms(Event))):
            raise ModelError(f"a likelihood {ONE_DRAW}")
        x, t = self._points(sde), self.table.times(self.time, self.unit)
        self._require_totals(sde, x)
        paths = self.table.labels(self.path, as_written=True)[0] if self.path else np.zeros(len(t), int)
        order = np.argsort(paths, kind="stable")
        within = np.diff(paths[order]) == 0
        before, after = order[:-1][within], order[1:][within]
        if not len(before):
            raise ModelError("a series needs at least two rows of one path")
        if (t[after] < t[before]).all():  # the newest row is first
            before, after = after, before
        fault = "is no later than the time before it. For several paths, give path= their column"
        self.table.require(~np.isin(np.arange(len(t)), after[t[after] <= t[before]]), self.time, fault)
        chosen = np.isin(np.arange(len(t)), after)
        order = np.argsort(after)
        before, after = before[order], after[order]
        used = [self.time, self.path or "", *(self.table.column(name, sde.names) for name in sde.names)]
        conditions = conditions_in(self.table.part(chosen), sde, used)
        return Steps(conditions, t[before], t[after] - t[before], x[before], x[after])


class Steps(Observations):
    """Each step of the paths: from `before` at the time in `starts`, over its gap, to `after`."""

    kind: ClassVar[str] = "steps of a time series"
    starts: Array
    gaps: Array
    before: Points
    after: Points

    def method(self, sde: SDE) -> str:
        return "galerkin"

    def levels(self, sde: SDE) -> int:
        return len(TRANSITIONS.sizes[sde.dim - 1])

    def terms(self, sde: SDE, level: int) -> Terms:
        logs, doubts = np.zeros((2, self.count))
        for model, rows in zip(self.conditions.models(sde), self.conditions.members(), strict=True):
            t, gaps, generator = self.starts[rows], self.gaps[rows], model.generator
            (x, _), (y, stretch) = (
                into_frame(generator, self.before[rows], t),
                into_frame(generator, self.after[rows], t + gaps),
            )
            if not model.domain.contains(model.domain.wrap(np.vstack([x, y]))).all():
                return Terms(logs - np.inf, np.ones(self.count), doubts)
            logs[rows], doubts[rows] = transitions(in_wall_frame(generator), x, y, t, gaps, level)
            logs[rows] -= np.log(stretch).sum(1)
        return Terms(logs, np.ones(self.count), doubts)

    def panels(self, sde: SDE) -> Iterator[Panel]:
        """Yield the values beside the steady law, if there is one, and the steps beside a normal law."""
        z = np.linspace(-5, 5, 201)
        for k, (model, rows) in enumerate(
            zip(self.conditions.models(sde), self.conditions.members(), strict=True)
        ):
            with suppress(ModelError, NoSteadyState, NotConverged):
                yield from panel_of(model, self.conditions.title(k), range(sde.dim), self.after[rows], None)
            x, t, gaps = self.before[rows], self.starts[rows], self.gaps[rows]
            residuals = standardised(model.generator, x, self.after[rows], t, gaps)
            for name, own in zip(sde.names, residuals.T, strict=True):
                series = [("", own, z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi))]
                yield Panel(
                    self.conditions.title(k),
                    f"steps of {name}, in sds of the linearised model",
                    len(rows),
                    series,
                )
