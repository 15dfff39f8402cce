"""The population of a mean-field model as a whole law, and the test that its means are finite."""

from collections.abc import Iterator

import numpy as np

from probflux.errors import ModelError
from probflux.language.expression import NUMPY, PRIME
from probflux.language.printing import to_text
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.terms.fields import TextField
from probflux.model.terms.mean_field import integrands
from probflux.numerics.arrays import Array

SAMPLES = 2**15
TAIL = 400  # the largest values, from which Hill's estimator finds a tail's power to about 5%
LEAST_POWER = 1.2  # a mean is infinite if the chance of a larger value falls as its first power or slower
LEAST_TOP_POWER = 2.0  # the same for the top eighth of those values, which give it only roughly


def seeing_law(generator: Generator, law: InitialLaw, t: float = 0.0) -> Generator:
    """Return a generator that is `seeing` a population of this law. Refuse one that makes a mean infinite."""
    if not generator.interacts:
        return generator
    x = law.draw(SAMPLES, np.random.default_rng(0))
    require_finite_means(seen := generator.seeing(x, t=t), x, t)
    return seen


def require_finite_means(generator: Generator, x: Array, t: float) -> None:
    """Refuse a population, of which `x` are samples, that makes one of a model's means infinite."""
    tail = min(TAIL, len(x) // 20)
    for name, values in _integrands(generator, x, t) if generator.interacts else ():
        sizes = np.sort(np.abs(values - np.median(values)))[-tail - 1 :]
        if np.isnan(values).any():
            raise ModelError(
                f"{name} has no value for part of the population. Check the domain and the start"
            )
        # A bounded integrand may be next to nothing at most points, so the very largest must spread too.
        spreads = [np.log(sizes[-k:] / sizes[-k - 1]).mean() for k in (tail, tail // 8) if sizes[0] > 0]
        if np.isinf(values).any() or (
            spreads and spreads[0] > 1 / LEAST_POWER and spreads[1] > 1 / LEAST_TOP_POWER
        ):
            raise ModelError(
                f"{name} is infinite, or rests on values too rare to find: the population has too heavy a "
                "tail for it, or reaches a pole of it"
            )


def _integrands(generator: Generator, x: Array, t: float) -> Iterator[tuple[str, Array]]:
    """Yield each mean's name, and its integrand at the points, or at pairs of them."""
    field = generator.drift.field
    assert isinstance(field, TextField)
    equations = field.equations
    rows = integrands(equations, field.parameters, x, np.full(len(x), 1 / len(x)), t)
    yield from zip(equations.integrands, np.asarray(rows), strict=True)
    given = field.given(t, x.T) | {
        name + PRIME: np.roll(row, 1) for name, row in zip(generator.names, x.T, strict=True)
    }
    for mean in equations.pairs:
        with np.errstate(all="ignore"):
            [values] = equations.formulas(mean[1]).evaluate(given, NUMPY)
        yield to_text(mean), values
