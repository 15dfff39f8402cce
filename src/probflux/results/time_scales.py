"""`Relaxation`, `Correlation` and `Transition`: the results of the calls about time scales."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from probflux.arguments import as_numbers
from probflux.distributions.averages import Estimate
from probflux.distributions.time_scales import (
    LEAST_POWER,
    Committor,
    Covariance,
    FittedCommittor,
    MixtureField,
    Modes,
    Table,
)
from probflux.errors import ModelError
from probflux.io import time_scale_pictures as pictures
from probflux.io.exports import Tables, notes_on, require_size
from probflux.io.summary import Summary
from probflux.model.observable import observable
from probflux.numerics.arrays import Array, lattice
from probflux.numerics.codec import Codec
from probflux.results.base import SolvedResult
from probflux.results.density import as_points
from probflux.sde import SDE
from probflux.solvers.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FADED = 0.01  # of its peak: pictures and exports run until a mode or a correlation is under this


@dataclass(frozen=True, eq=False, repr=False)
class Relaxation(SolvedResult):
    """The slowest ways in which a density tends to the steady one: p(t) − p(∞) = Σ cₖ modeₖ(x) exp(λₖ t)."""

    names: tuple[str, ...]
    report: Report
    solution: Modes
    sde: SDE | None = None

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        return (Codec("relaxation", Relaxation, "names", "report", "solution", model="sde"),)

    @property
    def eigenvalues(self) -> Array:
        """The λₖ, as complex numbers, slowest first and without the zero. A conjugate pair counts as two."""
        return self.solution.eigenvalues

    @property
    def timescales(self) -> Array:
        """The time in which each mode fades by a factor of e."""
        return -1 / self.eigenvalues.real

    def mode(self, k: int, x: ArrayLike) -> Array:
        """Return the mode of `eigenvalues[k]` at the points `x`. It is real if that is, and ∫|mode| is 1."""
        if not (isinstance(k, Integral) and 0 <= k < len(self.eigenvalues)):
            raise ModelError(f"k is a whole number from 0 to {len(self.eigenvalues) - 1}, not {k!r:.80}")
        (points, shape), table = as_points(x, self.names), self.solution.table
        values = (table(points)[:, 2 * k : 2 * k + 2] @ [1, 1j] * table.covers(points)).reshape(shape)[()]
        return values if self.eigenvalues[k].imag else values.real

    def lines(self, count: int) -> Array:
        """Return evenly spaced values of each variable, over which the modes lie."""
        assert isinstance(table := self.solution.table, Table)
        sizes = np.abs(table.values)
        return _spanning(table, (sizes > FADED * sizes.max(tuple(range(len(self.names))))).any(-1), count)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the modes' real parts: as curves, or as a panel for each over the first two variables."""
        if isinstance(table := self.solution.table, MixtureField):
            self = replace(
                self, names=self.names[:2], solution=replace(self.solution, table=table.projected())
            )
        return pictures.relaxation(self, ax)

    def summary(self) -> Summary:
        table = [["mode", "real part", "imaginary part", "time scale"]]
        table += [
            [str(k), *(f"{x:.5g}" for x in (z.real, z.imag, -1 / z.real))]
            for k, z in enumerate(self.eigenvalues)
        ]
        numbers = {"eigenvalues": self.solution.rates, "timescales": self.timescales}
        return Summary.of(self.sde, self.report, "Relaxation", table, names=self.names, **numbers)

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        x, columns = _export_points(self, points, names), dict[str, Array]()
        for k in range(len(self.eigenvalues)):
            columns |= {f"mode_{k}_real": (mode := self.mode(k, x)).real, f"mode_{k}_imaginary": mode.imag}
        notes = {"eigenvalues_real": self.eigenvalues.real, "eigenvalues_imaginary": self.eigenvalues.imag}
        return Tables.at_points(self.names, x, columns, notes_on(self.report) | notes)


