"""Tests that show, from the coefficients alone, that a model has no steady state.

A cloud of paths that keeps spreading may only be slow to settle. So the coefficients are read far beyond it,
to see whether anything out there would bring paths back.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from probflux.errors import NoSteadyState
from probflux.model.coefficients import TRANSPORT
from probflux.model.domain import OPEN, PERIODIC
from probflux.model.generator import Generator
from probflux.model.tails import TAILS, escape
from probflux.numerics.arrays import TINY, Array, Points


@dataclass(frozen=True)
class RecurrenceSettings:
    """Where the tests look, in standard deviations of the cloud, and what they put down to rounding."""

    distances: tuple[float, ...] = (1e3, 1e6, 1e9, 1e12)  # a confining force may set in at any scale
    undamped_distances: ClassVar[Array] = np.geomspace(1e-3, 1e12, 46)  # at which friction is sought
    # For a direction along which the model does not change:
    near_distance: float = 10  # is tried as well, for a force that acts only beside the cloud
    free_component: float = 1e-9  # smaller components of the direction are rounding
    same_drift: float = 1e-11  # the relative change of the drift that rounding can explain
    same_noise: float = 1e-3  # the relative change under which the noise is taken as the same
    # For modes that run off to infinity:
    jacobian_distance: float = 1e8  # where the modes are found, beyond any local wells
    remote_distances: tuple[float, ...] = (1e30, 1e70)  # are tried as well, for a very weak confining force
    least_damping: float = 1e-6  # e-folds over the time simulated; a mode with fewer counts as undamped
    most_modes: int = 8  # that are tried singly, which bounds the cost in many variables
    mode_component: float = 1e-12  # smaller components of a mode's direction are rounding
    least_probes: int = 8  # with fewer rays that stay in the domain, nothing is concluded
    rounding: float = 1e-13  # of the far drift, as a share of the usual Jacobian times the distance
    most_noise_growth: float = 10  # a noise that grows by a larger factor is not taken as bounded
    most_shortfall: float = 100  # the modes must go out by at least the distance over this
    # The other modes are unmoved if their coefficients change by less than the sum of these three:
    coupling: float = 1e-3  # times their own coefficients
    rounding_margin: float = 1e3  # times the rounding of the far drift
    projection_rounding: float = 1e-12  # times the largest coefficient


RECURRENCE = RecurrenceSettings()


class Modes(NamedTuple):
    """Some eigenvalues of the drift's Jacobian, with their eigenvectors."""

    rates: Array
    left: Array  # as rows
    right: Array  # as columns


def refuse_transient(generator: Generator, x: Points, elapsed: float) -> None:
    """Raise `NoSteadyState` if nothing holds the paths in place. They are at `x` after the time `elapsed`."""
    scale, x = x.std(0) + TINY, x[: TAILS.probes]
    with np.errstate(all="ignore"):
        jacobians, drift = generator.linearised(x, scale)
        _refuse_free(generator, x, scale, jacobians, drift)
        _refuse_outward(generator, x, scale, np.abs(jacobians).mean(0), elapsed)
        _refuse_undamped(generator, x)


def entropy_imbalance(generator: Generator, x: Points, weights: Array, scores: Array) -> float:
    """Return how far a density's entropy is from steady, beside the rate at which the noise raises it.

    Away from walls and events, it changes at the rate E[∇·b] + E[∇log p · D∇log p].
    """
    divergence = np.trace(generator.linearised(x, x.std(0), TRANSPORT)[0], 0, 1, 2)
    rates = (scores * generator.diffused(scores, x)).sum(1), divergence
    gain, change = np.nan_to_num(rates, posinf=0, neginf=0) @ weights
    return float(abs(gain + change) / (gain + TINY))


def is_boundless(generator: Generator) -> bool:
    """Say whether some variable is open, and no variable has a wall."""
    ends = {end for own in generator.domain.ends for end in own}
    return ends - {PERIODIC} == {OPEN}


def _refuse_undamped(generator: Generator, x: Points) -> None:
    """Refuse a model whose flow keeps volumes, so that the noise raises its entropy for ever.

    It does if no variable's transport depends on that variable. Slopes would miss a dry friction's jump.
    """
    if not (is_boundless(generator) and generator.noise_at(x).any()):
        return
    centre, reach = np.median(x, 0), RECURRENCE.undamped_distances[:, None, None]
    probes = generator.domain.wrap(np.concatenate(centre + reach * (x - centre)))
    others, usual = np.random.default_rng(0).permutation(probes), generator.values(TRANSPORT, probes)
    if all(
        np.array_equal(generator.values(TRANSPORT, np.where(moved, others, probes))[:, i], usual[:, i])
        for i, moved in enumerate(np.eye(generator.dim, dtype=bool))
    ):
        raise NoSteadyState("there is no steady state: nothing damps the motion that the noise feeds")


