"""The diffusion term of a generator."""

from dataclasses import field
from typing import ClassVar

from probflux.model.terms.fields import Field
from probflux.model.terms.term import Term
from probflux.numerics.arrays import AnyArray
from probflux.numerics.lazy_jax import jax, jnp
from probflux.numerics.pytrees import STATIC, Pytree

CALCULI = {"ito": "Itô", "stratonovich": "Stratonovich"}


class Diffusion(Pytree, Term):
    """The term D:∇² of the generator, where D = σσᵀ/2 and the `noise` σ(t, x) has shape (d, m).

    Its methods take one point, in JAX.
    """

    name: ClassVar[str] = "noise"
    noise: Field
    stratonovich: bool = field(metadata=STATIC)
    additive: bool = field(metadata=STATIC)  # the noise does not depend on the state

    def induced_drift(self, t: AnyArray, x: AnyArray) -> AnyArray:
        """Return the noise-induced drift, which is the Itô drift less the Stratonovich drift."""
        return self._derivatives(t, x)[0]

    def divergence(self, t: AnyArray, x: AnyArray) -> AnyArray:
        """Return the vector (∇·D)ᵢ = Σⱼ ∂ⱼDᵢⱼ."""
        along, across = self._derivatives(t, x)
        return along + across

    def _derivatives(self, t: AnyArray, x: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return the two halves of ∇·D: ½ σⱼₖ ∂ⱼσᵢₖ and ½ σᵢₖ ∂ⱼσⱼₖ."""
        if self.additive:
            return jnp.zeros_like(x), jnp.zeros_like(x)
        noise, slope = self.noise(t, x), jax.jacfwd(self.noise, 1)(t, x)
        return jnp.einsum("ikj,jk->i", slope, noise) / 2, noise @ jnp.einsum("jkj->k", slope) / 2
