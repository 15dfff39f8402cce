"""A probability density, as users hold it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from probflux.arrays import Array, float64
from probflux.errors import ModelError, unknown
from probflux.estimation.averages import Estimate, Pool, average, pools
from probflux.estimation.fit import Fit
from probflux.estimation.marginal import Marginal
from probflux.estimation.proposal import Proposal
from probflux.estimation.sampling import FittedLaw, sample
from probflux.model.initial import InitialLaw
from probflux.model.observable import observable
from probflux.model.operator import Operator
from probflux.model.sde import SDE
from probflux.results import plots, storage
from probflux.results.report import Report

MOST_NUMBERS = 10**9  # in one sample


@dataclass(frozen=True, eq=False, repr=False)
class Density:
    """A normalised density of the variables `names`.

    Points have shape (..., d), as in `scipy.stats`; in one dimension the last axis may be left out.
    """

    names: tuple[str, ...]
    report: Report
    variables: tuple[str, ...]  # all of the model's; a marginal has fewer `names`
    fit: Fit
    proposal: Proposal
    sde: SDE | None = None
    nodes: int = 0  # over which a marginal integrates
    time: float = 0.0

    @property
    def error(self) -> float:
        """The estimated L1 distance to the true density, ∫|p̂ − p|."""
        return self.report.error

    @property
    def mass(self) -> float:
        return 1.0

    def pdf(self, x: Any) -> Array:
        return np.exp(self.logpdf(x))

    @float64
    def logpdf(self, x: Any) -> Array:
        points, shape = as_points(x, self.names)
        return self._marginal.logpdf(points).reshape(shape)[()]

    @float64
    def score(self, x: Any) -> Array:
        """∇log p, with the shape of `x`."""
        return self._marginal.conditional_mean(self.fit.score, as_points(x, self.names)[0]).reshape(
            np.shape(x)
        )[()]

    @float64
    def current(self, x: Any) -> Array:
        """The probability current μp − ∇·(Dp), with the shape of `x`."""
        operator, points = Operator.unscaled(model_of(self.sde)), as_points(x, self.names)[0]
        density = np.exp(self._marginal.logpdf(points))
        # Where p is 0 the drift may overflow.
        some, current = density != 0, np.zeros_like(points)
        current[some] = density[some, None] * self._marginal.conditional_mean(
            lambda y: operator.at(y, self.time).velocity(self.fit.score(y)), points[some]
        )
        return current.reshape(np.shape(x))[()]

    @float64
    def sample(self, n: int, seed: int = 0) -> Array:
        """`n` independent points from this density, of shape (n, d)."""
        most = MOST_NUMBERS // len(self.variables)
        if not (np.isreal(n) and 0 <= n <= most and n == int(n)):
            raise ModelError(f"the number of samples must be a whole number from 0 to {most:,}, not {n!r}")
        return sample(self.fit, self.proposal, int(n), np.random.default_rng(seed))[:, self._axes]

    def mean(self) -> Array:
        """Shape (d,). NaN for a variable whose tail is too heavy to have one."""
        pool, x = self._pool, self._pool.x[:, self._axes]
        return np.where([pool.diverges(column) for column in x.T], np.nan, pool.mean(x))

    def cov(self) -> Array:
        """Shape (d, d). A variable whose tail is too heavy has variance inf, and covariances NaN."""
        pool, x = self._pool, self._pool.x[:, self._axes]
        x = x - pool.mean(x)
        heavy = np.array([pool.diverges(column**2) for column in x.T])
        x = x * np.sqrt(pool.weights / pool.weights.sum())[:, None]
        covariance = np.where(heavy | heavy[:, None], np.nan, x.T @ x)
        covariance[heavy, heavy] = np.inf
        return covariance

    def expect(self, f: str | Callable[[Array], Any], rtol: float | None = None) -> Estimate:
        """The mean of `f`: text such as "x^2", or a function of one point. `rtol` asks for more samples."""
        return self._average(f, rtol, condition=False)

    def probability(self, condition: str | Callable[[Array], Any], rtol: float | None = None) -> Estimate:
        """The probability of text such as "0 < x < 1 and y > 2", or of a boolean function of one point."""
        return self._average(condition, rtol, condition=True)

    @float64
    def marginal(self, *names: str) -> "Density":
        """The density of some of the variables, in the order given."""
        for name in names:
            if name not in self.names:
                raise ModelError(unknown("variable", name, self.names))
        if not names or len(set(names)) < len(names):
            raise ModelError(f"name one or more different variables, from {', '.join(self.names)}")
        axes = [self.variables.index(name) for name in names]
        pool, report = self._pool, self.report
        typical = np.random.default_rng(0).choice(pool.x, 64, p=pool.weights / pool.weights.sum())[:, axes]
        marginal, error = Marginal(self.fit, self.proposal, axes).refined(typical, report.tol / 4)
        return replace(self, names=names, report=report.with_part("integration", error), nodes=marginal.nodes)

    @float64
    def curves(self) -> list[tuple[Array, Array]]:
        """Each variable's marginal density along a line that covers it, to the accuracy of a picture."""
        return [(line, self._sketch([i], line[:, None])) for i, line in enumerate(self._lines(161))]

    @float64
    def plot(self, ax: Any = None) -> Any:
        """Draw a contour map in two dimensions, and otherwise each variable's curve. Returns the figure."""
        title = plots.heading(self.sde, self.report)
        if len(self.names) != 2:
            return plots.curves({"": self.curves()}, self.names, title, ax)
        grid = np.stack(np.meshgrid(*self._lines(81)), -1)
        return plots.contours(
            grid, self._sketch([0, 1], grid.reshape(-1, 2)).reshape(81, 81), self.names, title, ax
        )

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file, whole or not at all. Python functions are not stored."""
        storage.write(Path(path), "density", self)

    def as_law(self) -> InitialLaw:
        """This density as the start of an evolution."""
        if self.names != self.variables:
            raise ModelError("a marginal can't start an evolution: use the density of all the variables")
        return FittedLaw(self.fit, self.proposal)

    def __repr__(self) -> str:
        return f"Density of {', '.join(self.names)}\n{self.report}"

    @property
    def _axes(self) -> list[int]:
        return [self.variables.index(name) for name in self.names]

    @property
    def _marginal(self) -> Marginal:
        return Marginal(self.fit, self.proposal, self._axes, self.nodes)

    def _lines(self, count: int) -> Array:
        pool = self._pool
        low, high = np.quantile(
            pool.x[:, self._axes], [5e-4, 1 - 5e-4], 0, weights=pool.weights, method="inverted_cdf"
        )
        return np.linspace(low - (high - low) / 12, high + (high - low) / 12, count, axis=1)

    def _sketch(self, chosen: Sequence[int], x: Array) -> Array:
        axes = [self._axes[i] for i in chosen]
        return np.exp(Marginal(self.fit, self.proposal, axes, 1024 // len(axes) ** 2).logpdf(x))

    def _pools(self, seed: int) -> Iterator[Pool]:
        return pools(self.fit, self.proposal, np.random.default_rng([self.report.seed, seed]))

    @cached_property
    @float64
    def _pool(self) -> Pool:
        return next(self._pools(0))

    @float64
    def _average(self, quantity: Any, rtol: float | None, condition: bool) -> Estimate:
        if rtol is not None and not rtol > 0:
            raise ModelError(f"rtol must be positive, not {rtol}")
        function = observable(
            quantity, self.names, self.sde, condition, self._pool.x[self._pool.weights.argmax(), self._axes]
        )

        def values(pool: Pool) -> Array:
            with np.errstate(all="ignore"):
                result = np.where(pool.weights > 1e-200, function(pool.x[:, self._axes]), 0)
            if not np.isfinite(result).all():
                point = pool.x[np.isfinite(result).argmin(), self._axes]
                raise ModelError(
                    f"the quantity is not finite at {dict(zip(self.names, point.tolist(), strict=True))}"
                )
            if not condition and (pool.diverges(result) or pool.unresolved(result)):
                raise ModelError("the mean may be infinite: it rests on a far tail or on a singular point")
            return result

        return average(values, chain([self._pool], self._pools(1)), self.error, rtol)


def as_points(x: Any, names: Sequence[str]) -> tuple[Array, tuple[int, ...]]:
    """Points as (n, d), and the shape of a result with one number for each."""
    x, dim = np.asarray(x, float), len(names)
    if dim == 1 and (x.ndim < 2 or x.shape[-1] != 1):
        return x.reshape(-1, 1), x.shape
    if x.shape[-1:] != (dim,):
        raise ModelError(f"points must have shape (..., {dim}), for {', '.join(names)}; got {x.shape}")
    return x.reshape(-1, dim), x.shape[:-1]


def model_of(sde: SDE | None) -> SDE:
    if sde is None:
        raise ModelError("this needs the model's functions: pass them again, as load(path, sde=...)")
    return sde
