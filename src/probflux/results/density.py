"""`Density`, the result of `steady` and of one time of an evolution."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from probflux.arguments import as_numbers, axes_of, require_seed
from probflux.distributions.averages import AVERAGE, RAREST, DensityErrors, Estimate, WeightedSample, average
from probflux.distributions.conditional import Conditional
from probflux.distributions.distribution import Distribution
from probflux.distributions.marginal import MARGINAL, Marginal
from probflux.distributions.modes import MODES, modes
from probflux.errors import ModelError
from probflux.io import pictures
from probflux.io.exports import Marginals, notes_on
from probflux.io.summary import Summary, moment_cells
from probflux.model.coefficients import TRANSPORT
from probflux.model.domain import SIDES, Domain
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw, Start
from probflux.model.observable import observable
from probflux.model.terms.events import DelayedReset, Event, Reset
from probflux.numerics.arrays import TINY, Array, Points, apply, dot
from probflux.numerics.calls import float64
from probflux.numerics.codec import Codec
from probflux.problems import SteadyProblem
from probflux.results.base import SolvedResult
from probflux.sde import SDE, numbers_in
from probflux.solvers.choice import solve_deeply
from probflux.solvers.report import BELIEVABLE, Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NUMBERS = 10**9  # in one call of `sample`, which bounds its memory


@dataclass(frozen=True)
class ErrorBarSettings:
    """How the density's L1 error becomes that of a mean, a probability or a conditional."""

    unconverged_factor: int = 2  # widens the bars of a mesh-free fit that missed `tol`
    remainder_factor: int = 2  # a margin on what the tail may add, which is only an extrapolation
    rare_error: float = 0.1  # a probability with a larger relative error is worth a method for rare events
    deep_error: float = 0.03  # and a mean with a larger one is worth a second solve on a grid
    usual_samples: int = 16  # give the usual density, by which a conditional's slice is judged rare
    rarity_root: int = 4  # a slice that is r times rarer than usual has this root of r times the error
    most_rarity: int = 20  # caps log r, so that the exponential stays finite


@dataclass(frozen=True)
class EntropySettings:
    """How the entropy and its production are estimated."""

    marginal_samples: int = 4096  # for a marginal's entropy: few, since each costs an integral
    rank_samples: int = 64  # at which the diffusion must have full rank
    least_eigenvalue: float = 1e-9  # of the diffusion scaled to a unit diagonal, for it to have full rank
    ridge: float = 1e-12  # relative to the diffusion, so that it can be inverted at every point
    score_samples: int = 1024  # for the size of the score, which only scales the error bar
    score_error_factor: int = 10  # allows for an error in log p that varies faster than log p itself


@dataclass(frozen=True)
class ExtentSettings:
    """The range of each variable that pictures and exports cover."""

    tail: float = 5e-4  # the probability that is left out at each end
    bulk: tuple[float, float] = (0.1, 0.9)  # the quantiles between which the bulk lies
    most_tail: int = 4  # in widths of the bulk. A longer tail would squeeze the bulk out of sight
    margin_ratio: int = 12  # the range over the margin that is added at each end, to show the fall to 0
    inset_ratio: int = 4  # the grid's spacing over its distance from a wall, on which p may be infinite


EXTENT = ExtentSettings()
ERROR_BARS = ErrorBarSettings()
ENTROPY = EntropySettings()


