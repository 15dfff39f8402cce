"""The initial laws from which an evolution or a passage can start, and the reading of a user's start."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.constants import golden
from scipy.special import log_ndtr, ndtri

from probflux.arguments import as_numbers
from probflux.errors import ModelError, unknown
from probflux.language.indices import by_variable
from probflux.language.parser import constant, plain
from probflux.model.terms.traced_field import TracedField
from probflux.numerics.arrays import AnyArray, Array, Points, dot, namespace
from probflux.numerics.chunks import in_chunks, over_points
from probflux.numerics.compilation import compiled
from probflux.numerics.lazy_jax import jax, jnp
from probflux.numerics.pytrees import Pytree
from probflux.numerics.sampling import sobol

# These three are for a covariance scaled to a unit diagonal, so that they hold in any units.
MOST_ASYMMETRY = 1e-6  # allows for a matrix that was rounded, or made in single precision
MOST_NEGATIVE = 1e-9  # an eigenvalue this little below zero is rounding
SINGULAR_EIGENVALUE = 1e-13  # a smaller one counts as zero, so that the law has no density
LEAST_COVER = 64  # points for each part of a mixture, however many parts share the count
BATCH = 256  # points at which a log density is evaluated together, to stay within the CPU's cache


class Start(ABC):
    """Anything that an evolution can begin from: a law, or the result of an earlier solve."""

    @abstractmethod
    def as_law(self) -> "InitialLaw":
        """Return the law that this start stands for."""


class InitialLaw(Pytree, Start):
    """A probability law that can be evaluated and sampled."""

    def as_law(self) -> "InitialLaw":
        return self

    @abstractmethod
    def log_density(self, x: AnyArray) -> AnyArray:
        """Return the log density at one point, in a way that JAX can compile and differentiate."""

    def log_densities(self, x: Points) -> Array:
        """Return the log density at many points."""
        return log_densities(self, x)

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Return `count` independent samples."""

    def spread(self, count: int, rng: np.random.Generator) -> Points:
        """Return samples that are spread evenly, if the law knows how. `count` is a power of two."""
        return self.draw(count, rng)

    def cover(self, count: int, rng: np.random.Generator) -> Points:
        """Return about `count` points from wherever the law has mass, its rare parts too if it knows them."""
        return self.draw(count, rng)

    @property
    def rarest_share(self) -> float:
        """The weight of the law's lightest part."""
        return 1.0

    def check(self, names: Sequence[str]) -> None:
        """Refuse a law that can't be the start of a model with these variables."""
        shape = self.draw(2, np.random.default_rng(0)).shape[1:]
        if shape != (len(names),):
            raise ModelError(
                f"the start has points of shape {shape}, but the variables are {', '.join(names)}"
            )

    @property
    def singular(self) -> bool:
        """Whether some variable starts at an exact value, so that there is no density at t = 0."""
        return False


class Gaussian(InitialLaw):
    """A start with a normal distribution.

    `mean` has an entry for each variable. `cov` is the covariance: a matrix, a vector of variances, or one
    variance for all. A variable whose variance is zero starts exactly at its mean.
    """

    mean: Array
    cov: Array

    def __init__(self, mean: Any, cov: Any) -> None:
        self.mean = np.atleast_1d(_numbers(mean, "start"))
        cov = _numbers(cov, "start's covariance")
        dim = len(self.mean)
        if self.mean.ndim != 1 or not dim or cov.shape not in ((), (dim,), (dim, dim)):
            raise ModelError(
                f"a mean of shape {self.mean.shape} does not go with a covariance of shape {cov.shape}"
            )
        self.cov = cov if cov.ndim == 2 else cov * np.eye(dim)
        correlation = self._correlation()
        asymmetry = np.abs(correlation - correlation.T).max()
        if asymmetry > MOST_ASYMMETRY or np.linalg.eigvalsh(correlation)[0] < -MOST_NEGATIVE:
            raise ModelError("the start's covariance must be symmetric, with no negative variance")

    def log_density(self, x: AnyArray) -> AnyArray:
        xp = namespace(x)
        root = xp.linalg.cholesky(self.cov)
        z = (x - self.mean) @ xp.linalg.inv(root).T
        return -dot(z, z) / 2 - xp.log(np.sqrt(2 * np.pi) * xp.diag(root)).sum()

    def log_densities(self, x: Points) -> Array:
        return np.asarray(self.log_density(x))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        z = rng.multivariate_normal(0 * self.mean, self._correlation(), count, method="eigh")
        return self.mean + np.sqrt(np.diag(self.cov)) * z

    def spread(self, count: int, rng: np.random.Generator) -> Points:
        values, vectors = np.linalg.eigh(self._correlation())
        z = ndtri(sobol(len(values), count, rng)) * np.sqrt(np.abs(values)) @ vectors.T
        return self.mean + np.sqrt(np.diag(self.cov)) * z

    def check(self, names: Sequence[str]) -> None:
        if len(self.mean) != len(names):
            super().check(names)

    @property
    def singular(self) -> bool:
        return bool(np.linalg.eigvalsh(self._correlation())[0] < SINGULAR_EIGENVALUE)

    def _correlation(self) -> Array:
        """Return the correlation matrix, with a zero on the diagonal for a variable that has no spread."""
        sd = np.sqrt(np.abs(np.diag(self.cov)))
        sd = np.where(sd > 0, sd, 1)
        return self.cov / sd / sd[:, None]


