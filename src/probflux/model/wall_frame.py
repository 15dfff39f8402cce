"""A model whose walls move, rewritten in the frame in which they stand still."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from probflux.errors import ModelError
from probflux.language.equations import Equations
from probflux.language.expression import Expression, substituted
from probflux.language.formulas import Formulas, product
from probflux.model.domain import ABSORBING
from probflux.model.generator import Generator
from probflux.model.terms.drift import Drift
from probflux.model.terms.fields import Field
from probflux.model.terms.moving_walls import MET, MovingWalls
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.lazy_jax import jnp
from probflux.numerics.pytrees import Pytree

PROBES = 4096  # times at which the walls are looked at


def in_wall_frame(generator: Generator) -> Generator:
    """Return the generator of y, where x = shift(t) + scale(t) y. If no wall moves, that is x itself."""
    for walls in generator.terms(MovingWalls):
        generator = replace(generator, others=tuple(term for term in generator.others if term is not walls))
        if generator.equations:
            return generator.with_text_fields(
                equations=_rewritten(generator.equations, walls.axes, walls.formulas)
            )
        diffusion = replace(generator.diffusion, noise=FramedField(generator.diffusion.noise, walls))
        return replace(generator, drift=Drift(FramedField(generator.drift.field, walls)), diffusion=diffusion)
    return generator


class FramedField(Pytree):
    """A drift or a noise that is made of functions, as it is seen from the frame of some `walls`."""

    field: Field
    walls: MovingWalls

    @property
    def shape(self) -> tuple[int, ...]:
        return self.field.shape  # type: ignore[attr-defined]

    def __call__(self, t: AnyArray, y: AnyArray) -> AnyArray:
        shift, scale, speed, growth = self.walls.frame(jnp.asarray(t), len(y))
        own = self.field(t, shift + scale * y)
        return own / scale[:, None] if own.ndim == 2 else (own - speed - growth * y) / scale


@lru_cache(16)
def _rewritten(equations: Equations, axes: tuple[int, ...], frame: Formulas) -> Equations:
    names = [equations.variables[axis] for axis in axes]
    frames = {name: frame.expressions[4 * k : 4 * k + 4] for k, name in enumerate(names)}
    places = {name: ("+", shift, product(scale, name)) for name, (shift, scale, *_) in frames.items()}

    def seen(name: str, expression: Expression, is_drift: bool) -> Expression:
        expression = substituted(expression, places)
        if name not in frames or (expression == 0 and not is_drift):
            return expression
        _, scale, speed, growth = frames[name]
        return (
            "/",
            ("+", expression, ("neg", ("+", speed, product(growth, name)))) if is_drift else expression,
            scale,
        )

    rows = list(zip(equations.variables, equations.drift, equations.noise, strict=True))
    return replace(
        equations,
        definitions=tuple((name, substituted(own, places)) for name, own in equations.definitions),
        drift=tuple(seen(name, drift, True) for name, drift, _ in rows),
        noise=tuple(tuple(seen(name, entry, False) for entry in row) for name, _, row in rows),
    )


def narrowest_share(generator: Generator, t_end: float) -> float:
    """Return the least share of their first distance that two walls keep. Refuse ones too wild to follow."""
    t, least = np.linspace(0, t_end, PROBES), 1.0
    for walls in generator.terms(MovingWalls):
        shift, scale = walls.frame(t, generator.dim)[:2]
        for axis in walls.axes:
            name, met = generator.names[axis], np.maximum.accumulate(scale[:, axis] <= MET)
            if (lost := ~np.isfinite(shift + scale)[:, axis] & ~met).any():
                raise ModelError(f"a wall of {name} has no place at t = {t[lost][0]:.3g}")
            if met.any() and ABSORBING not in generator.domain.ends[axis]:
                raise ModelError(
                    f"the walls of {name} meet near t = {t[met][0]:.3g}. Make one of them absorbing"
                )
        least = np.nanmin(scale)
    return least


def into_frame(generator: Generator, x: Points, t: Array) -> tuple[Points, Array]:
    """Return points at their times as the walls' frame has them, and the scale of each of their variables."""
    for walls in generator.terms(MovingWalls):
        shift, scale = walls.frame(t, generator.dim)[:2]
        return (x - shift) / scale, scale
    return x, np.ones_like(x)
