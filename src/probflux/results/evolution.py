"""`Evolution`, the result of `evolve`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from probflux.arguments import as_numbers, as_path
from probflux.distributions.transient import TransientSolution, WholeOfMarginal
from probflux.errors import ModelError
from probflux.io import pictures
from probflux.io.exports import MOST_POINTS, Marginals, notes_on
from probflux.io.summary import Summary
from probflux.numerics.arrays import Array
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.results.base import SolvedResult
from probflux.results.density import Density, as_points
from probflux.sde import SDE
from probflux.solvers.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CACHED_TIMES = 16  # densities that `at` keeps: each is slow to make, but may hold megabytes
TIME_SLACK = 1e-9  # relative: lets in a time that rounding has put just outside the evolution
EXPORTED_TIMES = 11  # by default, so that they cut the evolution into tenths
ERROR_RATIO = 4  # a time is normalised to `tol`, or to the error over this if more care would be wasted


@dataclass(frozen=True, eq=False, repr=False)
class Evolution(SolvedResult):
    """The density of the variables `names` at every time from `t_start` to `t_end`.

    `t_start` is 0, or `t_end`/100 after a start at a point or with sharp edges.
    """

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
        """Return the density at time `t`."""
        return self._densities(self._time(t))

    @float64
    def velocity(self, t: float, x: ArrayLike) -> Array:
        """Return the velocity μ − ∇·D − D∇log p at which probability moves, with the shape of `x`."""
        t, points = self._time(t), as_points(x, self.names)[0]
        velocity = self.solution.velocity(t, points)
        if velocity is None:
            if isinstance(self.solution, WholeOfMarginal):
                raise ModelError(
                    "this needs all the variables, in their order: solve again without variables="
                )
            velocity = self.at(t)._velocity(points)
        return velocity.reshape(np.shape(x))[()]

    def times(self, count: int) -> Array:
        """Return the first and last times and round ones between, up to `count`, closer together early on."""
        if not (isinstance(count, Integral) and 0 <= count <= MOST_POINTS):
            raise ModelError(
                f"the number of times is a whole number up to {MOST_POINTS:,}, not {count!r:.80}"
            )
        inner = np.linspace(np.sqrt(self.t_start), np.sqrt(self.t_end), count)[1:-1] ** 2
        digits = 1 if count < 8 else 3
        rounded = np.clip([float(f"{t:.{digits}g}") for t in inner], self.t_start, self.t_end)
        return np.unique([self.t_start, *rounded, self.t_end])

    def plot(self, ax: "Axes | None" = None, times: ArrayLike | None = None) -> "Figure":
        """Draw each variable's marginal density at several times, and return the figure."""
        if times is None:  # from a point, the first curve would dwarf the rest
            times = self.times(7)[1:] if self.t_start else self.times(6)
        return pictures.evolution(self, _times(times), ax)

    def plot_panels(self, *names: str, times: ArrayLike | None = None) -> "Figure":
        """Draw the marginal of one or two variables, in a small panel for each time."""
        times = self.times(6) if times is None else _times(times)
        return pictures.panels(self, names or self.names[:2], times)

    def animate(self, path: str | Path, *names: str, frames: int = 30) -> None:
        """Write a GIF of the marginal of one or two variables."""
        pictures.animate(self, names or self.names[:2], frames, as_path(path))

    def to_xarray(self, points: int = 101, times: ArrayLike | None = None) -> Any:
        """Return an xarray Dataset of the marginals on a grid, with time as one more dimension."""
        return self.tables(points, times=times).dataset()

    def figures(self) -> list["Figure"]:
        return [self.plot(), self.plot_panels()]

    def summary(self) -> Summary:
        """Return the report on the whole evolution, with the moments of its last time."""
        return replace(self.at(self.t_end).summary(), report_lines=str(self.report).splitlines())

    def tables(self, points: int, names: Sequence[str] = (), times: ArrayLike | None = None) -> Marginals:
        times = np.linspace(self.t_start, self.t_end, EXPORTED_TIMES) if times is None else _times(times)
        if len(times) > MOST_POINTS:
            raise ModelError(f"a grid has at most {MOST_POINTS:,} times")
        return Marginals.of([self.at(t) for t in times], names, points, notes_on(self.report), {"t": times})

    def __repr__(self) -> str:
        return f"Evolution of {', '.join(self.names)} up to t = {self.t_end:g}\n{self.report}"

    def _time(self, t: float) -> float:
        """Return a time that the user gave as a float, or refuse one that the evolution does not cover."""
        if len(times := _times(t)) != 1:
            raise ModelError(f"this takes one time, not {len(times)}")
        t = float(times[0])
        if not self.t_start * (1 - TIME_SLACK) <= t <= self.t_end * (1 + TIME_SLACK):
            why = ": after a sharp start, the first hundredth is left out" * (0 <= t < self.t_start)
            raise ModelError(
                f"t = {t:g} lies outside the evolution, from {self.t_start:g} to {self.t_end:g}{why}"
            )
        return min(t, self.t_end)

    @cached_property
    def _densities(self) -> Callable[[float], Density]:
        return lru_cache(CACHED_TIMES)(self._density)

    @float64
    def _density(self, t: float) -> Density:
        tol = max(self.report.tol, self.error / ERROR_RATIO)
        distribution, mass, parts, rates = self.solution.at(t, tol, np.random.default_rng(self.report.seed))
        report = self.report.with_parts(parts)
        variables = self.solution.variables if isinstance(self.solution, WholeOfMarginal) else self.names
        density = Density(
            variables, report, variables, distribution, self.sde, time=t, mass=mass, wall_rates=rates
        )
        return density if variables == self.names else density.marginal(*self.names)


def _times(times: ArrayLike) -> Array:
    return as_numbers(times, "the time").ravel()
