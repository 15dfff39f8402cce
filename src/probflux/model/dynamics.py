"""Drift and noise as one JAX pytree, in either calculus."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp

from probflux.arrays import Array

Field = Callable[[Array, Array], Array]


class Dynamics(eqx.Module):
    """dX = drift(t, X) dt + noise(t, X) dW, with shapes (d,) and (d, m).

    Parameters are leaves of the two fields, so changing one compiles nothing again.
    """

    drift: Field
    noise: Field
    stratonovich: bool = eqx.field(static=True)
    additive: bool = eqx.field(static=True)  # the noise does not depend on X

    def ito_drift(self, t: Array, x: Array) -> Array:
        return self.drift(t, x) + (self.induced_drift(t, x) if self.stratonovich else 0)

    def induced_drift(self, t: Array, x: Array) -> Array:
        """The Itô drift less the Stratonovich drift."""
        return self._noise_derivatives(t, x)[0]

    def diffusion_divergence(self, t: Array, x: Array) -> Array:
        """(∇·D)ᵢ = Σⱼ ∂ⱼDᵢⱼ, where D = σσᵀ/2."""
        along, across = self._noise_derivatives(t, x)
        return along + across

    def _noise_derivatives(self, t: Array, x: Array) -> tuple[Array, Array]:
        """½ σⱼₖ ∂ⱼσᵢₖ and ½ σᵢₖ ∂ⱼσⱼₖ."""
        if self.additive:
            return jnp.zeros_like(x), jnp.zeros_like(x)
        noise, slope = self.noise(t, x), jax.jacfwd(self.noise, 1)(t, x)
        return jnp.einsum("ikj,jk->i", slope, noise) / 2, noise @ jnp.einsum("jkj->k", slope) / 2
