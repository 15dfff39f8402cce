"""The integrator for paths that each have their own time and step: a stochastic Runge–Kutta scheme.

It is written once for NumPy and for compiled code. Its callers differ only in how they choose the step's
length, and in what they keep. Millions of paths that share their steps go through `splitting.py`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probflux.model.coefficients import DRIFT, STRATONOVICH_DRIFT
from probflux.model.generator import Generator
from probflux.model.terms.events import Jump, Killing
from probflux.model.terms.term import Exit, Step, Term
from probflux.model.terms.walls import FadingNoise, ReflectingWall
from probflux.numerics.arrays import TINY, AnyArray, Array, apply, dot, namespace
from probflux.numerics.lazy_jax import jax
from probflux.simulation.firing import jumped, normals_needed, reset

INSIDE = 1e-6  # the share of a step by which times stay inside it, since it may begin or end on a jump
NEAR_WALL = 4  # in a step's standard deviations: from further off, it hardly ever reaches the wall

_State = tuple[AnyArray, AnyArray]  # the paths' times and places


class Stride(NamedTuple):
    """The record of some paths over a run of steps."""

    t: AnyArray  # the times and places at the end
    x: AnyArray
    starts: AnyArray  # (steps, paths): the time at which each step began
    lengths: AnyArray
    crossings: AnyArray  # (steps, paths, exits): the chance that each step met each exit


def drive(
    generator: Generator,
    step_size: Callable[[Any, Any], AnyArray],
    t: AnyArray,
    x: AnyArray,
    normals: AnyArray,
    heat: Any = 1.0,
) -> Stride:
    """Advance paths from the times `t` and the places `x`, by steps of the lengths `step_size(t, x)`.

    `normals` come from `normals_for`. `heat` multiplies each path's diffusion D. An exit does not stop a
    path, which is mirrored back at a wall: the caller may end it, or count its chance of survival. If the
    generator `interacts`, the paths are its population.
    """
    xp, has_exits = namespace(x), bool(generator.terms(Exit))
    terms = [term for term in generator.terms(Term) if type(term).move is not Term.move]

    def advance(state: _State, normals: AnyArray) -> tuple[_State, tuple[AnyArray, ...]]:
        t, x = state
        dt, (own, for_events) = step_size(t, x), xp.split(normals.astype(float), [generator.sources], -1)
        x, before = after_jumps(generator, t + INSIDE * dt, x, dt / 2, for_events[:, 0])
        step = Step(t, x, dt, shared_noise(generator.seeing(x, t=t.max()), x, t))
        y = _step(generator, terms, step, own, heat)
        met = crossings(generator, step, y) if has_exits else xp.zeros((len(x), 0))
        y = generator.domain.fold(reset(generator, step, y, for_events[:, 0]))
        y, after = after_jumps(generator, t + (1 - INSIDE) * dt, y, dt / 2, for_events[:, 1])
        return (t + dt, y), (t, dt, xp.maximum(met, before | after))

    if xp is not np:
        end, record = jax.lax.scan(advance, (t, x), normals)
        return Stride(*end, *record)
    end, rows = (t, x), []
    for own in normals:
        end, row = advance(end, own)
        rows.append(row)
    return Stride(*end, *map(np.array, zip(*rows, strict=True)))


def normals_for(generator: Generator, rng: np.random.Generator, steps: int, paths: int) -> Array:
    """Draw standard normals for each step's Brownian increments and space-time Lévy areas, and for events."""
    return rng.standard_normal((steps, paths, 2, generator.sources + normals_needed(generator)), np.float32)


def after_jumps(
    generator: Generator, t: Any, x: AnyArray, span: Any, normals: AnyArray
) -> tuple[AnyArray, Any]:
    """Return the paths after events at a rate have fired for a `span`, and which exits they jumped into."""
    if not generator.terms(Jump):
        return x, False
    y = jumped(generator, t, x, span, normals)
    into = generator.clearances(y) <= 0 if generator.terms(Exit) else False
    still = Step(t, y, 0 * span, namespace(x).zeros((1, generator.dim, 1)))
    return generator.domain.fold(reset(generator, still, y, normals)), into


def shared_noise(generator: Generator, x: Any, t: Any) -> AnyArray:
    """Return σ at each point, or just one if it is constant."""
    changes = generator.time_dependent or generator.interacts
    rows = slice(1 if generator.diffusion.additive and not changes else None)
    return generator.noise_at(x[rows], t[rows])


