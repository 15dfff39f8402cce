"""A probability density, as users hold it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from probflux.arguments import as_numbers, require_seed
from probflux.distributions.averages import RAREST, DensityErrors, Estimate, WeightedSample, average
from probflux.distributions.conditional import Conditional
from probflux.distributions.distribution import Distribution
from probflux.distributions.marginal import MOST_NODES, Marginal
from probflux.distributions.modes import modes
from probflux.errors import ModelError, unknown
from probflux.io import pictures
from probflux.io.exports import Marginals, notes_on
from probflux.io.summary import Summary, moment_cells
from probflux.model.coefficients import TRANSPORT
from probflux.model.domain import SIDES, Domain
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw, Start
from probflux.model.observable import observable
from probflux.numerics.arrays import TINY, Array, apply, dot
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.results.base import SolvedResult
from probflux.sde import SDE, numbers_in
from probflux.solvers.report import Report

RARE = 0.1  # the relative error of a probability at which more work is done for it
MOST_NUMBERS = 10**9  # in one sample


@dataclass(frozen=True, eq=False, repr=False)
class Density(SolvedResult, Start):
    """A density of the variables `names`. It integrates to `mass`: 1, unless walls have absorbed some.

    Points have shape (..., d), as in `scipy.stats`; in one dimension the last axis may be left out.
    Samples, moments and quantiles are of the paths that have not been absorbed.
    """

    names: tuple[str, ...]
    report: Report
    variables: tuple[str, ...]  # all of the distribution's; a marginal has fewer `names`
    distribution: Distribution
    sde: SDE | None = None
    nodes: int = 0  # over which a marginal integrates
    time: float | None = None  # None for a steady state
    mass: float = 1.0
    given: tuple[tuple[str, float], ...] = ()  # for a conditional

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        fields = "names", "report", "variables", "distribution", "nodes", "time", "mass", "given"
        return (Codec("density", Density, *fields, model="sde"),)

    @property
    def domain(self) -> Domain:
        return self.distribution.domain.part(self._axes)

    @property
    def died_out(self) -> dict[str, float]:
        """The probability of lying on each wall that paths reach but can't leave, such as "n.lower".

        It is no part of `pdf`, but counts in means, probabilities and samples. In a steady state it is the
        mass that lies nearer to a wall than numbers can tell.
        """
        shares = self.distribution.wall_shares.items()
        return {
            f"{self.variables[i]}.{SIDES[side]}": self.mass * share
            for (i, side), share in shares
            if i in self._axes
        }

    def pdf(self, x: Any) -> Array:
        return np.exp(self.logpdf(x))

    @float64
    def logpdf(self, x: Any) -> Array:
        points, shape = as_points(x, self.names)
        return self._marginal.logpdf(points).reshape(shape)[()] + np.log(self.mass)

    @float64
    def score(self, x: Any) -> Array:
        """∇log p, with the shape of `x`."""
        points = as_points(x, self.names)[0]
        return self._marginal.conditional_mean(self.distribution.score, points).reshape(np.shape(x))[()]

    @float64
    def current(self, x: Any) -> Array:
        """The probability current μp − ∇·(Dp), with the shape of `x`."""
        generator, points = self._generator, as_points(x, self.names)[0]
        density = self.pdf(points)
        # Where p is 0 the drift may overflow.
        some, current = density != 0, np.zeros_like(points)
        current[some] = density[some, None] * self._marginal.conditional_mean(
            lambda y: generator.velocity(self.distribution.score(y), y, self.time or 0.0), points[some]
        )
        return current.reshape(np.shape(x))[()]

    @float64
    def drift_current(self, x: Any) -> Array:
        """The part (μ − ∇·D)p of the current, which diffusion cancels in detailed balance."""
        generator, points = self._generator, as_points(x, self.names)[0]
        drift = self._marginal.conditional_mean(
            lambda y: generator.values(TRANSPORT, y, self.time or 0.0), points
        )
        return (self.pdf(points)[:, None] * drift).reshape(np.shape(x))[()]

    @float64
    def sample(self, n: int, seed: int = 0) -> Array:
        """`n` independent points from this density, of shape (n, d)."""
        most = MOST_NUMBERS // len(self.variables)
        if not (isinstance(n, Real) and 0 <= float(n) <= most and n == int(n)):
            raise ModelError(f"the number of samples must be a whole number from 0 to {most:,}, not {n!r}")
        rng = np.random.default_rng(require_seed(seed))
        if self.report.unreliable:  # rejection from a spiky fit would take minutes, to no purpose
            return rng.choice(
                self._sample.x[:, self._axes], int(n), p=self._sample.weights / self._sample.weights.sum()
            )
        return self.distribution.draw(int(n), rng)[:, self._axes]

    def mean(self) -> Array:
        """Shape (d,). NaN for a variable whose tail is too heavy to have one."""
        return self._mean.copy()

    def cov(self) -> Array:
        """Shape (d, d). A variable whose tail is too heavy has variance inf, and covariances NaN."""
        sample, x = self._sample, self._sample.x[:, self._axes]
        x = x - sample.mean(x)
        heavy = np.array([self._diverges(column**2) for column in x.T]) | np.isnan(self._mean)
        x = x * np.sqrt(sample.weights / sample.weights.sum())[:, None]
        covariance = np.where(heavy | heavy[:, None], np.nan, x.T @ x)
        covariance[heavy, heavy] = np.inf
        return covariance

    def expect(self, f: str | Callable[[Array], Any], rtol: float | None = None) -> Estimate:
        """The mean of `f`: text such as "x^2", or a function of one point. `rtol` asks for more samples."""
        return self._average(self._observable(f, condition=False), rtol)

    def probability(self, condition: str | Callable[[Array], Any], rtol: float | None = None) -> Estimate:
        """The integral of `pdf` where "0 < x < 1 and y > 2" holds, or a function of one point is true."""
        event = self._observable(condition, condition=True)
        share = self._average(event, rtol, bounded=True)
        if self.report.unreliable:
            return Estimate(self.mass * share, np.inf)
        if not (self.trusted or self.distribution.on_mesh):  # all that is misplaced may lie in the event
            return Estimate(self.mass * share, max(share.error, self.error))
        if share.error > RARE * share and (rare := self._rare(event)) and rare.error < share.error:
            share = rare
        return Estimate(self.mass * share, self.mass * share.error + (self.mass < 1) * share * self.error)

    def cdf(self, x: Any) -> Array:
        """Of one variable: the integral of `pdf` up to `x`."""
        return self.mass * np.interp(as_numbers(x, "x"), *self._cumulative, 0, 1)

    def ppf(self, q: Any) -> Array:
        """Of one variable: the value under which a share `q` lies."""
        q, [bounds] = as_numbers(q, "q"), self.domain.bounds[:1]
        inner = np.interp(q, *self._cumulative[::-1])
        return np.select([(q > 0) & (q < 1), q == 0, q == 1], [inner, *bounds], np.nan)[()]

    def interval(self, confidence: Any) -> tuple[Array, Array]:
        """Of one variable: the range that holds a share `confidence`, with equal tails."""
        confidence = as_numbers(confidence, "the confidence")
        if not np.all((confidence >= 0) & (confidence <= 1)):
            raise ModelError(f"the confidence is a share from 0 to 1, such as 0.95, not {confidence}")
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    @float64
    def marginal(self, *names: str) -> "Density":
        """The density of some of the variables, in the order given."""
        axes, sample = self._axes_of(names), self._sample
        weights = self._living_weights(axes)
        typical = np.random.default_rng(0).choice(sample.x, 64, p=weights / weights.sum())[:, axes]
        marginal, error = Marginal(self.distribution, axes).refined(
            typical, max(self.report.tol, self.error) / 4
        )
        result = replace(
            self, names=names, report=self.report.with_parts({"integration": error}), nodes=marginal.nodes
        )
        vars(result)["_sample"] = sample
        return result

    @float64
    def conditional(self, /, **given: float) -> "Density":
        """The density of the other variables, given the values of some: `p.conditional(v=0)`."""
        axes, values = self._axes_of(tuple(given)), np.array([list(numbers_in(given).values())])
        if len(given) == len(self.names):
            raise ModelError("leave at least one variable free")
        marginal = Marginal(self.distribution, axes, MOST_NODES)
        [level], [again] = marginal.logpdf(values), replace(marginal, seed=1).logpdf(values)
        if not np.isfinite(level):
            raise ModelError(f"{given} lies outside the domain")
        distribution = Conditional(
            self.distribution,
            tuple(axes),
            self.distribution.domain.part(axes).wrap(values)[0],
            np.asarray(level),
        )
        names, variables = (tuple(n for n in part if n not in given) for part in (self.names, self.variables))
        sample = next(distribution.weighted_samples(np.random.default_rng(0)))
        # An L1 error says little of a slice that holds almost no mass.
        usual = np.median(
            marginal.logpdf(self.distribution.continuous.draw(16, np.random.default_rng(0))[:, axes])
        )
        rarity = self.error * (np.exp(min(max(usual - level, 0), 20) / 4) - 1)
        own = sample.mean(sample.beyond) * 2 + (0 if self.distribution.on_mesh else rarity)
        own += 0 if sample.local_error is None else sample.mean(sample.local_error)
        report = self.report.with_parts({"slice": min(own, 2.0), "integration": abs(level - again)})
        result = Density(
            names,
            report,
            variables,
            distribution,
            self.sde,
            512,
            self.time,
            1.0,
            (*self.given, *zip(given, values[0].tolist(), strict=True)),
        )
        vars(result)["_sample"] = sample
        return result.marginal(*names) if names != variables else result

    @float64
    def modes(self) -> Array:
        """The peaks of the density, of shape (k, d), from the highest down."""
        x = replace(self, distribution=self.distribution.continuous).sample(1024)
        return modes(self.logpdf, self.score, x, self.domain, self.error)

    def entropy(self) -> Estimate:
        """−E log p, in nats and in the variables' own units."""
        if any(self.died_out.values()):
            raise ModelError("some of the mass lies on a wall, where there is no density, and so no entropy")
        if len(self.names) == len(self.variables):
            return self._average(lambda x: np.log(self.mass) - self.logpdf(x), None)
        logs = np.log(self.mass) - self.logpdf(self.sample(4096))
        return Estimate(
            logs.mean(), np.hypot(2 * logs.std() / 64, (1 + logs.std()) * self.report.believed_error)
        )

    @float64
    def entropy_production(self) -> Estimate:
        """The rate E[v·D⁻¹v], with v the current over p. It is 0 in detailed balance."""
        generator, t = self._generator, self.time or 0.0
        if self.names != self.variables or self.mass < 1 or any(self.died_out.values()):
            raise ModelError("entropy production needs the density of all the variables, with no absorption")
        diffusion = generator.diffusion_at(self.sample(64), t)
        sizes = np.sqrt(np.diagonal(diffusion, 0, 1, 2)) + TINY
        if np.linalg.eigvalsh(diffusion / sizes[:, None] / sizes[..., None]).min() < 1e-9:
            raise ModelError(
                "entropy production is defined here only where there is noise in every direction"
            )

        def rates(x: Array) -> Array:
            velocity = generator.velocity(self.distribution.score(x), x, t)
            diffusion = generator.diffusion_at(x[:1] if generator.diffusion.additive else x, t)
            return dot(
                velocity, apply(np.linalg.inv(diffusion + np.diag(1e-12 * sizes.mean(0) ** 2)), velocity)
            )

        # An error g in log p adds about E[∇g·D∇g], which is taken as a few times g² of the score's own size.
        x = self.sample(1024)
        score, found = self.distribution.score(x), self._average(rates, None, bounded=True)
        noise = 10 * self.error**2 * dot(score, generator.diffused(score, x, t)).mean()
        return Estimate(found, found.error + noise)

    def plot(self, ax: Any = None) -> Any:
        """Draw a curve in one dimension, contours in two, and a corner plot in more. Returns the figure."""
        return pictures.density(self, ax)

    def plot_corner(self, *names: str) -> Any:
        """Draw the marginals of each of `names` and of each pair. Left out, they are the first six."""
        return pictures.corner(self, names or self.names[:6])

    def plot_landscape(self, ax: Any = None) -> Any:
        """Draw −log p, in one or two dimensions, with the current as streamlines."""
        return pictures.landscape(self, ax)

    def figures(self) -> list[Any]:
        return [self.plot(), *([self.plot_landscape()] if len(self.names) <= 2 else [])]

    def caption(self, *details: str) -> str:
        fixed = self.given if self.time is None else (("t", self.time), *self.given)
        return super().caption(*(f"{name} = {value:.4g}" for name, value in fixed), *details)

    def summary(self) -> Summary:
        kind = f"Density of {', '.join(self.names)}" + ("" if self.time is None else f" at t = {self.time:g}")
        kind += "".join(f", given {name} = {value:g}" for name, value in self.given)
        kind += f"; mass {self.mass:.4g}, the rest absorbed" * (self.mass < 1)
        kind += "".join(
            f"; a share {share:.5g} lies on the wall {wall}" for wall, share in self.died_out.items() if share
        )
        means, sds = self.mean(), np.sqrt(np.diag(self.cov()))
        table = [["variable", "mean", "sd"]] + [
            [name + " (periodic)" * int(periodic), *moment_cells(mean, sd)]
            for name, periodic, mean, sd in zip(self.names, self.domain.periodic, means, sds, strict=True)
        ]
        numbers = {"names": self.names, "mean": means, "sd": sds, "mass": self.mass}
        numbers |= {"died_out": self.died_out} if self.died_out else {}
        numbers |= {} if self.time is None else {"t": self.time}
        return Summary.of(self.sde, self.report, kind, table, **numbers)

    def tables(self, points: int, names: Sequence[str] = ()) -> Marginals:
        own = self.marginal(*names) if names else self
        return Marginals.of([own], (), points, notes_on(own.report), {})

    def as_law(self) -> InitialLaw:
        """This density as the start of an evolution."""
        if self.names != self.variables or self.mass < 1:
            raise ModelError("a start must be a density of all the variables, with none of its mass absorbed")
        return self.distribution

    def lines(self, count: int) -> Array:
        """For each variable, evenly spaced values that cover nearly all of it."""
        lines = []
        for axis, (lower, upper), periodic in zip(
            self._axes, self.domain.bounds, self.domain.periodic, strict=True
        ):
            sample = replace(self._sample, weights=self._living_weights([axis]))
            low, near, far, high = sample.quantiles(sample.x[:, axis], [5e-4, 0.1, 0.9, 1 - 5e-4])
            low, high = max(low, near - 4 * (far - near)), min(high, far + 4 * (far - near))  # heavy tails
            low, high = (lower, upper) if periodic else (low - (high - low) / 12, high + (high - low) / 12)
            inset = (min(high, upper) - max(low, lower)) / (
                4 * count
            )  # a density may be infinite on its wall
            lines.append(np.linspace(max(low, lower + inset), min(high, upper - inset), count))
        return np.array(lines)

    @float64
    def sketch(self, names: tuple[str, ...], x: Array, nodes: int) -> Array:
        """A marginal density at points (n, len(names)), on few nodes: enough for a picture."""
        return self.mass * np.exp(Marginal(self.distribution, self._axes_of(names), nodes).logpdf(x))

    def _axes_of(self, names: tuple[str, ...]) -> list[int]:
        for name in names:
            if not isinstance(name, str) or name not in self.names:
                raise ModelError(unknown("variable", name, self.names))
        if not names or len(set(names)) < len(names):
            raise ModelError(f"name one or more different variables, from {', '.join(self.names)}")
        return [self.variables.index(name) for name in names]

    def _living_weights(self, axes: Sequence[int]) -> Array:
        """Return the pool's weights, with none for the points that have died out along these axes."""
        sample, faces = self._sample, [face for face in self.distribution.wall_shares if face[0] in axes]
        dead = [sample.x[:, face[0]] == self.distribution.domain.bounds[face] for face in faces]
        return sample.weights * ~np.any(dead, 0) if faces else sample.weights

    def _diverges(self, values: Array) -> bool:
        """The tails of a fit that has failed say nothing of the model's."""
        return not self.report.unreliable and self._sample.diverges(values)

    @property
    def _axes(self) -> list[int]:
        return self._axes_of(self.names)

    @property
    def _marginal(self) -> Marginal:
        return Marginal(self.distribution, self._axes, self.nodes)

    @property
    def _generator(self) -> Generator:
        if self.given:
            raise ModelError("a conditional density has no current of its own")
        return model_of(self.sde).generator

    def _samples(self, seed: int) -> Iterator[WeightedSample]:
        return self.distribution.weighted_samples(np.random.default_rng([self.report.seed, seed]))

    @cached_property
    @float64
    def _sample(self) -> WeightedSample:
        return next(self._samples(0))

    @cached_property
    def _mean(self) -> Array:
        sample, x = self._sample, self._sample.x[:, self._axes]
        return np.where([self._diverges(column) for column in x.T], np.nan, sample.mean(x))

    @cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        if len(self.names) > 1:
            raise ModelError(
                f"this is for one variable: take a marginal first, as in marginal({self.names[0]!r})"
            )
        return self._sample.cumulative(self._sample.x[:, self._axes[0]])

    @float64
    def _observable(self, quantity: Any, condition: bool) -> Callable[[Array], Array]:
        typical = self._sample.x[self._sample.weights.argmax(), self._axes]
        return observable(quantity, self.names, self.sde.generator if self.sde else None, condition, typical)

    @float64
    def _rare(self, event: Callable[[Array], Array]) -> Estimate | None:
        """A probability under a fitted steady state, corrected by the fit's own residual."""
        if self.sde is None or self.time is not None:
            return None
        rng = np.random.default_rng(self.report.seed)
        return self.distribution.rare_probability(
            self.sde.generator, lambda x: event(x[:, self._axes]), self.error, rng
        )

    @float64
    def _average(
        self, function: Callable[[Array], Array], rtol: float | None, bounded: bool = False
    ) -> Estimate:
        if rtol is not None and not (isinstance(rtol, Real) and rtol > 0):
            raise ModelError(f"rtol must be positive, not {rtol}")
        unreliable, remainders = self.report.unreliable, [0.0]

        def values(sample: WeightedSample) -> Array:
            with np.errstate(all="ignore"):
                result = function(sample.x[:, self._axes])
                result = np.where(sample.weights > RAREST, result, result[sample.weights.argmax()])
            if not np.isfinite(result).all():
                point = sample.x[np.isfinite(result).argmin(), self._axes]
                raise ModelError(
                    f"the quantity is not finite at {dict(zip(self.names, point.tolist(), strict=True))}"
                )
            if not (bounded or unreliable):
                remainders.append(np.inf if sample.unresolved(result) else sample.remainder(result))
            return result

        parts = self.report.error_parts
        if self.distribution.on_mesh:  # a grid knows its own error point by point
            others = (size for name, size in parts.items() if name not in ("cells", "range", "slice"))
            doubts = DensityErrors(0.0, math.hypot(*others), parts["range"])
        else:
            doubts = DensityErrors(self.error * (1 if self.trusted else 2), 0.0, 0.0)
        with np.errstate(over="ignore"):
            found = average(
                values, chain([self._sample], self._samples(1)), doubts, None if unreliable else rtol
            )
        if max(remainders) == np.inf and self.trusted:
            raise ModelError("the mean may be infinite: it rests on a far tail or on a singular point")
        return Estimate(found, np.inf if unreliable else found.error + 2 * max(remainders))


def as_points(x: Any, names: tuple[str, ...]) -> tuple[Array, tuple[int, ...]]:
    """Points as (n, d), and the shape of a result with one number for each."""
    x, dim = as_numbers(x, "a point"), len(names)
    if dim == 1 and (x.ndim < 2 or x.shape[-1] != 1):
        return x.reshape(-1, 1), x.shape
    if x.shape[-1:] != (dim,):
        raise ModelError(f"points must have shape (..., {dim}), for {', '.join(names)}; got {x.shape}")
    return x.reshape(-1, dim), x.shape[:-1]


def model_of(sde: SDE | None) -> SDE:
    if sde is None:
        raise ModelError("this needs the model's functions: pass them again, as load(path, sde=...)")
    return sde