class Point(Gaussian):
    """A start with all the probability at the point `x`, which has an entry for each variable."""

    def __init__(self, x: Any) -> None:
        super().__init__(x, 0)


class Uniform(InitialLaw):
    """Independent variables, each uniform from `lower` to `upper`, plus a normal noise with the given `sds`.

    A variable whose two ends are the same is Gaussian, or exact. At the ends that are `mirrored`, in shape
    (d, 2), the noise is reflected, so that the density stays level up to a wall there.
    """

    lower: Array
    upper: Array
    sds: Array
    mirrored: Array

    def log_density(self, x: AnyArray) -> AnyArray:
        return self._logs(x, jax.scipy.special.log_ndtr)

    def log_densities(self, x: Points) -> Array:
        return np.asarray(self._logs(x, log_ndtr))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        x = rng.uniform(self.lower, self.upper, (count, len(self.sds)))
        x += self.sds * rng.standard_normal(x.shape)
        x = np.where(self.mirrored[:, 0] & (x < self.lower), 2 * self.lower - x, x)
        return np.where(self.mirrored[:, 1] & (x > self.upper), 2 * self.upper - x, x)

    @property
    def singular(self) -> bool:
        return bool(((self.lower == self.upper) & (self.sds == 0)).any())

    def _logs(self, x: AnyArray, log_cdf: Callable[[AnyArray], AnyArray]) -> AnyArray:
        xp, widths, sds = namespace(x), self.upper - self.lower, self.sds + 1e-100
        depths = xp.stack([x - self.lower, self.upper - x], -1) / sds[:, None]
        # The noise is far narrower than the range, so each end fades by itself.
        level = xp.where(self.mirrored, 0, log_cdf(depths)).sum(-1) - xp.log(xp.where(widths > 0, widths, 1))
        return xp.where(widths > 0, level, -(depths[..., 0] ** 2) / 2 - xp.log(np.sqrt(2 * np.pi) * sds)).sum(
            -1
        )


