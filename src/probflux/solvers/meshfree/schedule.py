"""Cutting an evolution into windows, each short enough for a simple frame and a small network."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import Array
from probflux.numerics.frame import Frame
from probflux.simulation.history import History
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import Window


@dataclass(frozen=True)
class ScheduleSettings:
    """How long a window may be. Longer windows are fewer, and each is harder to fit."""

    fewest_snapshots: int = 8  # after a window's first: enough to fit the polynomials of its frame
    most_snapshots: int = 128  # bounds the points that one window holds
    # A cloud's shape is measured by its characteristic function, along each axis and in random directions.
    random_waves: int = 24  # these see how the variables depend on each other
    wavenumber: float = 1.8  # in standardised units: lower sees only the covariance, and higher only noise
    most_change: float = 0.35  # of that function over a window, which the network has to learn
    most_wiggle: float = 0.08  # of that function about a cubic in s, since networks are smooth in time
    most_log_stretch: float = 0.25  # of a cloud in the window's frame, which should keep it standardised
    most_shift: float = 0.3  # likewise, in standard deviations
    aim: float = 0.7  # of `tol`, for all the windows together. It leaves room for the other errors
    remembered_windows: int = 4  # errors from before this many windows are taken to have faded
    least_time_share: float = 0.5  # of the time left that a window may use, however many follow it


SCHEDULE = ScheduleSettings()


def time_windows(
    history: History, chart: Chart, rng: np.random.Generator
) -> Iterator[tuple[Window, History]]:
    """Yield each window in turn, with the part of the history that lies in it.

    A window lasts as long as the cloud of paths keeps a simple shape, in a frame that follows the cloud's
    mean and covariance. Each frame begins exactly where the one before ended.
    """
    frames = [chart.frame(chart.warp(x)) for x in history.points]
    shapes = _characteristic_functions(history, chart, frames, rng)

    def window(last: int) -> Window:
        return Window.following(history.times[first : last + 1], frames[first : last + 1], history.age)

    def too_long(last: int) -> bool:
        trial, span = window(last), slice(first, last + 1)
        powers = np.vander(trial.coordinate(history.times[span]), 4)
        wiggle = np.abs(powers @ np.linalg.lstsq(powers, shapes[span])[0] - shapes[span]).max()
        if wiggle > SCHEDULE.most_wiggle or np.abs(shapes[span] - shapes[first]).max() > SCHEDULE.most_change:
            return True
        clouds = zip(history.times[span], frames[span], strict=True)
        return any(_misfits(trial.frame_at(t), own) for t, own in clouds)

    first, final = 0, len(frames) - 1
    while first < final:
        ends = range(first + SCHEDULE.fewest_snapshots, min(first + SCHEDULE.most_snapshots, final) + 1)
        if ends and not too_long(ends[-1]):
            last = ends[-1]
        else:
            last = ends.start + max(0, bisect_left(ends, True, key=too_long) - 1)
        if last > final - SCHEDULE.fewest_snapshots:  # too little would be left for another window
            last = final
        chosen = window(last)
        yield chosen, history.during(slice(first, last + 1))
        frames[last] = chosen.frame_at(history.times[last])
        first = last


def _characteristic_functions(
    history: History, chart: Chart, frames: list[Frame], rng: np.random.Generator
) -> Array:
    """Return the mean of exp(i k·z) for each snapshot and some wavevectors k, with z in its own frame."""
    dim = len(chart.sources)
    waves = np.concatenate([np.eye(dim), rng.standard_normal((SCHEDULE.random_waves, dim))])
    waves *= SCHEDULE.wavenumber / np.linalg.norm(waves, axis=1, keepdims=True)
    clouds = (frame.to_frame(chart.features(x)) for frame, x in zip(frames, history.points, strict=True))
    return np.stack([np.exp(1j * (z @ waves.T).astype(np.float32)).mean(0) for z in clouds])


def _misfits(frame: Frame, own: Frame) -> bool:
    """Return whether a cloud that `own` standardises looks shifted or stretched in `frame`."""
    stretch = np.linalg.svd(frame.jacobian * own.scale @ own.axes, compute_uv=False)
    shift = np.linalg.norm(frame.to_frame(own.centre))
    return bool(np.abs(np.log(stretch)).max() > SCHEDULE.most_log_stretch or shift > SCHEDULE.most_shift)


def window_aim(tol: float, windows: int) -> float:
    """Return the error to aim at in each window. Their errors add in squares, and old ones fade."""
    return SCHEDULE.aim * tol / np.sqrt(min(windows, SCHEDULE.remembered_windows))


def window_time_share(windows_left: int) -> float:
    """Return the next window's share of the time left. It may be hard, but must not starve the rest."""
    return max(2 / (windows_left + 1), SCHEDULE.least_time_share)
