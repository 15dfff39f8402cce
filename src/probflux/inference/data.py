"""What the kinds of data share: a table, whose columns may set a model's parameters row by row."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from probflux.errors import ModelError
from probflux.inference.table import Table
from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.domain import SIDES
from probflux.model.species import removed_species
from probflux.model.terms.moving_walls import MovingWalls
from probflux.numerics.arrays import Array, Points
from probflux.numerics.pytrees import Pytree
from probflux.sde import SDE

MOST_CONDITIONS = 5000  # each needs a solve of its own
ROUNDED = 1e-3  # the share of a conserved total by which data may miss it


class Terms(NamedTuple):
    """Log-densities, whose sum with the `weights` is a log-likelihood."""

    logs: Array
    weights: Array
    doubts: Array  # the error of each that is known without a second solve
    error: float | None = None  # that of the sum, if the solver has found it by itself


class Panel(NamedTuple):
    """The data of one condition beside the model's law. Each series is a name, its values, and a curve."""

    title: str
    across: str
    total: int  # of the values, beside which each histogram is scaled
    series: list[tuple[str, Array, Array, Array]]


class Conditions(Pytree):
    """The distinct values that some columns give to parameters, and which of those each row has."""

    names: tuple[str, ...]
    values: Array
    rows: Array

    def models(self, sde: SDE) -> list[SDE]:
        return [sde.with_parameters(**dict(zip(self.names, own, strict=True))) for own in self.values]

    def members(self) -> list[Array]:
        """Return the rows of each condition."""
        return np.split(np.argsort(self.rows, kind="stable"), np.bincount(self.rows).cumsum()[:-1])

    def title(self, k: int) -> str:
        return ", ".join(
            f"{name} = {value:g}" for name, value in zip(self.names, self.values[k], strict=True)
        )


class Observations(Pytree):
    """Data as numbers, read for one model. A fit keeps them."""

    kind: ClassVar[str]
    conditions: Conditions

    @property
    def count(self) -> int:
        return len(self.conditions.rows)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters that the likelihood reads, besides those that the model does."""
        return ()

    def ceilings(self, sde: SDE) -> dict[str, float]:
        """Return the values of parameters above which the data are impossible."""
        return {}

    @abstractmethod
    def method(self, sde: SDE) -> str:
        """Return the name of the way in which `terms` solves. All but "grid" are smooth to rounding."""

    @abstractmethod
    def terms(self, sde: SDE, level: int) -> Terms:
        """Return the terms of the log-likelihood, which are ever more exact as `level` rises from 0."""

    def ladder(self, sde: SDE) -> Callable[[int], Terms]:
        """Return `terms` as a function of the level, in which the levels may share their work."""
        return partial(self.terms, sde)

    @abstractmethod
    def levels(self, sde: SDE) -> int:
        """Return the number of levels."""

    @abstractmethod
    def panels(self, sde: SDE) -> Iterator[Panel]:
        """Yield the data and the model's law, condition by condition."""


class Data(ABC):
    """A table, and what the user says that it is."""

    table: Table

    def observations(self, sde: Any) -> Observations:
        """Return the data as numbers for a model, or refuse it. They are read once for like models."""
        if not isinstance(sde, SDE):
            raise ModelError("the model must be an SDE: use SDE.parse(text), SDE.from_file(path) or SDE(...)")
        if sde.dim > MOST_GRID_VARIABLES:
            raise ModelError(
                f"a likelihood serves up to {MOST_GRID_VARIABLES} variables, and this model has {sde.dim}"
            )
        if sde.generator.interacts:
            raise ModelError("a likelihood does not serve a model with a mean over the population")
        key = sde.names, tuple(sde.parameters), sde.domain.ends, len(sde.stated_events)
        if vars(self).get("_read_for") != key:
            self._observations, self._read_for = self._read(sde), key
        return self._observations

    def split(self, by: str, most: int) -> dict[Any, Self]:
        """Return the data of each value of a column."""
        codes, labels = self.table.labels(column := self.table.column(by), as_written=True)
        if len(labels) > most:
            raise ModelError(f"{column} has {len(labels):,} values; the limit is {most:,}")
        parts = {}
        for k in range(len(labels)):
            part = copy.copy(self)
            vars(part).pop("_read_for", None)
            part.table = self.table.part(codes == k)
            parts[str(part.table.frame[column].iloc[0]).strip()] = part
        return parts

    def require_inside(self, sde: SDE) -> None:  # noqa: B027
        """Refuse a row that the model's walls rule out."""

    @abstractmethod
    def _read(self, sde: SDE) -> Observations: ...

    def _require_totals(self, sde: SDE, x: Points) -> None:
        """Refuse a row that breaks a total which reactions conserve. `x` is NaN where a column is missing."""
        for name, own in removed_species(sde.generator, x).items():
            if column := self.table.find(name, sde.names):
                broken = np.abs(self.table.numbers(column) - own) > ROUNDED * (np.abs(own) + np.abs(x).max(1))
                self.table.require(~broken, column, "breaks a total that the reactions conserve")

    def _require_inside(self, sde: SDE, axes: Collection[int], x: Points) -> None:
        """Refuse a point that lies beyond a wall which no parameter moves."""
        for axis, own in zip(axes, x.T, strict=True):
            name = sde.names[axis]
            if not (
                sde.domain.periodic[axis]
                or sde.generator.terms(MovingWalls)
                or _names_parameters(sde.stated_domain)
            ):
                for side, place in enumerate(sde.domain.bounds[axis]):
                    fault = f"lies beyond the {SIDES[side]} wall, at {place:g}"
                    self.table.require(
                        (2 * side - 1) * (own - place) <= 0, self.table.column(name, sde.names), fault
                    )


def conditions_in(table: Table, sde: SDE, used: Collection[str]) -> Conditions:
    """Return what the columns that are not otherwise `used` give to the model's parameters."""
    found = {name: table.find(name, {*sde.parameters, *sde.names}) for name in sde.parameters}
    columns = {name: column for name, column in found.items() if column and column not in used}
    codes, values = np.zeros(len(table.rows), int), [table.numbers(own) for own in columns.values()]
    first = codes[:1]
    for own in values:
        ranks = np.unique(own, return_inverse=True)[1]
        _, first, codes = np.unique(codes * (ranks.max() + 1) + ranks, return_index=True, return_inverse=True)
    if len(first) > MOST_CONDITIONS:
        raise ModelError(
            f"the columns {', '.join(columns)} make {len(first):,} conditions; the limit is "
            f"{MOST_CONDITIONS:,}. Round their values"
        )
    return Conditions(tuple(columns), np.reshape([own[first] for own in values], (-1, len(first))).T, codes)


def _names_parameters(entry: Any) -> bool:
    """Say whether a stated domain has a bound that is an expression, and so may follow the parameters."""
    if isinstance(entry, dict):
        return any(_names_parameters(own) for key, own in entry.items() if not key.endswith("_wall"))
    return any(map(_names_parameters, entry)) if isinstance(entry, tuple) else isinstance(entry, str)
