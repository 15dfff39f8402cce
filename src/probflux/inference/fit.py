"""`Fit`, the result of `fit`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from probflux.distributions.averages import Estimate
from probflux.errors import ModelError, unknown
from probflux.inference.data import Conditions, Observations
from probflux.inference.exit_times import Trials
from probflux.inference.search import profile_end
from probflux.inference.snapshots import Draws
from probflux.inference.surface import Surface
from probflux.inference.time_series import Steps
from probflux.io.exports import Tables, notes_on
from probflux.io.figures import name_axes, panels_for
from probflux.io.summary import Summary
from probflux.numerics.arrays import Array
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.results.base import SolvedResult
from probflux.sde import SDE
from probflux.solvers.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 16  # in one figure
UNKNOWN_SPREAD = 0.02  # of its range: the first step of a profile, for a parameter without a standard error


@dataclass(frozen=True, eq=False, repr=False)
class Fit(SolvedResult):
    """The model `sde` whose free parameters make some data likeliest. `error` is that of `loglikelihood`.

    `notes` say if a parameter is at its bound, if the data can't tell some apart, or if the starts disagreed.
    """

    names: tuple[str, ...]
    report: Report
    sde: SDE
    ranges: dict[str, tuple[float, float]]  # of the free parameters
    covariance: Array  # of those, in that order
    value: float
    level: int  # at which the likelihood's error is small enough
    notes: tuple[str, ...]
    observations: Observations

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        fields = "names", "report", "ranges", "covariance", "value", "level", "notes", "observations"
        return (
            Codec("fit", Fit, *fields, model="sde"),
            Codec("conditions", Conditions, "names", "values", "rows"),
            Codec("trials", Trials, "conditions", "times", "ways", "delay", "lapse", "horizon"),
            Codec("steps", Steps, "conditions", "starts", "gaps", "before", "after"),
            Codec("draws", Draws, "conditions", "times", "axes", "x"),
        )

    @property
    def parameters(self) -> dict[str, float]:
        """The fitted value of each free parameter."""
        return {name: self.sde.parameters[name] for name in self.ranges}

    @property
    def standard_errors(self) -> dict[str, float]:
        """Each one's standard error, from the curvature at the peak. It is NaN where that means nothing."""
        return dict(zip(self.ranges, np.sqrt(self.covariance.diagonal()).tolist(), strict=True))

    @property
    def correlations(self) -> Array:
        """The correlations between the estimates, in the order of `parameters`."""
        errors = np.sqrt(self.covariance.diagonal())
        return self.covariance / np.outer(errors, errors)

    @property
    def loglikelihood(self) -> Estimate:
        return Estimate(self.value, self.error)

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Of two models of the same data, the lower is better."""
        return 2 * len(self.ranges) - 2 * self.value

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, which asks more of each parameter."""
        return math.log(self.observations.count) * len(self.ranges) - 2 * self.value

    @float64
    def interval(self, name: str, confidence: float = 0.95) -> tuple[float, float]:
        """Return a parameter's profile-likelihood interval, within its range. It costs about one fit."""
        if not isinstance(name, str) or name not in self.ranges:
            raise ModelError(unknown("free parameter", name, self.ranges))
        if not (isinstance(confidence, Real) and 0 < confidence < 1):
            raise ModelError(f"the confidence is a share from 0 to 1, such as 0.95, not {confidence!r:.80}")
        surface, axis = Surface(self.sde, self.observations, self.ranges), list(self.ranges).index(name)
        u = surface.place_of(self.parameters)
        slopes = np.nan_to_num(self.covariance[axis] / self.standard_errors[name] / surface.stretch_at(u))
        slopes[axis] = slopes[axis] or UNKNOWN_SPREAD
        level = max(self.level - 1, 0)
        lower, upper = (profile_end(surface, u, axis, side, confidence, level, slopes) for side in (0, 1))
        return lower, upper

    def intervals(self, confidence: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return the `interval` of every free parameter."""
        return {name: self.interval(name, confidence) for name in self.ranges}

    @float64
    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the data as histograms under the fitted law, in a panel for each of up to 16 conditions."""
        shown = list(islice(self.observations.panels(self.sde), MOST_PANELS))
        figure, panels = panels_for(len(shown), self.caption(), ax)
        for panel, (title, across, count, series) in zip(panels, shown, strict=True):
            edges = np.histogram_bin_edges(
                np.concatenate([own[1] for own in series]), int(2 * count ** (1 / 3)) + 8
            )
            for k, (name, values, line, heights) in enumerate(series):
                panel.stairs(
                    np.histogram(values, edges)[0] / count / np.diff(edges),
                    edges,
                    fill=True,
                    alpha=0.35,
                    color=f"C{k}",
                )
                panel.plot(line, heights, color=f"C{k}", label=name)
            panel.set_title(title, parse_math=False)
            name_axes(panel, across)
        if len(shown[0].series) > 1:
            panels[0].legend(frameon=False)
        return figure

    def summary(self) -> Summary:
        table = [["parameter", "value", "standard error"]]
        for (name, value), error in zip(self.parameters.items(), self.standard_errors.values(), strict=True):
            table.append([name, f"{value:.5g}", "none: see above" if math.isnan(error) else f"{error:.2g}"])
        numbers = {
            "parameters": self.parameters,
            "standard_errors": self.standard_errors,
            "correlations": self.correlations,
        }
        criteria = {"loglikelihood": self.value, "aic": self.aic, "bic": self.bic, "notes": self.notes}
        kind = f"Fit to {self.observations.count:,} {self.observations.kind}"
        found = Summary.of(self.sde, self.report, kind, table, **numbers, **criteria)
        scores = f"log-likelihood {self.value:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        hidden = *self.ranges, *self.observations.conditions.names
        return replace(found, report_lines=[*found.report_lines, scores, *self.notes], varied=hidden)

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        if names:
            raise ModelError("a fit is exported as one row of its parameters, with no choice of variables")
        columns = {key: np.array([value]) for key, value in self.row().items()}
        return Tables.at_points([], np.zeros((1, 0)), columns, notes_on(self.report))

    def row(self) -> dict[str, float]:
        """Return each parameter, its standard error as name_se, and the measures of the whole fit."""
        row: dict[str, float] = {}
        for name, value in self.parameters.items():
            row |= {name: value, f"{name}_se": self.standard_errors[name]}
        measures = {
            "loglikelihood": self.value,
            "AIC": self.aic,
            "BIC": self.bic,
            "rows": self.observations.count,
        }
        return row | {key + "_" * (key in row): value for key, value in measures.items()}
