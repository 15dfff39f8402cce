"""The default network in up to 30 variables, which grows until it resolves the density."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.solvers.meshfree.layers import Layer, random_layer
from probflux.solvers.score.networks.base import Growing, Network, SumNetwork
from probflux.solvers.score.networks.perceptron import Perceptron
from probflux.solvers.score.networks.products import Products, polynomial_terms
from probflux.solvers.score.networks.pursuit import Pursuit


@dataclass(frozen=True)
class NetworkSettings:
    """The size and first shape of the default network. More terms resolve more, but slow every step."""

    typical_points: int = 16_384  # this many of the first points choose directions and polynomial terms
    width: int = 20  # of the perceptron's two layers, before it grows
    knots: int = 12  # of the basis on each axis
    knot_quantiles: tuple[float, float] = (0.001, 0.999)  # the knots span these, so outliers waste none
    knot_core: float = 2  # standard deviations within which knots are about even. Beyond, they spread out
    knot_overlap: float = 1.5  # a basis function's width, in gaps between knots, so that sums are smooth
    polynomial_pairs: int = 45  # the most pairs of variables with polynomial terms: all pairs of ten
    light_tails: float = 8.0  # standard deviations. If typical points lie farther, polynomials do harm
    extra_sharpness: float = 4  # the first layer's weights are scaled by 1 + this / d ...
    most_sharpness: float = 3.0  # ... but by no more than this, lest its units saturate


NETWORK = NetworkSettings()


class Quadratic(Network):
    """The quadratic u = slope·z + ½ zᵀHz, with H given by its upper triangle."""

    slope: Array
    triangle: Array

    def __call__(self, z: AnyArray) -> AnyArray:
        return z @ (self.slope + self._hessian() @ z / 2)

    def derivatives(self, z: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        hessian = self._hessian()
        return self.slope + hessian @ z, jnp.vdot(diffusion, hessian)

    def is_linear(self) -> bool:
        return True

    def _hessian(self) -> AnyArray:
        upper = np.triu_indices(len(self.slope))
        place = np.zeros((len(self.slope),) * 2, int)
        place[upper] = place[upper[::-1]] = np.arange(len(self.triangle))
        return jnp.asarray(self.triangle)[place]


class AdaptiveNetwork(SumNetwork, Growing):
    """A sum of terms that suit different features of a log-density. The ridges and the perceptron grow.

    The terms are a quadratic, a basis on the axes, free ridges, a two-layer SiLU perceptron, projection
    pursuit and perhaps polynomials. That order is part of the saved format. The basis and pursuit give
    separable structure for few parameters, on the axes and off them. The ridges take up sharp features in any
    direction, and the perceptron takes up curved ones.

    The input z is whitened, but the basis and polynomials lie along the user's variables, whose directions in
    z are the rows of `axes`.
    """

    @classmethod
    def standard_normal(cls, z: Points, axes: Array, rng: np.random.Generator, *more: Network) -> Self:
        """Return a network with u = −|z|²/2 whose units cover the points `z`, followed by `more` terms."""
        dim = z.shape[1]
        pursuit = Pursuit.along_independent_components(z[: NETWORK.typical_points])
        width = NETWORK.width
        layers = _first_layer(width, dim, rng), random_layer(width, width, rng)
        deep = Perceptron(layers, np.zeros(width), "silu")
        return cls((*linear_terms(z, axes), ridges(np.zeros((0, dim)), np.zeros(0)), deep, pursuit, *more))

    @property
    def ridge_layer(self) -> Layer:
        return self._perceptron(2).layers[0]

    def grown(self, new_ridges: Layer, new_units: int, rng: np.random.Generator) -> Self:
        # New units start with no weight on their outputs, so the function stays the same.
        heights = np.pad(self._perceptron(2).heights, (0, len(new_ridges[1])))
        more = Perceptron((_stack(self.ridge_layer, new_ridges),), heights, "multiquadric")
        deep = self._perceptron(3)
        first, (weights, biases) = deep.layers
        first = _stack(first, _first_layer(new_units, first[0].shape[1], rng))
        unconnected = np.pad(weights, ((0, 0), (0, new_units))), biases
        second = _stack(unconnected, random_layer(new_units, len(first[1]), rng))
        wider = Perceptron((first, second), np.pad(deep.heights, (0, new_units)), deep.activation)
        return type(self)((*self.terms[:2], more, wider, *self.terms[4:]))

    def _perceptron(self, index: int) -> Perceptron:
        term = self.terms[index]
        assert isinstance(term, Perceptron)
        return term


def linear_terms(z: Points, axes: Array) -> tuple[Network, Network]:
    """Return the quadratic, set to −|z|²/2, and the axis basis. Both are linear in their parameters."""
    dim = len(axes)
    return Quadratic(np.zeros(dim), -np.eye(dim)[np.triu_indices(dim)]), _axis_basis(z, axes)


def polynomials(z: Points, axes: Array) -> list[Network]:
    """Return cubic and quartic terms of height zero, since many models' tails fall as these do.

    The list is empty if the points `z` have heavy tails.
    """
    x = z[: NETWORK.typical_points] @ axes.T
    if np.abs(x).max() > NETWORK.light_tails:  # they would only raise false bumps between the far points
        return []
    return [Products.of(axes, polynomial_terms(x, 3, NETWORK.polynomial_pairs))]


def ridges(weights: Array, biases: Array) -> Perceptron:
    """Return fixed multiquadric ridges √(1 + (w·z + b)²), whose heights start at zero."""
    return Perceptron(((weights, biases),), np.zeros(len(biases)), "multiquadric", frozen=True)


def _axis_basis(z: Points, axes: Array) -> Perceptron:
    """Return ridges along each variable, at knots even in its asinh, which suits light and heavy tails."""
    low, high = np.arcsinh(np.quantile(z @ axes.T, NETWORK.knot_quantiles, 0) / NETWORK.knot_core)
    knots = NETWORK.knot_core * np.sinh(np.linspace(low, high, NETWORK.knots, axis=1))
    sharpness = 1 / (NETWORK.knot_overlap * np.gradient(knots, axis=1))
    weights = sharpness[:, :, None] * axes[:, None, :]
    return ridges(weights.reshape(-1, len(axes)), -(sharpness * knots).ravel())


def _first_layer(size: int, dim: int, rng: np.random.Generator) -> Layer:
    """Return a random first layer. It is sharper in few dimensions, where its units can resolve more."""
    weights, biases = random_layer(size, dim, rng)
    sharpness = min(NETWORK.most_sharpness, 1 + NETWORK.extra_sharpness / dim)
    return sharpness * weights, sharpness * biases


def _stack(a: Layer, b: Layer) -> Layer:
    return np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])
