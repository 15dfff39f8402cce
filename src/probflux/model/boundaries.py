"""Feller's classification of a model's walls: whether paths reach them, and whether they can leave again.

The coefficients are probed on lines that run to the wall from `x`, which are typical points of the density.
"""

from dataclasses import dataclass, replace

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.model.domain import STICKY
from probflux.model.generator import Generator
from probflux.model.tails import TAILS, along_axis, collapse
from probflux.model.terms.events import Event
from probflux.model.terms.walls import AbsorbingWall, FadingNoise, ReflectingWall, Wall
from probflux.numerics.arrays import Array, Points


@dataclass(frozen=True)
class WallSettings:
    """How walls are probed and classified. A depth is a share of the points' mean distance from the wall."""

    order_depths: tuple[float, float] = (1e-4, 1e-6)  # so near that only the diffusion's leading power shows
    repulsion_depth: float = 1e-7  # so near that a bounded drift gives no `repulsion` at a regular wall
    fading_order: float = 0.5  # parts a diffusion that stays (order 0) from one that vanishes (1 or more)
    unreachable_order: float = 1.9  # from order 2 no path arrives; this allows for the estimate's error
    sticky_repulsion: float = 1e-4  # a weaker one counts as none, so that nothing brings paths back
    sticky_times: int = 32  # at which a wall must be sticky, if the model depends on time
    latest_time: float = 1e6  # the last of those, if the solve has no earlier end
    # For the mass that is too near a wall for a network, which works in single precision:
    singular_power: float = 0.9  # the mass within d of a regular wall falls as d¹, and hides nothing
    layer_parts: float = 100  # the mass is counted within the mean distance over this, and extrapolated
    place_resolution: float = 1e-7  # the least distance that is resolved, as a share of the wall's place
    layer_resolution: float = 1e-30  # and as a share of that layer, which decides for a wall at zero
    # For a drift that runs into a wall where there is no noise:
    crowded_share: float = 0.1  # the nearest share of the points, which shows whether they come to the wall
    bounce_depth: float = 1e-9  # where the drift at the wall is read
    unbounded_drift: float = 1e7  # this many times the usual drift is a force that has no bound at the wall
    outward_drift: float = 1e-3  # a smaller share of the usual drift counts as vanishing at the wall


PROBING = WallSettings()


def noise_order(generator: Generator, wall: Wall, x: Points, t: float = 0.0) -> float:
    """Return the power of the distance by which the diffusion across a wall vanishes.

    It is 0 at a regular wall, and infinite if there is no such diffusion beside the wall.
    """
    depths = PROBING.order_depths
    near, nearer = (along_axis(generator, wall.axis, _near(wall, x, depth), t)[1] for depth in depths)
    if not nearer.any():
        return np.inf
    return float(np.log(near.mean() / nearer.mean()) / np.log(depths[0] / depths[1]))


def noise_fades(generator: Generator, wall: Wall, x: Points, t: float = 0.0) -> bool:
    """Say whether the noise across a wall vanishes there, or is absent altogether."""
    return noise_order(generator, wall, x, t) > PROBING.fading_order


