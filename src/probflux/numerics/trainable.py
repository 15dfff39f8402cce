"""The base class of networks, which gives optimisers their parameters as one vector."""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from probflux.numerics.arrays import Array, Mask


class Trainable(eqx.Module):
    """A module with parameters for an optimiser to move. By default, they are all its arrays of floats."""

    def trainable(self) -> Any:
        """Return a pytree like this network, with True at the leaves that a fit may change."""
        return jax.tree.map(eqx.is_inexact_array, self)

    @property
    def parameters(self) -> Array:
        """The trainable leaves as one vector."""
        return np.concatenate([np.ravel(a) for a in jax.tree.leaves(eqx.filter(self, self.trainable()))])

    @property
    def linear(self) -> Mask:
        """A mask of the `parameters` that belong to terms for which `is_linear` holds."""
        return np.full(len(self.parameters), self.is_linear())

    def is_linear(self) -> bool:
        """Return whether the output is linear in the parameters, so that one long step can fit them."""
        return False

    def moved(self, step: Array) -> Self:
        """Return a copy with `step` added to `parameters`."""
        free, fixed = eqx.partition(self, self.trainable())
        leaves, structure = jax.tree.flatten(free)
        parts = np.split(step, np.cumsum([a.size for a in leaves])[:-1])
        leaves = [np.asarray(np.asarray(a) + p.reshape(a.shape)) for a, p in zip(leaves, parts, strict=True)]
        return eqx.combine(jax.tree.unflatten(structure, leaves), fixed)