def _step(generator: Generator, terms: list[Term], step: Step, normals: AnyArray, heat: Any) -> AnyArray:
    """Return where one step of the drift and the noise ends, after the other `terms` have acted on it.

    The scheme is the shifted Runge–Kutta method (ShARK) of Foster, dos Reis and Strange (2024). Its strong
    order is 1.5 for additive noise, 1 for commutative noise and 0.5 for any other.
    """
    x, dt, additive = step.x, step.dt[:, None], generator.diffusion.additive
    heat = namespace(x).reshape(heat, (-1, 1))
    increment, area = (heat * dt) ** 0.5 * normals[:, 0], (heat * dt / 12) ** 0.5 * normals[:, 1]

    def fields(share: float, y: Any) -> tuple[AnyArray, AnyArray]:
        """Return the move by the Stratonovich drift, and the noise, a share of the way through the step."""
        t, y = step.t + share * step.dt, generator.domain.fold(y)
        for term in terms:
            y = term.hold(step, y)
        own = generator.seeing(y, t=t.max())
        drift = own.values(DRIFT, y, t)
        if not additive:
            drift = drift + heat * (own.values(STRATONOVICH_DRIFT, y, t) - drift)
        return dt * drift, step.noise if len(step.noise) < len(x) else own.noise_at(y, t)

    if additive:
        shifted = x + apply(step.noise, area)
        first, first_noise = lead, noise = fields(INSIDE, shifted)
    else:
        lead, noise = fields(INSIDE, x)
        shifted = x + apply(noise, area)
        first, first_noise = fields(INSIDE, shifted)
    second, second_noise = fields(5 / 6, shifted + 5 / 6 * (lead + apply(noise, increment)))
    y = x + 0.4 * first + 0.6 * second + apply(first_noise, increment)
    if second_noise is not first_noise:
        y = y + apply(second_noise - first_noise, 0.6 * increment - 1.2 * area)
    if generator.terms(FadingNoise):
        y = _matched(generator, step, normals[:, 0], y)
    for term in terms:
        y = term.move(step, y)
    return y


def _matched(generator: Generator, step: Step, normals: AnyArray, y: AnyArray) -> AnyArray:
    """Return the ends `y`, with Euler's step in place of any that comes near a wall where the noise fades.

    The distance from the wall is then lognormal, with the right mean and variance, so it needs no bounce.
    """
    xp, own, middle = namespace(y), generator.seeing(step.x, t=step.t.max()), step.t + step.dt / 2
    move = step.dt[:, None] * own.values(DRIFT, step.x, middle)
    noise = own.noise_at(generator.domain.fold(step.x + move / 2), middle) * step.dt[:, None, None] ** 0.5
    kicks, sds = apply(noise, normals), xp.sqrt(dot(noise, noise))
    ends, any_near = step.x + move + kicks, xp.zeros(len(y), bool)
    for axis, side in (fading.face for fading in generator.terms(FadingNoise)):
        wall = ReflectingWall(generator.names[axis], axis, side, generator.domain.bounds[axis, side])
        mean, sd = wall.depth(step.x + move), sds[:, axis]
        near = (mean > 0) & (mean < NEAR_WALL * sd)
        variance = xp.log1p((sd / xp.where(near, mean, 1)) ** 2)
        depth = mean * xp.exp(-wall.outward * variance**0.5 * kicks[:, axis] / (sd + TINY) - variance / 2)
        ends, any_near = (
            wall.placed(ends, (wall.place - wall.outward * depth)[:, None], near),
            any_near | near,
        )
    return xp.where(any_near[:, None], ends, y)


def crossings(generator: Generator, step: Step, y: AnyArray) -> AnyArray:
    """Return, for each exit, the chance that a Brownian bridge from the step's start to `y` met it."""
    xp, before, after = namespace(y), generator.clearances(step.x), generator.clearances(y)
    across = generator.normals((step.x + y) / 2) @ step.noise
    variance = dot(across, across) * xp.asarray(step.dt)[..., None]
    chances = xp.where(after > 0, xp.exp(-2 * xp.abs(before * after) / (variance + TINY)), 1.0)
    for k, term in enumerate(generator.terms(Exit)):
        if isinstance(term, Killing):
            rates = (term.rate_at(step.t + step.dt / 2, generator.domain.fold(end)) for end in (step.x, y))
            killed = -xp.expm1(-xp.maximum(sum(rates), 0) * step.dt / 2)
            chances = xp.where(np.arange(chances.shape[-1]) == k, killed[..., None], chances)
    return chances
