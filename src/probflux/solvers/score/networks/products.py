"""Sums of products of functions of single variables. Their cost grows with the terms, not with d²."""

from itertools import combinations
from math import prod
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Numbers
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.perceptron import with_derivatives
from probflux.solvers.score.networks.pursuit import KNOTS

HIGHEST = 6  # degree
FACTORS = HIGHEST + 1 + len(KNOTS)  # of each variable: Hermite polynomials from degree 0, then multiquadrics
MOST_FACTORS = 3
Monomial = tuple[tuple[int, int], ...]  # in order, each factor's variable and its place among the FACTORS


class Products(Network):
    """u = Σₖ heightsₖ Πₘ fₖₘ(one of the user's variables). It is linear in its parameters."""

    axes: Array
    factors: Array  # (most factors, terms): the variable × FACTORS + the function
    heights: Array

    @classmethod
    def of(cls, axes: Array, terms: list[Monomial], heights: Numbers = 0.0) -> Self:
        factors = np.zeros((max([1, *map(len, terms)]), len(terms)), np.int32)
        for k, term in enumerate(terms):
            factors[: len(term), k] = [variable * FACTORS + function for variable, function in term]
        return cls(axes, factors, heights + np.zeros(len(terms)))

    @property
    def terms(self) -> list[Monomial]:
        return [tuple(divmod(f, FACTORS) for f in term if f % FACTORS) for term in self.factors.T.tolist()]

    def extended(self, terms: list[Monomial]) -> Self:
        return self.of(self.axes, self.terms + terms, np.pad(self.heights, (0, len(terms))))

    def successors(self) -> list[Monomial]:
        """What might be added: a term times one of its variables or their neighbours, or any simple one."""
        own, dim = self.terms, len(self.axes)
        neighbours = [{i} for i in range(dim)]
        for term in own:
            for (i, a), (j, b) in combinations(term, 2):
                # So many weak linear links may be needed that they make no neighbours.
                neighbours[i] |= {j} if a + b > 2 else set()
                neighbours[j] |= {i} if a + b > 2 else set()
        found: set[Monomial] = {((i, function),) for i in range(dim) for function in range(1, FACTORS)}
        found |= {((i, 1), (j, 1)) for i, j in combinations(range(dim), 2)}
        smooth = [1, *range(HIGHEST + 1, FACTORS)]  # these grow no faster than the variable does
        pairs = ((i, j) for i in range(dim) for j in neighbours[i] if i < j)
        found |= {((i, a), (j, b)) for i, j in pairs for a in smooth for b in smooth}
        for degrees in map(dict, own):
            if sum(degrees.values()) < HIGHEST and all(i in neighbours[min(degrees)] for i in degrees):
                raised = (degrees | {j: degrees.get(j, 0) + 1} for i in degrees for j in neighbours[i])
                found |= {tuple(sorted(term.items())) for term in raised if len(term) <= MOST_FACTORS}
        return sorted(found - set(own))

    def __call__(self, z: AnyArray) -> AnyArray:
        return self.heights @ prod(_table(self.axes @ z).ravel()[self.factors])

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        tables = with_derivatives(_table, self.axes @ z)
        value, slope, bend = ([table.ravel()[row] for row in self.factors] for table in tables)
        variables, diffusion = self.factors // FACTORS, self.axes @ diffusion @ self.axes.T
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
        return Products(False, False, True)


def polynomial_terms(x: Array, lowest: int, most_pairs: int) -> list[Monomial]:
    """Up to degree four, in each variable and in the pairs that are tied most directly in the points `x`."""
    x, (first, second) = (x - x.mean(0)) / x.std(0), np.triu_indices(x.shape[1], 1)
    ties = np.maximum(_partial_correlations(x), _partial_correlations(np.abs(x)))[first, second]
    strongest = np.argsort(-ties)[:most_pairs]
    pairs = np.sort(strongest[ties[strongest] > 0.1 * (len(ties) > most_pairs)]).tolist()
    singles: list[Monomial] = [((i, a),) for i in range(x.shape[1]) for a in range(lowest, 5)]
    degrees = [(a, b) for a in (1, 2, 3) for b in (1, 2, 3) if lowest <= a + b <= 4]
    return singles + [((first[k], a), (second[k], b)) for k in pairs for a, b in degrees]


def _partial_correlations(x: Array) -> Array:
    precision = np.linalg.pinv(np.atleast_2d(np.cov(x.T)), hermitian=True)
    return np.abs(precision) / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))


def _table(x: AnyArray) -> AnyArray:
    hermite = [jnp.ones_like(x), x]
    for n in range(1, HIGHEST):
        hermite.append((x * hermite[-1] - n**0.5 * hermite[-2]) / (n + 1) ** 0.5)
    return jnp.hstack([jnp.stack(hermite, 1), jnp.sqrt(0.5 + (x[:, None] - KNOTS.astype(x.dtype)) ** 2)])
