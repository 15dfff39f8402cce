"""Choosing the chart that suits a model's walls and tails."""

import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.model.chart import ASINH, LOG, LOGIT, SOFTPLUS, STRAIGHT, Chart
from probflux.model.coefficients import TERMS, values
from probflux.model.domain import ABSORBING, OPEN, REFLECTING, STICKY, Face
from probflux.model.ends import PROBES, noise_order, require_reachable
from probflux.model.sde import SDE

LIGHT = 40.0  # a tail that falls faster than this power needs no warp


def chart_for(sde: SDE, x: Array, t: float = 0.0, hot: Array | None = None) -> Chart:
    """Take logarithms at walls where the noise vanishes, and along a steady state's power-law tails.

    A steady state comes with `hot` points. They show a power law that a strong current hides in the drift.
    """
    steady = hot is not None
    domain, centre = sde.domain, np.median(x, 0)
    width = 2 * np.median(np.abs(x - centre), 0) + 1e-300
    logarithmic = np.zeros((sde.dim, 2), bool)
    for face in domain.faces(REFLECTING, STICKY):
        logarithmic[face] = noise_order(sde, face, x, t) > 0.5
    require_reachable(sde, x, 0.02, t)
    for axis, side in domain.faces(ABSORBING):
        if noise_order(sde, (axis, side), x, t) > 0.5:
            raise ModelError(
                f"{sde.names[axis]} has no noise at its absorbing wall. Only the grid, in one and two "
                "dimensions, and first_passage can serve such a wall"
            )
    warps = []
    for axis, ends in enumerate(logarithmic):
        heavy = any(
            _is_heavy(sde, face, x[:PROBES], t, width) for face in domain.faces(OPEN) if face[0] == axis
        )
        if hot is not None and domain.ends[axis] == (OPEN, OPEN):
            reach = np.quantile(np.abs(hot[:, axis] - centre[axis]), [0.9, 0.99, 0.999])
            heavy |= bool((reach[1:] > 1.7 * reach[:-1]).all() and reach[-1] > 10 * width[axis])
        if not ends.any():
            warps.append(ASINH if heavy and steady else STRAIGHT)
        elif ends.all() or OPEN not in domain.ends[axis]:
            warps.append(LOGIT if ends.all() else LOG[ends.argmax()])
        else:
            warps.append((LOG if heavy or not steady else SOFTPLUS)[ends.argmax()])
            width[axis] = max(width[axis], np.abs(x[:, axis] - centre[axis]).mean())
    return Chart(domain, tuple(warps), centre, width)


def _is_heavy(sde: SDE, face: Face, x: Array, t: float, width: Array) -> bool:
    """Far out along an axis, −xμ/D is constant for a power law, and grows for any lighter tail."""
    (axis, side), powers = face, []
    for distance in (2 * side - 1) * width[axis] * np.array([1e3, 1e4]):
        far = x + distance * np.eye(sde.dim)[axis]
        drift, diffusion = values(sde, TERMS, far, t).T[[axis, sde.dim + axis]]
        with np.errstate(all="ignore"):
            powers.append(np.median(-distance * drift / diffusion))
    return bool(-1 < powers[1] < min(2 * abs(powers[0]) + 1, LIGHT))