@dataclass(frozen=True, eq=False, repr=False)
class Density(SolvedResult, Start):
    """A probability density of the variables `names`: a steady state, or one time of an evolution.

    Points have shape (..., d), as in `scipy.stats`; in one dimension the last axis may be left out.
    The total probability is `mass`, which is 1 unless walls have absorbed some. Samples, moments and
    quantiles are of the paths that have not been absorbed.
    """

    names: tuple[str, ...]
    report: Report
    variables: tuple[str, ...]  # all of the distribution's; a marginal has fewer `names`
    distribution: Distribution
    sde: SDE | None = None
    nodes: int = 0  # the number of points over which a marginal integrates the other variables
    time: float | None = None  # None for a steady state
    mass: float = 1.0
    given: tuple[tuple[str, float], ...] = ()  # the values that a conditional fixes
    wall_rates: Array | None = None  # at which the events at walls fire

    @staticmethod
    def codecs() -> tuple[Codec, ...]:
        fields = (
            "names",
            "report",
            "variables",
            "distribution",
            "nodes",
            "time",
            "mass",
            "given",
            "wall_rates",
        )
        return (Codec("density", Density, *fields, model="sde"),)

    @property
    def domain(self) -> Domain:
        """The bounds of the variables, and the kind of each end."""
        return self.distribution.domain.part(self._axes)

    @property
    def stable(self) -> bool:
        """Whether small disturbances fade. Only a steady state of a mean-field model can be unstable."""
        return not self.report.stability.startswith("unstable")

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

    @property
    @float64
    def event_rates(self) -> tuple[Estimate, ...]:
        """How often each of the model's events fires, in their order, for each path at the start."""
        generator, t, rates = self.sde.generator if self.sde else self._generator, self.time or 0.0, []
        at_walls = iter(() if self.wall_rates is None else self.wall_rates)
        for event in generator.terms(Event):
            if not isinstance(event, Reset):
                if missing := event.rate.names & set(generator.names) - set(self.names):
                    raise ModelError(
                        f"the rate of event {event.number} needs a density that has {', '.join(missing)}"
                    )
                places = 1.0 * (np.array(self.names)[:, None] == generator.names)
                own = self._average(lambda x, event=event, places=places: event.rate_at(t, x @ places), None)  # type: ignore[misc]
                rates.append(
                    Estimate(self.mass * own, self.mass * own.error + (self.mass < 1) * own * self.error)
                )
            elif (rate := next(at_walls, None)) is None:
                raise ModelError("over time, the rate of an event at a wall is found only by the grid")
            else:
                rates.append(Estimate(rate, rate * self.report.believed_error))
        return tuple(rates)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at the points `x`. It is 0 outside the domain."""
        return np.exp(self.logpdf(x))

    @float64
    def logpdf(self, x: ArrayLike) -> Array:
        """Return the logarithm of the density at the points `x`."""
        points, shape = as_points(x, self.names)
        return self._marginal.logpdf(points).reshape(shape)[()] + (
            np.log(self.mass) if self.mass else -np.inf
        )

    @float64
    def score(self, x: ArrayLike) -> Array:
        """Return the gradient ∇log p, with the shape of `x`."""
        points = as_points(x, self.names)[0]
        return self._marginal.conditional_mean(self.distribution.score, points).reshape(np.shape(x))[()]

    @float64
    def current(self, x: ArrayLike) -> Array:
        """Return the probability current μp − ∇·(Dp), with the shape of `x`."""
        points = as_points(x, self.names)[0]
        density = self.pdf(points)
        some = density != 0  # where p is 0 the drift may overflow
        current = np.zeros_like(points)
        current[some] = density[some, None] * self._marginal.conditional_mean(self._velocity, points[some])
        return current.reshape(np.shape(x))[()]

    def _velocity(self, points: Points) -> Array:
        """Return the velocity at which probability moves, at points of all the variables."""
        return self._generator.velocity(self.distribution.score(points), points, self.time or 0.0)

    @float64
    def drift_current(self, x: ArrayLike) -> Array:
        """Return the part (μ − ∇·D)p of the current, which diffusion cancels in detailed balance."""
        generator, points = self._generator, as_points(x, self.names)[0]
        drift = self._marginal.conditional_mean(
            lambda y: generator.values(TRANSPORT, y, self.time or 0.0), points
        )
        return (self.pdf(points)[:, None] * drift).reshape(np.shape(x))[()]

    @float64
    def sample(self, n: int, seed: int = 0) -> Points:
        """Return `n` independent points from this density, in shape (n, d)."""
        most = MOST_NUMBERS // len(self.variables)
        if not (isinstance(n, Real) and 0 <= float(n) <= most and n == int(n)):
            raise ModelError(f"the number of samples must be a whole number from 0 to {most:,}, not {n!r}")
        rng = np.random.default_rng(require_seed(seed))
        if self.report.unreliable:  # rejection from a spiky fit would take minutes, to no purpose
            weights = self._sample.weights
            return rng.choice(self._sample.x[:, self._axes], int(n), p=weights / weights.sum())
        return self.distribution.draw(int(n), rng)[:, self._axes]

    def mean(self) -> Array:
        """Return the mean, in shape (d,). It is NaN for a variable whose tail is too heavy to have one."""
        return self._mean.copy()

    def cov(self) -> Array:
        """Return the covariance matrix. Too heavy a tail gives a variance of inf, and covariances of NaN."""
        sample, x = self._sample, self._sample.x[:, self._axes]
        x = x - sample.mean(x)
        heavy = np.array([self._diverges(column**2) for column in x.T]) | np.isnan(self._mean)
        x = x * np.sqrt(sample.weights / sample.weights.sum())[:, None]
        covariance = np.where(heavy | heavy[:, None], np.nan, x.T @ x)
        covariance[heavy, heavy] = np.inf
        return covariance

    def expect(self, f: str | Callable[[Array], Any], rtol: float | None = None) -> Estimate:
        """Return the mean of `f`, which is text such as "x^2" or a function of one point.

        The result is a float with an `.error`. `rtol` bounds its relative sampling error, by taking more
        points. A mean that may be infinite is refused.
        """
        return self._average(self._observable(f, condition=False), rtol)

    def probability(self, condition: str | Callable[[Array], Any], rtol: float | None = None) -> Estimate:
        """Return the probability of `condition`: text such as "0 < x < 1", or a function of one point.

        Absorbed paths don't count, so it is at most `mass`. The result and `rtol` are as for `expect`.
        """
        event = self._observable(condition, condition=True)
        share = self._average(event, rtol, bounded=True)
        if self._simulated_errors:
            return share
        if self.report.unreliable:
            return Estimate(self.mass * share, np.inf)
        if not (self.trusted or self.distribution.on_mesh):  # all that is misplaced may lie in the event
            return Estimate(self.mass * share, max(share.error, self.error))
        imprecise = share.error > ERROR_BARS.rare_error * share
        if imprecise and (rare := self._rare_probability(event)) and rare.error < share.error:
            share = rare
        return Estimate(self.mass * share, self.mass * share.error + (self.mass < 1) * share * self.error)

    def cdf(self, x: ArrayLike) -> Array:
        """Return the probability of lying under `x`, for a density of one variable. It rises to `mass`."""
        return self.mass * np.interp(as_numbers(x, "x"), *self._cumulative, 0, 1)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the value under which a share `q` of the paths lies, for a density of one variable."""
        q = as_numbers(q, "q")
        inner = np.interp(q, *self._cumulative[::-1])
        return np.select([(q > 0) & (q < 1), q == 0, q == 1], [inner, *self.domain.bounds[0]], np.nan)[()]

    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]:
        """Return the range that holds a share `confidence`, with equal tails, for one variable."""
        confidence = as_numbers(confidence, "the confidence")
        if not np.all((confidence >= 0) & (confidence <= 1)):
            raise ModelError(f"the confidence is a share from 0 to 1, such as 0.95, not {confidence}")
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    @float64
    def marginal(self, *names: str) -> "Density":
        """Return the density of some of the variables, in the order given."""
        axes = self._axes_of(names)
        weights = self._living_weights(axes)
        rng = np.random.default_rng(0)
        typical = rng.choice(self._sample.x, MARGINAL.test_points, p=weights / weights.sum())[:, axes]
        precision = max(self.report.tol, self.error) / MARGINAL.error_ratio
        marginal, error = Marginal(self.distribution, axes).refined(typical, precision)
        report = self.report.with_parts({"integration": error})
        result = replace(self, names=names, report=report, nodes=marginal.nodes)
        vars(result)["_sample"] = self._sample  # fills its cache, since the same points serve
        return result

    @float64
    def conditional(self, /, **given: float) -> "Density":
        """Return the density of the other variables, given the values of some: `p.conditional(v=0)`."""
        axes = self._axes_of(tuple(given))
        values = np.array([list(numbers_in(given).values())])
        if len(given) == len(self.names):
            raise ModelError("leave at least one variable free")
        marginal = Marginal(self.distribution, axes, MARGINAL.most_nodes)
        [log_marginal], [again] = marginal.logpdf(values), replace(marginal, seed=1).logpdf(values)
        if not np.isfinite(log_marginal):
            raise ModelError(f"{given} lies outside the domain")
        wrapped = self.distribution.domain.part(axes).wrap(values)[0]
        distribution = Conditional(self.distribution, tuple(axes), wrapped, np.asarray(log_marginal))
        sample = next(distribution.weighted_samples(np.random.default_rng(0)))
        slice_error = self._slice_error(sample, marginal, log_marginal)
        report = self.report.with_parts({"slice": slice_error, "integration": abs(log_marginal - again)})
        names, variables = (tuple(n for n in part if n not in given) for part in (self.names, self.variables))
        fixed = (*self.given, *zip(given, values[0].tolist(), strict=True))
        nodes = MARGINAL.first_nodes
        result = Density(names, report, variables, distribution, self.sde, nodes, self.time, given=fixed)
        vars(result)["_sample"] = sample
        return result.marginal(*names) if names != variables else result

    @float64
    def modes(self) -> Points:
        """Return the peaks of the density, in shape (k, d), from the highest down."""
        x = replace(self, distribution=self.distribution.continuous).sample(MODES.samples)
        return modes(self.logpdf, self.score, x, self.domain, self.error)

    def entropy(self) -> Estimate:
        """Return the differential entropy −E[log p], in nats and in the variables' own units."""
        if any(self.died_out.values()):
            raise ModelError("some of the mass lies on a wall, where there is no density, and so no entropy")
        if len(self.names) == len(self.variables) and not self._simulated_errors:
            return self._average(lambda x: np.log(self.mass) - self.logpdf(x), None)
        logs = np.log(self.mass) - self.logpdf(self.sample(ENTROPY.marginal_samples))
        noise = AVERAGE.standard_errors * logs.std() / np.sqrt(len(logs))
        return Estimate(logs.mean(), np.hypot(noise, (1 + logs.std()) * self.report.believed_error))

    @float64
    def entropy_production(self) -> Estimate:
        """Return the rate of entropy production E[v·D⁻¹v], where v is the current divided by p.

        It is 0 in detailed balance. The model must have noise in every direction.
        """
        generator, t = self._generator, self.time or 0.0
        if self.names != self.variables or self.mass < 1 or any(self.died_out.values()):
            raise ModelError("entropy production needs all the variables in their order, with no absorption")
        diffusion = generator.diffusion_at(self.sample(ENTROPY.rank_samples), t)
        sizes = np.sqrt(np.diagonal(diffusion, 0, 1, 2)) + TINY
        if np.linalg.eigvalsh(diffusion / sizes[:, None] / sizes[..., None]).min() < ENTROPY.least_eigenvalue:
            raise ModelError(
                "entropy production is defined here only where there is noise in every direction"
            )
        ridge = np.diag(ENTROPY.ridge * sizes.mean(0) ** 2)

        def rates(x: Points) -> Array:
            velocity = generator.velocity(self.distribution.score(x), x, t)
            diffusion = generator.diffusion_at(x[:1] if generator.diffusion.additive else x, t)
            return dot(velocity, apply(np.linalg.inv(diffusion + ridge), velocity))

        # An error g in log p adds about E[∇g·D∇g], taken as a multiple of g² times the same for log p itself.
        x = self.sample(ENTROPY.score_samples)
        score = self.distribution.score(x)
        rate = self._average(rates, None, bounded=True)
        bias = ENTROPY.score_error_factor * self.error**2 * dot(score, generator.diffused(score, x, t)).mean()
        return Estimate(rate, np.inf if self.report.unreliable else rate.error + bias)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw a curve in one variable, contours in two and a corner plot in more, and return the figure."""
        return pictures.density(self, ax)

    def plot_corner(self, *names: str) -> "Figure":
        """Draw the marginals of each of `names` and of each pair. Left out, they are the first six."""
        return pictures.corner(self, names or self.names[: pictures.CORNER_VARIABLES])

    def plot_landscape(self, ax: "Axes | None" = None) -> "Figure":
        """Draw −log p, in one or two dimensions, with the current as streamlines."""
        return pictures.landscape(self, ax)

    def figures(self) -> list["Figure"]:
        return [self.plot(), *([self.plot_landscape()] if len(self.names) <= 2 else [])]

    def caption(self, *details: str) -> str:
        fixed = self.given if self.time is None else (("t", self.time), *self.given)
        return super().caption(*(f"{name} = {value:.4g}" for name, value in fixed), *details)

    def summary(self) -> Summary:
        kind = f"Density of {', '.join(self.names)}" + ("" if self.time is None else f" at t = {self.time:g}")
        kind += "".join(f", given {name} = {value:g}" for name, value in self.given)
        waits = bool(self.sde and self.sde.generator.terms(DelayedReset))
        kind += f"; mass {self.mass:.4g}, the rest {'waiting or ' * waits}absorbed" * (self.mass < 1)
        kind += "".join(
            f"; a share {share:.5g} lies on the wall {wall}" for wall, share in self.died_out.items() if share
        )
        means, sds = self.mean(), np.sqrt(np.diag(self.cov()))
        table = [["variable", "mean", "sd"]]
        for name, periodic, mean, sd in zip(self.names, self.domain.periodic, means, sds, strict=True):
            table.append([name + " (periodic)" * int(periodic), *moment_cells(mean, sd)])
        numbers = {"names": self.names, "mean": means, "sd": sds, "mass": self.mass}
        numbers |= {"died_out": self.died_out} if self.died_out else {}
        numbers |= {} if self.time is None else {"t": self.time}
        with suppress(ModelError):
            if self.sde and (rates := self.event_rates):
                numbers |= {"event_rates": rates}
                kind += "; events fire at " + ", ".join(f"{rate:.5g}" for rate in rates)
        return Summary.of(self.sde, self.report, kind, table, **numbers)

    def tables(self, points: int, names: Sequence[str] = ()) -> Marginals:
        chosen = self.marginal(*names) if names else self
        return Marginals.of([chosen], (), points, notes_on(chosen.report), {})

    def as_law(self) -> InitialLaw:
        """Return this density as the start of an evolution."""
        if self.names != self.variables or self.mass < 1:
            raise ModelError(
                "a start must be a density of all the variables in their order, with no mass absorbed"
            )
        return self.distribution

    @float64
    def lines(self, count: int) -> Array:
        """Return evenly spaced values that cover nearly all of each variable, in shape (d, count)."""
        domain = self.domain
        levels = [EXTENT.tail, *EXTENT.bulk, 1 - EXTENT.tail]
        lines, outline = [], self.distribution.outline()
        for axis, (lower, upper), periodic in zip(self._axes, domain.bounds, domain.periodic, strict=True):
            if outline is None:
                sample = replace(self._sample, weights=self._living_weights([axis]))
                low, near, far, high = sample.quantiles(sample.x[:, axis], levels)
            else:
                low, near, far, high = np.quantile(outline[:, axis], levels)
            reach = EXTENT.most_tail * (far - near)
            low, high = max(low, near - reach), min(high, far + reach)
            margin = (high - low) / EXTENT.margin_ratio
            low, high = (lower, upper) if periodic else (low - margin, high + margin)
            inset = (min(high, upper) - max(low, lower)) / (EXTENT.inset_ratio * count)
            lines.append(np.linspace(max(low, lower + inset), min(high, upper - inset), count))
        return np.array(lines)

    @float64
    def sketch(self, names: tuple[str, ...], x: Points, nodes: int) -> Array:
        """Return the marginal of `names` at `x`, integrated on just `nodes` points: enough for a picture."""
        return self.mass * np.exp(Marginal(self.distribution, self._axes_of(names), nodes).logpdf(x))

    def _axes_of(self, names: tuple[str, ...]) -> list[int]:
        """Return the distribution's axes for names that the user gave, or refuse them."""
        axes_of(names, self.names)
        return [self.variables.index(name) for name in names]

    def _living_weights(self, axes: Sequence[int]) -> Array:
        """Return the sample's weights, with none for the points that have died out along these axes."""
        sample = self._sample
        faces = [face for face in self.distribution.wall_shares if face[0] in axes]
        dead = [sample.x[:, face[0]] == self.distribution.domain.bounds[face] for face in faces]
        return sample.weights * ~np.any(dead, 0) if faces else sample.weights

    def _diverges(self, values: Array) -> bool:
        """Return whether a mean may be infinite. A failed fit's tails say nothing of the model's."""
        return not self._unfounded and self._sample.remainder(values) == np.inf

    @property
    def _simulated_errors(self) -> DensityErrors | None:
        """The errors of means that are taken from simulated points, unless something casts doubt on those."""
        report = self.report
        contradicted = report.check and not report.check.passed and report.error <= BELIEVABLE
        return None if contradicted or "methods" in report.error_parts else self.distribution.simulated_errors

    @property
    def _unfounded(self) -> bool:
        """Whether means rest on a density whose error can't be believed."""
        return self.report.unreliable and not self._simulated_errors

    @property
    def _axes(self) -> list[int]:
        return self._axes_of(self.names)

    @property
    def _marginal(self) -> Marginal:
        return Marginal(self.distribution, self._axes, self.nodes)

    @cached_property
    def _generator(self) -> Generator:
        if self.given:
            raise ModelError("a conditional density has no current of its own")
        generator = generator_of(self.sde, self.variables)
        if not generator.interacts:
            return generator
        return generator.frozen(generator.field_of(self._sample.x, self._sample.weights, self.time or 0.0))

    def _samples(self, seed: int) -> Iterator[WeightedSample]:
        return self.distribution.weighted_samples(np.random.default_rng([self.report.seed, seed]))

    @cached_property
    @float64
    def _sample(self) -> WeightedSample:
        """The weighted points, of all the `variables`, that means and quantiles share."""
        return next(self._samples(0))

    @cached_property
    def _deeper(self) -> "Density | None":
        """This steady state with its tails followed further, if the solve saved time on them."""
        plain = self.time is None and not self.given and len(self.variables) > 1
        if not (self.sde and self.trusted and self.distribution.on_mesh and plain) or self.report.stability:
            return None
        if not (found := solve_deeply(SteadyProblem(self.sde.generator), self.report)):
            return None
        report = replace(self.report, error=found.error, error_parts=dict(found.errors))
        deeper = replace(self, distribution=found.value, report=report)
        vars(deeper)["_deeper"] = None
        return deeper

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
    def _observable(
        self, quantity: str | Callable[[Array], Any], condition: bool
    ) -> Callable[[Points], Array]:
        typical = self._sample.x[self._sample.weights.argmax(), self._axes]
        return observable(quantity, self.names, self.sde.generator if self.sde else None, condition, typical)

    @float64
    def _rare_probability(self, event: Callable[[Points], Array]) -> Estimate | None:
        """Return a steady probability by the distribution's method for rare events, if it has one."""
        if self.sde is None or self.time is not None:
            return None
        rng = np.random.default_rng(self.report.seed)
        return self.distribution.rare_probability(
            self.sde.generator, lambda x: event(x[:, self._axes]), self.error, rng
        )

    @float64
    def _average(
        self, function: Callable[[Points], Array], rtol: float | None, bounded: bool = False
    ) -> Estimate:
        """Return the mean of `function` with its error bar. Its tail is tested unless it is `bounded`."""
        if rtol is not None and not (isinstance(rtol, Real) and rtol > 0):
            raise ModelError(f"rtol must be positive, not {rtol}")
        unreliable = self._unfounded
        remainders = [0.0]  # what the tail may add, by each sample
        sizes = []  # the mean size of the values, likewise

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
            sizes.append(sample.mean(np.abs(result)))
            return result

        samples = chain([self._sample], self._samples(1))
        with np.errstate(over="ignore"):
            mean = average(
                values, samples, self._errors, None if unreliable or self._simulated_errors else rtol
            )
        remainder = max(remainders)
        imprecise = mean.error + remainder > ERROR_BARS.deep_error * max(sizes)
        if imprecise and (deeper := self._deeper):
            return deeper._average(function, rtol, bounded)
        if remainder == np.inf and self.trusted:
            raise ModelError("the mean may be infinite: it rests on a far tail or on a singular point")
        return Estimate(mean, np.inf if unreliable else mean.error + ERROR_BARS.remainder_factor * remainder)

    @property
    def _errors(self) -> DensityErrors:
        """The report's error as it bears on means, less the cells' part, since `local_error` has it."""
        if simulated := self._simulated_errors:
            return simulated
        if not self.distribution.on_mesh:
            factor = 1 if self.trusted else ERROR_BARS.unconverged_factor
            return DensityErrors(self.error * factor, 0.0, 0.0)
        parts = self.report.error_parts
        others = (size for name, size in parts.items() if name not in ("cells", "range", "slice"))
        return DensityErrors(0.0, math.hypot(*others), parts["range"])

    def _slice_error(self, sample: WeightedSample, marginal: Marginal, log_marginal: float) -> float:
        """Return the L1 error that a conditional adds, from its `sample` and the given variables' `marginal`.

        The joint's L1 error says little of a slice that holds almost no mass, so a rare slice gets more.
        """
        x = self.distribution.continuous.draw(ERROR_BARS.usual_samples, np.random.default_rng(0))
        usual = np.median(marginal.logpdf(x[:, marginal.axes]))
        rarity = min(max(usual - log_marginal, 0), ERROR_BARS.most_rarity)
        extra = 0 if self.distribution.on_mesh else self.error * (np.exp(rarity / ERROR_BARS.rarity_root) - 1)
        error = sample.mean(sample.beyond) * 2 + extra
        error += 0 if sample.local_error is None else sample.mean(sample.local_error)
        return min(error, 2.0)


def as_points(x: ArrayLike, names: tuple[str, ...]) -> tuple[Points, tuple[int, ...]]:
    """Return a user's points in shape (n, d), and the shape of a result with one number for each."""
    x, dim = as_numbers(x, "a point"), len(names)
    if dim == 1 and (x.ndim < 2 or x.shape[-1] != 1):
        return x.reshape(-1, 1), x.shape
    if x.shape[-1:] != (dim,):
        raise ModelError(f"points must have shape (..., {dim}), for {', '.join(names)}; got {x.shape}")
    return x.reshape(-1, dim), x.shape[:-1]


def generator_of(sde: SDE | None, variables: tuple[str, ...]) -> Generator:
    """Return the generator of a result's model, or refuse if the result lacks it or some of its variables."""
    if sde is None:
        raise ModelError("this needs the model's functions: pass them again, as load(path, sde=...)")
    if len(variables) < sde.dim:
        raise ModelError("this needs the density of all the variables: solve again without variables=")
    return sde.generator
