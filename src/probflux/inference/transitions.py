"""Transition densities over any gaps: short ones by `bridges.py`, and the rest on a box that they share."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import expm

from probflux.inference.bridges import short_transitions
from probflux.inference.galerkin import Galerkin
from probflux.model.generator import Generator
from probflux.model.stop_times import StopTimes
from probflux.numerics.arrays import Array, Points
from probflux.numerics.deadline import check_deadline
from probflux.numerics.radau import BEFORE_END, STAGES, radau_step
from probflux.solvers.mesh.axis import lagrange


@dataclass(frozen=True)
class TransitionSettings:
    """The nodes and steps at each level, for the gaps that are not short."""

    sizes: tuple[tuple[int, ...], ...] = (
        (28, 42, 58, 80, 110, 150, 204, 280),
        (14, 19, 25, 32, 40, 50),
    )  # by dimension
    reaches: tuple[float, ...] = (3, 3.5, 4, 4.5, 5, 5.5, 6, 6.5)  # of the box, in standard deviations
    steps: tuple[int, ...] = (12, 16, 22, 30, 40, 54, 72, 96)  # in the shortest gap of a group
    gap_ratio: float = 5  # of the longest gap in a group to the shortest, at most
    stencil: int = 6  # steps, through which a polynomial is drawn to each gap's own length
    changing_divisor: int = 3  # on the steps, for a model that depends on t and so has Radau's
    searched: int = 256  # gaps, which the search for pulses takes as its whole time
    few_stops: int = 2  # of an integrator's, under which the model is smooth enough in time for a short gap
    most_numbers: int = 2**22  # in the arrays that are held at once
    lost: float = 10  # the doubt in a log-density that could not be solved for


TRANSITIONS = TransitionSettings()


@np.errstate(all="ignore")
def transitions(
    generator: Generator, x: Points, y: Points, t: Array, gaps: Array, level: int
) -> tuple[Array, Array]:
    """Return log p(y | x) from the times `t` over the `gaps`, and the doubt that no finer level shows."""
    logs, doubts = short_transitions(generator, x, y, t, gaps, level)
    done = np.isfinite(doubts) & (not generator.others)
    stops = np.zeros(0)
    if generator.time_dependent:
        # The search goes a few gaps at a time, however long the series is.
        search = StopTimes(generator, max(TRANSITIONS.searched * gaps.mean(), np.ptp(t) / 4), 1 + level / 2)
        stops, jumps = search.all_between(t.min(), (t + gaps).max(), np.vstack([x, y]))
        done &= (_within(stops, t, gaps) < TRANSITIONS.few_stops * (1 + level / 2)) & (
            _within(jumps, t, gaps) == 0
        )
    groups = (np.log(gaps / gaps.min()) / np.log(TRANSITIONS.gap_ratio) + 1e-9).astype(int)
    # Steps that are long only because a wall is near get a box of their own at that wall.
    if np.isfinite(walls := generator.domain.bounds[~generator.domain.periodic]).all(1).any():
        groups = (
            2 * groups
            + (x[:, ~generator.domain.periodic] > walls.mean(1))[:, np.isfinite(walls).all(1).argmax()]
        )
    for group in np.unique(groups[~done]):
        rows = np.flatnonzero((groups == group) & ~done)
        times, size = (
            t[rows].min() + np.array([0, gaps[rows].max()]),
            TRANSITIONS.sizes[generator.dim - 1][level],
        )
        form = Galerkin.around(
            generator, np.vstack([x[rows], y[rows]]), times, TRANSITIONS.reaches[level], size
        )
        own = np.log(
            (partial(_marched, stops=stops) if generator.time_dependent else _by_powers)(
                form, x[rows], y[rows], t[rows], gaps[rows], TRANSITIONS.steps[level]
            )
        )
        done[rows], doubts[rows] = np.isfinite(own), TRANSITIONS.lost * ~np.isfinite(own)
        doubts[rows] += form.misses_rates(times[0])
        logs[rows] = np.where(
            done[rows], own, np.minimum(logs[rows], np.nanmin(own, initial=np.inf, where=done[rows]))
        )
    return np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf), doubts


def _within(times: Array, t: Array, gaps: Array) -> Array:
    """Return how many of the sorted `times` lie inside each gap."""
    margin = (1 - BEFORE_END) * gaps
    return np.searchsorted(times, t + gaps - margin) - np.searchsorted(times, t + margin)


def _by_powers(form: Galerkin, x: Points, y: Points, t: Array, gaps: Array, steps: int) -> Array:
    """Return the densities of a model that does not depend on t, from powers of one exact step."""
    [matrix], _ = form.matrices(t[:1])
    if not np.isfinite(matrix).all():
        return np.full(len(x), np.nan)
    step = gaps.min() / steps
    counts = np.round(gaps / step).astype(int) - TRANSITIONS.stencil // 2
    powers = [expm(step * matrix)]
    while counts.max() >> len(powers):
        check_deadline()
        powers.append(powers[-1] @ powers[-1])
    found = []
    for rows in np.array_split(np.arange(len(x)), len(x) * len(matrix) // TRANSITIONS.most_numbers + 1):
        check_deadline()
        masses, readers = form.masses(x[rows]), form.readers(y[rows])
        for bit, power in enumerate(powers):
            chosen = (counts[rows] >> bit) & 1 > 0
            masses[chosen] = masses[chosen] @ power
        offsets = np.arange(TRANSITIONS.stencil)[:, None] + counts[rows] - gaps[rows] / step
        density = np.zeros(len(rows))
        for weights in lagrange(offsets)[0]:
            density, masses = density + weights * (masses * readers).sum(1), masses @ powers[0]
        found.append(density)
    return np.concatenate(found)


def _marched(form: Galerkin, x: Points, y: Points, t: Array, gaps: Array, steps: int, stops: Array) -> Array:
    """Return the densities of a model that depends on t, with steps of each gap's own that end at `stops`."""
    size, steps, found = len(form.nodes), steps // TRANSITIONS.changing_divisor, []
    for rows in np.array_split(
        np.arange(len(x)), min(len(x) * 9 * size**2 // TRANSITIONS.most_numbers + 1, len(x))
    ):
        masses, now, end = form.masses(x[rows]), t[rows], t[rows] + gaps[rows]
        usual, margin = (
            gaps[rows] / steps,
            np.maximum((1 - BEFORE_END) * gaps[rows], 4 * np.spacing(np.abs(end))),
        )
        while (going := now + margin < end).any():
            check_deadline()
            stop = np.r_[stops, np.inf][np.searchsorted(stops, now + margin)]
            step = (np.min([now + usual + margin, stop, end], 0) - now)[going, None]
            times = now[going, None] + step * np.minimum(STAGES, BEFORE_END)
            matrices = np.nan_to_num(form.matrices(times.ravel())[0]).reshape(-1, 3, size, size)
            masses[going] = radau_step(masses[going], matrices, step)[:, -1]
            now[going] += step[:, 0]
        found.append((masses * form.readers(y[rows])).sum(1))
    return np.concatenate(found)