def _refuse_free(generator: Generator, x: Points, scale: Array, jacobians: Array, drift: Array) -> None:
    """Refuse a model that is unchanged by a shift in some unbounded direction."""
    noise = generator.noise_at(x)
    axes = np.array([ends == (OPEN, OPEN) for ends in generator.domain.ends])
    if not (axes.any() and np.isfinite(jacobians).all()):
        return
    # The candidate is the direction that comes nearest to a null vector of every Jacobian.
    sizes = np.abs(jacobians).max((0, 2))[:, None] + TINY
    stacked = (jacobians / sizes).reshape(-1, generator.dim)[:, axes]
    direction = np.zeros(generator.dim)
    direction[axes] = np.linalg.svd(np.linalg.qr(stacked, "r"))[2][-1]
    direction *= np.abs(direction) > RECURRENCE.free_component
    distances = np.array(RECURRENCE.distances)
    for distance in (RECURRENCE.near_distance, *distances, *-distances):
        far = x + distance * scale * direction
        size = np.abs(drift).max(0) + abs(distance) * np.abs(jacobians).max(0) @ np.abs(direction)
        same = np.abs(generator.drift_at(far) / scale - drift) <= RECURRENCE.same_drift * size
        if not (same.all() and np.allclose(generator.noise_at(far), noise, RECURRENCE.same_noise, 0)):
            return
    name, alone = generator.names[np.abs(direction).argmax()], np.count_nonzero(direction) == 1
    cause = f"nothing depends on {name}" if alone else f"{name} and others can shift together"
    raise NoSteadyState(f"there is no steady state: {cause}, so nothing holds it in place")


def _refuse_outward(generator: Generator, x: Points, scale: Array, usual: Array, elapsed: float) -> None:
    """Refuse a model in which modes that the far Jacobian does not damp run off to infinity.

    They are tried all together, and then each real one on each side. `usual` is the size of the Jacobian's
    entries within the cloud.
    """
    centre = np.median(x, 0)
    far = generator.domain.fold(centre + RECURRENCE.jacobian_distance * (x - centre))
    jacobian = generator.linearised(far, scale)[0].mean(0)
    if not np.isfinite(jacobian).all():
        return
    rates, right = np.linalg.eig(jacobian)
    left = np.linalg.pinv(right)
    undamped = np.flatnonzero(rates.real > -RECURRENCE.least_damping / elapsed)
    real = [k for k in undamped[: RECURRENCE.most_modes] if rates[k].imag == 0]
    singles = [(np.array([k]), side) for k in real for side in (1, -1)]
    for modes, side in [(undamped, 0), *singles] if len(undamped) else ():
        if _run_off(generator, x, scale, usual, Modes(rates[modes], left[modes], right[:, modes]), side):
            raise escape(generator.names[np.abs(right[:, modes]).sum(1).argmax()])


def _run_off(generator: Generator, x: Points, scale: Array, usual: Array, modes: Modes, side: int) -> bool:
    """Say whether the modes' amplitudes s pass Khasminskii's test for the lack of a steady state.

    They do if, far out and under bounded noise, |s|² does not fall on average. `side` is the sign of s to
    try, or 0 for both. The far Jacobian may be huge, so rounding is estimated from the `usual` one.
    """

    def fields(points: Points) -> Array:
        """Return the drift and then the noise's columns, with shape (n, d, 1 + m)."""
        return np.dstack([generator.drift_at(points), generator.noise_at(points)]) / scale[:, None]

    rates, left, right = modes
    centre = np.median(x, 0)
    s = (x - centre) / scale @ left.T
    rays = (s / np.linalg.norm(s, axis=1, keepdims=True) @ right.T).real
    rays *= np.abs(rays) > RECURRENCE.mode_component
    distances = (*RECURRENCE.distances, *RECURRENCE.remote_distances)
    chosen = (side * s[:, 0].real >= 0) & generator.domain.contains(x + distances[-1] * scale * rays)
    if chosen.sum() < RECURRENCE.least_probes:
        return False
    others = np.eye(generator.dim) - right @ left  # projects on to the other modes
    near = fields(x)
    turning = rates.imag != 0  # such a mode is measured from the point that it turns about
    origin = turning * (s - (left @ near)[..., 0] / np.where(turning, rates, 1)).mean(0)
    for distance in distances:
        points = (x + distance * scale * rays)[chosen]
        far, s = fields(points), (points - centre) / scale @ left.T - origin
        own = left @ far
        growth = 2 * (s.conj() * own[..., 0]).real.sum(1) + (np.abs(own[..., 1:]) ** 2).sum((1, 2))  # L|s|²
        rounding = RECURRENCE.rounding * distance * usual @ np.abs(rays).max(0)
        # If the other modes felt the shift, they might move and hold these back.
        felt = np.abs(others @ (far - near[chosen])).max((0, 2))
        allowed = (
            RECURRENCE.coupling * np.abs(others @ near).max((0, 2))
            + RECURRENCE.rounding_margin * rounding
            + RECURRENCE.projection_rounding * np.abs(near).max()
        )
        if not (
            np.abs(far[..., 1:]).max() <= RECURRENCE.most_noise_growth * np.abs(near[..., 1:]).max()
            and (np.abs(s).max(1) > distance / RECURRENCE.most_shortfall).all()
            and (felt <= allowed).all()
            and (growth > -np.abs(s) @ np.abs(left) @ rounding).all()
        ):
            return False
    return True
