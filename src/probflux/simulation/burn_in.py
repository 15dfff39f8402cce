"""Bringing paths to their steady state, with no hint of its scale or place."""

from collections.abc import Callable

import numpy as np

from probflux.errors import NoSteadyState, NotConverged
from probflux.model.attractors import Attractors, find_attractors
from probflux.model.boundaries import require_no_bounce, require_no_extinction
from probflux.model.checks import is_finite, require_finite
from probflux.model.generator import Generator
from probflux.model.recurrence import refuse_unheld
from probflux.numerics.arrays import TINY, Array
from probflux.numerics.frame import Frame, bulk
from probflux.simulation.degeneracy import FIRST_SCALE, flat_axis, refuse_escape, refuse_repeating
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble

MOST_STEPS = 60_000
PATIENCE = 3000  # steps that are taken before any verdict
SCOUTED = 16.0  # how many standard deviations away paths are thrown


class Unsettled(NotConverged):
    """Paths were still moving or spreading when their steps ran out."""

    def __init__(self, message: str, ensemble: Ensemble) -> None:
        super().__init__(message)
        self.ensemble = ensemble


def burn_in(
    generator: Generator, rng: np.random.Generator, on_time: Callable[[], bool]
) -> tuple[Ensemble, Frame, Attractors]:
    """Settled paths, the frame of the place that they first came to, and the attractors that were found."""
    try:
        return _attempt(generator, COURANT, rng, on_time)
    except NoSteadyState:
        # The scheme itself can drive a weakly damped model away, so the verdict must survive finer steps.
        return _attempt(generator, COURANT / 4, rng, on_time)


def _attempt(
    generator: Generator, courant: float, rng: np.random.Generator, on_time: Callable[[], bool]
) -> tuple[Ensemble, Frame, Attractors]:
    origin, room = origin_of(generator)
    start = origin + FIRST_SCALE * rng.standard_normal((PATHS, generator.dim))
    require_finite(generator, start)
    require_no_extinction(generator, start)
    ensemble = _settle(generator, Ensemble.at(start, FIRST_SCALE, courant), room, rng, on_time)
    require_no_bounce(generator, ensemble.x)
    home = Frame.whiten(ensemble.x)
    found = find_attractors(generator, home.centre, home.scale, rng)
    thrown = _throw(generator, ensemble, home, np.concatenate([found.points, found.escapes]), rng)
    try:
        thrown = _settle(generator, thrown, room, rng, lambda: len(found.escapes) > 0 and on_time())
    except Unsettled as slow:
        if len(found.escapes):
            raise
        # Under a steep force, paths that were thrown far swing so fast that they would never get back.
        thrown = _settle(
            generator, _recall(generator, slow.ensemble, ensemble.x, home, rng), room, rng, on_time
        )
    return _recall(generator, thrown, ensemble.x, home, rng), home, found


def origin_of(generator: Generator) -> tuple[Array, Array]:
    """Where paths start, and how far that is from the walls (0 if there are none).

    It is 0 on a line, the middle of an interval, and on a half-line the place where the drift turns back.
    """
    finite = np.isfinite(generator.domain.bounds)
    lower, upper = np.where(finite, generator.domain.bounds, 0).T
    inward = finite[:, 0] * 1.0 - finite[:, 1]
    base, room = (lower + upper) / np.maximum(finite.sum(1), 1), finite.all(1) * (upper - lower) / 2
    if inward.any():
        distances = 10.0 ** np.arange(-30, 30.1, 0.25)
        away = inward * generator.drift_at(base + distances[:, None] * inward)
        turns = (away[:-1] > 0) & (away[1:] <= 0)
        room += np.abs(inward) * np.where(turns.any(0), distances[turns.argmax(0)], 1 + 1e-6 * np.abs(base))
    return base + inward * room, room


