"""A sparse network, whose terms are products of functions of single variables.

Its cost grows with the number of terms, and not with d², so it serves in many variables.
"""

from itertools import combinations, product
from math import prod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Numbers, Points
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.perceptron import with_derivatives
from probflux.solvers.score.networks.pursuit import KNOTS

# Each variable has FACTORS functions: Hermite polynomials from degree 0, then a multiquadric at each knot.
# These three numbers are part of the saved format, where a factor is 15 × its variable + its function.
HIGHEST_DEGREE = 6
FACTORS = HIGHEST_DEGREE + 1 + len(KNOTS)
MULTIQUADRIC_SQUARED_WIDTH = 0.5

MOST_FACTORS = 3  # in a term. Each one more multiplies the candidates, and the cost of derivatives
START_DEGREE = 4  # the highest before any growth, since many models' potentials are quartic
WEAKEST_TIE = 0.1  # where pairs must be chosen, a smaller partial correlation earns no terms

Monomial = tuple[tuple[int, int], ...]  # in order, each factor's variable and its place among the FACTORS


class Products(Network):
    """The sum u = Σₖ heightsₖ Πₘ fₖₘ, where each f is a function of one of the user's variables.

    Only the heights are fitted, so it is linear in its parameters.
    """

    axes: Array  # each row is the direction of one of the user's variables in z
    factors: Array  # (most factors, terms): the variable × FACTORS + the function
    heights: Array

    @classmethod
    def of(cls, axes: Array, terms: list[Monomial], heights: Numbers = 0.0) -> Self:
        """Return the network of these `terms`. Short ones are filled up with the constant factor, 0."""
        factors = np.zeros((max([1, *map(len, terms)]), len(terms)), np.int32)
        for k, term in enumerate(terms):
            factors[: len(term), k] = [variable * FACTORS + function for variable, function in term]
        return cls(axes, factors, heights + np.zeros(len(terms)))

    @property
    def terms(self) -> list[Monomial]:
        return [tuple(divmod(f, FACTORS) for f in term if f % FACTORS) for term in self.factors.T.tolist()]

    def extended(self, terms: list[Monomial]) -> Self:
        """Return the same function, with more `terms` of height zero."""
        return self.of(self.axes, self.terms + terms, np.pad(self.heights, (0, len(terms))))

    def successors(self) -> list[Monomial]:
        """Return the terms that the network might gain next.

        They are any function of one variable, any product xᵢxⱼ, slowly growing products of two neighbours,
        and a present term raised by one degree. Variables are neighbours if a term links them nonlinearly.
        """
        own, dim = self.terms, len(self.axes)
        neighbours = [{i} for i in range(dim)]
        for term in own:
            for (i, a), (j, b) in combinations(term, 2):
                # So many weak linear links may be needed that they make no neighbours.
                neighbours[i] |= {j} if a + b > 2 else set()
                neighbours[j] |= {i} if a + b > 2 else set()
        found: set[Monomial] = {((i, function),) for i in range(dim) for function in range(1, FACTORS)}
        found |= {((i, 1), (j, 1)) for i, j in combinations(range(dim), 2)}
        smooth = [1, *range(HIGHEST_DEGREE + 1, FACTORS)]  # these grow no faster than the variable does
        pairs = ((i, j) for i in range(dim) for j in neighbours[i] if i < j)
        found |= {((i, a), (j, b)) for i, j in pairs for a in smooth for b in smooth}
        for degrees in map(dict, own):
            if sum(degrees.values()) < HIGHEST_DEGREE and all(i in neighbours[min(degrees)] for i in degrees):
                raised = (degrees | {j: degrees.get(j, 0) + 1} for i in degrees for j in neighbours[i])
                found |= {tuple(sorted(term.items())) for term in raised if len(term) <= MOST_FACTORS}
        return sorted(found - set(own))

    def __call__(self, z: AnyArray) -> AnyArray:
        return self.heights @ prod(_factor_values(self.axes @ z).ravel()[self.factors])

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        tables = with_derivatives(_factor_values, self.axes @ z)
        value, slope, bend = ([table.ravel()[row] for row in self.factors] for table in tables)
        variables = self.factors // FACTORS
        diffusion = self.axes @ diffusion @ self.axes.T
        score = laplacian = jnp.zeros((), z.dtype)
        for m, own in enumerate(variables):
            rest = prod(value[:m] + value[m + 1 :])
            score += (self.heights * slope[m] * rest) @ jnp.asarray(self.axes)[own]
            laplacian += diffusion[own, own] * bend[m] * rest
            for n, other in enumerate(variables[:m]):
                rest = prod(value[:n] + value[n + 1 : m] + value[m + 1 :])
                laplacian += 2 * diffusion[own, other] * slope[m] * slope[n] * rest
        return score, self.heights @ laplacian

    def is_linear(self) -> bool:
        return True

    def trainable(self) -> Any:
        return Products(False, False, True)  # type: ignore[arg-type]


def polynomial_terms(x: Points, lowest: int, most_pairs: int) -> list[Monomial]:
    """Return the terms of degree `lowest` to START_DEGREE, in each variable and in some pairs.

    The pairs are those with the largest partial correlations among the points `x`, or among their sizes.
    """
    x = (x - x.mean(0)) / x.std(0)
    first, second = np.triu_indices(x.shape[1], 1)
    ties = np.maximum(_partial_correlations(x), _partial_correlations(np.abs(x)))[first, second]
    strongest = np.argsort(-ties)[:most_pairs]
    pairs = np.sort(strongest[ties[strongest] > WEAKEST_TIE * (len(ties) > most_pairs)]).tolist()
    singles: list[Monomial] = [((i, a),) for i in range(x.shape[1]) for a in range(lowest, START_DEGREE + 1)]
    degrees = [
        (a, b) for a, b in product(range(1, START_DEGREE), repeat=2) if lowest <= a + b <= START_DEGREE
    ]
    return singles + [((first[k], a), (second[k], b)) for k in pairs for a, b in degrees]


def _partial_correlations(x: Points) -> Array:
    precision = np.linalg.pinv(np.atleast_2d(np.cov(x.T)), hermitian=True)
    return np.abs(precision) / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))


def _factor_values(x: AnyArray) -> jax.Array:
    """Return the value of every function of every variable, in shape (d, FACTORS)."""
    hermite = [jnp.ones_like(x), x]
    for n in range(1, HIGHEST_DEGREE):
        hermite.append((x * hermite[-1] - n**0.5 * hermite[-2]) / (n + 1) ** 0.5)
    multiquadrics = jnp.sqrt(MULTIQUADRIC_SQUARED_WIDTH + (x[:, None] - KNOTS.astype(x.dtype)) ** 2)
    return jnp.hstack([jnp.stack(hermite, 1), multiquadrics])
