"""Burn-in: running paths until they reach the steady state, with no hint of its scale or place.

Paths first settle from the origin. Some are then scattered, far out and into the drift's attractors, and all
settle again. That finds wells and escapes which the first paths would never have reached.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.errors import NoSteadyState, NotConverged
from probflux.model.attractors import Attractors, find_attractors
from probflux.model.boundaries import require_no_bounce, require_no_extinction
from probflux.model.checks import is_finite, require_finite
from probflux.model.events import moves_paths, require_sound
from probflux.model.generator import Generator
from probflux.model.recurrence import refuse_transient
from probflux.model.tails import escape
from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.frame import Frame, bulk
from probflux.simulation.degeneracy import FIRST_SCALE, flat_axis, refuse_escape, refuse_repeating
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble
from probflux.simulation.first_cloud import first_cloud


@dataclass(frozen=True)
class SettlingSettings:
    """How long paths run, and when their cloud counts as unchanged."""

    most_steps: int = 60_000  # bounds the cost of a model that never settles
    patience: int = 3000  # steps before a cloud that is flat or still moving counts against the model
    retry_refinement: int = 4  # how much finer the steps are that must confirm a `NoSteadyState`
    least_strides: int = 8  # between two tests of the cloud, since each costs time
    test_divisor: int = 6  # later, the strides so far over this lie between two tests
    time_ratio: float = 4  # the cloud is compared with one this many times younger, to show slow change
    runaway_growth: float = 2  # a few paths are running away if the farthest has gone this much further
    runaway_sds: float = 10  # and lies beyond this many standard deviations, where no bulk does
    stretch: float = 0.35  # the change allowed in the logarithm of a variance
    stretch_noise: float = 2.5  # plus this multiple of the sampling noise
    shift: float = 0.25  # the change allowed in the mean, in standard deviations
    shift_noise: float = 1.5  # plus this multiple of the sampling noise
    rough_leniency: float = 2.5  # a factor on both changes, which still shows a freely spreading cloud


@dataclass(frozen=True)
class ScatterSettings:
    """How paths are scattered, and which of them are brought back."""

    share: float = 0.25  # of the paths. The rest keep the cloud's spread, which sets the step
    most_sds: float = 16.0  # how far they go: further finds more, but they take longer to return
    into_wells: int = 3  # one in this many goes to a place that the search for attractors found
    step_factor: float = 0.02  # on their first step, since the model may be far stiffer there
    fled: float = 1e4  # one that ends this many times further out than any began has escaped
    lag: float = 0.8  # a path has fallen behind if its clock is under this share of the median
    watched_strides: int = 16  # over which its motion is classed as swinging, creeping or at rest
    swing_divisor: float = 3  # it swings if its range passes its distance from the centre over this
    creep: float = 0.7  # it creeps if its net move in a variable is this share of its total travel


SETTLING = SettlingSettings()
SCATTER = ScatterSettings()


class Unsettled(NotConverged):
    """Paths were still moving or spreading when their steps or time ran out. `ensemble` holds them."""

    def __init__(self, message: str, ensemble: Ensemble) -> None:
        super().__init__(message)
        self.ensemble = ensemble


def burn_in(
    generator: Generator, rng: np.random.Generator, on_time: Callable[[], bool], thorough: bool = True
) -> tuple[Ensemble, Frame, Attractors]:
    """Return settled paths, the frame of the cloud before it was scattered, and the drift's attractors.

    Raise `NoSteadyState` on evidence that there is none, and `Unsettled` if the paths merely fail to settle.
    Unless `thorough`, they settle only roughly, and are scattered only to confirm an escape.
    """
    try:
        return _attempt(generator, COURANT, rng, on_time, thorough)
    except NoSteadyState:
        # The scheme itself can drive a weakly damped model away, so the refusal must survive finer steps.
        return _attempt(generator, COURANT / SETTLING.retry_refinement, rng, on_time, thorough)


def _attempt(
    generator: Generator,
    courant: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
    thorough: bool,
) -> tuple[Ensemble, Frame, Attractors]:
    """Do the work of `burn_in` at one Courant number."""
    origin, room = starting_point(generator)
    start = origin + FIRST_SCALE * rng.standard_normal((PATHS, generator.dim))
    require_finite(generator, start)
    require_no_extinction(generator, start)
    ensemble = _settle(
        generator,
        Ensemble.at(*first_cloud(generator, start, room, rng), courant),
        room,
        rng,
        on_time,
        1 if thorough else SETTLING.rough_leniency,
    )
    require_no_bounce(generator, ensemble.x)
    home = Frame.whiten(ensemble.x)
    found = find_attractors(generator, home.centre, home.scale, rng)
    if not (thorough or len(found.escapes)) or moves_paths(generator):
        return ensemble, home, found
    scattered = _scatter(generator, ensemble, home, np.concatenate([found.points, found.escapes]), rng)
    try:  # a long run is worth its time only if the search saw a way to infinity
        scattered = _settle(generator, scattered, room, rng, lambda: len(found.escapes) > 0 and on_time())
    except Unsettled as slow:
        if len(found.escapes):
            before, after = (
                np.abs(own.x - home.centre).max(0) / home.scale for own in (scattered, slow.ensemble)
            )
            if after.max() > SCATTER.fled * before.max():  # so fast that their steps have stalled
                raise escape(generator.names[after.argmax()]) from None
            raise
        # Under a steep force, paths that were put far out swing so fast that they would never get back.
        recalled = _recall(generator, slow.ensemble, ensemble.x, home, rng)
        scattered = _settle(generator, recalled, room, rng, on_time)
    return _recall(generator, scattered, ensemble.x, home, rng), home, found


def starting_point(generator: Generator) -> tuple[Array, Array]:
    """Return the point from which paths start, and its distance from the walls (0 if there are none).

    It is 0 on a line, the middle of an interval, and on a half-line the place where the drift turns back.
    """
    finite = np.isfinite(generator.domain.bounds)
    lower, upper = np.where(finite, generator.domain.bounds, 0).T
    inward = finite[:, 0] * 1.0 - finite[:, 1]
    base = (lower + upper) / np.maximum(finite.sum(1), 1)
    room = finite.all(1) * (upper - lower) / 2
    if inward.any():
        distances = 10.0 ** np.arange(-30, 30.1, 0.25)  # so that any units will do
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
    leniency: float = 1,
) -> Ensemble:
    """Advance until the cloud looks as it did at a much earlier time. `room` is as for `refuse_escape`."""
    history: list[tuple[float, Points]] = []
    strides, has_events = 0, moves_paths(generator)
    moving = generator.names[0]
    while strides * STRIDE < SETTLING.most_steps:
        more = max(SETTLING.least_strides, strides // SETTLING.test_divisor)
        late = strides * STRIDE > SETTLING.patience
        ensemble = (
            _staggered(generator, ensemble, rng, more) if late else ensemble.advance(generator, rng, more)
        )
        strides += more
        # The first path to jump leaves the rest any number of their spreads behind.
        refuse_escape(generator.names, ensemble.x, room + has_events * np.ptp(ensemble.x, axis=0))
        if (flat := flat_axis(generator, ensemble.x)) is not None:
            if strides * STRIDE < SETTLING.patience:
                continue  # the noise may not have reached it yet
            raise NoSteadyState(
                f"there is no unique steady density: {generator.names[flat]}, or a combination with it, "
                "collapses to a point or is conserved"
            )
        now = float(np.median(ensemble.clock))
        if earlier := [x for then, x in history if then <= now / SETTLING.time_ratio]:
            axis = _moving_axis(earlier[-1], ensemble.x, leniency)
            if axis is None:
                require_sound(generator, ensemble.x)
                if not has_events:
                    refuse_transient(generator, ensemble.x, now)
                return ensemble
            moving = generator.names[axis]
            if strides * STRIDE > SETTLING.patience and not has_events:
                refuse_transient(generator, ensemble.x, now)
                refuse_repeating(generator, ensemble.x, axis)
        history.append((now, ensemble.x))
        if strides * STRIDE > SETTLING.patience and not on_time():
            break
    raise Unsettled(
        f"simulated paths had not settled after {strides * STRIDE:,} steps (t = {now:.3g}): {moving} was "
        "still moving or spreading. The model has no steady state, or its time scales are too far apart",
        ensemble,
    )


def _staggered(generator: Generator, ensemble: Ensemble, rng: np.random.Generator, strides: int) -> Ensemble:
    """Advance each path by a random part of some strides. That spreads a phase which noise hardly does."""
    ends, fields = rng.integers(strides, size=len(ensemble.x)), ("x", "clock", "own_step")
    kept = {name: np.array(getattr(ensemble, name)) for name in fields}
    for stride in range(strides):
        ensemble = ensemble.advance(generator, rng)
        for name, own in kept.items():
            own[ends == stride] = getattr(ensemble, name)[ends == stride]
    return ensemble._replace(**kept)


def _moving_axis(before: Points, after: Points, leniency: float) -> int | None:
    """Return the variable that changed most between two clouds, or None if they agree up to noise."""
    frame = Frame.whiten(after)
    old, new = (np.abs(x - frame.centre).max(0) for x in (before, after))
    if (new > SETTLING.runaway_growth * old).any() and (new > SETTLING.runaway_sds * frame.scale).any():
        return int((new / frame.scale).argmax())  # a few paths are running away
    z = frame.to_frame(bulk(before))
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    noise = np.sqrt(2 * z.shape[1] / len(z))
    stretch = np.abs(np.log(np.maximum(variances, TINY)))
    shift = z.mean(0)
    if stretch.max() > leniency * SETTLING.stretch + SETTLING.stretch_noise * noise:
        return int(np.abs(frame.axes @ directions[:, stretch.argmax()]).argmax())
    if np.linalg.norm(shift) > leniency * SETTLING.shift + SETTLING.shift_noise * noise:
        return int(np.abs(frame.axes @ shift).argmax())
    return None


def _scatter(
    generator: Generator, settled: Ensemble, frame: Frame, wells: Points, rng: np.random.Generator
) -> Ensemble:
    """Move some of the paths far out, or into `wells`. They will then come back, stay, or escape."""
    home = settled.x
    far = home + frame.scale * SCATTER.most_sds ** rng.random((PATHS, 1)) * rng.standard_normal(home.shape)
    if len(wells):
        far[:: SCATTER.into_wells] = rng.choice(wells, len(far[:: SCATTER.into_wells]))
    far = generator.domain.fold(far)
    scattered = (rng.random(PATHS) < SCATTER.share) & is_finite(generator, far)
    ensemble = settled.restarted(np.where(scattered[:, None], far, home))
    return ensemble._replace(own_step=ensemble.own_step * np.where(scattered, SCATTER.step_factor, 1))


def _recall(
    generator: Generator, ensemble: Ensemble, home: Points, frame: Frame, rng: np.random.Generator
) -> Ensemble:
    """Put the paths that fell behind back at their points in `home`, unless they rest in a stiff well."""
    z = frame.to_frame(ensemble.record(generator, rng, SCATTER.watched_strides, 1)[0])
    distance = np.linalg.norm(z, axis=2).max(0)
    swings = np.linalg.norm(np.ptp(z, axis=0), axis=1) > distance / SCATTER.swing_divisor
    moves = np.diff(z @ frame.axes.T, axis=0)
    creeps = (np.abs(moves.sum(0)) >= SCATTER.creep * np.abs(moves).sum(0)).any(1)
    lost = (ensemble.clock < SCATTER.lag * np.median(ensemble.clock)) & (swings | creeps)
    return ensemble.restarted(np.where(lost[:, None], home, ensemble.x))