def repulsion(generator: Generator, wall: Wall, x: Points, t: float = 0.0) -> Array:
    """Return distance × inward drift / diffusion, at points beside a wall. It is 0 at a regular wall.

    The chance of coming within a distance d of the wall falls as d^(1 − this), so from 1 up no path arrives.
    """
    drift, diffusion = along_axis(generator, wall.axis, _near(wall, x, PROBING.repulsion_depth), t)
    distance = PROBING.repulsion_depth * np.abs(wall.depth(x[:: len(x) // TAILS.probes + 1]).mean())
    return np.divide(-distance * wall.outward * drift, diffusion, np.zeros_like(drift), where=diffusion > 0)


def require_reachable(generator: Generator, x: Points, most: float, t: float = 0.0) -> None:
    """Refuse an absorbing wall that paths hardly reach. `most` is the `repulsion` that a method resolves."""
    for wall in generator.terms(AbsorbingWall):
        repelled = repulsion(generator, wall, x, t).max() > most
        if repelled or PROBING.unreachable_order < noise_order(generator, wall, x, t) < np.inf:
            raise ModelError(
                f"paths reach {wall} only just, or never: the drift repels them or the noise fades. "
                "Let it reflect, or move it a little way in"
            )


def require_no_extinction(generator: Generator, x: Points) -> None:
    """Refuse a steady state if paths die out at a wall, however rarely."""
    for wall in _sticky_walls(generator, x, [0.0]):
        raise NoSteadyState(
            f"{collapse(generator, wall.face)}, where paths die out in the end. Use evolve or "
            "first_passage, or add a small inflow at that wall"
        )


def with_sticky_walls(generator: Generator, x: Points, end: float) -> Generator:
    """Return the generator with a `StickyWall` wherever paths that arrive stay until the time `end`."""
    times = np.linspace(0, min(end, PROBING.latest_time), PROBING.sticky_times + 1)[1:]
    walls = _sticky_walls(generator, x, times if generator.time_dependent else np.zeros(1))
    return replace(generator, domain=generator.domain.with_ends(STICKY, [wall.face for wall in walls]))


def with_fading_noise(generator: Generator, x: Points) -> Generator:
    """Return the generator with `FadingNoise` at each reflecting wall that paths reach as noise fades."""
    for wall in generator.terms(ReflectingWall):
        if _reached_as_noise_fades(generator, wall, x):
            generator = generator.plus(FadingNoise(wall.face))
    return generator


def hidden_at_walls(generator: Generator, x: Points, tol: float, t: float = 0.0) -> dict[str, float]:
    """Return the error from mass that is too near a wall for a network to see, and refuse one above `tol`.

    Where the noise vanishes, the mass within a distance d of the wall may fall as a very low power of d.
    The result is a named part of an `ErrorBudget`, and is empty if no mass is hidden.
    """
    error = 0.0
    for wall in generator.terms(ReflectingWall):
        power = np.median(repulsion(generator, wall, x, t)) + 1 - noise_order(generator, wall, x, t)
        distances = np.abs(wall.depth(x))
        layer = distances.mean() / PROBING.layer_parts
        if TAILS.slowest_at_wall < power < PROBING.singular_power and layer:
            resolved = max(PROBING.place_resolution * abs(wall.place), PROBING.layer_resolution * layer)
            error += 2 * np.mean(distances < layer) * min(resolved / layer, 1) ** power
            if error > tol:
                raise NotConverged(
                    f"about {error / 2:.1%} of the mass lies nearer to the wall of {wall.variable} at "
                    f"{wall.place:g} than a network can resolve. Use a variable that stretches the wall away"
                )
    return {"range": float(error)} if error else {}


def require_no_bounce(generator: Generator, x: Points, t: float = 0.0) -> None:
    """Refuse a reflecting wall that the points come near, and that the drift alone carries them into."""
    for wall in generator.terms(ReflectingWall):
        nearest, further = np.quantile(np.abs(wall.depth(x)), [0, PROBING.crowded_share])
        if nearest < (further - nearest) / 2 and noise_fades(generator, wall, x, t):
            at_wall = generator.drift_at(_near(wall, x, PROBING.bounce_depth), t)
            usual = np.abs(generator.drift_at(x, t)).mean(0)
            repelled = (np.abs(at_wall).min(0) > PROBING.unbounded_drift * usual).any()
            if not repelled and (wall.outward * at_wall > PROBING.outward_drift * usual)[:, wall.axis].any():
                raise ModelError(
                    f"the drift carries {wall.variable} into its reflecting wall, where it has no noise "
                    "of its own. Such a wall needs a bounce, which is not supported: use a steep force"
                )


def _reached_as_noise_fades(generator: Generator, wall: Wall, x: Points, t: float = 0.0) -> bool:
    """Say whether the noise vanishes at a wall, but so slowly that paths may still arrive."""
    return PROBING.fading_order < noise_order(generator, wall, x, t) < PROBING.unreachable_order


def _sticky_walls(generator: Generator, x: Points, times: Array | list[float]) -> list[ReflectingWall]:
    """Return the reflecting walls that paths reach but can't leave, at all of the times."""

    def is_sticky(wall: Wall, t: float) -> bool:
        reached = _reached_as_noise_fades(generator, wall, x, t)
        return reached and np.abs(repulsion(generator, wall, x, t)).max() < PROBING.sticky_repulsion

    moved = {axis for event in generator.terms(Event) for axis in event.axes}
    walls = (wall for wall in generator.terms(ReflectingWall) if wall.axis not in moved)
    return [wall for wall in walls if all(is_sticky(wall, t) for t in times)]


def _near(wall: Wall, x: Points, depth: float) -> Points:
    """Return some of the points, moved to `depth` times their mean distance from a wall."""
    x = x[:: len(x) // TAILS.probes + 1].copy()
    x[:, wall.axis] = wall.place + depth * np.mean(x[:, wall.axis] - wall.place)
    return x
