"""Data on when trials ended, and at which wall."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial import chebyshev

from probflux.errors import ModelError, unknown
from probflux.inference.data import Data, Observations, Panel, Terms, conditions_in
from probflux.inference.exit_densities import EXITS, Curves, exit_densities
from probflux.inference.solved import TOLS, jumps_in_space, solved
from probflux.inference.table import Table, label
from probflux.language.parser import plain
from probflux.model.terms.walls import AbsorbingWall
from probflux.model.wall_frame import in_wall_frame
from probflux.numerics.arrays import TINY, Array
from probflux.problems import ExitProblem
from probflux.sde import SDE


@dataclass(frozen=True)
class TrialSettings:
    """How very many trials are summed, as a quadrature rule on a few nodes in each bin."""

    most_apart: int = 3000  # distinct times at one wall of one condition, which are still taken one by one
    bins: int = 64  # of equal counts, and as many of equal widths
    nodes: int = 6  # in a bin
    plotted: int = 300  # times, at which a curve is drawn
    plotted_level: int = 2


TRIALS = TrialSettings()


class ExitTimes(Data):
    """Trials that each ran from the model's start until an absorbing wall.

    `table` is a pandas frame, a mapping of arrays, or the path of a CSV or TSV file. The column `time` says
    when each trial ended, and `wall` where. `walls` maps that column's values to names such as "x.upper",
    unless it holds those. With no `wall`, a trial may have ended at any. A column that has a parameter's name
    sets that parameter for its row.

    `delay` is added to each exit time. A share `lapse` of the trials is uniform over the walls, and over the
    times from 0 to `horizon`. Each of the three is a number, or the name of one of the model's parameters.
    """

    def __init__(
        self,
        table: Any,
        time: str = "rt",
        wall: str | None = None,
        walls: Mapping[Any, str] | None = None,
        delay: float | str = 0.0,
        lapse: float | str = 0.0,
        horizon: float | str | None = None,
    ) -> None:
        self.table = Table.of(table, [name for name in (time, wall) if isinstance(name, str)])
        self.time, self.wall = self.table.column(time), None if wall is None else self.table.column(wall)
        if not (
            walls is None
            or (isinstance(walls, Mapping) and wall and all(isinstance(own, str) for own in walls.values()))
        ):
            raise ModelError(
                'walls maps the values of the column wall= to names, as in {1: "x.upper", 0: "x.lower"}'
            )
        if lapse != 0 and horizon is None:
            raise ModelError("lapses are uniform from 0 to a horizon: give horizon= too")
        self.walls = walls
        self.settings = (
            _setting("delay", delay),
            _setting("lapse", lapse),
            _setting("horizon", horizon or (1.0 if horizon is None else 0)),
        )
        self.table.require(
            self.table.numbers(self.time) > 0, self.time, "is impossible, as a trial takes some time"
        )

    def _read(self, sde: SDE) -> "Trials":
        exits = ExitProblem.of(sde.generator, sde.start(), None).exits
        for own in self.settings:
            if isinstance(own, str) and own not in sde.parameters:
                raise ModelError(
                    unknown("parameter", own, sde.parameters) + ". Give the model a value for it"
                )
        ways = np.full(len(self.table.rows), -1)
        if self.wall:
            names = {
                _folded(label(key)): plain(own).strip()
                for key, own in (self.walls or dict(zip(exits, exits, strict=True))).items()
            }
            for own in set(names.values()) - set(exits):
                raise ModelError("in walls: " + unknown("wall", own, exits))
            codes, labels = self.table.labels(self.wall)
            ways = np.array(
                [exits.index(names[own]) if own in names else -1 for own in map(_folded, labels)]
            )[codes]
            self.table.require(
                ways >= 0, self.wall, f"names no wall. Map it to one of {', '.join(exits)} in walls="
            )
        conditions = conditions_in(self.table, sde, [self.time, self.wall or ""])
        return Trials(conditions, self.table.numbers(self.time), ways, *self.settings)


class Trials(Observations):
    """Each trial's time, and the index of its exit, which is −1 if that is not known."""

    kind: ClassVar[str] = "exit times"
    times: Array
    ways: Array
    delay: float | str
    lapse: float | str
    horizon: float | str

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(own for own in (self.delay, self.lapse, self.horizon) if isinstance(own, str))

    def ceilings(self, sde: SDE) -> dict[str, float]:
        return {self.delay: self.times.min()} if isinstance(self.delay, str) and self.lapse == 0 else {}

    def method(self, sde: SDE) -> str:
        generator, x = in_wall_frame(sde.generator), sde.start().draw(1, np.random.default_rng(0))
        walls = generator.terms(AbsorbingWall)
        noisy = all(generator.noise_at(wall.placed(x, wall.place))[0, wall.axis].any() for wall in walls)
        return "galerkin" if noisy and not generator.others and not jumps_in_space(sde) else "grid"

    def levels(self, sde: SDE) -> int:
        return len((TOLS if self.method(sde) == "grid" else EXITS.sizes)[sde.dim - 1])

    def terms(self, sde: SDE, level: int) -> Terms:
        return self.ladder(sde)(level)

    def ladder(self, sde: SDE) -> Callable[[int], Terms]:
        curves_at = self._curves(models := self.conditions.models(sde))

        def at(level: int) -> Terms:
            parts = []
            for model, curves, (times, ways, weights) in zip(
                models, curves_at(level), self._rules, strict=True
            ):
                logs, doubts = self._observed(model, curves, times)
                chosen = np.arange(len(times)), ways
                parts.append((logs[chosen], weights, doubts[chosen]))
            logs, weights, doubts = map(np.concatenate, zip(*parts, strict=True))
            return Terms(logs, weights, doubts)

        return at

    def panels(self, sde: SDE) -> Iterator[Panel]:
        exits = [*ExitProblem.of(sde.generator, sde.start(), None).exits, "any wall"]
        t = np.linspace(0, self.times.max(), TRIALS.plotted)
        for k, (model, rows) in enumerate(
            zip(self.conditions.models(sde), self.conditions.members(), strict=True)
        ):
            heights = np.exp(self._observed(model, self._curves([model])(TRIALS.plotted_level)[0], t)[0])
            shown = range(len(exits) - 1) if self.ways[0] >= 0 else [-1]
            series = [
                (exits[way], self.times[rows][self.ways[rows] == way], t, heights[:, way]) for way in shown
            ]
            yield Panel(self.conditions.title(k), "time", len(rows), series)

    def _curves(self, models: list[SDE]) -> Callable[[int], list[Curves]]:
        if self.method(models[0]) == "galerkin":
            return exit_densities(models, self.times.max())
        return lambda level: [_on_grid(model, TOLS[model.dim - 1][level]) for model in models]

    @np.errstate(all="ignore")
    def _observed(self, model: SDE, curves: Curves, times: Array) -> tuple[Array, Array]:
        """Return the log-density of the times that are seen, and its doubt. A last column is for any wall."""
        delay, lapse, horizon = (
            model.parameters[own] if isinstance(own, str) else own
            for own in (self.delay, self.lapse, self.horizon)
        )
        if not (delay >= 0 and 0 <= lapse < 1 and horizon > 0):
            raise ModelError(
                "the delay can't be negative, lapse is a share from 0 to 1, and the horizon is positive"
            )
        logs, doubts = curves(times - delay)
        logs = np.where((times > delay)[:, None], logs, -np.inf) + np.log1p(-lapse)
        lapses = np.log(lapse / horizon / logs.shape[1] * (times <= horizon))[:, None]
        logs, highest = (np.logaddexp(logs + margin, lapses) for margin in (0, doubts))
        logs, highest = (np.column_stack([own, np.logaddexp.reduce(own, 1)]) for own in (logs, highest))
        return logs, np.nan_to_num(highest - logs)

    @cached_property
    def _rules(self) -> list[tuple[Array, ...]]:
        """For each condition, times with their walls and weights, whose sum is that over its trials."""
        rules = []
        for rows in self.conditions.members():
            times, ways = self.times[rows], self.ways[rows]
            each = [(way, *_rule(times[ways == way], self.horizon)) for way in np.unique(ways)]
            parts = [(nodes, np.full(len(nodes), way), weights) for way, nodes, weights in each]
            rules.append(tuple(map(np.concatenate, zip(*parts, strict=True))))
        return rules


