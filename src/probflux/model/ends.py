"""How a model behaves at its walls and far out, seen from some typical points."""

import copy

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.model.coefficients import TERMS, drift_at, values
from probflux.model.domain import ABSORBING, OPEN, REFLECTING, SIDES, STICKY, Domain, Face
from probflux.model.sde import SDE

PROBES = 64
SINGLE = (
    1e-7,
    1e-30,
)  # how near to a wall single precision sees: beside the wall's place, and beside the points'


def noise_order(sde: SDE, face: Face, x: Array, t: float = 0.0) -> float:
    """The power of the distance by which the diffusion across a wall vanishes: inf if there is none."""
    near, nearer = (_across(sde, face, x, t, depth)[1] for depth in (1e-4, 1e-6))
    return float(np.log(near.mean() / nearer.mean()) / np.log(100)) if nearer.any() else np.inf


def repulsion(sde: SDE, face: Face, x: Array, t: float = 0.0) -> Array:
    """Distance × inward drift / diffusion, at points on a wall. It is 0 at a regular wall.

    The chance of coming within a distance d of the wall falls as d^(1 − this), so from 1 up no path arrives.
    """
    outward, diffusion = _across(sde, face, x, t, 1e-7)
    distance = 1e-7 * np.abs(np.mean(x[:: len(x) // PROBES + 1, face[0]] - sde.domain.bounds[face]))
    return np.divide(-distance * outward, diffusion, np.zeros_like(outward), where=diffusion > 0)


def require_reachable(sde: SDE, x: Array, most: float, t: float = 0.0) -> None:
    """Refuse an absorbing wall that repels paths more than a method can resolve."""
    for face in sde.domain.faces(ABSORBING):
        if repulsion(sde, face, x, t).max() > most or 1.9 < noise_order(sde, face, x, t) < np.inf:
            raise ModelError(
                f"paths reach the {SIDES[face[1]]} wall of {sde.names[face[0]]} only just, or never: the "
                "drift repels them or the noise fades. Let it reflect, or move it a little way in"
            )


def unheld_sides(sde: SDE, centre: float, width: float) -> list[int]:
    """In one dimension, the sides on which the far tail can't be normalised, however high the barrier."""
    sides = []
    for _, side in sde.domain.faces(OPEN) if sde.dim == 1 else ():
        distances = (2 * side - 1) * width * np.geomspace(1e5, 1e12, 24)
        drift, diffusion = values(sde, TERMS, centre + distances[:, None]).T
        with np.errstate(all="ignore"):
            powers = np.gradient(np.log(diffusion), np.log(np.abs(distances))) - distances * drift / diffusion
        sides += [side] * bool((powers < 1 + 1e-6).all())
    return sides


def require_held(sde: SDE, centre: float, width: float) -> None:
    if unheld_sides(sde, centre, width):
        raise escape(sde.names[0])


def escape(name: str) -> NoSteadyState:
    return NoSteadyState(
        f"there is no steady state: {name} escapes to infinity, or has a tail too heavy to normalise"
    )


def collapse(sde: SDE, face: Face) -> NoSteadyState:
    return NoSteadyState(
        f"there is no steady density: {sde.names[face[0]]} collapses on to its wall at "
        f"{sde.domain.bounds[face]:g}"
    )


def require_no_extinction(sde: SDE, x: Array) -> None:
    """Refuse a steady state if paths die out at a wall, however rarely. `x` are typical points."""
    for face in sticky_faces(sde, x):
        raise NoSteadyState(
            f"{collapse(sde, face)}, where paths die out in the end. Use evolve or first_passage, or add a "
            "small inflow at that wall"
        )


def require_no_absorption(sde: SDE) -> None:
    for axis, side in sde.domain.faces(ABSORBING):
        raise NoSteadyState(
            f"there is no steady state: the {SIDES[side]} wall of {sde.names[axis]} absorbs paths. "
            "Use evolve or first_passage, or let it reflect"
        )


def sticky_faces(sde: SDE, x: Array, times: Array = (0.0,)) -> list[Face]:
    """The reflecting walls that paths reach but can't leave, since both drift and noise vanish there.

    A population that dies out is the usual case. Feller calls such a wall an exit boundary.
    """

    def is_sticky(face: Face, t: float) -> bool:
        return 0.5 < noise_order(sde, face, x, t) < 1.9 and np.abs(repulsion(sde, face, x, t)).max() < 1e-4

    return [face for face in sde.domain.faces(REFLECTING) if all(is_sticky(face, t) for t in times)]


def with_sticky_walls(sde: SDE, x: Array, end: float) -> SDE:
    """Return the model with those walls marked that are sticky up to the time `end`."""
    times = np.linspace(0, min(end, 1e6), 33)[1:] if sde.time_dependent else np.zeros(1)
    faces, marked = sticky_faces(sde, x, times), copy.copy(sde)
    ends = [
        [STICKY if (i, side) in faces else own[side] for side in (0, 1)]
        for i, own in enumerate(sde.domain.ends)
    ]
    marked.domain = Domain(sde.domain.bounds, tuple((lower, upper) for lower, upper in ends))
    return marked


def hidden_at_walls(sde: SDE, x: Array, tol: float, t: float = 0.0) -> float:
    """Return a network's L1 error from the mass that lies too near a wall for it. Refuse above `tol`.

    Where the noise vanishes, the mass within a distance d of the wall may fall as a very low power of d.
    """
    error = 0.0
    for face in sde.domain.faces(REFLECTING):
        wall = sde.domain.bounds[face]
        power = np.median(repulsion(sde, face, x, t)) + 1 - noise_order(sde, face, x, t)
        if 0.002 < power < 0.9 and (near := (distances := np.abs(x[:, face[0]] - wall)).mean() / 100):
            least = max(SINGLE[0] * abs(wall), SINGLE[1] * near)
            if (error := error + 2 * np.mean(distances < near) * min(least / near, 1) ** power) > tol:
                raise NotConverged(
                    f"about {error / 2:.1%} of the mass lies nearer to the wall of {sde.names[face[0]]} at "
                    f"{wall:g} than a network can resolve. Use a variable that stretches the wall away"
                )
    return float(error)


def require_no_bounce(sde: SDE, x: Array, t: float = 0.0) -> None:
    """Refuse a reflecting wall that the points `x` come near, and that the drift alone carries them into."""
    for face in sde.domain.faces(REFLECTING):
        nearest, tenth = np.quantile(np.abs(x[:, face[0]] - sde.domain.bounds[face]), [0, 0.1])
        if nearest < (tenth - nearest) / 2 and noise_order(sde, face, x, t) > 0.5:
            at_wall, usual = drift_at(sde, _near(sde, face, x, 1e-9), t), np.abs(drift_at(sde, x, t)).mean(0)
            repelled = (np.abs(at_wall).min(0) > 1e7 * usual).any()  # by a force that has no bound there
            if not repelled and ((2 * face[1] - 1) * at_wall > 1e-3 * usual)[:, face[0]].any():
                raise ModelError(
                    f"the drift carries {sde.names[face[0]]} into its reflecting wall, where it has no noise "
                    "of its own. Such a wall needs a bounce, which is not supported: use a steep force"
                )


def _near(sde: SDE, face: Face, x: Array, depth: float) -> Array:
    """Some of the points, moved to `depth` times their usual distance from a wall."""
    x, wall = x[:: len(x) // PROBES + 1].copy(), sde.domain.bounds[face]
    x[:, face[0]] = wall + depth * np.mean(x[:, face[0]] - wall)
    return x


def _across(sde: SDE, face: Face, x: Array, t: float, depth: float) -> tuple[Array, Array]:
    """The outward drift and the diffusion across a wall, at `depth` times the points' usual distance."""
    terms = values(sde, TERMS, _near(sde, face, x, depth), t)
    return (2 * face[1] - 1) * terms[:, face[0]], terms[:, sde.dim + face[0]]
