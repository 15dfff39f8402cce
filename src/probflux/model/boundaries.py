"""Feller's classification of a model's walls: whether paths reach them, and whether they can leave again.

The coefficients are probed on lines that run from some typical points `x` to the wall.
"""

from dataclasses import replace

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.model.domain import STICKY
from probflux.model.generator import Generator
from probflux.model.tails import PROBES, SLOWEST_AT_WALL, along_axis, collapse
from probflux.model.terms.walls import AbsorbingWall, ReflectingWall, Wall
from probflux.numerics.arrays import Array


def noise_order(generator: Generator, wall: Wall, x: Array, t: float = 0.0) -> float:
    """Return the power of the distance by which the diffusion across a wall vanishes: inf if there is none."""
    near, nearer = (along_axis(generator, wall.axis, _near(wall, x, depth), t)[1] for depth in (1e-4, 1e-6))
    return float(np.log(near.mean() / nearer.mean()) / np.log(100)) if nearer.any() else np.inf


def noise_fades(generator: Generator, wall: Wall, x: Array, t: float = 0.0) -> bool:
    """Say whether the noise across a wall vanishes there, or is absent altogether."""
    return noise_order(generator, wall, x, t) > 0.5


def repulsion(generator: Generator, wall: Wall, x: Array, t: float = 0.0) -> Array:
    """Return distance × inward drift / diffusion, at points beside a wall. It is 0 at a regular wall.

    The chance of coming within a distance d of the wall falls as d^(1 − this), so from 1 up no path arrives.
    """
    drift, diffusion = along_axis(generator, wall.axis, _near(wall, x, 1e-7), t)
    distance = 1e-7 * np.abs(wall.depth(x[:: len(x) // PROBES + 1]).mean())
    return np.divide(-distance * wall.outward * drift, diffusion, np.zeros_like(drift), where=diffusion > 0)


def require_reachable(generator: Generator, x: Array, most: float, t: float = 0.0) -> None:
    """Refuse an absorbing wall whose `repulsion` passes `most`, which is what a method can resolve."""
    for wall in generator.terms(AbsorbingWall):
        if repulsion(generator, wall, x, t).max() > most or 1.9 < noise_order(generator, wall, x, t) < np.inf:
            raise ModelError(
                f"paths reach {wall} only just, or never: the drift repels them or the noise fades. "
                "Let it reflect, or move it a little way in"
            )


def require_no_extinction(generator: Generator, x: Array) -> None:
    """Refuse a steady state if paths die out at a wall, however rarely."""
    for wall in _sticky_among(generator, x, [0.0]):
        raise NoSteadyState(
            f"{collapse(generator, wall.face)}, where paths die out in the end. Use evolve or "
            "first_passage, or add a small inflow at that wall"
        )


def with_sticky_walls(generator: Generator, x: Array, end: float) -> Generator:
    """Return the generator with a `StickyWall` wherever paths that arrive stay until the time `end`."""
    times = np.linspace(0, min(end, 1e6), 33)[1:] if generator.time_dependent else np.zeros(1)
    faces = [wall.face for wall in _sticky_among(generator, x, times)]
    return replace(generator, domain=generator.domain.with_ends(STICKY, faces))


def hidden_at_walls(generator: Generator, x: Array, tol: float, t: float = 0.0) -> dict[str, float]:
    """Return the part of a network's error, if any, from mass too near a wall for it. Refuse above `tol`.

    Where the noise vanishes, the mass within a distance d of the wall may fall as a very low power of d.
    """
    error = 0.0
    for wall in generator.terms(ReflectingWall):
        power = np.median(repulsion(generator, wall, x, t)) + 1 - noise_order(generator, wall, x, t)
        if SLOWEST_AT_WALL < power < 0.9 and (near := (distances := np.abs(wall.depth(x))).mean() / 100):
            # Single precision sees only so near: beside the wall's place, and beside the points' distance.
            least = max(1e-7 * abs(wall.place), 1e-30 * near)
            if (error := error + 2 * np.mean(distances < near) * min(least / near, 1) ** power) > tol:
                raise NotConverged(
                    f"about {error / 2:.1%} of the mass lies nearer to the wall of {wall.variable} at "
                    f"{wall.place:g} than a network can resolve. Use a variable that stretches the wall away"
                )
    return {"range": float(error)} if error else {}


def require_no_bounce(generator: Generator, x: Array, t: float = 0.0) -> None:
    """Refuse a reflecting wall that the points `x` come near, and that the drift alone carries them into."""
    for wall in generator.terms(ReflectingWall):
        nearest, tenth = np.quantile(np.abs(wall.depth(x)), [0, 0.1])
        if nearest < (tenth - nearest) / 2 and noise_fades(generator, wall, x, t):
            at_wall = generator.drift_at(_near(wall, x, 1e-9), t)
            usual = np.abs(generator.drift_at(x, t)).mean(0)
            repelled = (np.abs(at_wall).min(0) > 1e7 * usual).any()  # by a force that has no bound there
            if not repelled and (wall.outward * at_wall > 1e-3 * usual)[:, wall.axis].any():
                raise ModelError(
                    f"the drift carries {wall.variable} into its reflecting wall, where it has no noise "
                    "of its own. Such a wall needs a bounce, which is not supported: use a steep force"
                )


def _sticky_among(generator: Generator, x: Array, times: Array | list[float]) -> list[ReflectingWall]:
    """Return the reflecting walls that paths reach but can't leave, at all of the times."""

    def is_sticky(wall: Wall, t: float) -> bool:
        reached = 0.5 < noise_order(generator, wall, x, t) < 1.9
        return reached and np.abs(repulsion(generator, wall, x, t)).max() < 1e-4

    return [wall for wall in generator.terms(ReflectingWall) if all(is_sticky(wall, t) for t in times)]


def _near(wall: Wall, x: Array, depth: float) -> Array:
    """Return some of the points, moved to `depth` times their usual distance from a wall."""
    x = x[:: len(x) // PROBES + 1].copy()
    x[:, wall.axis] = wall.place + depth * np.mean(x[:, wall.axis] - wall.place)
    return x
