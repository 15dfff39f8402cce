"""Proof, from the coefficients far beyond a cloud of paths, that nothing holds the paths in place."""

import numpy as np

from probflux.arrays import Array
from probflux.errors import NoSteadyState
from probflux.model.checks import field_at
from probflux.model.domain import OPEN
from probflux.model.sde import SDE
from probflux.simulation.wells import linearised

PROBES = 64
DISTANCES = 10.0 ** np.arange(3, 13, 3)  # in standard deviations


def refuse_unheld(sde: SDE, x: Array, elapsed: float) -> None:
    """`x` are paths that have run for the time `elapsed`."""
    scale, x = x.std(0) + 1e-300, x[:PROBES]
    with np.errstate(all="ignore"):
        _refuse_free(sde, x, scale)
        _refuse_outward(sde, x, scale, elapsed)


def _refuse_free(sde: SDE, x: Array, scale: Array) -> None:
    """A direction along which the model is the same everywhere."""
    (slopes, drift), noise = linearised(sde, x, scale), field_at(sde.dynamics.noise, x)
    axes = np.array([ends == (OPEN, OPEN) for ends in sde.domain.ends])
    if not (axes.any() and np.isfinite(slopes).all()):
        return
    sizes, way = np.abs(slopes).max((0, 2))[:, None] + 1e-300, np.zeros(sde.dim)
    way[axes] = np.linalg.svd(np.linalg.qr((slopes / sizes).reshape(-1, sde.dim)[:, axes], "r"))[2][-1]
    way *= np.abs(way) > 1e-9
    for distance in (10, *DISTANCES, *-DISTANCES):
        far = x + distance * scale * way
        allowed = 1e-11 * (np.abs(drift).max(0) + abs(distance) * np.abs(slopes).max(0) @ np.abs(way))
        same = np.abs(field_at(sde.dynamics.drift, far)[..., 0] / scale - drift) <= allowed
        if not (same.all() and np.allclose(field_at(sde.dynamics.noise, far), noise, 1e-3, 0)):
            return
    name = sde.names[np.abs(way).argmax()]
    cause = (
        f"nothing depends on {name}"
        if np.count_nonzero(way) == 1
        else f"{name} and others can shift together"
    )
    raise NoSteadyState(f"there is no steady state: {cause}, so nothing holds it in place")


def _refuse_outward(sde: SDE, x: Array, scale: Array, elapsed: float) -> None:
    """Far out, some modes s under bounded noise whose |s|² does not fall on average (Khasminskii's test)."""
    centre = np.median(x, 0)
    slopes = linearised(sde, sde.domain.fold(centre + 1e8 * (x - centre)), scale)[0].mean(0)
    if not np.isfinite(slopes).all():
        return
    # The far slopes only suggest modes. They may be huge, so rounding is judged by the usual ones.
    (rates, right), usual = np.linalg.eig(slopes), np.abs(linearised(sde, x, scale)[0]).mean(0)
    left, loose = np.linalg.pinv(right), np.flatnonzero(rates.real > -1e-6 / elapsed)

    def fields(points: Array) -> list[Array]:
        return [
            field_at(part, points) / scale[:, None] for part in (sde.dynamics.ito_drift, sde.dynamics.noise)
        ]

    def runs_off(modes: Array, side: int) -> bool:
        rows, s = left[modes], (x - centre) / scale @ left[modes].T
        ways = (s / np.linalg.norm(s, axis=1, keepdims=True) @ right[:, modes].T).real
        ways *= np.abs(ways) > 1e-12
        chosen = (side * s[:, 0].real >= 0) & sde.domain.contains(x + 1e70 * scale * ways)
        rest, (near_drift, near_noise) = np.eye(sde.dim) - right[:, modes] @ rows, fields(x)
        near = np.dstack([near_drift, near_noise])
        # A mode that turns is measured from the point that it turns about.
        turning = rates[modes].imag != 0
        origin = turning * (s - (rows @ near_drift)[..., 0] / np.where(turning, rates[modes], 1)).mean(0)
        for distance in (*DISTANCES, 1e30, 1e70) if chosen.sum() >= 8 else ():
            far = (x + distance * scale * ways)[chosen]
            (drift, noise), s = fields(far), (far - centre) / scale @ rows.T - origin
            rounding = 1e-13 * distance * usual @ np.abs(ways).max(0)
            growth = 2 * (s.conj() * (rows @ drift)[..., 0]).real.sum(1) + (np.abs(rows @ noise) ** 2).sum(
                (1, 2)
            )
            # If the other modes felt the shift, they might move and hold these back.
            felt = np.abs(rest @ (np.dstack([drift, noise]) - near[chosen])).max((0, 2))
            unmoved = (
                felt <= 1e-3 * np.abs(rest @ near).max((0, 2)) + 1e3 * rounding + 1e-12 * np.abs(near).max()
            )
            bounded = np.abs(noise).max() <= 10 * np.abs(near_noise).max()
            if not (
                bounded
                and (np.abs(s).max(1) > distance / 100).all()
                and unmoved.all()
                and (growth > -np.abs(s) @ np.abs(rows) @ rounding).all()
            ):
                return False
        return bool(chosen.sum() >= 8)

    trials: list[tuple[Array, int]] = [
        (loose, 0),
        *(([k], side) for k in loose[:8] if rates[k].imag == 0 for side in (1, -1)),
    ]
    for modes, side in trials if len(loose) else ():
        if runs_off(np.array(modes), side):
            name = sde.names[np.abs(right[:, modes]).sum(1).argmax()]
            raise NoSteadyState(
                f"there is no steady state: {name} escapes to infinity, or has a tail too heavy to normalise"
            )
