"""Points that cover a model's steady state, found with no hint of its scale or place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probflux.arrays import Array
from probflux.errors import NoSteadyState, NotConverged
from probflux.model.checks import field_at, is_finite, require_continuous, require_finite, require_precision
from probflux.model.frame import Frame, bulk
from probflux.model.sde import SDE
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble
from probflux.simulation.wells import find_wells, require_connected

TINY = 1e-60  # the first spread and step: below any model's own
MOST_STEPS = 60_000
PATIENCE = 3000  # steps that are taken before any verdict
SNAPSHOTS = 48
HOTTEST = 5.0  # the largest factor on D
SCOUTED = 16.0  # how many standard deviations away other wells are looked for
BRANCHES = 4


@dataclass(frozen=True)
class Branches:
    """Groups of independent paths that share a start."""

    points: Array  # (times, starts, BRANCHES, d)
    durations: Array  # (times, starts, BRANCHES)


@dataclass(frozen=True)
class Cloud:
    """Simulated points. They show where the mass is, but their share between wells means nothing."""

    points: Array  # from the model itself
    hot: Array  # from copies with more noise, which cover barriers and tails
    branches: Branches


def simulate(sde: SDE, rng: np.random.Generator, on_time: Callable[[], bool] = lambda: True) -> Cloud:
    """Let paths settle from the origin, look for further wells, and then collect points."""
    try:
        ensemble, home, wells = _burn_in(sde, COURANT, rng, on_time)
    except NoSteadyState:
        # The scheme itself can drive a weakly damped model away, so the verdict must survive finer steps.
        ensemble, home, wells = _burn_in(sde, COURANT / 4, rng, on_time)

    memory = _memory(sde, ensemble, rng)
    gap = max(1, memory // 4)
    points, _ = _record(sde, ensemble, rng, SNAPSHOTS, gap)
    hot, _ = _record(sde, ensemble._replace(heat=HOTTEST ** rng.random(PATHS)), rng, SNAPSHOTS, gap)
    points, hot = points.reshape(-1, sde.dim), hot.reshape(-1, sde.dim)
    require_precision(sde, points[-PATHS:])
    require_connected(sde, wells, home, points, hot)
    require_continuous(sde, np.concatenate([points, hot]), 0.0)
    # More noise can destroy the steady state; paths that ran off would only waste the fit.
    hot = hot[(np.abs(hot - points.mean(0)) < 4 * np.ptp(points, axis=0)).all(1)]
    return Cloud(points, hot, _branch(sde, ensemble, points, memory, rng))


def _burn_in(
    sde: SDE, courant: float, rng: np.random.Generator, on_time: Callable[[], bool]
) -> tuple[Ensemble, Frame, Array]:
    """Settled paths, the frame of the place that they first came to, and the wells that were found."""
    start = TINY * rng.standard_normal((PATHS, sde.dim))
    require_finite(sde, start)
    ensemble = _settle(sde, Ensemble.at(start, TINY, courant), rng, on_time)
    home = Frame.whiten(ensemble.x)
    wells = find_wells(sde.dynamics, home, rng)
    return _scout(sde, ensemble, home, wells, rng, on_time), home, wells


def _settle(sde: SDE, ensemble: Ensemble, rng: np.random.Generator, on_time: Callable[[], bool]) -> Ensemble:
    """Advance until the cloud looks as it did at a quarter of the time."""
    history: list[tuple[float, Array]] = []
    strides, moving = 0, sde.names[0]
    while strides * STRIDE < MOST_STEPS:
        more = max(8, strides // 6)
        ensemble, strides = ensemble.advance(sde.dynamics, rng, more), strides + more
        _refuse_escape(sde.names, ensemble.x)
        if (flat := _flat_axis(ensemble.x)) is not None:
            if strides * STRIDE < PATIENCE:
                continue  # the noise may not have reached it yet
            raise NoSteadyState(
                f"there is no unique steady density: {sde.names[flat]}, or a combination with it, "
                "collapses to a point or is conserved, because no noise reaches it"
            )
        now = float(np.median(ensemble.clock))
        if earlier := [x for then, x in history if then <= now / 4]:
            axis = _moving_axis(earlier[-1], ensemble.x)
            if axis is None:
                return ensemble
            moving = sde.names[axis]
            if strides * STRIDE > PATIENCE:
                _refuse_free(sde, ensemble.x, axis)
        history.append((now, ensemble.x))
        if strides * STRIDE > PATIENCE and not on_time():
            break
    raise NotConverged(
        f"simulated paths had not settled after {strides * STRIDE:,} steps (t = {now:.3g}): {moving} was "
        "still moving or spreading. The model has no steady state, or its time scales are too far apart"
    )


def _refuse_escape(names: Sequence[str], x: Array) -> None:
    middle = np.median(x, 0)
    distance = np.abs(x - middle)
    spread = np.quantile(distance, 0.9, 0)
    escaped = (distance.max(0) > 1e60) | (distance.max(0) > 1e12 * np.maximum(spread, 1e6 * TINY))
    if escaped.any():
        raise NoSteadyState(f"there is no steady state: {names[escaped.argmax()]} escapes to infinity")


def _refuse_free(sde: SDE, x: Array, axis: int) -> None:
    shifted = x + np.eye(sde.dim)[axis] * 10 * x.std(0)
    if all(
        (field_at(part, x) == field_at(part, shifted)).all()
        for part in (sde.dynamics.drift, sde.dynamics.noise)
    ):
        raise NoSteadyState(
            f"there is no steady state: nothing depends on {sde.names[axis]}, so nothing holds it in place"
        )


def _flat_axis(x: Array) -> int | None:
    """The main variable of a direction in which the cloud has no width, if there is one."""
    x = bulk(x)
    centre, spread = x.mean(0), x.std(0)
    ordered = np.sort(x, 0)
    flat = (np.diff(ordered, axis=0) <= 1e-15 * np.abs(ordered[1:]) + 1e3 * TINY).mean(0) > 0.5
    if flat.any():
        return int(flat.argmax())
    _, sizes, directions = np.linalg.svd((x - centre) / spread, full_matrices=False)
    return int(np.abs(directions[-1]).argmax()) if sizes[-1] < 1e-7 * sizes[0] else None


def _moving_axis(before: Array, after: Array) -> int | None:
    """The variable that changed most between two clouds, or None if they agree up to sampling noise."""
    frame = Frame.whiten(after)
    reach = [np.abs(x - frame.centre).max(0) for x in (before, after)]
    if (reach[1] > 2 * reach[0]).any() and (reach[1] > 10 * frame.scale).any():
        return int((reach[1] / frame.scale).argmax())  # a few paths are running away
    z = frame.to_frame(bulk(before))
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    noise = np.sqrt(2 * z.shape[1] / len(z))
    stretch, shift = np.abs(np.log(np.maximum(variances, 1e-300))), z.mean(0)
    if stretch.max() > 0.35 + 2.5 * noise:
        return int(np.abs(frame.axes @ directions[:, stretch.argmax()]).argmax())
    if np.linalg.norm(shift) > 0.25 + 1.5 * noise:
        return int(np.abs(frame.axes @ shift).argmax())
    return None


def _scout(
    sde: SDE,
    settled: Ensemble,
    frame: Frame,
    wells: Array,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> Ensemble:
    """Throw a quarter of the paths far out, or into wells. They come back, stay, or escape."""
    home = settled.x
    far = home + frame.scale * SCOUTED ** rng.random((PATHS, 1)) * rng.standard_normal(home.shape)
    if len(wells):
        far[::3] = rng.choice(wells, len(far[::3]))
    thrown = (rng.random(PATHS) < 0.25) & is_finite(sde, far)
    ensemble = settled.restarted(np.where(thrown[:, None], far, home))
    ensemble = ensemble._replace(own_step=ensemble.own_step * np.where(thrown, 0.02, 1))
    ensemble = _settle(sde, ensemble, rng, on_time)

    # A path that fell behind has found a stiff well only if it rests there: it neither swings nor creeps.
    z = frame.to_frame(_record(sde, ensemble, rng, 16, 1)[0])
    swings = np.linalg.norm(np.ptp(z, axis=0), axis=1) > np.linalg.norm(z, axis=2).max(0) / 3
    moves = np.diff(z @ frame.axes.T, axis=0)
    creeps = (np.abs(moves.sum(0)) >= 0.7 * np.abs(moves).sum(0)).any(1)
    lost = (ensemble.clock < 0.8 * np.median(ensemble.clock)) & (swings | creeps)
    return ensemble.restarted(np.where(lost[:, None], home, ensemble.x))


def _memory(sde: SDE, ensemble: Ensemble, rng: np.random.Generator) -> int:
    """How many strides a typical direction takes to forget where it was, up to a bound on the work."""
    frame = Frame.whiten(ensemble.x)
    start = np.tanh(frame.to_frame(ensemble.x))
    for strides in range(1, 128):  # noqa: B007
        ensemble = ensemble.advance(sde.dynamics, rng)
        if np.mean(start * np.tanh(frame.to_frame(ensemble.x))) < 0.25 * np.mean(start**2):
            break
    return strides


def _record(
    sde: SDE, ensemble: Ensemble, rng: np.random.Generator, count: int, gap: int
) -> tuple[Array, Array]:
    """`count` snapshots, `gap` strides apart, and the time that each path spent between them."""
    states = [ensemble]
    for _ in range(count):
        states.append(states[-1].advance(sde.dynamics, rng, gap))
    return np.stack([s.x for s in states[1:]]), np.diff([s.clock for s in states], axis=0)


def _branch(sde: SDE, ensemble: Ensemble, points: Array, memory: int, rng: np.random.Generator) -> Branches:
    gap = -(-memory // 24)
    count = -(-memory // gap)
    runs = []
    for _ in range(min(16, 96 // count)):
        starts = np.repeat(rng.choice(points, PATHS // BRANCHES), BRANCHES, 0)
        runs.append(_record(sde, ensemble.restarted(starts), rng, count, gap))
    paths, durations = (np.concatenate(part, 1) for part in zip(*runs, strict=True))
    return Branches(paths.reshape(count, -1, BRANCHES, sde.dim), durations.reshape(count, -1, BRANCHES))
