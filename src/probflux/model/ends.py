"""How a model behaves at its walls and far out, seen from some typical points."""

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError, NoSteadyState
from probflux.model.checks import field_at
from probflux.model.domain import ABSORBING, OPEN, REFLECTING, SIDES, Face
from probflux.model.sde import SDE

PROBES = 64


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


def require_held(sde: SDE, centre: float, width: float) -> None:
    """In one dimension, refuse a model whose far tail can't be normalised, however high the barrier."""
    for _, side in sde.domain.faces(OPEN) if sde.dim == 1 else ():
        distances = (2 * side - 1) * width * np.geomspace(1e5, 1e12, 24)
        fields = sde.dynamics.ito_drift, sde.dynamics.noise
        drift, noise = (field_at(part, centre + distances[:, None])[:, 0] for part in fields)
        with np.errstate(all="ignore"):
            diffusion = (noise**2).sum(1) / 2
            powers = (
                np.gradient(np.log(diffusion), np.log(np.abs(distances)))
                - distances * drift[:, 0] / diffusion
            )
        if (powers < 1 + 1e-6).all():
            raise NoSteadyState(
                f"there is no steady state: {sde.names[0]} escapes to infinity, "
                "or has a tail too heavy to normalise"
            )


def require_sound_ends(sde: SDE, x: Array, t: float = 0.0) -> None:
    """Refuse a periodic variable whose model is not periodic, and a wall that would need a bounce."""
    x, domain = x[:: len(x) // PROBES + 1], sde.domain
    for axis in np.flatnonzero(domain.periodic).tolist():
        period, round_it = np.ptp(domain.bounds[axis]), np.resize(x, (PROBES, sde.dim))
        round_it[:, axis] = domain.bounds[axis, 0] + period * (np.arange(PROBES) * 0.618034 + 0.1) % period
        for what, field in (("drift", sde.dynamics.drift), ("noise", sde.dynamics.noise)):
            here, there = (
                field_at(field, round_it + turns * period * np.eye(sde.dim)[axis], t) for turns in (0, 1)
            )
            if what == "noise":  # its sign means nothing
                here, there = here @ here.mT, there @ there.mT
            if (np.abs(there - here).max(0) > 1e-3 * np.abs(here).max(0) + 1e-9 * np.abs(here).max()).any():
                raise ModelError(
                    f"{sde.names[axis]} has the period {period:.6g}, but the {what} does not repeat with it"
                )
    for axis, side in domain.faces(REFLECTING):
        if noise_order(sde, (axis, side), x, t) > 0.5:
            outward = _across(sde, (axis, side), x, t, 1e-9)[0]
            usual = np.abs(field_at(sde.dynamics.ito_drift, x, t)[:, axis]).mean()
            if (outward > 1e-3 * usual).any():
                raise ModelError(
                    f"the drift carries {sde.names[axis]} into its reflecting wall, where it has no noise "
                    "of its own. Such a wall needs a bounce, which is not supported: use a steep force"
                )


def _across(sde: SDE, face: Face, x: Array, t: float, depth: float) -> tuple[Array, Array]:
    """The outward drift and the diffusion across a wall, at `depth` times the points' usual distance."""
    (axis, side), wall = face, sde.domain.bounds[face]
    x = x[:: len(x) // PROBES + 1].copy()
    x[:, axis] = wall + depth * np.mean(x[:, axis] - wall)
    drift, noise = (field_at(part, x, t)[:, axis] for part in (sde.dynamics.ito_drift, sde.dynamics.noise))
    return (2 * side - 1) * drift[:, 0], (noise**2).sum(1) / 2