def _settle(
    generator: Generator,
    ensemble: Ensemble,
    room: Array,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> Ensemble:
    """Advance until the cloud looks as it did at a quarter of the time."""
    history: list[tuple[float, Array]] = []
    strides, moving = 0, generator.names[0]
    while strides * STRIDE < MOST_STEPS:
        more = max(8, strides // 6)
        ensemble, strides = ensemble.advance(generator, rng, more), strides + more
        refuse_escape(generator.names, ensemble.x, room)
        if (flat := flat_axis(ensemble.x)) is not None:
            if strides * STRIDE < PATIENCE:
                continue  # the noise may not have reached it yet
            raise NoSteadyState(
                f"there is no unique steady density: {generator.names[flat]}, or a combination with it, "
                "collapses to a point or is conserved"
            )
        now = float(np.median(ensemble.clock))
        if earlier := [x for then, x in history if then <= now / 4]:
            axis = _moving_axis(earlier[-1], ensemble.x)
            if axis is None:
                refuse_unheld(generator, ensemble.x, now)
                return ensemble
            moving = generator.names[axis]
            if strides * STRIDE > PATIENCE:
                refuse_unheld(generator, ensemble.x, now)
                refuse_repeating(generator, ensemble.x, axis)
        history.append((now, ensemble.x))
        if strides * STRIDE > PATIENCE and not on_time():
            break
    raise Unsettled(
        f"simulated paths had not settled after {strides * STRIDE:,} steps (t = {now:.3g}): {moving} was "
        "still moving or spreading. The model has no steady state, or its time scales are too far apart",
        ensemble,
    )


def _moving_axis(before: Array, after: Array) -> int | None:
    """The variable that changed most between two clouds, or None if they agree up to sampling noise."""
    frame = Frame.whiten(after)
    reach = [np.abs(x - frame.centre).max(0) for x in (before, after)]
    if (reach[1] > 2 * reach[0]).any() and (reach[1] > 10 * frame.scale).any():
        return int((reach[1] / frame.scale).argmax())  # a few paths are running away
    z = frame.to_frame(bulk(before))
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    noise = np.sqrt(2 * z.shape[1] / len(z))
    stretch, shift = np.abs(np.log(np.maximum(variances, TINY))), z.mean(0)
    if stretch.max() > 0.35 + 2.5 * noise:
        return int(np.abs(frame.axes @ directions[:, stretch.argmax()]).argmax())
    if np.linalg.norm(shift) > 0.25 + 1.5 * noise:
        return int(np.abs(frame.axes @ shift).argmax())
    return None


def _throw(
    generator: Generator, settled: Ensemble, frame: Frame, wells: Array, rng: np.random.Generator
) -> Ensemble:
    """Throw a quarter of the paths far out, or into wells. They will come back, stay, or escape."""
    home = settled.x
    far = home + frame.scale * SCOUTED ** rng.random((PATHS, 1)) * rng.standard_normal(home.shape)
    if len(wells):
        far[::3] = rng.choice(wells, len(far[::3]))
    far = generator.domain.fold(far)
    thrown = (rng.random(PATHS) < 0.25) & is_finite(generator, far)
    ensemble = settled.restarted(np.where(thrown[:, None], far, home))
    return ensemble._replace(own_step=ensemble.own_step * np.where(thrown, 0.02, 1))


def _recall(
    generator: Generator, ensemble: Ensemble, home: Array, frame: Frame, rng: np.random.Generator
) -> Ensemble:
    """Bring home the paths that fell behind, unless they rest in a stiff well: no swinging, no creeping."""
    z = frame.to_frame(ensemble.record(generator, rng, 16, 1)[0])
    swings = np.linalg.norm(np.ptp(z, axis=0), axis=1) > np.linalg.norm(z, axis=2).max(0) / 3
    moves = np.diff(z @ frame.axes.T, axis=0)
    creeps = (np.abs(moves.sum(0)) >= 0.7 * np.abs(moves).sum(0)).any(1)
    lost = (ensemble.clock < 0.8 * np.median(ensemble.clock)) & (swings | creeps)
    return ensemble.restarted(np.where(lost[:, None], home, ensemble.x))
