"""A density over time, as users hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from probflux.arrays import Array, float64
from probflux.errors import ModelError
from probflux.estimation.stage import Stage
from probflux.model.operator import Operator
from probflux.model.sde import SDE
from probflux.results import plots, storage
from probflux.results.density import Density, as_points, model_of
from probflux.results.report import Report

CONSTANT_SHARE = 1 / 16  # of `tol`: the standard error to which each time is normalised


@dataclass(frozen=True, eq=False, repr=False)
class Evolution:
    """The density of the variables `names` at every time from `t_start` to `t_end`."""

    names: tuple[str, ...]
    report: Report
    t_start: float
    stages: tuple[Stage, ...]
    sde: SDE | None = None

    @property
    def error(self) -> float:
        """The estimated L1 error at the worst time."""
        return self.report.error

    @property
    def t_end(self) -> float:
        return float(self.stages[-1].window.end)

    def at(self, t: float) -> Density:
        """The density at time `t`."""
        return self._densities(self._time(t))

    @float64
    def velocity(self, t: float, x: Any) -> Array:
        """μ − ∇·D − D∇log p, with the shape of `x`: the flow that carries the density."""
        t, points = self._time(t), as_points(x, self.names)[0]
        coefficients = Operator.unscaled(model_of(self.sde)).at(points, t)
        return coefficients.velocity(self._stage(t).shape_at(t).score(points)).reshape(np.shape(x))[()]

    @float64
    def plot(self, ax: Any = None) -> Any:
        """Draw each variable's marginal density at several times. Returns the figure."""
        times = np.linspace(0, 1, 6) ** 2 * self.t_end
        densities = {f"t = {t:.3g}": self.at(t) for t in times if t >= self.t_start}
        curves = {label: density.curves() for label, density in densities.items()}
        return plots.curves(curves, self.names, plots.heading(self.sde, self.report), ax)

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file, whole or not at all. Python functions are not stored."""
        storage.write(Path(path), "evolution", self)

    def __repr__(self) -> str:
        return f"Evolution of {', '.join(self.names)} up to t = {self.t_end:g}\n{self.report}"

    def _time(self, t: float) -> float:
        t, slack = float(t), 1e-9  # for times that were added up or rounded
        if not self.t_start * (1 - slack) <= t <= self.t_end * (1 + slack):
            why = (
                ": a point has no density, so the first hundredth is left out"
                if 0 <= t < self.t_start
                else ""
            )
            raise ModelError(
                f"t = {t:g} lies outside the evolution, from {self.t_start:g} to {self.t_end:g}{why}"
            )
        return min(t, self.t_end)

    def _stage(self, t: float) -> Stage:
        return next(stage for stage in self.stages if t <= stage.window.end)

    @cached_property
    def _densities(self) -> Callable[[float], Density]:
        return lru_cache(64)(self._density)

    @float64
    def _density(self, t: float) -> Density:
        report = self.report
        precision = CONSTANT_SHARE * max(report.tol, report.error / 4)
        fit, proposal, noise = self._stage(t).normalised_at(t, precision, np.random.default_rng(report.seed))
        report = report.with_part("constant", 2 * noise)
        return Density(self.names, report, self.names, fit, proposal, self.sde, time=t)
