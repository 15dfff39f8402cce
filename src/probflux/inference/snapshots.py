"""Data that are independent draws, from the steady state or at given times."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from probflux.distributions.between_walls import BetweenWalls
from probflux.distributions.distribution import Distribution
from probflux.distributions.marginal import Marginal
from probflux.errors import ModelError
from probflux.inference.data import Data, Observations, Panel, Terms, conditions_in
from probflux.inference.solved import TOLS, solved
from probflux.inference.table import Table
from probflux.model.terms.moving_walls import MovingWalls
from probflux.numerics.arrays import Array, Points
from probflux.problems import START, InitialValueProblem, SteadyProblem
from probflux.sde import SDE

QUADRATURE_TOLS = (1e-7, 1e-9)  # at each level. They cost little, and leave no noise that a search would feel
MARGINAL_NODES = 256  # over which a variable that the data lack is integrated
PLOTTED_TOL, PLOTTED_POINTS = 0.01, 200
MOST_TIMES = 1000  # distinct ones, each of which needs a density of its own


class Snapshots(Data):
    """Independent draws, with a column for each of the model's variables that was seen.

    They are from the steady state or, if `time` names a column, from the model's start at those times. Paths
    that have been absorbed are never drawn. `table` is as for `ExitTimes`, and `unit` as for `TimeSeries`.
    """

    def __init__(self, table: Any, time: str | None = None, unit: str | None = None) -> None:
        self.table = Table.of(table, [time] if isinstance(time, str) else [])
        self.time, self.unit = None if time is None else self.table.column(time), unit
        if self.time:
            self.table.require(self.table.times(self.time, unit) >= 0, self.time, "is before the start, at 0")

    def require_inside(self, sde: SDE) -> None:
        draws = self.observations(sde)
        assert isinstance(draws, Draws)
        self._require_inside(sde, draws.axes, draws.x)

    def _read(self, sde: SDE) -> "Draws":
        found = {i: self.table.find(name, {*sde.names, self.time or ""}) for i, name in enumerate(sde.names)}
        if not (columns := {axis: column for axis, column in found.items() if column}):
            raise ModelError(f"{self.table.source} has no column for {' or '.join(sde.names)}")
        if not self.time and self.table.find("t", {*sde.names, *sde.parameters}):
            raise ModelError(
                f'{self.table.source} has a column t. Give time="t", or drop it for steady draws'
            )
        times = self.table.times(self.time, self.unit) if self.time else None
        if self.time and times is not None:
            if len(np.unique(times)) > MOST_TIMES:
                raise ModelError(
                    f"snapshots may have up to {MOST_TIMES:,} distinct times. Round them, or use TimeSeries"
                )
            self.table.require(
                (times > 0) | (not sde.start().singular), self.time, "is the start, which has no density"
            )
        x = np.column_stack(list(map(self.table.numbers, columns.values())))
        seen = np.full((len(x), sde.dim), np.nan)
        seen[:, list(columns)] = x
        self._require_totals(sde, seen)
        return Draws(
            conditions_in(self.table, sde, [*columns.values(), self.time or ""]), times, tuple(columns), x
        )


class Draws(Observations):
    """Values `x` of the variables `axes`, at the `times` or else in the steady state."""

    kind: ClassVar[str] = "snapshots"
    times: Array | None
    axes: tuple[int, ...]
    x: Points

    def method(self, sde: SDE) -> str:
        is_integral = (
            self.times is None and sde.dim == 1 and not (sde.domain.periodic[0] or sde.generator.others)
        )
        return "quadrature" if is_integral else "grid"

    def levels(self, sde: SDE) -> int:
        return len(self._tols(sde))

    def terms(self, sde: SDE, level: int) -> Terms:
        logs, doubts = np.zeros((2, self.count))
        error = 0.0
        for model, rows in zip(self.conditions.models(sde), self.conditions.members(), strict=True):
            times = None if self.times is None else self.times[rows]
            for chosen, density, own in _densities(model, times, self._tols(sde)[level]):
                x = self.x[part := rows[chosen]]
                logs[part] = found = _logs(density, self.axes, x)
                coarse = getattr(density, "coarse", None)
                changes = np.nan_to_num(found - _logs(coarse, self.axes, x)) if coarse else np.zeros(1)
                # To first order an error in a density adds up to nothing over draws from it, but for its
                # noise.
                error = np.hypot(error, np.linalg.norm([changes.sum(), *changes, 2 * own * np.sqrt(len(x))]))
                if len(self.axes) == sde.dim:
                    doubts[part] = density.beyond(sde.domain.wrap(x)) & np.isfinite(found)
        return Terms(logs, np.ones(self.count), doubts, error)

    def panels(self, sde: SDE) -> Iterator[Panel]:
        for k, (model, rows) in enumerate(
            zip(self.conditions.models(sde), self.conditions.members(), strict=True)
        ):
            yield from panel_of(
                model,
                self.conditions.title(k),
                self.axes,
                self.x[rows],
                None if self.times is None else self.times[rows],
            )

    def _tols(self, sde: SDE) -> Sequence[float]:
        return QUADRATURE_TOLS if self.method(sde) == "quadrature" else TOLS[sde.dim - 1]


def panel_of(sde: SDE, title: str, axes: Iterable[int], x: Points, times: Array | None) -> Iterator[Panel]:
    """Yield each variable's values beside its marginal law, at each time or else in the steady state."""
    for chosen, density, _ in _densities(sde, times, PLOTTED_TOL):
        when = "steady" if times is None else f"t = {times[chosen][0]:g}"
        for axis, own in zip(axes, x[chosen].T, strict=True):
            own = sde.domain.part([axis]).wrap(own[:, None])[:, 0]
            line = np.linspace(own.min(), own.max(), PLOTTED_POINTS)
            series = [("", own, line, np.exp(_logs(density, (axis,), line[:, None])))]
            yield Panel(
                ", ".join(filter(None, [title, when])),
                sde.labels.get(sde.names[axis], sde.names[axis]),
                len(own),
                series,
            )


def _densities(sde: SDE, times: Array | None, tol: float) -> Iterator[tuple[Any, Distribution, float]]:
    """Yield the rows of each time, the density then, and its L1 error."""
    if times is None:
        found = solved(SteadyProblem(sde.generator), tol)
        yield slice(None), found.value, found.error
        return
    first = np.inf
    for t in np.unique(times)[::-1]:
        if t < first:  # an evolution from a point leaves out its earliest times
            problem = InitialValueProblem.of(
                sde.generator, sde.start(), t or times.max() / START.first_divisor or 1, tol
            )
            found, first = solved(problem, tol), problem.first * bool(t)
            evolution = found.value
            for walls in sde.generator.terms(MovingWalls):
                evolution = BetweenWalls(evolution, walls, tuple(range(sde.dim)), sde.dim, problem.end)
        yield times == t, evolution.at(t, tol, np.random.default_rng(0)).distribution, found.error


def _logs(density: Distribution, axes: tuple[int, ...], x: Points) -> Array:
    return Marginal(density, list(axes), MARGINAL_NODES).logpdf(x)
