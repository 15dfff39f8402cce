"""The weak order that the splitting scheme has on a model, by which its step's bias is extrapolated."""

from dataclasses import dataclass

import numpy as np

from probflux.model.boundaries import noise_fades
from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.model.terms.walls import PeriodicWall, Wall
from probflux.numerics.arrays import Points


@dataclass(frozen=True)
class OrderSettings:
    """When paths count as meeting a wall, and when noise counts as commuting."""

    kicks: float = 2  # a path within this many kicks of a wall may well cross it in a step
    met_share: float = 1e-3  # of the paths. Fewer can't move the density by much
    probes: int = 16  # points at which the noise is differentiated
    nudge: float = 1e-4  # the length of the central differences, as a share of a kick
    most_bracket: float = 1e-3  # of the derivatives' size. A smaller Lie bracket is put down to rounding


ORDER = OrderSettings()


def weak_order(generator: Generator, x: Points, dt: float, t: float = 0.0) -> float:
    """Return the power of the step by which the L1 bias falls, for a density with the typical points `x`.

    It is 2, or 1 if the noise does not commute or paths meet a wall or an
    event. If the noise vanishes at that wall, the
    density may be infinite there, and ½ is the cautious guess.
    """
    order = 2.0 if generator.diffusion.additive or _commutes(generator, x[: ORDER.probes], dt, t) else 1.0
    order = 1.0 if generator.terms(Event) else order
    for wall in generator.terms(Wall):
        if not isinstance(wall, PeriodicWall):
            kicks = np.linalg.norm(generator.noise_at(x, t)[:, wall.axis], axis=1) * np.sqrt(dt)
            if np.mean(wall.depth(x) < ORDER.kicks * kicks) > ORDER.met_share:
                order = min(order, 0.5 if noise_fades(generator, wall, x, t) else 1.0)
    return order


def _commutes(generator: Generator, x: Points, dt: float, t: float) -> bool:
    """Say whether the Lie bracket of two random sums of the noise's columns vanishes at the points."""
    noise = generator.noise_at(x, t)
    one, other = np.random.default_rng(0).standard_normal((2, noise.shape[2]))

    def derivative(of: Points, along: Points) -> Points:
        nudge = ORDER.nudge * np.sqrt(dt) * noise @ along
        return (generator.noise_at(x + nudge, t) - generator.noise_at(x - nudge, t)) @ of

    first, second = np.nan_to_num(derivative(one, other)), np.nan_to_num(derivative(other, one))
    return bool(
        (np.abs(first - second).sum(0) <= ORDER.most_bracket * (abs(first) + abs(second)).sum(0)).all()
    )
