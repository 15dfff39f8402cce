"""The infinitesimal generator of an SDE, which is all that a solver knows of the model."""

from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from probflux.language.equations import Equations
from probflux.language.intervals import Interval
from probflux.model.coefficients import (
    DRIFT,
    DRIFT_AND_DIFFUSION,
    NOISE,
    STRATONOVICH_DRIFT,
    TRANSPORT,
    TextCoefficients,
    entries,
)
from probflux.model.domain import Domain
from probflux.model.terms.diffusion import Diffusion
from probflux.model.terms.drift import Drift
from probflux.model.terms.fields import CHUNKS, TextField
from probflux.model.terms.mean_field import Interaction, MeanField
from probflux.model.terms.term import Exit, Term
from probflux.model.terms.walls import WALLS
from probflux.numerics.arrays import AnyArray, Array, Numbers, Points, apply, namespace
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.deadline import check_deadline
from probflux.numerics.lazy_jax import jax, jnp
from probflux.numerics.pytrees import STATIC, Pytree

K = TypeVar("K")

MOST_NUMPY_VARIABLES = 2


class Generator(Pytree):
    """The operator L f = μ·∇f + D:∇²f of an SDE, with its walls, as a sum of terms.

    A steady density is the null vector of its adjoint, an evolution is its exponential, and a mean exit time
    solves Lτ = −1. Solvers know a model only as this. It is a JAX pytree whose leaves are the parameters, so
    changing one compiles nothing again.

    Methods that take (t, x) are for one point, in compiled code. Those that take (x, t) are for points
    of shape (n, d), at one time or at a time for each. `values`, `drift_at` and `noise_at` take those in
    compiled code too.
    """

    names: tuple[str, ...] = field(metadata=STATIC)
    drift: Drift
    diffusion: Diffusion
    domain: Domain
    time_dependent: bool = field(metadata=STATIC)
    others: tuple[Term, ...] = ()  # the terms that were added by `plus`

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    def sources(self) -> int:
        """The number of independent noises, which is that of σ's columns. Compiled code may ask for it."""
        if self.equations:
            return len(self.equations.sources)
        return self.diffusion.noise.shape[1]  # type: ignore[attr-defined]

    @property
    def runs_in_numpy(self) -> bool:
        """Whether the model is so cheap to evaluate that compiling a simulation of it would not pay."""
        return self.equations is not None and self.dim <= MOST_NUMPY_VARIABLES

    @property
    def stated_drift(self) -> str:
        """The quantity that is the drift as the user stated it, in their calculus."""
        return STRATONOVICH_DRIFT if self.diffusion.stratonovich else DRIFT

    def terms(self, kind: type[K]) -> list[K]:
        """Return the terms of one kind, such as `AbsorbingWall`. The kind `Term` gives all of them."""
        # Exits keep the order of the domain's faces, which is how results number them.
        walls = (
            wall(self.names[axis], axis, side, self.domain.bounds[axis, side])
            for end, wall in WALLS.items()
            if issubclass(wall, kind)
            for axis, side in self.domain.faces(end)
        )
        return [term for term in (self.drift, self.diffusion, *walls, *self.others) if isinstance(term, kind)]

    def plus(self, term: Term) -> Self:
        """Return the generator with one more term."""
        return replace(self, others=(*self.others, term))

    def with_text_fields(self, **changes: Any) -> Self:
        """Return a text model's generator, with these changes to the fields of its drift and its noise."""
        drift, noise = self.drift.field, self.diffusion.noise
        assert isinstance(drift, TextField) and isinstance(noise, TextField)
        diffusion = replace(self.diffusion, noise=replace(noise, **changes))
        return replace(self, drift=Drift(replace(drift, **changes)), diffusion=diffusion)

    @property
    def interacts(self) -> bool:
        """Whether the coefficients follow the density itself. They are then known only on `seeing` it."""
        return any(isinstance(term, Interaction) for term in self.others)

    def field_of(self, x: AnyArray, weights: AnyArray | None = None, t: Any = 0.0) -> MeanField:
        """Return what the model's means need of a population, which is given as a weighted sample."""
        drift = self.drift.field
        assert isinstance(drift, TextField)
        return MeanField.of(drift.equations, drift.parameters, x, weights, t)

    def seeing(self, x: AnyArray, weights: AnyArray | None = None, t: Any = 0.0) -> Self:
        """Return the generator with the coefficients that this population gives it, if it `interacts`."""
        return self.with_text_fields(population=self.field_of(x, weights, t)) if self.interacts else self

    def frozen(self, population: MeanField) -> Self:
        """Return the ordinary generator of one path, in a population that is known beforehand."""
        others = tuple(term for term in self.others if not isinstance(term, Interaction))
        changing = self.time_dependent or len(population.times) > 1
        return replace(self.with_text_fields(population=population), others=others, time_dependent=changing)

    @property
    def without_pairs(self) -> Self:
        """The generator with 0 for each mean over pairs, which is no rougher than the density."""
        drift = self.drift.field
        if not (isinstance(drift, TextField) and (own := drift.population) and own.nodes.size):
            return self
        return self.with_text_fields(
            population=replace(own, nodes=own.nodes[:, :0], weights=own.weights[:, :0])
        )

    def format_point(self, point: Array) -> str:
        """Write a point as a message would, as in "x = 1, v = 0"."""
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.names, point, strict=True))

    @property
    def equations(self) -> Equations | None:
        """The model's text, as it was understood. A model made of Python functions has none."""
        return self.drift.field.equations if isinstance(self.drift.field, TextField) else None

    @property
    def parameters(self) -> dict[str, float]:
        """The named parameters of a model in text. A model made of Python functions has none."""
        drift = self.drift.field
        if not isinstance(drift, TextField):
            return {}
        return dict(zip(drift.equations.parameters, drift.parameters.tolist(), strict=True))

    def ito_drift(self, t: AnyArray, x: AnyArray) -> AnyArray:
        """Return the drift μ in Itô's calculus, whichever calculus the model was stated in."""
        return self.drift(t, x) + (self.diffusion.induced_drift(t, x) if self.diffusion.stratonovich else 0)

    def transport(self, t: AnyArray, x: AnyArray) -> AnyArray:
        """Return b = μ − ∇·D, with which the probability current is b p − D∇p."""
        return self.ito_drift(t, x) - self.diffusion.divergence(t, x)

    def clearances(self, x: AnyArray) -> AnyArray:
        """Return the `clearance` from each exit, on a last axis. There must be an exit."""
        return namespace(x).stack([term.clearance(self.domain.wrap(x)) for term in self.terms(Exit)], -1)

    def normals(self, x: AnyArray) -> AnyArray:
        """Return the gradients of the `clearances`, in shape (..., exits, d)."""
        return namespace(x).stack([term.normal(self.domain.wrap(x)) for term in self.terms(Exit)], -2)

    def values(self, quantity: str, x: AnyArray, t: Any = 0.0) -> Array:
        """Return one of the quantities that `coefficients.py` defines, with a row for each point."""
        if not isinstance(x, np.ndarray):
            traced: Any = jax.vmap(partial(_at_point, self, quantity))
            return traced(jnp.broadcast_to(t, len(x)), x)
        check_deadline()
        if text := self._text(quantity):
            return text.values(x, t)
        times = np.broadcast_to(t, len(x)).astype(float)
        size = CHUNKS.usual if self.dim <= CHUNKS.few_variables else CHUNKS.medium
        return in_chunks(partial(_values, self._bare, quantity), x, times, size=size)

    def drift_at(self, x: Points, t: Numbers = 0.0) -> Array:
        """Return the Itô drift μ, of shape (n, d)."""
        return self.values(DRIFT, x, t)

    def noise_at(self, x: Any, t: Any = 0.0) -> Array:
        """Return the noise σ, of shape (n, d, m)."""
        noise = self.values(NOISE, x, t)
        return noise.reshape(len(x), self.dim, noise.shape[1] // self.dim)

    @np.errstate(all="ignore")
    def diffusion_at(self, x: Points, t: Numbers = 0.0) -> Array:
        """Return the diffusion D = σσᵀ/2, of shape (n, d, d)."""
        noise = self.noise_at(x, t)
        return np.einsum("nik,njk->nij", noise, noise) / 2

    def diffused(self, vectors: Array, x: Points, t: float = 0.0) -> Array:
        """Return D times a vector at each point."""
        return apply(self.diffusion_at(x[:1] if self.diffusion.additive else x, t), vectors)

    def velocity(self, score: Array, x: Points, t: float = 0.0) -> Array:
        """Return the velocity b − D∇log p of a density with this score. The current is p times it."""
        return self.values(TRANSPORT, x, t) - self.diffused(score, x, t)

    @np.errstate(all="ignore")
    def linearised(
        self, x: Points, scale: Array, quantity: str = DRIFT, t: float = 0.0
    ) -> tuple[Array, Array]:
        """Return the Jacobian of the drift or the transport, and its value, in units of `scale`."""
        quantity = DRIFT if self.diffusion.additive else quantity  # the same, so it is compiled once
        jacobian, value = self.slopes(quantity, x, t)
        return jacobian * scale / scale[:, None], value / scale

    def slopes(self, quantity: str, x: Points, t: Numbers = 0.0) -> tuple[Array, Array]:
        """Return a quantity's derivatives, with a last axis for the variables, and its values."""
        # A large noise has too many entries to differentiate one by one.
        if (text := self._text(quantity)) and (quantity != NOISE or self.runs_in_numpy):
            return text.linearised(x, t)
        few = self.dim <= CHUNKS.many_variables and quantity != NOISE
        kernel, times = partial(_linearised, self._bare, quantity), np.broadcast_to(t, len(x)).astype(float)
        return in_chunks(kernel, x, times, size=CHUNKS.medium if few else CHUNKS.small)

    def bounds(self, quantity: str, lower: Array, upper: Array, along: int | None = None) -> Interval:
        """Return bounds on a text model's quantity over boxes, or on its derivative `along` one axis.

        The corners have shape (n, d + 1), with time as the last axis.
        """
        text = self._text(quantity)
        assert text is not None
        return text.bounds(lower, upper, along)

    def _text(self, quantity: str) -> TextCoefficients | None:
        """Return the NumPy evaluator of a quantity, if the model is in text."""
        if quantity not in self._texts and isinstance(self.drift.field, TextField):
            self._texts[quantity] = TextCoefficients(self.drift.field, self.diffusion.stratonovich, quantity)
        return self._texts.get(quantity)

    @cached_property
    def _texts(self) -> dict[str, TextCoefficients]:
        return {}

    @property
    def _bare(self) -> Self:
        """The generator without the terms that coefficients don't depend on, lest they compile again."""
        return replace(self, others=()) if self.others else self


def _at_point(generator: Generator, quantity: str, t: AnyArray, x: AnyArray) -> AnyArray:
    """Return one row of `Generator.values`, in JAX."""
    if quantity == NOISE:
        return generator.diffusion.noise(t, x).ravel()
    if quantity == DRIFT_AND_DIFFUSION:
        noise = generator.diffusion.noise(t, x)
        return jnp.concatenate([generator.ito_drift(t, x), (noise @ noise.T / 2)[entries(len(x))]])
    if quantity == STRATONOVICH_DRIFT:
        induced = 0 if generator.diffusion.stratonovich else generator.diffusion.induced_drift(t, x)
        return generator.drift(t, x) - induced
    return generator.transport(t, x) if quantity == TRANSPORT else generator.ito_drift(t, x)


@compiled
def _values(generator: Generator, quantity: str, x: AnyArray, t: AnyArray) -> AnyArray:
    return jax.vmap(partial(_at_point, generator, quantity))(t, x)


@compiled
def _linearised(generator: Generator, quantity: str, x: AnyArray, t: AnyArray) -> tuple[AnyArray, AnyArray]:
    # The second copy comes back undifferentiated, so one pass gives the Jacobian and the value.
    def twice(point: AnyArray, t: AnyArray) -> tuple[AnyArray, ...]:
        return (_at_point(generator, quantity, t, point),) * 2

    return jax.vmap(jax.jacfwd(twice, has_aux=True))(x, t)
