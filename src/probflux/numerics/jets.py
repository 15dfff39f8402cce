"""Jets, which carry a second-order differential operator forward through a calculation.

For an operator A = w·∇ − ½ Σₖ (σₖ·∇)², the jet of a function f is its value, its slopes σₖ·∇f, and A f. The
chain rule gives the jet of a result from those of its operands, so A costs little more than the slopes do.
This is the forward Laplacian of Li and others (2024). Each function here also takes plain arrays, so that one
formula serves both. The last axis runs over points.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from probflux.numerics.arrays import AnyArray
from probflux.numerics.pytrees import Pytree

Quantity = Any  # a `Jet`, or a plain array


class Jet(Pytree):
    """A function's value (..., n), its `slopes` along m directions (..., m, n), and A applied to it."""

    value: AnyArray
    slopes: AnyArray
    operated: AnyArray

    def __add__(self, other: Quantity) -> "Jet":
        if isinstance(other, Jet):
            return jax.tree.map(jnp.add, self, other)
        return Jet(self.value + other, self.slopes, self.operated)

    def __mul__(self, other: Quantity) -> "Jet":
        if not isinstance(other, Jet):
            return Jet(self.value * other, self.slopes * _across(other), self.operated * other)
        return Jet(
            self.value * other.value,
            self.slopes * _across(other.value) + other.slopes * _across(self.value),
            self.operated * other.value + other.operated * self.value - (self.slopes * other.slopes).sum(-2),
        )

    def __sub__(self, other: Quantity) -> "Jet":
        return self + other * -1

    def __getitem__(self, rows: Any) -> "Jet":
        return linear(lambda part: part[rows], self)


def value_of(x: Quantity) -> AnyArray:
    return x.value if isinstance(x, Jet) else x


def linear(function: Callable[..., AnyArray], *operands: Quantity) -> Quantity:
    """Apply a linear function that acts on the first axis alone."""
    return jax.tree.map(function, *operands)


def elementwise(function: Callable[[AnyArray], AnyArray], x: Quantity) -> Quantity:
    """Apply a smooth function to each entry."""
    if not isinstance(x, Jet):
        return function(x)
    ones = (jnp.ones_like(x.value),)
    (value, slope), (_, bend) = jax.jvp(lambda v: jax.jvp(function, (v,), ones), (x.value,), ones)
    return Jet(value, _across(slope) * x.slopes, slope * x.operated - bend * (x.slopes**2).sum(-2) / 2)


def jets_of(function: Callable[[AnyArray, AnyArray], Any], t: AnyArray, x: AnyArray, *along: AnyArray) -> Any:
    """Return `function(t, x)` with a jet for each of its arrays, where A includes ∂ₜ.

    The function treats each column of `x` (d, n) by itself. `along` are w (d, n), and then σ (d, m, n).
    """
    velocity, noise = along
    value, carried = jax.jvp(function, (t, x), (jnp.ones_like(t), velocity))

    def derivatives(direction: AnyArray) -> tuple[Any, Any]:
        def slope(x: AnyArray) -> Any:
            return jax.jvp(lambda x: function(t, x), (x,), (direction,))[1]

        return jax.jvp(slope, (x,), (direction,))

    slopes, bends = jax.vmap(derivatives, 1, -2)(noise)
    return jax.tree.map(lambda v, s, c, b: Jet(v, s, c - b.sum(-2) / 2), value, slopes, carried, bends)


def _across(factor: Any) -> Any:
    """Give a factor an axis over the directions, unless it is a number."""
    return factor[..., None, :] if jnp.ndim(factor) else factor
