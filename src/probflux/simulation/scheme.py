"""One step of a stochastic Runge-Kutta scheme."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array
from probflux.model.domain import REFLECTING, STICKY, Domain
from probflux.model.dynamics import Dynamics


class _Increment(diffrax.AbstractPath):
    """A Brownian path over one unit of time, known by its increment and space-time Lévy area."""

    increment: Array
    area: Array
    t0 = 0.0
    t1 = 1.0

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True, use_levy: bool = False) -> Any:
        if use_levy:
            return diffrax.SpaceTimeLevyArea(dt=1.0, W=self.increment, H=self.area)
        return self.increment


def step(
    dynamics: Dynamics, domain: Domain, t: Array, x: Array, dt: Array, normals: Array, heat: Array = 1.0
) -> Array:
    """Advance one point by `dt`, driven by standard normals of shape (2, m), with D multiplied by `heat`.

    The strong order is 1.5 for additive noise, 1 for commutative noise and 0.5 otherwise.
    The point bounces off reflecting walls and stays on sticky ones, but may end beyond an absorbing one
    or outside its period.
    """
    sticky, stuck = np.array(domain.ends) == STICKY, x[:, None] == domain.bounds

    def inside(y: Array) -> Array:
        """A path that has died out is held a hair inside its wall, where the noise's slope is finite."""
        if not sticky.any():
            return domain.fold(y)
        hair = (1e-100 + 1e-15 * jnp.abs(x)) * jnp.where(stuck[:, 0], 1, -1)
        return jnp.where((sticky & stuck).any(1), x + hair, domain.fold(y))

    def time(s: Array) -> Array:
        """Strictly inside the step, which may begin or end on a jump."""
        return t + jnp.clip(s, 1e-6, 1 - 1e-6) * dt

    def drift(s: Array, y: Array, _: None) -> Array:
        # diffrax's schemes are Stratonovich. The step is scaled to unit time, so that any units are safe.
        now, y = time(s), inside(y)
        return dt * (dynamics.drift(now, y) + (dynamics.stratonovich - heat) * dynamics.induced_drift(now, y))

    def noise(s: Array, y: Array, _: None) -> Array:
        return dynamics.noise(time(s), inside(y))

    # The scale goes with the path, so that paths can share one noise matrix.
    path = _Increment((heat * dt) ** 0.5 * normals[0], (heat * dt / 12) ** 0.5 * normals[1])
    terms: Any = diffrax.MultiTerm(diffrax.ODETerm(drift), diffrax.ControlTerm(noise, path))
    solver = diffrax.ShARK() if dynamics.additive else diffrax.GeneralShARK()
    y = solver.step(terms, 0.0, 1.0, x, None, None, False)[0]
    for axis, side in domain.faces(REFLECTING):
        # Zero flux means a bounce along D n, not along the normal n.
        sigma, beyond = dynamics.noise(t, x), y[axis] - domain.bounds[axis, side]
        along = (sigma @ sigma[axis] / (sigma[axis] @ sigma[axis] + 1e-300)).at[axis].set(1)
        y = y - 2 * jnp.where((2 * side - 1) * beyond > 0, beyond, 0) * along
    for axis, side in domain.faces(STICKY):
        wall = domain.bounds[axis, side]
        y = y.at[axis].set(
            jnp.where(stuck[axis, side] | ((2 * side - 1) * (y[axis] - wall) > 0), wall, y[axis])
        )
    return y


def crossings(
    dynamics: Dynamics, clearances: Callable[[Array], Array], t: Array, x: Array, y: Array, dt: Array
) -> Array:
    """For each boundary, the chance that a path from `x` to `y` met it, as a Brownian bridge would.

    `clearances` gives a smooth function for each boundary, which is positive until that is crossed.
    """
    before, after = clearances(x), clearances(y)
    variance = ((jax.jacfwd(clearances)((x + y) / 2) @ dynamics.noise(t, x)) ** 2).sum(1) * dt
    return jnp.where(after > 0, jnp.exp(-2 * jnp.abs(before) * after / (variance + 1e-300)), 1.0)
