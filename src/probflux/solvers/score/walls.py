"""The ends of a domain in a fit: zero flux at reflecting walls, and points deep in warped tails."""

from dataclasses import dataclass

import numpy as np

from probflux.model.domain import OPEN, REFLECTING, Face
from probflux.numerics.arrays import TINY, Array, Mask, Numbers, Points, apply, dot
from probflux.solvers.meshfree.chart import STRAIGHT
from probflux.solvers.meshfree.operator import ScoreOperator
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.networks.base import Network


@dataclass(frozen=True)
class WallSettings:
    """Where the flux through a wall is fitted, and how it counts in the error."""

    near_one_in: int = 8  # the nearest one in this many points are copied to an end, so copies are plausible
    inset: float = 1e-7  # the share of the way back from a wall, since rounding could put a point past it
    layer: float = 0.15  # in standard deviations: the depth over which a wall's flux is spread as a residual
    log_depths: tuple[float, float] = (7, 14)  # in y, from the median: these stand in for a wall at infinity
    log_gap: float = 5  # such a wall gets rows only if, over this distance in y towards it, ...
    diffusion_growth: float = 10  # ... the diffusion grows by this factor
    most_diffusion: float = 300  # times its median. Where D is larger, a residual counts for less


@dataclass(frozen=True)
class TailSettings:
    """How training points are carried down a warped tail, to where no path went."""

    deepest: float = 12.0  # the largest fall in log p
    steps: int = 6  # in which a point goes down, since the tail's decay length changes on the way
    outer_one_in: int = 50  # the outermost one in this many points show the simulated decay length
    most_stretch: float = 6  # at a singular end, the true decay length may be this many times that one
    no_noise: float = 1e-9  # a decay length under this share of the simulated one means no noise


WALLS = WallSettings()
TAILS = TailSettings()


def flux_rows(operator: ScoreOperator, z: Points, rng: np.random.Generator) -> list[Collocation]:
    """Return, for each reflecting wall, collocation points whose residual is the flux through it.

    They are copies of the nearest of the points `z`, moved onto the wall.
    """
    chart, rows = operator.chart, []
    faces = chart.domain.faces(REFLECTING)
    for axis, side in faces:
        y, sign = operator.locate(z), 2 * side - 1
        nearest = len(z) // WALLS.near_one_in
        near = rng.choice(np.argsort(-sign * y[:, axis])[:nearest], nearest // len(faces))
        place = chart.box.bounds[axis, side]
        if chart.logarithmic[axis, side]:
            place = np.median(y[:, axis]) + sign * rng.uniform(*WALLS.log_depths, len(near))
            # Only where the noise is still strong in y is the flux zero point by point.
            deep = _drift_and_diffusion(operator, z[near], axis, place)[1]
            usual = _drift_and_diffusion(operator, z[near], axis, place - WALLS.log_gap * sign)[1]
            if not np.median(deep) > WALLS.diffusion_growth * np.median(usual):
                continue
        rows.append(_flux(operator, z[near], (axis, side), place))
    return rows


def tail_points(operator: ScoreOperator, z: Points, count: int, rng: np.random.Generator) -> Array:
    """Return about `count` copies of points `z`, moved far down the tails of warped variables, if any."""
    chart, parts = operator.chart, [z[:0]]
    faces = [face for face in chart.box.faces(OPEN) if chart.warps[face[0]] != STRAIGHT]
    for axis, side in faces:
        y, sign = operator.locate(z), 2 * side - 1
        order = np.argsort(-sign * y[:, axis])
        outer = y[order[: len(z) // TAILS.outer_one_in], axis]
        near = rng.choice(order[: len(z) // WALLS.near_one_in], count // len(faces))
        # Simulation cuts the tail at a singular end short. The drift there gives its true length.
        seen = np.abs(outer - outer[-1]).mean()
        longest = (TAILS.most_stretch if chart.logarithmic[axis, side] else 1) * seen
        falls = TAILS.deepest * rng.random(len(near)) ** 2
        y = y[near]
        for _ in range(TAILS.steps):
            drift, diffusion = _drift_and_diffusion(operator, z[near], axis, y[:, axis])
            noisy = diffusion > TAILS.no_noise * seen * np.abs(drift)
            length = np.where(noisy, diffusion / (np.abs(drift) + TINY), seen)
            y[:, axis] += sign * np.fmin(length, longest) * falls / TAILS.steps
        parts.append(operator.place(z[near], chart.warp(chart.unwarp(y))))
    z = np.concatenate(parts)
    return z[operator.at(z).finite()] if faces else z


class ValidationPoints:
    """Points at which a fit's error is estimated, with the flux through walls counted as residual.

    `shares` says how much each point counts, from 0 to 1.
    """

    def __init__(self, operator: ScoreOperator, z: Points, wanted: Mask | bool = True) -> None:
        self.points = Collocation.at(operator, z, wanted)
        # Near a singular end the residual has no mean, but diffusion there undoes it at once.
        rates = np.trace(self.points.coefficients.diffusion, axis1=1, axis2=2) + TINY
        self.shares = self.points.usable * (
            np.minimum(1, WALLS.most_diffusion * np.median(rates) / rates) if operator.chart.warped else 1
        )
        z, box = self.points.z, operator.chart.box
        self._layers: list[tuple[Array, Collocation]] = []  # the rows near each wall, and their flux rows
        for axis, side in box.faces(REFLECTING):
            wall = box.bounds[axis, side]
            depth = WALLS.layer * _steepness(operator, operator.normals(z, axis))
            near = np.flatnonzero(np.abs(operator.locate(z)[:, axis] - wall) < depth)
            if len(near) > 1:
                self._layers.append((near, _flux(operator, z[near], (axis, side), wall)))

    def velocity_and_residual(self, network: Network) -> tuple[Array, Array]:
        """Return v and r at each point. Near a reflecting wall, r includes the flux through it."""
        velocity, residual = self.points.velocity_and_residual(network)
        for near, flux in self._layers:
            residual[near] -= flux.velocity_and_residual(network)[1] / WALLS.layer
        return velocity, residual


def _flux(operator: ScoreOperator, z: Points, face: Face, place: Numbers) -> Collocation:
    """Return the points `z`, moved to `place` on the axis of `face`, with the outward flux as residual."""
    # Just inside, since rounding would carry a point on the wall to where √x is not finite.
    inside = place + WALLS.inset * np.mean(operator.locate(z)[:, face[0]] - place)
    points = Collocation.at(operator, _moved(operator, z, face[0], inside))
    normals = (2 * face[1] - 1) * operator.normals(points.z, face[0])
    normals /= _steepness(operator, normals)[:, None]
    return Collocation(points.z, points.coefficients.across(normals), points.usable)


def _drift_and_diffusion(
    operator: ScoreOperator, z: Points, axis: int, place: Numbers
) -> tuple[Array, Array]:
    """Return the transport and diffusion of the variable y[axis], at the points `z` moved to `place`."""
    z = _moved(operator, z, axis, place)
    coefficients, normals = operator.at(z), operator.normals(z, axis)
    return dot(normals, coefficients.transport), dot(normals, apply(coefficients.diffusion, normals))


def _moved(operator: ScoreOperator, z: Points, axis: int, place: Numbers) -> Array:
    """Return the points `z`, with y[axis] set to `place`."""
    y = operator.locate(z).copy()
    y[:, axis] = place
    return operator.place(z, y)


def _steepness(operator: ScoreOperator, normals: Array) -> Array:
    """Return the length of each normal in space, leaving out time."""
    return np.linalg.norm(normals[:, : len(operator.chart.sources)], axis=1)
