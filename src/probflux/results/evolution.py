"""A density over time, as users hold it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from probflux.arguments import as_numbers, as_path
from probflux.distributions.transient import TransientSolution
from probflux.errors import ModelError
from probflux.io import pictures
from probflux.io.exports import MOST_POINTS, Marginals, notes_on
from probflux.io.summary import Summary
from probflux.numerics.arrays import Array
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.results.base import SolvedResult
from probflux.results.density import Density, as_points, model_of
from probflux.sde import SDE
from probflux.solvers.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Evolution(SolvedResult):
    """The density of the variables `names` at every time from `t_start` to `t_end`."""

    names: tuple[str, ...]
    report: Report
    t_start: float
    solution: TransientSolution
    sde: SDE | None = None

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        return (Codec("evolution", Evolution, "names", "report", "t_start", "solution", model="sde"),)

    @property
    def t_end(self) -> float:
        return self.solution.end

    def at(self, t: float) -> Density:
        """The density at time `t`."""
        return self._densities(self._time(t))

    @float64
    def velocity(self, t: float, x: Any) -> Array:
        """μ − ∇·D − D∇log p, with the shape of `x`: the flow that carries the density."""
        t, points = self._time(t), as_points(x, self.names)[0]
        velocity = self.solution.velocity(t, points)
        if velocity is None:
            velocity = model_of(self.sde).generator.velocity(self.at(t).score(points), points, t)
        return velocity.reshape(np.shape(x))[()]

    def times(self, count: int) -> Array:
        """Up to `count` round times that show the whole evolution: closer together early on."""
        if not (isinstance(count, Integral) and 0 <= count <= MOST_POINTS):
            raise ModelError(
                f"the number of times is a whole number up to {MOST_POINTS:,}, not {count!r:.80}"
            )
        inner = np.linspace(np.sqrt(self.t_start), np.sqrt(self.t_end), count)[1:-1] ** 2
        return np.unique(
            [self.t_start, *(float(f"{t:.{1 if count < 8 else 3}g}") for t in inner), self.t_end]
        )

    def plot(self, ax: Any = None, times: Any = None) -> Any:
        """Draw each variable's marginal density at several times. Returns the figure."""
        if times is None:  # from a point, the first curve would dwarf the rest
            times = self.times(7)[1:] if self.t_start else self.times(6)
        return pictures.evolution(self, _times(times), ax)

    def plot_panels(self, *names: str, times: Any = None) -> Any:
        """Draw the marginal of one or two variables, in a small panel for each time."""
        return pictures.panels(
            self, names or self.names[:2], self.times(6) if times is None else _times(times)
        )

    def animate(self, path: str | Path, *names: str, frames: int = 30) -> None:
        """Write a GIF of the marginal of one or two variables."""
        pictures.animate(self, names or self.names[:2], frames, as_path(path))

    def to_xarray(self, points: int = 101, times: Any = None) -> Any:
        """As for a `Density`, with time as one more dimension."""
        return self.tables(points, times=times).dataset()

    def figures(self) -> list[Any]:
        return [self.plot(), self.plot_panels()]

    def summary(self) -> Summary:
        """The moments are of the last time."""
        return replace(self.at(self.t_end).summary(), verdict=str(self.report).splitlines())

    def tables(self, points: int, names: Sequence[str] = (), times: Any = None) -> Marginals:
        times = np.linspace(self.t_start, self.t_end, 11) if times is None else _times(times)
        if len(times) > MOST_POINTS:
            raise ModelError(f"a grid has at most {MOST_POINTS:,} times")
        return Marginals.of([self.at(t) for t in times], names, points, notes_on(self.report), {"t": times})

    def __repr__(self) -> str:
        return f"Evolution of {', '.join(self.names)} up to t = {self.t_end:g}\n{self.report}"

    def _time(self, t: float) -> float:
        if len(times := _times(t)) != 1:
            raise ModelError(f"this takes one time, not {len(times)}")
        t, slack = float(times[0]), 1e-9  # for times that were added up or rounded
        if not self.t_start * (1 - slack) <= t <= self.t_end * (1 + slack):
            why = ": a point has no density, so the first hundredth is left out" * (0 <= t < self.t_start)
            raise ModelError(
                f"t = {t:g} lies outside the evolution, from {self.t_start:g} to {self.t_end:g}{why}"
            )
        return min(t, self.t_end)

    @cached_property
    def _densities(self) -> Callable[[float], Density]:
        return lru_cache(16)(self._density)

    @float64
    def _density(self, t: float) -> Density:
        report = self.report
        shape, mass, parts = self.solution.at(
            t, max(report.tol, report.error / 4), np.random.default_rng(report.seed)
        )
        return Density(self.names, report.with_parts(parts), self.names, shape, self.sde, time=t, mass=mass)


def _times(times: Any) -> Array:
    return as_numbers(times, "the time").ravel()
