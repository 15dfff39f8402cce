"""The fast simulator: a splitting scheme of weak order 2, for very many paths that share their steps.

Densities need only the law of the paths to be right, and not each path. So a step can be Strang's splitting:
half a step of the drift, a kick of the noise, and half a step of the drift (Ninomiya and Victoir, 2008). Each
part is an ordinary differential equation, and takes one classical Runge–Kutta step. The weak order is 2 if
the noise commutes, as additive noise does, and paths keep clear of the walls.

The paths are held as *rows*, one array for each variable, so that the compiler vectorises over the paths.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probflux.language.expression import jax_operations, names_in
from probflux.language.formulas import Formulas, product, total
from probflux.model.coefficients import STRATONOVICH_DRIFT, formulas_for
from probflux.model.events import moves_paths
from probflux.model.generator import Generator
from probflux.model.terms.fields import TextField
from probflux.model.terms.term import Exit, Step, Term
from probflux.model.terms.walls import PeriodicWall, Wall
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.compilation import compiled_for_rows
from probflux.numerics.lazy_jax import JaxArray, jax, jnp
from probflux.simulation.driver import INSIDE, after_jumps, crossings
from probflux.simulation.firing import normals_needed, reset

Rows = tuple[JaxArray, ...]

BLOCK = 1024  # paths that are stepped together. Their rows fit in a CPU's cache
LEGS = 32  # in one call of compiled code, over which the cost of the call is spread
MOST_UNROLLED = 2000  # names in a text model's formulas. More take too long to compile one by one
_MULTIPLIERS = 0x21F0AAAD, 0x735A2D97  # of a 32-bit hash with low bias, which Wellons's search found


class Legs(NamedTuple):
    """Stretches of time, one after another, after each of which the paths are recorded."""

    starts: AnyArray
    lengths: AnyArray
    steps: AnyArray  # the number of equal steps in each


def follow(generator: Generator, x: Array, legs: Legs, seed: int) -> Iterator[Array]:
    """Follow BLOCK paths from `x`, of shape (d, BLOCK), and yield their places after each of the legs.

    They come LEGS at a time, in shape (legs, d, BLOCK). A path that has met an exit is NaN, and one that the
    scheme has lost, as it may where the model is stiff, is infinite.
    """
    rng = np.random.default_rng(seed)
    survival, cutoffs = np.ones(BLOCK), rng.random(BLOCK)  # a path ends once its chance falls to its cutoff
    for first in range(0, len(legs.steps), LEGS):
        count = min(LEGS, len(legs.steps) - first)
        padded = Legs(
            *(
                np.concatenate([part[first : first + LEGS], np.zeros(LEGS - count, part.dtype)])
                for part in legs
            )
        )
        keys = rng.integers(2**32, size=(LEGS, 2), dtype=np.uint32)
        x, survival, seen = _run(generator, x, survival, cutoffs, padded, keys)
        yield np.asarray(seen)[:count]


@compiled_for_rows
def _run(
    generator: Generator, x: AnyArray, survival: AnyArray, cutoffs: AnyArray, legs: Legs, keys: AnyArray
) -> tuple[Any, Any, AnyArray]:
    def leg(state: tuple[Rows, JaxArray], given: tuple[Legs, AnyArray]) -> tuple:
        x, survival = take_leg(generator, *state, given[0], partial(hashed_normals, generator, given[1]))
        seen = jnp.stack(x)
        return (x, survival), jnp.where(survival <= cutoffs, np.nan, jnp.where(jnp.isnan(seen), np.inf, seen))

    seen: JaxArray
    (rows, left), seen = jax.lax.scan(leg, (tuple(jnp.asarray(x)), jnp.asarray(survival)), (legs, keys))
    return jnp.stack(rows), left, seen


def take_leg(
    generator: Generator,
    x: Rows,
    survival: JaxArray,
    leg: Legs,
    normals_at: Callable[[JaxArray], JaxArray],
) -> tuple[Rows, JaxArray]:
    """Return the paths and their chances of survival after one leg, in compiled code.

    `normals_at` gives the standard normals for the kick of each step.
    """
    drift, kick = _vector_fields(generator)
    start, length, steps = leg
    dt = length / jnp.maximum(steps, 1)

    def step(i: JaxArray, state: tuple[Rows, JaxArray, JaxArray]) -> tuple[Rows, JaxArray, JaxArray]:
        """Follow the drift from one kick to the next, which joins two half steps, and then kick."""
        x, survival, normals = state
        begin, end = (start + dt * jnp.clip(i + side, INSIDE, steps - INSIDE) for side in (-0.5, 0.5))
        span = jnp.where((i == 0) | (i == steps), dt / 2, dt)
        y = _runge_kutta(lambda s, y: drift(begin + s * (end - begin), _mirrored(generator, y)), x, span)
        variance = jnp.where(i == steps, 0, dt)
        own, for_events = jnp.split(normals.astype(float), [generator.sources])
        kicked = _kicked(generator, kick, end, y, jnp.sqrt(variance) * own)
        kicked, survival = _after_terms(generator, (end, variance, x), kicked, survival, for_events)
        # Drawn a step ahead, the normals are stored. Otherwise the compiler would draw them for each use.
        return kicked, survival, normals_at(i + 1)

    first = x, survival, normals_at(jnp.zeros((), int))
    return jax.lax.fori_loop(0, steps + (steps > 0), step, first)[:2]


def take_step(generator: Generator, x: Rows, dt: AnyArray, normals: JaxArray) -> tuple[Rows, JaxArray]:
    """Return the paths and their chances of survival after one step of a model that does not depend on t.

    It costs no more than a step within a leg, since the drift takes the midpoint rule. Exits are sought
    between its true ends, and not between kicks, which would bias a rare escape at first order.
    """
    (drift, kick), t = _vector_fields(generator), jnp.zeros(())

    def half(i: JaxArray, y: Rows) -> Rows:
        middle = _moved(y, drift(t, _mirrored(generator, y)), dt / 4)
        y = _moved(y, drift(t, _mirrored(generator, middle)), dt / 2)
        return _kicked(generator, kick, t, y, jnp.sqrt(dt * (1 - i)) * normals.astype(float))

    # Outside a loop, the compiler would work the step out again for each use of it.
    return _after_terms(generator, (t, dt, x), jax.lax.fori_loop(0, 2, half, x), jnp.ones(BLOCK))


def _kicked(generator: Generator, kick: Callable[..., Rows], t: AnyArray, x: Rows, noise: AnyArray) -> Rows:
    if generator.diffusion.additive:
        return _moved(x, kick(t, x, tuple(noise)), 1.0)
    return _runge_kutta(lambda _, y: kick(t, _mirrored(generator, y), tuple(noise)), x, 1.0)


def _runge_kutta(field: Callable[[float, Rows], Rows], x: Rows, dt: float | AnyArray) -> Rows:
    """Take one classical step of order 4. The `field` is given the share of the step that has passed."""
    a = field(0, x)
    b = field(0.5, _moved(x, a, dt / 2))
    c = field(0.5, _moved(x, b, dt / 2))
    d = field(1, _moved(x, c, dt))
    return _moved(x, jax.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, a, b, c, d), dt / 6)


def _moved(x: Rows, velocity: Rows, dt: float | AnyArray) -> Rows:
    return tuple(row + dt * speed for row, speed in zip(x, velocity, strict=True))


def _mirrored(generator: Generator, x: Rows) -> Rows:
    """Return where to read the coefficients within a step. One mirroring is quicker than folding."""
    rows = list(x)
    for wall in generator.terms(Wall):
        if not isinstance(wall, PeriodicWall):
            inner = jnp.minimum if wall.side else jnp.maximum
            rows[wall.axis] = inner(rows[wall.axis], 2 * wall.place - rows[wall.axis])
    return tuple(rows)


def _folded(generator: Generator, x: Rows) -> Rows:
    return tuple(generator.domain.part([i]).fold(row[:, None])[:, 0] for i, row in enumerate(x))


def _after_terms(
    generator: Generator,
    began: tuple[AnyArray, AnyArray, Rows],
    y: Rows,
    survival: JaxArray,
    normals: Any = None,
) -> tuple[Rows, JaxArray]:
    """Let the walls and other terms act on a step that would end at `y`, and lower the chances of survival.

    `began` holds the step's time, the variance of its kick, and its first places. `normals` are for events.
    """
    # If each variable has its own noise, a wall only mirrors paths, and folding does that.
    mirrored = Wall if _has_diagonal_noise(generator) else ()
    acting = [
        t for t in generator.terms(Term) if type(t).move is not Term.move and not isinstance(t, mirrored)
    ]

    def one_path(x: Rows, end: Rows) -> tuple[Rows, JaxArray]:
        t, place, y = began[0], jnp.stack(x), jnp.stack(end)
        step = Step(t, place, began[1], generator.diffusion.noise(t, place))
        for term in acting:
            y = jnp.asarray(term.move(step, y))
        return tuple(y), jnp.prod(1 - crossings(generator, step, y)) if generator.terms(Exit) else jnp.ones(
            ()
        )

    if acting or generator.terms(Exit):
        y, chance = jax.vmap(one_path)(began[2], y)
        survival *= jnp.nan_to_num(chance, nan=1.0)
    if moves_paths(generator):
        t, x = jnp.full(len(survival), began[0]), jnp.stack(began[2], 1)
        step = Step(t, x, began[1], generator.noise_at(x, t))
        ends = generator.domain.fold(reset(generator, step, jnp.stack(y, 1), normals.T))
        ends, into = after_jumps(generator, t, ends, began[1], normals.T)
        y, survival = tuple(ends.T), survival * ~jnp.any(jnp.atleast_2d(into), 1)
    return _folded(generator, y), survival


def _has_diagonal_noise(generator: Generator) -> bool:
    """Say whether the text of a model shows that no two variables share a source of noise."""
    equations = generator.equations
    return equations is not None and all(
        sum(e != 0 for e in column) < 2 for column in zip(*equations.noise, strict=True)
    )


def _vector_fields(generator: Generator) -> tuple[Callable[..., Rows], Callable[..., Rows]]:
    """Return the Stratonovich drift, as a function of (t, rows), and σw, as one of (t, rows, rows of w)."""
    diffusion, field = generator.diffusion, generator.drift.field
    if isinstance(field, TextField):
        equations = field.equations
        drifts = formulas_for(equations, diffusion.stratonovich, STRATONOVICH_DRIFT)
        sources = [f"noise {k}" for k in range(len(equations.noise[0]))]  # no user can type these names
        sums = (total(*map(product, row, sources)) for row in equations.noise)
        kicks = Formulas(equations.definitions, tuple(sums))

        def evaluated(formulas: Formulas, t: AnyArray, x: Rows, noise: Rows = ()) -> Rows:
            given = field.given(t, x) | dict(zip(sources, noise, strict=False))
            return tuple(formulas.evaluate(given, jax_operations()))

        written = *drifts.expressions, *kicks.expressions, *dict(drifts.definitions).values()
        if sum(1 for expression in written for _ in names_in(expression)) <= MOST_UNROLLED:
            return partial(evaluated, drifts), partial(evaluated, kicks)

    def drift(t: AnyArray, x: Rows) -> Rows:
        point = jnp.stack(x)
        induced = 0 if diffusion.stratonovich else diffusion.induced_drift(t, point)
        return tuple(generator.drift(t, point) - induced)

    def kick(t: AnyArray, x: Rows, noise: Rows) -> Rows:
        return tuple(diffusion.noise(t, jnp.stack(x)) @ jnp.stack(noise))

    return jax.vmap(drift, (None, 0)), jax.vmap(kick, (None, 0, 0))


def hashed_normals(generator: Generator, key: AnyArray, step: JaxArray) -> JaxArray:
    """Return standard normals for each source and event, by hashing their places, a `key` and a step.

    The key is two 32-bit numbers. JAX's own generator would take most of the simulator's time.
    """
    inner, outer = (_hashed(part + _hashed(step.astype(np.uint32))) for part in key)
    places = jnp.arange((generator.sources + normals_needed(generator)) * BLOCK, dtype=np.uint32).reshape(
        -1, BLOCK
    )
    bits = _hashed(_hashed(places ^ inner) + outer).astype(np.int32)
    uniforms = ((bits >> 7) | 1).astype(np.float32) * np.float32(2**-24)  # symmetric, and inside (−1, 1)
    return np.float32(np.sqrt(2)) * jax.lax.erf_inv(uniforms)


def _hashed(bits: AnyArray) -> JaxArray:
    for shift, multiplier in zip((16, 15), _MULTIPLIERS, strict=True):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return jnp.asarray(bits ^ (bits >> 15))