@dataclass(frozen=True, eq=False, repr=False)
class Correlation(SolvedResult):
    """The steady covariance C(t) of f(X₀) and g(Xₜ). `f` and `g` are their text, or None for a function."""

    names: tuple[str, ...]
    report: Report
    solution: Covariance
    f: str | None
    g: str | None
    is_auto: bool  # whether g is f
    sde: SDE | None = None

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        return (
            Codec(
                "correlation", Correlation, "names", "report", "solution", "f", "g", "is_auto", model="sde"
            ),
        )

    def at(self, t: ArrayLike) -> Array:
        """Return C at the times `t`, which may be negative."""
        return self.solution.at(as_numbers(t, "the time"))[()]

    def spectrum(self, omega: ArrayLike) -> Array:
        """Return ∫C(t) exp(−iωt) dt over all t, at angular frequencies. It is real if g is f."""
        values = self.solution.spectrum(as_numbers(omega, "omega"))[()]
        return values.real if self.is_auto else values

    @property
    def time(self) -> Estimate:
        """The correlation time, ∫C dt/C(0) over positive times. It is NaN if C(0) is all but zero."""
        first, error, own = float(self.at(0)), self.report.believed_error, self.solution
        if abs(first) <= self.error * own.scale:
            return Estimate(np.nan, np.inf)
        size = max(abs(own.integral), LEAST_POWER * np.abs(own.spectrum(own.frequencies())).max())
        return Estimate(own.integral / first, error * size * own.scale / first**2)

    def times(self, count: int) -> Array:
        """Return evenly spaced times over which C fades, from 0 if g is f and otherwise on both sides."""
        omega = self.solution.frequencies()
        t = np.geomspace(0.1 / omega[-1], 10 / omega[0], 2000)
        sizes = np.abs(self.at([t, -t])).max(0)
        end = t[sizes >= FADED * sizes.max()][-1]
        return np.linspace(0 if self.is_auto else -end, end, count)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw C against time, and the size of its spectrum; on a given `ax`, C alone."""
        return pictures.correlation(self, ax)

    def summary(self) -> Summary:
        omega = np.r_[0, self.solution.frequencies()]
        peak = omega[np.abs(self.spectrum(omega)).argmax()]
        numbers = {"covariance": float(self.at(0)), "time": self.time}
        numbers |= {"peak_omega": float(peak), "peak_power": float(abs(self.spectrum(peak)))}
        labels = "C(0)", "correlation time", "ω at the spectrum's peak, about", "the spectrum there"
        table = [
            ["quantity", "value"],
            *([a, f"{b:.5g}"] for a, b in zip(labels, numbers.values(), strict=True)),
        ]
        kind = f"Correlation of {self.f or 'a function'}" + f" with {self.g or 'a function'}" * (
            not self.is_auto
        )
        return Summary.of(self.sde, self.report, kind, table, names=self.names, **numbers)

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        if names:
            raise ModelError("a correlation is exported over time and frequency, with no choice of variables")
        require_size(points)
        t, omega = self.times(points), self.solution.frequencies()
        omega = np.interp(np.linspace(0, len(omega) - 1, points), np.arange(len(omega)), omega)
        spectrum = self.spectrum(omega)
        columns = {
            "covariance": self.at(t),
            "omega": omega,
            "spectrum_real": spectrum.real,
            "spectrum_imaginary": spectrum.imag,
        }
        return Tables.along("t", t, columns, notes_on(self.report))


@dataclass(frozen=True, eq=False, repr=False)
class Transition(SolvedResult):
    """How steady paths go between two regions. `source` and `target` are text, or None for a function."""

    names: tuple[str, ...]
    report: Report
    solution: Committor | FittedCommittor
    source: str | None
    target: str | None
    sde: SDE | None = None

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        return (
            Codec("transition", Transition, "names", "report", "solution", "source", "target", model="sde"),
        )

    @property
    def rate(self) -> Estimate:
        """The number of crossings per unit of the time that is spent having last been in the source."""
        return Estimate(self.solution.rate, self.solution.rate * self.report.believed_error)

    @property
    def frequency(self) -> Estimate:
        """The number of crossings per unit of all time. As many go back."""
        flux = self.solution.rate * self.solution.share
        return Estimate(flux, flux * self.report.believed_error)

    def committor(self, x: ArrayLike) -> Array:
        """Return the chance of reaching the target before the source. It is NaN beyond the solved range."""
        points, shape = as_points(x, self.names)
        chances = self.solution.at(points)
        if isinstance(self.solution, FittedCommittor):
            generator, points = (
                self.sde.generator if self.sde else None,
                self.solution.table.domain.wrap(points),
            )
            for chance, region in enumerate((self.source, self.target)):
                chances[observable(region or "", self.names, generator, True, points[:0])(points) > 0] = (
                    chance
                )
        return chances.reshape(shape)[()]

    def current(self, x: ArrayLike) -> Array:
        """Return the current of paths that are on their way from source to target, with the shape of `x`."""
        points, table = as_points(x, self.names)[0], self.solution.table
        return (table(points)[:, 2:] * table.covers(points)[:, None]).reshape(np.shape(x))[()]

    def lines(self, count: int) -> Array:
        """Return evenly spaced values of each variable, over which paths and transitions go."""
        assert isinstance(table := self.solution.table, Table)
        return _spanning(table, table.values[..., 1] > 0, count)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the committor, and over it the reactive current in the first two variables."""
        if isinstance(self.solution, FittedCommittor):
            self = replace(self, names=self.names[:2], solution=self.solution.projected())
        return pictures.transition(self, ax)

    def summary(self) -> Summary:
        table = [["quantity", "value"], ["rate", f"{self.rate:.5g}"], ["1/rate", f"{1 / self.rate:.5g}"]]
        table += [["crossings per unit of time", f"{self.frequency:.5g}"]]
        kind = f"Transition from {self.source or 'a region'} to {self.target or 'a region'}"
        return Summary.of(
            self.sde, self.report, kind, table, names=self.names, rate=self.rate, frequency=self.frequency
        )

    def tables(self, points: int, names: Sequence[str] = ()) -> Tables:
        x = _export_points(self, points, names)
        currents = {f"current_{name}": own for name, own in zip(self.names, self.current(x).T, strict=True)}
        notes = notes_on(self.report) | {"rate": float(self.rate)}
        return Tables.at_points(self.names, x, {"committor": self.committor(x), **currents}, notes)


def _spanning(table: Table, marked: Array, count: int) -> Array:
    """Return `count` even values of each variable, which span the `marked` places of a table."""
    x = lattice(table.lines)[marked.ravel()]
    return np.linspace(x.min(0), x.max(0), count, axis=1)


def _export_points(result: Relaxation | Transition, count: int, names: Sequence[str]) -> Array:
    if names:
        raise ModelError("this result is exported over all its variables")
    require_size(count)
    if isinstance(table := result.solution.table, MixtureField):  # a lattice would be far too large
        return table.domain.fold(table.mixture.draw(count**2, np.random.default_rng(0)))
    return lattice(list(result.lines(count)))