class Mixture(InitialLaw):
    """A start that is a weighted sum of other laws, its `components`.

    The `weights` must be positive, and are scaled to sum to one. Every component must have a density, so
    none can be a `Point`.
    """

    weights: Array
    components: tuple[InitialLaw, ...]

    def __init__(self, weights: Any, components: Sequence[Any]) -> None:
        if not isinstance(components, Iterable):
            raise ModelError(f"a mixture's components are a list of laws, not {components!r:.80}")
        weights = _numbers(weights, "weights")
        self.components = tuple(map(as_law, components))
        if weights.shape != (len(self.components),) or not weights.size or not (weights > 0).all():
            raise ModelError("a mixture needs one positive weight for each component")
        if any(part.singular for part in self.components):
            raise ModelError("a mixture can't hold points: evolve each one, and add up the densities")
        self.weights = weights / weights.sum()

    def log_density(self, x: AnyArray) -> AnyArray:
        logs = jnp.stack([part.log_density(x) for part in self.components])
        return jax.nn.logsumexp(logs + jnp.log(self.weights))

    def log_densities(self, x: Points) -> Array:
        return np.logaddexp.reduce(
            [part.log_densities(x) for part in self.components] + np.log(self.weights)[:, None]
        )

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        counts = rng.multinomial(count, self.weights)
        parts = [part.draw(n, rng) for part, n in zip(self.components, counts, strict=True) if n]
        return rng.permutation(np.concatenate(parts))

    def spread(self, count: int, rng: np.random.Generator) -> Points:
        # The golden ratio deals the turns out to the parts evenly, however many of the first are kept.
        turns = np.searchsorted(self.weights.cumsum()[:-1], (rng.random() + np.arange(count) * golden) % 1)
        x = np.empty((count, *self.draw(2, rng).shape[1:]))
        for k, part in enumerate(self.components):
            x[turns == k] = part.spread(count, rng)[: np.sum(turns == k)]
        return x

    def cover(self, count: int, rng: np.random.Generator) -> Points:
        each = max(count // len(self.weights), LEAST_COVER)
        return rng.permutation(np.concatenate([part.cover(each, rng) for part in self.components]))

    @property
    def rarest_share(self) -> float:
        return min(w * part.rarest_share for w, part in zip(self.weights, self.components, strict=True))

    def check(self, names: Sequence[str]) -> None:
        for part in self.components:
            part.check(names)


class Law(InitialLaw):
    """A start with any distribution, which is given by two functions.

    `logpdf(x)` returns the log density at one point, and must be smooth and written with `jax.numpy`.
    `sample(n, seed)` returns `n` samples, as an array of shape (n, d).
    """

    logpdf: Callable[[Any], Any]
    sample: Callable[[int, int], Array]

    def __post_init__(self) -> None:
        if not (callable(self.logpdf) and callable(self.sample)):
            raise ModelError("a Law takes two functions: logpdf(x) and sample(n, seed)")

    def log_density(self, x: AnyArray) -> AnyArray:
        return jnp.reshape(self.logpdf(x), ())

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        try:
            return _numbers(self.sample(count, int(rng.integers(2**31))), "start's sample").reshape(count, -1)
        except (TypeError, ValueError) as error:
            raise ModelError(f"the start's sample(n, seed) must return shape (n, d): {error}") from error

    def check(self, names: Sequence[str]) -> None:
        super().check(names)
        TracedField.of(lambda _, x: self.log_density(x), len(names), "start's logpdf")


def parts_of(law: InitialLaw) -> tuple[Array, tuple[InitialLaw, ...]]:
    """Return the weights and components of any law, seen as a mixture."""
    return (law.weights, law.components) if isinstance(law, Mixture) else (np.ones(1), (law,))


def is_of_gaussians(law: InitialLaw) -> bool:
    """Say whether a law is a Gaussian, or a mixture of Gaussians."""
    return all(isinstance(part, Gaussian) for part in parts_of(law)[1])


def log_densities(law: Any, x: Points) -> Array:
    """Return `law.log_density` at many points. `law` is any pytree that has that method for one point."""
    return in_chunks(partial(_log_densities, law), x)


@compiled
def _log_densities(law: Any, x: AnyArray) -> AnyArray:
    return over_points(law.log_density, x, batch_size=BATCH)


def as_law(initial: Any, names: Sequence[str] = (), parameters: Mapping[str, float] = {}) -> InitialLaw:
    """Return a user's start as a law.

    If the variables' `names` are given, the law is checked against them, and the start may also be a mapping
    from each name to its value. Such values may be expressions in the `parameters`.
    """
    if isinstance(initial, Mapping) and names:
        initial = _from_mapping(by_variable(initial, names), names, parameters)
    if not isinstance(initial, Start):
        raise ModelError(
            "a start is a mapping such as {'x': 0.5}, or a Point, Gaussian, Mixture, Law or Density"
        )
    law = initial.as_law()
    if names:
        law.check(names)
    return law


def _from_mapping(
    entries: Mapping[str, Any], names: Sequence[str], parameters: Mapping[str, float]
) -> Gaussian | Uniform:
    """Return the start that gives each variable a number, a `mean` and an `sd`, or `lower` and `upper`."""
    for name in entries.keys() - set(names):
        raise ModelError("in the start: " + unknown("variable", name, names))
    if missing := [name for name in names if name not in entries]:
        raise ModelError(f"the start gives no value for {', '.join(missing)}")
    rows: list[list[Any]] = []
    for name in names:
        entry = entries[name] if isinstance(entries[name], Mapping) else {"mean": entries[name], "sd": 0}
        try:
            entry = {key: constant(v, parameters) if isinstance(v, str) else v for key, v in entry.items()}
        except ModelError as error:
            raise ModelError(f"in the start of {name}: {error}") from None
        keys = ("lower", "upper") if entry.keys() & {"lower", "upper"} else ("mean", "sd")
        first, second = (_numbers(entry.get(key), f"{key} of {name} at the start") for key in keys)
        if len(entry) != 2 or first.ndim or second.ndim or second < (0 if "sd" in keys else first):
            raise ModelError(
                f"{name} must start at a number, at {{ mean = ..., sd = ... }} with sd ≥ 0, or evenly over "
                "{ lower = ..., upper = ... } with lower ≤ upper"
            )
        rows.append([first, first, second] if "sd" in keys else [first, second, 0])
    lower, upper, sds = np.transpose(rows)
    if (lower < upper).any():
        return Uniform(lower, upper, sds, np.zeros((len(names), 2), bool))
    return Gaussian(lower, sds**2)


def _numbers(value: Any, what: str) -> Array:
    """Return a user's finite numbers as an array of our own, which they can't change afterwards."""
    return as_numbers(plain(value) if isinstance(value, str) else value, f"the {what}", finite=True).copy()