def _rule(times: Array, horizon: float | str) -> tuple[Array, Array]:
    """Return nodes and weights that give the sum of any smooth function over the `times`."""
    nodes, counts = np.unique(times, return_counts=True)
    if len(nodes) <= TRIALS.most_apart:
        return nodes, 1.0 * counts
    # Bins are narrowest at the earliest times, where the log-density is steepest.
    cuts = np.r_[
        np.linspace(0, len(nodes), TRIALS.bins + 1), np.geomspace(1, len(nodes), TRIALS.bins)
    ].astype(int)
    places = np.r_[np.linspace(nodes[0], nodes[-1], TRIALS.bins), [horizon] * isinstance(horizon, float)]
    inner, parts = chebyshev.chebpts1(TRIALS.nodes), []
    for first, last in pairwise(np.union1d(cuts, np.searchsorted(nodes, places, "right"))):
        own, weights = nodes[first:last], 1.0 * counts[first:last]
        if len(own) > TRIALS.nodes:
            middle, half = (own[0] + own[-1]) / 2, (own[-1] - own[0]) / 2
            moments = weights @ chebyshev.chebvander((own - middle) / half, TRIALS.nodes - 1)
            own, weights = (
                middle + half * inner,
                np.linalg.solve(chebyshev.chebvander(inner, TRIALS.nodes - 1).T, moments),
            )
        parts.append((own, weights))
    return np.concatenate([own for own, _ in parts]), np.concatenate([weights for _, weights in parts])


def _on_grid(sde: SDE, tol: float) -> Curves:
    exits = solved(ExitProblem.of(sde.generator, sde.start(), None), tol).value

    def at(times: Array) -> tuple[Array, Array]:
        rates = exits.rate(times)
        return np.log(rates + tol**2 * exits.rates.max() * (rates == 0) + TINY), -np.log(tol) * (rates == 0)

    return at


def _setting(name: str, value: Any) -> float | str:
    if isinstance(value, str):
        return plain(value).strip()
    if isinstance(value, bool) or not (
        isinstance(value, Real) and 0 <= float(value) < (1 if name == "lapse" else np.inf)
    ):
        wanted = "a share from 0 to 1" if name == "lapse" else "a time from 0 up"
        raise ModelError(f"{name} is {wanted}, or the name of a parameter, not {value!r:.80}")
    return float(value)


def _folded(key: Any) -> Any:
    return key.casefold() if isinstance(key, str) else key
