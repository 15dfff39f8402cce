"""A model's coefficients at NumPy points, and for a model in text, their bounds over boxes.

Text is evaluated by NumPy itself, so nothing is compiled. Functions go through JAX.
"""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import CHUNK, Array, compiled, in_chunks
from probflux.deadline import check_deadline
from probflux.model.dynamics import Dynamics
from probflux.model.equations import Equations
from probflux.model.expression import NUMPY
from probflux.model.formulas import Formulas, product, total
from probflux.model.intervals import INTERVALS, Interval, ends
from probflux.model.sde import SDE

# The quantities, each a row of numbers at a point. TERMS is the drift, and then the `entries` of D.
DRIFT, NOISE, TRANSPORT, TERMS = "drift", "noise", "transport", "terms"


def drift_at(sde: SDE, x: Array, t: Array = 0.0) -> Array:
    """Return the Itô drift μ, of shape (n, d), at points (n, d). `t` is one time, or one for each point."""
    return values(sde, DRIFT, x, t)


def noise_at(sde: SDE, x: Array, t: Array = 0.0) -> Array:
    """Return the noise σ, of shape (n, d, m)."""
    noise = values(sde, NOISE, x, t)
    return noise.reshape(len(x), sde.dim, noise.shape[1] // sde.dim)


def diffusion_at(sde: SDE, x: Array, t: Array = 0.0) -> Array:
    """Return the diffusion D = σσᵀ/2, of shape (n, d, d)."""
    noise = noise_at(sde, x, t)
    with np.errstate(all="ignore"):
        return np.einsum("nik,njk->nij", noise, noise) / 2


def values(sde: SDE, quantity: str, x: Array, t: Array = 0.0) -> Array:
    """Return a quantity at points (n, d), with a row for each. TRANSPORT is b = μ − ∇·D."""
    check_deadline()
    if sde.equations is None:
        kernel, times = partial(_values, sde.dynamics, quantity), np.broadcast_to(t, len(x)).astype(float)
        return in_chunks(kernel, x, times, size=CHUNK if sde.dim <= 4 else 256)
    return _evaluated(sde, _formulas(sde.equations, sde.dynamics.stratonovich, quantity), x, t)


def linearised(sde: SDE, x: Array, scale: Array, quantity: str = DRIFT) -> tuple[Array, Array]:
    """Return the Jacobian of the drift or the transport at t = 0, and its value, in units of `scale`."""
    quantity = DRIFT if sde.dynamics.additive else quantity  # the same, so it is compiled once
    if sde.equations is None:
        kernel = partial(_linearised, sde.dynamics, quantity)
        slopes, field = in_chunks(kernel, x, size=256 if sde.dim <= 30 else 64)
    else:
        table = _evaluated(sde, _jacobian(sde.equations, sde.dynamics.stratonovich, quantity), x, 0.0)
        table = table.reshape(len(x), sde.dim + 1, sde.dim)
        slopes, field = table[:, 1:].mT, table[:, 0]
    with np.errstate(all="ignore"):
        return slopes * scale / scale[:, None], field / scale


def bounds(sde: SDE, quantity: str, lower: Array, upper: Array, along: int | None = None) -> Interval:
    """Return bounds on a text model's quantity over boxes, or on its derivative `along` one axis.

    The corners have shape (n, d + 1), with time as the last axis.
    """
    assert sde.equations is not None
    name = None if along is None else (*sde.names, "t")[along]
    formulas = _formulas(sde.equations, sde.dynamics.stratonovich, quantity, name)
    result = np.empty((2, len(formulas.expressions), len(lower)))
    with np.errstate(all="ignore"):
        sides = list(zip(lower.T, upper.T, strict=True))
        for k, row in enumerate(formulas.evaluate(_given(sde, sides), INTERVALS)):
            result[0, k], result[1, k] = ends(row)
    return result[0].T, result[1].T


def entries(dim: int) -> tuple[Array, Array]:
    """Return the rows and columns of D's diagonal, and then of the entries just above it."""
    return np.r_[:dim, : dim - 1], np.r_[:dim, 1:dim]


def _evaluated(sde: SDE, formulas: Formulas, x: Array, t: Array) -> Array:
    result = np.empty((len(formulas.expressions), len(x)))
    with np.errstate(all="ignore"):
        for k, row in enumerate(formulas.evaluate(_given(sde, [*np.ascontiguousarray(x.T), t]), NUMPY)):
            result[k] = row
    return result.T


def _given(sde: SDE, columns: list[Any]) -> dict[str, Any]:
    """A parameter may be called t, and then hides the time."""
    return {"t": columns[-1], **sde.parameters, **dict(zip(sde.names, columns, strict=False))}


@lru_cache(64)
def _formulas(equations: Equations, stratonovich: bool, quantity: str, along: str | None = None) -> Formulas:
    if along is not None:
        return _formulas(equations, stratonovich, quantity).derivative(along)
    noise, sigma = equations.formulas(*equations.noise_entries), equations.noise
    if quantity == NOISE:
        return noise
    definitions, drift, count = dict(equations.definitions), list(equations.drift), len(sigma[0])
    # The Itô drift gains ½ σⱼₖ ∂ⱼσᵢₖ over the Stratonovich one. ∇·D is that, plus ½ σᵢₖ ∂ⱼσⱼₖ.
    own, other = (stratonovich - (quantity == TRANSPORT)) / 2, -(quantity == TRANSPORT) / 2
    for j, name in enumerate(equations.variables):
        if name in noise.names and (own or other):
            slopes = noise.derivative(name)
            definitions |= slopes.definitions
            for i, k in np.ndindex(len(drift), count):
                drift[i] = total(
                    drift[i],
                    product(own, sigma[j][k], slopes.expressions[i * count + k]),
                    product(other, sigma[i][k], slopes.expressions[j * count + k]),
                )
    if quantity == TERMS:
        for i, j in zip(*entries(len(sigma)), strict=True):
            pairs = (
                ("^", u, 2.0) if u == v != 0 else product(u, v)
                for u, v in zip(sigma[i], sigma[j], strict=True)
            )
            drift.append(product(0.5, total(*pairs)))
    return Formulas(tuple(definitions.items()), tuple(drift))


@lru_cache(8)
def _jacobian(equations: Equations, stratonovich: bool, quantity: str) -> Formulas:
    """The quantity, and then its derivative by each variable."""
    own = _formulas(equations, stratonovich, quantity)
    parts = [own, *map(own.derivative, equations.variables)]
    definitions = {name: expression for part in parts for name, expression in part.definitions}
    return Formulas(tuple(definitions.items()), tuple(e for part in parts for e in part.expressions))


def _at_point(dynamics: Dynamics, quantity: str, t: Array, x: Array) -> Array:
    if quantity == NOISE:
        return dynamics.noise(t, x).ravel()
    drift = dynamics.ito_drift(t, x)
    if quantity == TERMS:
        noise = dynamics.noise(t, x)
        return jnp.concatenate([drift, (noise @ noise.T / 2)[entries(len(x))]])
    return drift - dynamics.diffusion_divergence(t, x) if quantity == TRANSPORT else drift


@compiled
def _values(dynamics: Dynamics, quantity: str, x: Array, t: Array) -> Array:
    return jax.vmap(partial(_at_point, dynamics, quantity))(t, x)


@compiled
def _linearised(dynamics: Dynamics, quantity: str, x: Array) -> tuple[Array, Array]:
    def twice(point: Array) -> tuple[Array, ...]:
        return (_at_point(dynamics, quantity, np.zeros(()), point),) * 2

    return jax.vmap(jax.jacfwd(twice, has_aux=True))(x)
