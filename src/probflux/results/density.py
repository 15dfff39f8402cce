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
from probflux.estimation.sampling import sample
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
        points, shape = self._points(x)
        return self._marginal.logpdf(points).reshape(shape)[()]

    @float64
    def score(self, x: Any) -> Array:
        """∇log p, with the shape of `x`."""
        return self._marginal.conditional_mean(self.fit.score, self._points(x)[0]).reshape(np.shape(x))[()]

    @float64
    def current(self, x: Any) -> Array:
        """The probability current μp − ∇·(Dp), with the shape of `x`."""
        if self.sde is None:
            raise ModelError(
                "the current needs the model's functions: pass them again, as load(path, sde=...)"
            )
        operator, points = Operator.unscaled(self.sde), self._points(x)[0]
        density = np.exp(self._marginal.logpdf(points))
        # Where p is 0 the drift may overflow.
        some, current = density != 0, np.zeros_like(points)
        current[some] = density[some, None] * self._marginal.conditional_mean(
            lambda y: operator.at(y).velocity(self.fit.score(y)), points[some]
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
        return np.where([pool.diverges(column - np.median(column)) for column in x.T], np.nan, pool.mean(x))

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
        total = float(np.hypot(report.error, error))
        parts = {**report.error_parts, "integration": error}
        report = replace(
            report, error=total, error_parts=parts, converged=report.converged and total <= report.tol
        )
        return replace(self, names=names, report=report, nodes=marginal.nodes)

    @float64
    def plot(self, ax: Any = None) -> Any:
        """Draw a curve, a contour map or, above two dimensions, each variable's curve. Returns the figure."""

        def pdf(chosen: Sequence[int], x: Array) -> Array:
            axes = [self._axes[i] for i in chosen]
            return np.exp(Marginal(self.fit, self.proposal, axes, 1024 // len(axes) ** 2).logpdf(x))

        pool = self._pool
        ranges = np.quantile(
            pool.x[:, self._axes], [5e-4, 1 - 5e-4], 0, weights=pool.weights, method="inverted_cdf"
        )
        title = self.sde.title if self.sde else ""
        warning = "" if self.report.converged else f"NOT CONVERGED (error {self.error:.2g})"
        return plots.density(pdf, self.names, ranges.T, f"{title} {warning}".strip(), ax)

    @float64
    def save(self, path: str | Path) -> None:
        """Write a `.pflux` file, whole or not at all. Python functions are not stored."""
        storage.write(
            Path(path), "density", {name: getattr(self, name) for name in self.__dataclass_fields__}
        )

    def __repr__(self) -> str:
        return f"Density of {', '.join(self.names)}\n{self.report}"

    @property
    def _axes(self) -> list[int]:
        return [self.variables.index(name) for name in self.names]

    @property
    def _marginal(self) -> Marginal:
        return Marginal(self.fit, self.proposal, self._axes, self.nodes)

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
        function = observable(quantity, self.names, self.sde, condition)

        def values(pool: Pool) -> Array:
            with np.errstate(all="ignore"):
                result = np.where(pool.weights > 1e-200, function(pool.x[:, self._axes]), 0)
            if not np.isfinite(result).all():
                point = pool.x[np.isfinite(result).argmin(), self._axes]
                raise ModelError(
                    f"the quantity is not finite at {dict(zip(self.names, point.tolist(), strict=True))}"
                )
            if not condition and pool.diverges(result):
                raise ModelError(
                    "the mean may be infinite: the density's tails are too heavy for this quantity"
                )
            return result

        return average(values, chain([self._pool], self._pools(1)), self.error, rtol)

    def _points(self, x: Any) -> tuple[Array, tuple[int, ...]]:
        """Points as (n, d), and the shape of a result with one number for each."""
        x, dim = np.asarray(x, float), len(self.names)
        if dim == 1 and (x.ndim < 2 or x.shape[-1] != 1):
            return x.reshape(-1, 1), x.shape
        if x.shape[-1:] != (dim,):
            raise ModelError(
                f"points must have shape (..., {dim}), for {', '.join(self.names)}; got {x.shape}"
            )
        return x.reshape(-1, dim), x.shape[:-1]
