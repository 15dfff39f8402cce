"""What the optimisers need of a network: its parameters as one vector, and a way to move them."""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from probflux.numerics.arrays import Array, Mask


class Trainable(eqx.Module):
    """Anything with parameters for an optimiser to move."""

    def trainable(self) -> Any:
        """This network's shape, with True at the leaves that a fit may change."""
        return jax.tree.map(eqx.is_inexact_array, self)

    @property
    def parameters(self) -> Array:
        """The trainable leaves as one vector."""
        return np.concatenate([np.ravel(a) for a in jax.tree.leaves(eqx.filter(self, self.trainable()))])

    @property
    def linear(self) -> Mask:
        """Which `parameters` belong to terms that are linear in theirs."""
        return np.full(len(self.parameters), self.is_linear())

    def is_linear(self) -> bool:
        return False

    def moved(self, step: Array) -> Self:
        """A copy with `step` added to `parameters`."""
        free, fixed = eqx.partition(self, self.trainable())
        leaves, shape = jax.tree.flatten(free)
        parts = np.split(step, np.cumsum([a.size for a in leaves])[:-1])
        leaves = [np.asarray(np.asarray(a) + p.reshape(a.shape)) for a, p in zip(leaves, parts, strict=True)]
        return eqx.combine(jax.tree.unflatten(shape, leaves), fixed)
