"""Cutting an evolution into windows, each short enough for a simple frame and a small network."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from probflux.numerics.frame import Frame
from probflux.simulation.history import History
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import Window

FEWEST, MOST = 8, 128  # looks in a window
SHAPE_CHANGE = 0.35  # in the mean of any of the waves that measure a cloud's shape


def time_windows(
    history: History, chart: Chart, rng: np.random.Generator
) -> Iterator[tuple[Window, History]]:
    """Each window, and the part of the history that lies in it."""
    frames, dim = [chart.frame(chart.warp(x)) for x in history.points], len(chart.sources)
    waves = np.concatenate([np.eye(dim), rng.standard_normal((24, dim))])
    waves *= 1.8 / np.linalg.norm(waves, axis=1, keepdims=True)
    phases = (
        frame.to_frame(chart.features(x)) @ waves.T for frame, x in zip(frames, history.points, strict=True)
    )
    shapes = np.stack([np.exp(1j * phase.astype(np.float32)).mean(0) for phase in phases])

    def window(last: int) -> Window:
        return Window.following(history.times[first : last + 1], frames[first : last + 1], history.age)

    def too_long(last: int) -> bool:
        trial, looks = window(last), slice(first, last + 1)
        powers = np.vander(trial.coordinate(history.times[looks]), 4)
        wiggle = np.abs(powers @ np.linalg.lstsq(powers, shapes[looks])[0] - shapes[looks]).max()
        if wiggle > 0.08 or np.abs(shapes[looks] - shapes[first]).max() > SHAPE_CHANGE:
            return True
        return any(
            _far(trial.frame_at(t), own) for t, own in zip(history.times[looks], frames[looks], strict=True)
        )

    first, final = 0, len(frames) - 1
    while first < final:
        ends = range(first + FEWEST, min(first + MOST, final) + 1)
        last = (
            ends[-1]
            if ends and not too_long(ends[-1])
            else first + FEWEST + max(0, bisect_left(ends, True, key=too_long) - 1)
        )
        last = final if last > final - FEWEST else last
        chosen = window(last)
        yield chosen, history.during(slice(first, last + 1))
        frames[last], first = chosen.frame_at(history.times[last]), last


def _far(frame: Frame, own: Frame) -> bool:
    """Whether a cloud with the frame `own` looks shifted or stretched in `frame`."""
    stretch = np.linalg.svd(frame.jacobian * own.scale @ own.axes, compute_uv=False)
    return bool(np.abs(np.log(stretch)).max() > 0.25 or np.linalg.norm(frame.to_frame(own.centre)) > 0.3)


def aim_of(tol: float, windows: int) -> float:
    """The error to aim at in each window. Theirs add up like independent ones, and old ones fade."""
    return 0.7 * tol / np.sqrt(min(windows, 4))


def share_of(windows_left: int) -> float:
    """Of the time left, for the next window. It may be harder than the rest, but must not starve them."""
    return max(2 / (windows_left + 1), 0.5)
