"""The evaluation of a text model's coefficients: at points, and as interval bounds over boxes.

They are built as expressions, derivatives included, and evaluated by NumPy, so nothing is compiled.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from probflux.language.equations import Equations
from probflux.language.expression import NUMPY
from probflux.language.formulas import Formulas, product, total
from probflux.language.intervals import INTERVALS, Interval, ends
from probflux.model.terms.fields import TextField
from probflux.numerics.arrays import Array, Numbers, Points

# The quantities that can be asked for, each a row of numbers at a point: the Itô drift μ; the noise σ; the
# transport b = μ − ∇·D; and μ followed by the `entries` of D.
DRIFT, NOISE, TRANSPORT, DRIFT_AND_DIFFUSION = "drift", "noise", "transport", "terms"
STRATONOVICH_DRIFT = "stratonovich drift"

PAIRS_AT_ONCE = 2**15  # in a mean over pairs, so that the arrays stay in a CPU's cache


@dataclass(frozen=True)
class TextCoefficients:
    """One quantity of a model in text. Its methods serve those of `Generator` that have the same names."""

    field: TextField  # either one of the model's, for the values of the names
    stratonovich: bool
    quantity: str

    @property
    def equations(self) -> Equations:
        return self.field.equations

    def values(self, x: Points, t: Numbers) -> Array:
        return self._evaluated(self._formulas, x, t).T

    def linearised(self, x: Points, t: Numbers) -> tuple[Array, Array]:
        table = self._evaluated(self._jacobian, x, t)
        table = table.reshape(x.shape[1] + 1, len(self._formulas.expressions), len(x)).T
        return table[..., 1:], table[..., 0]

    @cached_property
    def _formulas(self) -> Formulas:
        return formulas_for(self.equations, self.stratonovich, self.quantity)

    @cached_property
    def _jacobian(self) -> Formulas:
        return _with_slopes(self.equations, self.stratonovich, self.quantity)

    @np.errstate(all="ignore")
    def bounds(self, lower: Array, upper: Array, along: int | None) -> Interval:
        name = None if along is None else (*self.equations.variables, "t")[along]
        formulas = formulas_for(self.equations, self.stratonovich, self.quantity, name)
        result = np.empty((2, len(formulas.expressions), len(lower)))
        sides = list(zip(lower.T, upper.T, strict=True))
        for k, row in enumerate(formulas.evaluate(self.field.given(sides[-1], sides[:-1]), INTERVALS)):
            result[0, k], result[1, k] = ends(row)
        return result[0].T, result[1].T

    @np.errstate(all="ignore")
    def _evaluated(self, formulas: Formulas, x: Points, t: Numbers) -> Array:
        """Return a row for each expression. NumPy is fastest when the points lie along the last axis."""
        result = np.empty((len(formulas.expressions), len(x)))
        population, columns = self.field.population, np.ascontiguousarray(x.T)
        size = PAIRS_AT_ONCE // population.nodes.shape[1] if population and population.nodes.size else len(x)
        for part in (slice(first, first + size) for first in range(0, len(x), max(size, 1))):
            given = self.field.given(t[part] if isinstance(t, np.ndarray) and t.ndim else t, columns[:, part])
            for k, row in enumerate(formulas.evaluate(given, NUMPY)):
                result[k, part] = row
        return result


def entries(dim: int) -> tuple[Array, Array]:
    """Return the rows and columns of D's diagonal, and then of the entries just above it."""
    return np.r_[:dim, : dim - 1], np.r_[:dim, 1:dim]


@lru_cache(64)
def formulas_for(
    equations: Equations, stratonovich: bool, quantity: str, along: str | None = None
) -> Formulas:
    """Return the expressions for a quantity, or for its derivative by the name `along`."""
    if along is not None:
        return formulas_for(equations, stratonovich, quantity).derivative(along)
    noise, sigma = equations.formulas(*equations.noise_entries), equations.noise
    if quantity == NOISE:
        return noise
    definitions, drift = dict(equations.definitions), list(equations.drift)
    count = len(sigma[0])  # of the sources of noise
    # The Itô drift gains ½ σⱼₖ ∂ⱼσᵢₖ over the Stratonovich one. ∇·D is that, plus ½ σᵢₖ ∂ⱼσⱼₖ.
    own = (stratonovich - (quantity in (TRANSPORT, STRATONOVICH_DRIFT))) / 2
    other = -(quantity == TRANSPORT) / 2
    for j, name in enumerate(equations.variables):
        if name in noise.names and (own or other):
            slopes = noise.derivative(name)
            definitions |= slopes.definitions
            for i, k in np.ndindex(len(drift), count):
                drift[i] = total(
                    drift[i],
                    product(own, sigma[j][k], slopes.expressions[i * count + k]),
                    product(other, sigma[i][k], slopes.expressions[j * count + k]),
                )
    if quantity == DRIFT_AND_DIFFUSION:
        for i, j in zip(*entries(len(sigma)), strict=True):
            # A square is written as a power, whose interval bound is tighter than a product's.
            pairs = (
                ("^", u, 2.0) if u == v != 0 else product(u, v)
                for u, v in zip(sigma[i], sigma[j], strict=True)
            )
            drift.append(product(0.5, total(*pairs)))
    return Formulas(tuple(definitions.items()), tuple(drift))


@lru_cache(8)
def _with_slopes(equations: Equations, stratonovich: bool, quantity: str) -> Formulas:
    """Return the expressions for a quantity, followed by those for its derivative by each variable."""
    own = formulas_for(equations, stratonovich, quantity)
    return Formulas.joined([own, *map(own.derivative, equations.variables)])
