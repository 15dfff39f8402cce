"""`Sweep`, the result of `sweep`."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from probflux.errors import ModelError
from probflux.io import pictures
from probflux.io.exports import Marginals, Tables
from probflux.io.figures import in_turn
from probflux.io.summary import Summary, moment_cells
from probflux.model.terms.diffusion import CALCULI
from probflux.numerics.arrays import Array, Mask
from probflux.numerics.codec import Codec
from probflux.results.base import Result
from probflux.results.density import Density
from probflux.results.evolution import Evolution
from probflux.results.passage import Passage
from probflux.sde import SDE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUMMARY_VARIABLES = 4  # whose moments are printed, so that the table fits a terminal


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """A sequence of steady densities or of evolutions, one for each of the `values` of a `parameter`.

    A point that failed holds its best result, or None if it has none, so look at `converged`. Moments,
    pictures and exports of evolutions are of their last time.
    """

    names: tuple[str, ...]
    parameter: str
    values: Array
    results: tuple[Any, ...]
    failures: tuple[str | None, ...]  # why a point is missing or has not converged
    sde: SDE

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        fields = "names", "parameter", "values", "results", "failures"
        own = (
            Codec("sweep", Sweep, *fields, model="sde"),
            Codec("passage_sweep", PassageSweep, *fields, model="sde"),
            Codec("branch_sweep", BranchSweep, *fields, "transitions", model="sde"),
        )
        return *own, *Density.codecs(), *Evolution.codecs(), *Passage.codecs()

    @property
    def is_steady(self) -> bool:
        return all(isinstance(result, Density | None) for result in self)

    @property
    def densities(self) -> list[Density | None]:
        """Each point's steady density, or its density at the last time."""
        return [copy.copy(p).at(p.t_end) if isinstance(p, Evolution) else p for p in self]

    @property
    def converged(self) -> Mask:
        """Whether each point has converged."""
        return np.array([failure is None for failure in self.failures])

    @property
    def trusted(self) -> bool:
        return bool(self.converged.all())

    @property
    def errors(self) -> Array:
        """Each point's estimated error: NaN where there is no result."""
        return np.array([result.error if result else np.nan for result in self])

    def mean(self) -> Array:
        """Return each density's mean, in shape (values, d). It is NaN where there is no density."""
        return self._moments[:, 0].copy()

    def sd(self) -> Array:
        """Return each density's standard deviations, in the same way as `mean`."""
        return self._moments[:, 1].copy()

    def plot(self, name: str | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw one variable's marginal against the parameter, with its mean, and return the figure."""
        return pictures.sweep(self, self.names[0] if name is None else name, ax)

    def summary(self) -> Summary:
        means, sds = self.mean(), self.sd()
        reports = [p.report for p in self if p]
        points = zip(self.values, self.failures, strict=True)
        missed = [f"{self.parameter} = {value:g}: {why}" for value, why in points if why]
        lines = [f"{len(missed)} of {len(self)} points NOT CONVERGED" if missed else "all points converged"]
        lines += [f"{CALCULI[r.calculus]} calculus; tol {r.tol:g}, seed {r.seed}" for r in reports[:1]]
        shown = self._quantities[:SUMMARY_VARIABLES]
        table = [[self.parameter, "error", *(f"{what} {name}" for name in shown for what in ("mean", "sd"))]]
        for value, error, mean, sd in zip(self.values, self.errors, means, sds, strict=True):
            cells = (cell for i in range(len(shown)) for cell in moment_cells(mean[i], sd[i]))
            table.append([f"{value:g}", f"{error:.1g}", *cells])
        numbers: dict[str, Any] = {"names": self.names, "parameter": self.parameter, "values": self.values}
        numbers |= {"mean": means, "sd": sds}
        numbers |= {"error": self.errors, "converged": self.trusted, "failures": self.failures}
        kind = f"{self._kind} over {self.parameter}"
        versions = reports[0].versions if reports else {}
        return Summary(self.sde, kind, lines + missed, table, numbers, versions, (self.parameter,))

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        return Marginals.of(self.densities, names, points, self._notes, {self.parameter: self.values})

    @property
    def _notes(self) -> dict[str, Any]:
        return {"error": self.errors, "converged": self.converged.astype("i4"), "calculus": self.sde.calculus}

    @property
    def _quantities(self) -> tuple[str, ...]:
        """What `mean` and `sd` are of."""
        return self.names

    @property
    def _kind(self) -> str:
        return (
            "Steady densities" if self.is_steady else f"Densities at t = {next(filter(None, self)).t_end:g}"
        )

    @cached_property
    def _moments(self) -> Array:
        """The means and standard deviations, in shape (values, 2, d). One weighted sample gives both."""
        missing = np.full((2, len(self.names)), np.nan)
        return np.array(
            [(p.mean(), np.diag(p.cov()) ** 0.5) if p else missing for p in in_turn(self.densities)]
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> Any:
        return self.results[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.results)


class PassageSweep(Sweep):
    """A sequence of passages, one for each value. `mean` and `sd` are of the exit time, in one column."""

    @property
    def walls(self) -> tuple[str, ...]:
        return next((passage.walls for passage in self if passage), ())

    def probability(self, wall: str | None = None) -> Array:
        """Return each passage's probability of ending at `wall`, or of ending at all."""
        return np.array([passage.probability(wall) if passage else np.nan for passage in self])

    def plot(self, name: str | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw the mean exit time against the parameter, and beside it the chances of several walls."""
        return pictures.passage_sweep(self, ax)

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        if names:
            raise ModelError("passages are exported over the parameter, with no choice of variables")
        columns = {"mean_time": self.mean()[:, 0], "sd_time": self.sd()[:, 0]}
        columns |= {f"probability_{wall.replace('.', '_')}": self.probability(wall) for wall in self.walls}
        return Tables.along(self.parameter, self.values, columns, self._notes)

    @property
    def _quantities(self) -> tuple[str, ...]:
        return ("time",)

    @property
    def _kind(self) -> str:
        return "First passages"

    @cached_property
    def _moments(self) -> Array:
        return np.array([(p.mean_time, p.sd_time) if p else (np.nan, np.nan) for p in self])[..., None]


@dataclass(frozen=True, eq=False, repr=False)
class BranchSweep(Sweep):
    """The steady states of a mean-field model. `values` rise, and each comes once for each of its states.

    `transitions` are the values at which states appear, vanish or change their stability.
    """

    transitions: Array

    @property
    def stable(self) -> Mask:
        return np.array([bool(state and state.stable) for state in self])

    def order_parameter(self) -> Array:
        """Return `mean`, but for a periodic variable the length of the mean of exp(iθ), from 0 to 1."""
        orders, domain = self.mean(), self.sde.domain
        for i in np.flatnonzero(domain.periodic):
            angle = f"{2 * np.pi / np.ptp(domain.bounds[i]):.17g}*{self.names[i]}"
            waves = [[p.expect(f"{f}({angle})") if p else np.nan for f in ("cos", "sin")] for p in self]
            orders[:, i] = np.linalg.norm(waves, axis=1)
        return orders

    @cached_property
    def branches(self) -> Array:
        """A number for each state, which it shares with those that it turns into at the next values."""
        places, labels = np.hstack([self.order_parameter(), self.sd()]), np.arange(len(self))
        places /= np.tile(np.fmax.reduce(self.sd()), 2)
        solved = np.array([state is not None for state in self])
        groups = [np.flatnonzero(solved & (self.values == value)) for value in np.unique(self.values[solved])]
        for before, after in pairwise(groups):
            rows, columns = linear_sum_assignment(
                np.nan_to_num(cdist(places[before], places[after], "sqeuclidean"))
            )
            labels[after[columns]] = labels[before[rows]]
        return np.unique(labels, return_inverse=True)[1]

    def plot(self, name: str | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw one variable's order parameter along each branch, dashed where it is unstable."""
        return pictures.branches(self, self.names[0] if name is None else name, ax)

    def summary(self) -> Summary:
        own = super().summary()
        labels = ["state", *(state.report.stability if state else "none" for state in self)]
        lines = [f"transition at {self.parameter} = {value:.4g}" for value in self.transitions]
        return replace(
            own,
            report_lines=own.report_lines + lines,
            table=[[*row, label] for row, label in zip(own.table, labels, strict=True)],
            numbers=own.numbers | {"stable": self.stable.tolist(), "transitions": self.transitions},
        )

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        if names:
            raise ModelError("branches are exported over the parameter. Export one state for its density")
        columns = {"branch": self.branches, "stable": self.stable.astype("i4")}
        for what, table in (("mean", self.mean()), ("sd", self.sd()), ("order", self.order_parameter())):
            columns |= {f"{what}_{name}": column for name, column in zip(self.names, table.T, strict=True)}
        return Tables.along(self.parameter, self.values, columns, self._notes)

    @property
    def _kind(self) -> str:
        return "Self-consistent steady states"
