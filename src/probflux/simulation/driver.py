"""The integrator that every simulation uses: a stochastic Runge-Kutta step, and a run of such steps.

Its callers differ only in how they choose the step's length, and in what they keep.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp

from probflux.model.generator import Generator
from probflux.model.terms.term import Step, Term
from probflux.numerics.arrays import TINY, AnyArray

_State = tuple[AnyArray, AnyArray]  # the time and place of one path


class _Increment(diffrax.AbstractPath):
    """A Brownian path over one unit of time, known by its increment and space-time Lévy area."""

    increment: AnyArray
    area: AnyArray
    t0 = 0.0
    t1 = 1.0

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True, use_levy: bool = False) -> Any:
        if use_levy:
            return diffrax.SpaceTimeLevyArea(dt=1.0, W=self.increment, H=self.area)
        return self.increment


class Stride(NamedTuple):
    """The record of one path over a run of steps."""

    t: AnyArray  # the time and place at the end
    x: AnyArray
    starts: AnyArray  # the time at which each step began
    lengths: AnyArray
    crossings: AnyArray  # (steps, exits): the chance that each step met each exit


def drive(
    generator: Generator,
    step_size: Callable[[AnyArray, AnyArray], AnyArray],
    t: AnyArray,
    x: AnyArray,
    normals: AnyArray,
    heat: float | AnyArray = 1.0,
) -> Stride:
    """Advance one path from (t, x) by steps of length `step_size(t, x)`, in compiled code.

    `normals` has shape (steps, 2, m): standard normals for each step's Brownian increments and Lévy areas.
    `heat` multiplies the diffusion D. An exit does not stop the path, which is mirrored back at a wall: the
    caller may end it, or count its chance of survival.
    """

    def advance(state: _State, normals: AnyArray) -> tuple[_State, tuple[AnyArray, ...]]:
        t, x = state
        step = Step(t, x, step_size(t, x), generator.diffusion.noise(t, x))
        y = _step(generator, step, normals.astype(float), heat)
        return (t + step.dt, generator.domain.fold(y)), (t, step.dt, crossings(generator, step, y))

    end, record = jax.lax.scan(advance, (t, x), normals)
    return Stride(*end, *record)


def normals_for(generator: Generator, seed: AnyArray, steps: int, paths: int) -> AnyArray:
    """Draw the normals that `drive` needs, in compiled code. The second axis runs over the paths."""
    return jax.random.normal(jax.random.key(seed), (steps, paths, 2, generator.sources), jnp.float32)


def _step(generator: Generator, step: Step, normals: AnyArray, heat: float | AnyArray) -> AnyArray:
    """Return where one step of the drift and the noise ends, after the other terms have acted on it.

    The scheme is ShARK for additive noise, with strong order 1.5. Otherwise it is GeneralShARK, with strong
    order 1 for commutative noise and 0.5 for any other.
    """
    terms = generator.terms(Term)
    diffusion, dt = generator.diffusion, step.dt

    def inside(s: float | AnyArray, y: jax.Array) -> _State:
        """Return the time and place at which to read the coefficients, a share `s` through the step."""
        y = generator.domain.fold(y)
        for term in terms:
            y = term.hold(step, y)
        # The time stays strictly inside the step, which may begin or end on a jump.
        return step.t + jnp.clip(s, 1e-6, 1 - 1e-6) * dt, y

    def drift(s: float | AnyArray, y: jax.Array, _: None) -> AnyArray:
        # diffrax's schemes are Stratonovich. The step is scaled to unit time, so that any units are safe.
        now, x = inside(s, y)
        correction = (diffusion.stratonovich - heat) * diffusion.induced_drift(now, x)
        return dt * (generator.drift(now, x) + correction)

    def noise(s: float | AnyArray, y: jax.Array, _: None) -> AnyArray:
        return diffusion.noise(*inside(s, y))

    # The scale goes with the path, so that paths can share one noise matrix.
    path = _Increment((heat * dt) ** 0.5 * normals[0], (heat * dt / 12) ** 0.5 * normals[1])
    equation: Any = diffrax.MultiTerm(diffrax.ODETerm(drift), diffrax.ControlTerm(noise, path))
    scheme = diffrax.ShARK() if diffusion.additive else diffrax.GeneralShARK()
    y = scheme.step(equation, 0.0, 1.0, step.x, None, None, False)[0]
    for term in terms:
        y = term.move(step, y)
    return y


def crossings(generator: Generator, step: Step, y: AnyArray) -> AnyArray:
    """Return, for each exit, the chance that a Brownian bridge from the step's start to `y` met it."""
    before, after = generator.clearances(step.x), generator.clearances(y)
    variance = ((jax.jacfwd(generator.clearances)((step.x + y) / 2) @ step.noise) ** 2).sum(1) * step.dt
    return jnp.where(after > 0, jnp.exp(-2 * jnp.abs(before) * after / (variance + TINY)), 1.0)
