"""Power-law tails, far out and towards a wall: how much mass they hold, and whether that is finite.

A tail is known in one of two ways: from the model's coefficients before a solve, or from a density after it.
"""

from typing import NamedTuple

import numpy as np

from probflux.errors import NoSteadyState
from probflux.model.coefficients import TERMS
from probflux.model.domain import OPEN, Face
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array

PROBES = 64  # typical points, from which lines run to the tail
# The power of the distance by which a tail's mass must fall, to be told from one that does not: in the open,
# and towards a wall.
SLOWEST, SLOWEST_AT_WALL = 0.02, 0.002
NOTICEABLE = 1e-4  # the mass from which a tail that does not fall means that there is no steady state
LIGHT = 40.0  # a tail that falls faster than this power is as good as exponential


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
        return self.power < self._slowest and self.mass > NOTICEABLE

    def refusal(self, generator: Generator, face: Face) -> NoSteadyState:
        """Return the error that explains a tail which `diverges`."""
        return collapse(generator, face) if self.at_wall else escape(generator.names[face[0]])

    @property
    def _slowest(self) -> float:
        return SLOWEST_AT_WALL if self.at_wall else SLOWEST


def along_axis(generator: Generator, axis: int, x: Array, t: float = 0.0) -> tuple[Array, Array]:
    """Return the drift and the diffusion of one variable, at points."""
    terms = generator.values(TERMS, x, t)
    return terms[:, axis], terms[:, generator.dim + axis]


def is_heavy(generator: Generator, face: Face, x: Array, width: float, t: float = 0.0) -> bool:
    """Say whether the density falls as a power law at an open end. `width` is its width along that axis."""
    near, far = np.median(_far_powers(generator, face, x[:PROBES], width * np.array([1e3, 1e4]), t)[0], 1)
    return bool(-1 < far < min(2 * abs(near) + 1, LIGHT))


def unheld_sides(generator: Generator, centre: float, width: float) -> list[int]:
    """Return the sides on which the far tail of one variable can't be normalised, whatever the barrier."""
    sides, distances = [], width * np.geomspace(1e5, 1e12, 24)
    for face in generator.domain.faces(OPEN) if generator.dim == 1 else ():
        powers, diffusion = (
            part[:, 0] for part in _far_powers(generator, face, np.array([[centre]]), distances)
        )
        with np.errstate(all="ignore"):
            powers = powers + np.gradient(np.log(diffusion), np.log(distances))
        sides += [face[1]] * bool((powers < 1 + 1e-6).all())
    return sides


def require_held(generator: Generator, centre: float, width: float) -> None:
    """Refuse a steady state in one variable whose far tail can't be normalised."""
    if unheld_sides(generator, centre, width):
        raise escape(generator.names[0])


def escape(name: str) -> NoSteadyState:
    return NoSteadyState(
        f"there is no steady state: {name} escapes to infinity, or has a tail too heavy to normalise"
    )


def collapse(generator: Generator, face: Face) -> NoSteadyState:
    return NoSteadyState(
        f"there is no steady density: {generator.names[face[0]]} collapses on to its wall at "
        f"{generator.domain.bounds[face]:g}"
    )


@np.errstate(all="ignore")
def _far_powers(
    generator: Generator, face: Face, x: Array, distances: Array, t: float = 0.0
) -> tuple[Array, Array]:
    """Return −distance × drift / diffusion, and the diffusion, with a row for each distance from the points.

    The first is constant along a power law, and grows along any lighter tail.
    """
    axis, shifts = face[0], (2 * face[1] - 1) * distances[:, None]
    far = (x + shifts[..., None] * np.eye(generator.dim)[axis]).reshape(-1, generator.dim)
    drift, diffusion = (part.reshape(len(shifts), -1) for part in along_axis(generator, axis, far, t))
    return -shifts * drift / diffusion, diffusion
