"""The ends of a domain, for a fit: zero flux at reflecting walls, and points deep in warped tails."""

import numpy as np

from probflux.model.domain import OPEN, REFLECTING, Face
from probflux.numerics.arrays import TINY, Array, apply, dot
from probflux.solvers.meshfree.chart import STRAIGHT
from probflux.solvers.meshfree.operator import ScoreOperator
from probflux.solvers.score.collocation import Collocation
from probflux.solvers.score.networks.base import Network

LAYER = 0.15  # in standard deviations: the depth over which a wall's flux is spread
DEEPEST = 12.0  # e-folds down a warped tail


def flux_rows(operator: ScoreOperator, z: Array, rng: np.random.Generator) -> list[Collocation]:
    """Rows whose residual is the flux through a wall, next to the nearest of the points `z`."""
    chart, rows = operator.chart, []
    faces = chart.domain.faces(REFLECTING)
    for axis, side in faces:
        y, sign = operator.locate(z), 2 * side - 1
        near = rng.choice(np.argsort(-sign * y[:, axis])[: len(z) // 8], len(z) // 8 // len(faces))
        place = chart.box.bounds[axis, side]
        if chart.logarithmic[axis, side]:
            place = np.median(y[:, axis]) + sign * rng.uniform(7, 14, len(near))
            # Only where the noise is still strong in y is the flux zero point by point.
            deep, usual = (
                _drift_and_diffusion(operator, z[near], axis, at)[1] for at in (place, place - 5 * sign)
            )
            if not np.median(deep) > 10 * np.median(usual):
                continue
        rows.append(_flux(operator, z[near], (axis, side), place))
    return rows


def deeper(operator: ScoreOperator, z: Array, count: int, rng: np.random.Generator) -> Array:
    """Copies of some of the points `z`, moved far down the exponential tails of warped variables."""
    chart, parts = operator.chart, [z[:0]]
    faces = [face for face in chart.box.faces(OPEN) if chart.warps[face[0]] != STRAIGHT]
    for axis, side in faces:
        y, sign = operator.locate(z), 2 * side - 1
        order = np.argsort(-sign * y[:, axis])
        outer, near = y[order[: len(z) // 50], axis], rng.choice(order[: len(z) // 8], count // len(faces))
        # Simulation cuts the tail at a singular end short. The drift there gives its true length.
        seen, y, falls = np.abs(outer - outer[-1]).mean(), y[near], DEEPEST * rng.random(len(near)) ** 2
        for _ in range(6):
            drift, diffusion = _drift_and_diffusion(operator, z[near], axis, y[:, axis])
            length = np.where(
                diffusion > 1e-9 * seen * np.abs(drift), diffusion / (np.abs(drift) + TINY), seen
            )
            y[:, axis] += (
                sign * np.fmin(length, (6 if chart.logarithmic[axis, side] else 1) * seen) * falls / 6
            )
        parts.append(operator.place(z[near], chart.warp(chart.unwarp(y))))
    z = np.concatenate(parts)
    return z[operator.at(z).finite()] if faces else z


class ValidationPoints:
    """Points at which a fit is judged. Near a reflecting wall, its flux counts as part of the residual."""

    def __init__(self, operator: ScoreOperator, z: Array, wanted: Array = True) -> None:
        self.points, self._layers = Collocation.at(operator, z, wanted), []
        # Near a singular end the residual has no mean, but diffusion there undoes it at once.
        rates = np.trace(self.points.coefficients.diffusion, axis1=1, axis2=2) + TINY
        self.shares = self.points.usable * (
            np.minimum(1, 300 * np.median(rates) / rates) if operator.chart.bent else 1
        )
        z, box = self.points.z, operator.chart.box
        for axis, side in box.faces(REFLECTING):
            wall, steepness = box.bounds[axis, side], _steepness(operator, operator.normals(z, axis))
            near = np.flatnonzero(np.abs(operator.locate(z)[:, axis] - wall) < LAYER * steepness)
            self._layers += [(near, _flux(operator, z[near], (axis, side), wall))] if len(near) > 1 else []

    def velocity_and_residual(self, network: Network) -> tuple[Array, Array]:
        velocity, residual = self.points.velocity_and_residual(network)
        for near, flux in self._layers:
            residual[near] -= flux.velocity_and_residual(network)[1] / LAYER
        return velocity, residual


def _flux(operator: ScoreOperator, z: Array, face: Face, place: Array) -> Collocation:
    # Just inside, since rounding would carry a point on the wall to where √x is not finite.
    inside = place + 1e-7 * np.mean(operator.locate(z)[:, face[0]] - place)
    points = Collocation.at(operator, _moved(operator, z, face[0], inside))
    normals = (2 * face[1] - 1) * operator.normals(points.z, face[0])
    normals /= _steepness(operator, normals)[:, None]
    return Collocation(points.z, points.coefficients.across(normals), points.usable)


def _drift_and_diffusion(operator: ScoreOperator, z: Array, axis: int, place: Array) -> tuple[Array, Array]:
    """Of one variable y, with that variable moved to `place`."""
    z = _moved(operator, z, axis, place)
    coefficients, normals = operator.at(z), operator.normals(z, axis)
    return dot(normals, coefficients.transport), dot(normals, apply(coefficients.diffusion, normals))


def _moved(operator: ScoreOperator, z: Array, axis: int, place: Array) -> Array:
    y = operator.locate(z).copy()
    y[:, axis] = place
    return operator.place(z, y)


def _steepness(operator: ScoreOperator, normals: Array) -> Array:
    """The length of the normals in space, without time."""
    return np.linalg.norm(normals[:, : len(operator.chart.sources)], axis=1)
