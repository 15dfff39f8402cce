"""Power-law tails, far out and towards a wall: how much mass they hold, and whether that is finite.

A tail is known in one of two ways: from the model's coefficients before a solve, or from a density after it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.errors import NoSteadyState
from probflux.model.coefficients import DRIFT_AND_DIFFUSION
from probflux.model.domain import OPEN, Face
from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.numerics.arrays import Array, Points


@dataclass(frozen=True)
class TailSettings:
    """How tails are probed and classified. Distances are in widths of the density."""

    probes: int = 64  # typical points, from which lines run out to a tail or a wall
    # The power of the distance by which a tail's mass must fall, to be told from one that does not fall.
    slowest: float = 0.02
    slowest_at_wall: float = 0.002
    noticeable_mass: float = 1e-4  # a tail that holds less is no reason to deny a steady state
    exponential_power: float = 40.0  # a tail that falls faster than this is as good as exponential
    heavy_distances: tuple[float, float] = (1e3, 1e4)  # the power is compared at these, well beyond the bulk
    # The nearest, the farthest and the number of distances at all of which a tail must be too heavy.
    unheld_distances: tuple[float, float, int] = (1e5, 1e12, 24)
    unheld_margin: float = 1e-6  # lets a tail of exactly 1/x count as too heavy, in spite of rounding


TAILS = TailSettings()


class PowerTail(NamedTuple):
    """The end of a density, beyond which the mass is taken to fall as a power of the distance."""

    mass: float  # in the last e-fold of distance that is known
    power: float
    at_wall: bool  # whether the distance shrinks towards a wall, or grows without bound

    @classmethod
    def through(cls, distances: Array, log_densities: Array, at_wall: bool) -> "PowerTail":
        """Fit the tail to the density at two distances, of which the first lies further along it."""
        logs = log_densities + np.log(distances)
        power = (logs[1] - logs[0]) / (abs(np.log(distances[1] / distances[0])) + 1e-12)
        return cls(float(np.exp(logs[0])), float(power), at_wall)

    @property
    def beyond(self) -> float:
        """The mass that lies beyond the end."""
        return self.mass / max(self.power, self._slowest)

    @property
    def diverges(self) -> bool:
        """Whether the tail holds mass, and falls too slowly to be normalised."""
        return self.power < self._slowest and self.mass > TAILS.noticeable_mass

    def refusal(self, generator: Generator, face: Face) -> NoSteadyState:
        """Return the error that explains a tail which `diverges`."""
        return collapse(generator, face) if self.at_wall else escape(generator.names[face[0]])

    @property
    def _slowest(self) -> float:
        return TAILS.slowest_at_wall if self.at_wall else TAILS.slowest


def along_axis(generator: Generator, axis: int, x: Points, t: float = 0.0) -> tuple[Array, Array]:
    """Return the drift and the diffusion of one variable, μᵢ and Dᵢᵢ, at each point."""
    terms = generator.values(DRIFT_AND_DIFFUSION, x, t)
    return terms[:, axis], terms[:, generator.dim + axis]


@np.errstate(invalid="ignore")  # the power is infinite along a variable without noise
def is_heavy(generator: Generator, face: Face, x: Points, width: float, t: float = 0.0) -> bool:
    """Say whether the density falls as a power law at an open end. `width` is its width along that axis."""
    if generator.terms(Event):  # which the drift and the noise tell nothing of
        return False
    distances = width * np.array(TAILS.heavy_distances)
    near, far = np.median(_far_powers(generator, face, x[: TAILS.probes], distances, t)[0], 1)
    # Along a lighter tail, the power grows with the distance.
    return bool(-1 < far < min(2 * abs(near) + 1, TAILS.exponential_power))


def unnormalisable_sides(generator: Generator, centre: float, width: float) -> list[int]:
    """Return the sides (0 or 1) on which the far tail can't be normalised, however high the barrier to it.

    There, the steady density exp(∫μ/D dx)/D falls no faster than 1/x. Only models of one variable, without
    events, are tested.
    """
    sides, distances = [], width * np.geomspace(*TAILS.unheld_distances)
    for face in generator.domain.faces(OPEN) if generator.dim == 1 and not generator.terms(Event) else ():
        powers, diffusion = _far_powers(generator, face, np.array([[centre]]), distances)
        with np.errstate(all="ignore"):
            powers = powers[:, 0] + np.gradient(np.log(diffusion[:, 0]), np.log(distances))
        if (powers < 1 + TAILS.unheld_margin).all():
            sides.append(face[1])
    return sides


def require_normalisable(generator: Generator, centre: float, width: float) -> None:
    """Refuse a steady state in one variable whose far tail can't be normalised."""
    if unnormalisable_sides(generator, centre, width):
        raise escape(generator.names[0])


def escape(name: str) -> NoSteadyState:
    """Return the error for a variable whose mass goes off to infinity."""
    return NoSteadyState(
        f"there is no steady state: {name} escapes to infinity, or has a tail too heavy to normalise"
    )


def collapse(generator: Generator, face: Face) -> NoSteadyState:
    """Return the error for a variable whose mass all gathers on a wall."""
    return NoSteadyState(
        f"there is no steady density: {generator.names[face[0]]} collapses on to its wall at "
        f"{generator.domain.bounds[face]:g}"
    )


@np.errstate(all="ignore")
def _far_powers(
    generator: Generator, face: Face, x: Points, distances: Array, t: float = 0.0
) -> tuple[Array, Array]:
    """Return −distance × drift / diffusion, and the diffusion, with a row for each distance from the points.

    The first is constant along a power law, and grows along any lighter tail.
    """
    axis, shifts = face[0], (2 * face[1] - 1) * distances[:, None]
    far = (x + shifts[..., None] * np.eye(generator.dim)[axis]).reshape(-1, generator.dim)
    drift, diffusion = (part.reshape(len(shifts), -1) for part in along_axis(generator, axis, far, t))
    return -shifts * drift / diffusion, diffusion
