"""Proof, from the coefficients far beyond a cloud of paths, that nothing holds the paths in place."""

from typing import NamedTuple

import numpy as np

from probflux.errors import NoSteadyState
from probflux.model.domain import OPEN
from probflux.model.generator import Generator
from probflux.model.tails import escape
from probflux.numerics.arrays import TINY, Array

PROBES = 64
DISTANCES = 10.0 ** np.arange(3, 13, 3)  # in standard deviations


class Modes(NamedTuple):
    rates: Array
    left: Array  # eigenvectors, as rows
    right: Array  # and as columns


def refuse_unheld(generator: Generator, x: Array, elapsed: float) -> None:
    """`x` are paths that have run for the time `elapsed`."""
    scale, x = x.std(0) + TINY, x[:PROBES]
    with np.errstate(all="ignore"):
        slopes, drift = generator.linearised(x, scale)
        _refuse_free(generator, x, scale, slopes, drift)
        _refuse_outward(generator, x, scale, np.abs(slopes).mean(0), elapsed)


def _refuse_free(generator: Generator, x: Array, scale: Array, slopes: Array, drift: Array) -> None:
    """A direction along which the model is the same everywhere."""
    noise = generator.noise_at(x)
    axes = np.array([ends == (OPEN, OPEN) for ends in generator.domain.ends])
    if not (axes.any() and np.isfinite(slopes).all()):
        return
    sizes, way = np.abs(slopes).max((0, 2))[:, None] + TINY, np.zeros(generator.dim)
    way[axes] = np.linalg.svd(np.linalg.qr((slopes / sizes).reshape(-1, generator.dim)[:, axes], "r"))[2][-1]
    way *= np.abs(way) > 1e-9
    for distance in (10, *DISTANCES, *-DISTANCES):
        far = x + distance * scale * way
        allowed = 1e-11 * (np.abs(drift).max(0) + abs(distance) * np.abs(slopes).max(0) @ np.abs(way))
        same = np.abs(generator.drift_at(far) / scale - drift) <= allowed
        if not (same.all() and np.allclose(generator.noise_at(far), noise, 1e-3, 0)):
            return
    name = generator.names[np.abs(way).argmax()]
    cause = (
        f"nothing depends on {name}"
        if np.count_nonzero(way) == 1
        else f"{name} and others can shift together"
    )
    raise NoSteadyState(f"there is no steady state: {cause}, so nothing holds it in place")


def _refuse_outward(generator: Generator, x: Array, scale: Array, usual: Array, elapsed: float) -> None:
    """Try the modes that the far slopes do not damp: all together, and each real one on each side."""
    centre = np.median(x, 0)
    slopes = generator.linearised(generator.domain.fold(centre + 1e8 * (x - centre)), scale)[0].mean(0)
    if not np.isfinite(slopes).all():
        return
    rates, right = np.linalg.eig(slopes)
    left, loose = np.linalg.pinv(right), np.flatnonzero(rates.real > -1e-6 / elapsed)
    singles = [(np.array([k]), side) for k in loose[:8] if rates[k].imag == 0 for side in (1, -1)]
    for modes, side in [(loose, 0), *singles] if len(loose) else ():
        if _run_off(generator, x, scale, usual, Modes(rates[modes], left[modes], right[:, modes]), side):
            raise escape(generator.names[np.abs(right[:, modes]).sum(1).argmax()])


def _run_off(generator: Generator, x: Array, scale: Array, usual: Array, modes: Modes, side: int) -> bool:
    """Whether, far out and under bounded noise, the modes' |s|² does not fall on average (Khasminskii).

    The far slopes may be huge, so rounding is judged by the `usual` ones.
    """

    def fields(points: Array) -> Array:
        """The drift, and then the noise's columns."""
        return np.dstack([generator.drift_at(points), generator.noise_at(points)]) / scale[:, None]

    (rates, left, right), centre = modes, np.median(x, 0)
    s = (x - centre) / scale @ left.T
    ways = (s / np.linalg.norm(s, axis=1, keepdims=True) @ right.T).real
    ways *= np.abs(ways) > 1e-12
    chosen = (side * s[:, 0].real >= 0) & generator.domain.contains(x + 1e70 * scale * ways)
    if chosen.sum() < 8:
        return False
    rest, near = np.eye(generator.dim) - right @ left, fields(x)
    turning = rates.imag != 0  # such a mode is measured from the point that it turns about
    origin = turning * (s - (left @ near)[..., 0] / np.where(turning, rates, 1)).mean(0)
    for distance in (*DISTANCES, 1e30, 1e70):
        points = (x + distance * scale * ways)[chosen]
        far, s = fields(points), (points - centre) / scale @ left.T - origin
        rounding, own = 1e-13 * distance * usual @ np.abs(ways).max(0), left @ far
        growth = 2 * (s.conj() * own[..., 0]).real.sum(1) + (np.abs(own[..., 1:]) ** 2).sum((1, 2))
        # If the other modes felt the shift, they might move and hold these back.
        felt = np.abs(rest @ (far - near[chosen])).max((0, 2))
        allowed = 1e-3 * np.abs(rest @ near).max((0, 2)) + 1e3 * rounding + 1e-12 * np.abs(near).max()
        if not (
            np.abs(far[..., 1:]).max() <= 10 * np.abs(near[..., 1:]).max()
            and (np.abs(s).max(1) > distance / 100).all()
            and (felt <= allowed).all()
            and (growth > -np.abs(s) @ np.abs(left) @ rounding).all()
        ):
            return False
    return True
