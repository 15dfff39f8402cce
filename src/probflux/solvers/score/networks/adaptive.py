"""The default log-density: a sum of terms, two of which grow."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.solvers.meshfree.layers import Layer, random_layer
from probflux.solvers.score.networks.base import Growing, Network, SumNetwork
from probflux.solvers.score.networks.perceptron import Perceptron
from probflux.solvers.score.networks.products import Products, polynomial_terms
from probflux.solvers.score.networks.pursuit import Pursuit

TYPICAL = 16_384  # points, from the front, that choose the directions
KNOTS = 12  # on each axis
LIGHT_TAILS = 8.0  # in standard deviations: as far as typical points may lie for polynomials to help
PAIRS = 45  # of variables, with polynomial terms
WIDTH = 20  # of the perceptron, before it grows


class Quadratic(Network):
    """u = slope·z + ½ zᵀHz, with H given by its upper triangle."""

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
    """A quadratic, a basis on the axes, free ridges, a perceptron, pursuit and perhaps polynomials.

    The basis and pursuit give separable structure for few parameters, on the axes and off them. The ridges
    take up sharp features in any direction, and the two-layer perceptron takes up curved ones.
    """

    @classmethod
    def standard_normal(cls, z: Array, axes: Array, rng: np.random.Generator, *more: Network) -> Self:
        """A network with u = −|z|²/2, whose features cover the points `z`. `more` terms follow."""
        dim = z.shape[1]
        pursuit = Pursuit.along_independent_components(z[:TYPICAL])
        deep = Perceptron(
            (_first_layer(WIDTH, dim, rng), random_layer(WIDTH, WIDTH, rng)), np.zeros(WIDTH), "silu"
        )
        return cls((*linear_terms(z, axes), ridges(np.zeros((0, dim)), np.zeros(0)), deep, pursuit, *more))

    @property
    def ridge_layer(self) -> Layer:
        return self._perceptron(2).layers[0]

    def grown(self, new_ridges: Layer, new_units: int, rng: np.random.Generator) -> Self:
        """The same function, with more ridges and a wider perceptron. New units start unconnected."""
        heights = np.pad(self._perceptron(2).heights, (0, len(new_ridges[1])))
        more = Perceptron((_stack(self.ridge_layer, new_ridges),), heights, "multiquadric")
        deep = self._perceptron(3)
        first, (weights, biases) = deep.layers
        first = _stack(first, _first_layer(new_units, first[0].shape[1], rng))
        second = _stack(
            (np.pad(weights, ((0, 0), (0, new_units))), biases), random_layer(new_units, len(first[1]), rng)
        )
        wider = Perceptron((first, second), np.pad(deep.heights, (0, new_units)), deep.activation)
        return type(self)((*self.terms[:2], more, wider, *self.terms[4:]))

    def _perceptron(self, index: int) -> Perceptron:
        term = self.terms[index]
        assert isinstance(term, Perceptron)
        return term


def linear_terms(z: Array, axes: Array) -> tuple[Network, Network]:
    """The quadratic, set to −|z|²/2, and the axis basis. Both are linear in their parameters."""
    dim = len(axes)
    return Quadratic(np.zeros(dim), -np.eye(dim)[np.triu_indices(dim)]), _axis_basis(z, axes)


def polynomials(z: Array, axes: Array) -> list[Network]:
    """Cubic and quartic terms, of height zero. Many models' tails fall as these do."""
    x = z[:TYPICAL] @ axes.T
    if np.abs(x).max() > LIGHT_TAILS:  # they would only raise false bumps between the far points
        return []
    return [Products.of(axes, polynomial_terms(x, 3, PAIRS))]


def ridges(weights: Array, biases: Array) -> Perceptron:
    """Fixed multiquadric ridges √(1 + (w·z + b)²), of height zero."""
    return Perceptron(((weights, biases),), np.zeros(len(biases)), "multiquadric", frozen=True)


def _axis_basis(z: Array, axes: Array) -> Perceptron:
    """Knots spaced evenly in asinh of each variable, which suits light and heavy tails alike."""
    low, high = np.arcsinh(np.quantile(z @ axes.T, [0.001, 0.999], 0) / 2)
    knots = 2 * np.sinh(np.linspace(low, high, KNOTS, axis=1))
    sharpness = 1 / (1.5 * np.gradient(knots, axis=1))
    weights = sharpness[:, :, None] * axes[:, None, :]
    return ridges(weights.reshape(-1, len(axes)), -(sharpness * knots).ravel())


def _first_layer(size: int, dim: int, rng: np.random.Generator) -> Layer:
    """In few dimensions there are units enough to resolve finer detail, so they start sharper."""
    weights, biases = random_layer(size, dim, rng)
    sharpness = min(3.0, 1 + 4 / dim)
    return sharpness * weights, sharpness * biases


def _stack(a: Layer, b: Layer) -> Layer:
    return np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])
