"""One step of a stochastic Runge-Kutta scheme."""

from typing import Any

import diffrax

from probflux.arrays import Array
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


def step(dynamics: Dynamics, t: Array, x: Array, dt: Array, normals: Array, heat: Array = 1.0) -> Array:
    """Advance one point by `dt`, driven by standard normals of shape (2, m), with D multiplied by `heat`.

    The strong order is 1.5 for additive noise, 1 for commutative noise and 0.5 otherwise.
    """

    def drift(s: Array, y: Array, _: None) -> Array:
        # diffrax's schemes are Stratonovich. The step is scaled to unit time, so that any units are safe.
        now = t + s * dt
        return dt * (dynamics.drift(now, y) + (dynamics.stratonovich - heat) * dynamics.induced_drift(now, y))

    def noise(s: Array, y: Array, _: None) -> Array:
        return (heat * dt) ** 0.5 * dynamics.noise(t + s * dt, y)

    path = _Increment(normals[0], normals[1] / 12**0.5)
    terms: Any = diffrax.MultiTerm(diffrax.ODETerm(drift), diffrax.ControlTerm(noise, path))
    solver = diffrax.ShARK() if dynamics.additive else diffrax.GeneralShARK()
    return solver.step(terms, 0.0, 1.0, x, None, None, False)[0]
