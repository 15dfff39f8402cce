"""The densities of the exit times of many like models, smoothly in their parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.linalg import expm

from probflux.errors import ModelError
from probflux.inference.galerkin import Galerkin
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian, InitialLaw, Uniform
from probflux.model.stop_times import StopTimes
from probflux.model.terms.walls import AbsorbingWall
from probflux.model.wall_frame import in_wall_frame
from probflux.numerics.arrays import TINY, Array, Points, lattice
from probflux.numerics.deadline import check_deadline
from probflux.numerics.radau import BEFORE_END, STAGES, radau_step
from probflux.sde import SDE


@dataclass(frozen=True)
class ExitSettings:
    """The nodes and steps at each level, and what is done with a density that they can't resolve."""

    sizes: tuple[tuple[int, ...], ...] = (
        (20, 26, 32, 44, 62, 88, 124, 170),
        (12, 16, 21, 27, 34, 42),
    )  # by dimension
    steps: tuple[int, ...] = (4, 7, 9, 13, 18, 24, 32, 42)  # in each doubling of the time
    reaches: tuple[float, ...] = (4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8)  # of the box, in standard deviations
    first_divisor: float = 25  # the steps first double at the earliest arrival's time over this
    most_doublings: int = 24
    turn: float = (
        7  # times that time, at which the steps of a model that changes turn from one rule to the other
    )
    ticks: int = 7  # times `steps`, in a unit of their clock
    overhang: int = 2  # steps past the last time, which keep the spline's end away from it
    after_jump: float = 0.05  # the first step after a jump in the model, as a share of the usual one
    start_nodes: int = 24  # of Gauss's rule for a start with a spread
    start_points: int = 1024  # that stand for a start of any other kind
    resolving: float = 32  # times the time in which the noise crosses a gap between nodes, over π²
    ripples: tuple[float, float] = (
        2,
        9,
    )  # their log beside the peak at first, and its fall by that time, as measured
    unresolved: float = 0.15  # of it or of the peak's time, before which the solution is not looked at
    fading: float = 12  # e-folds, by which the least density falls after the peak, since ripples fade too
    tail: tuple[float, float] = (1e-3, 1e-4)  # of its peak, between which a late density turns to its tail
    deepest: float = 28  # e-folds under the peak, below which rounding may rule
    soon: float = 1e-4  # of the time to diffuse to a wall, over which the noise's growth is measured
    straight: float = 0.1  # of its peak: a density is interpolated as it is below this, and by its log above
    floors: tuple[float, ...] = (
        1e-5,
        1e-6,
        1e-6,
        1e-7,
        1e-7,
        1e-8,
        1e-9,
        1e-9,
    )  # of the peak, where ripples rule
    most_numbers: int = 2**23  # in the matrices that are held at once


EXITS = ExitSettings()

# Gives the log-density at some times, and its error where that is not the basis's: both (times, walls).
Curves = Callable[[Array], tuple[Array, Array]]


class Start(NamedTuple):
    """A model in its walls' frame, points with weights that stand for its start, and its first exits."""

    generator: Generator
    x: Points
    weights: Array
    wald: "Wald"

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, sde: SDE) -> "Start":
        own = in_wall_frame(sde.generator), *_nodes_of(sde.start(), sde)
        return cls(*own, Wald.of(*own))


def exit_densities(models: list[SDE], end: float) -> Callable[[int], list[Curves]]:
    """Return the function that gives each model's curves at a level, up to the time `end`."""
    starts, dim = list(map(Start.of, models)), models[0].dim
    forced = bool((equations := models[0].equations) and "t" in equations.used)

    def at(level: int) -> list[Curves]:
        numbers = EXITS.sizes[dim - 1][level] ** (2 * dim) * 24 * EXITS.steps[level]
        batch = max(EXITS.most_numbers // numbers, 1)
        batches = (starts[k : k + batch] for k in range(0, len(starts), batch))
        return [
            own for some in batches for own in _solved(some, end, level, models[0].time_dependent, forced)
        ]

    return at


@np.errstate(all="ignore")
def _solved(starts: list[Start], end: float, level: int, changes: bool, forced: bool) -> list[Curves]:
    """Solve models together. One `changes` if its walls move, or if it is `forced` by t in its text."""
    size = EXITS.sizes[starts[0].generator.dim - 1][level]
    forms = [
        Galerkin.around(own, x, np.array([0, end]), EXITS.reaches[level], size, True) for own, x, *_ in starts
    ]
    earliest = max(min(end, *(start.wald.earliest for start in starts)), end / 2**EXITS.most_doublings)
    first, steps = earliest / EXITS.first_divisor, EXITS.steps[level]

    def clock(t: Array) -> Array:
        """Return a time in which early steps are even in √t, and late ones in log t."""
        return np.arcsinh(np.sqrt(t / (EXITS.turn * earliest)))

    smooth, t = True, _doubling_times(first, end, steps)
    if changes:
        ticks = np.arange(clock(np.array(end)) * EXITS.ticks * steps + EXITS.overhang) / (EXITS.ticks * steps)
        t = EXITS.turn * earliest * np.sinh(ticks) ** 2
    if changes and forced:
        t, smooth = _with_features(t, forms)
    rows = np.array([start.weights @ form.masses(start.x) for start, form in zip(starts, forms, strict=True)])
    rates = np.concatenate(list((_marched if changes else _squared)(forms, rows, t)))
    t = np.r_[0, (t[:-1, None] + np.diff(t)[:, None] * STAGES).ravel()] if changes else t

    def curves(rates: Array, wald: Wald, resolved: Array) -> Curves:
        clear = t[1:] > min(resolved.max(), wald.modes.min(), end / 2)
        peak = np.abs(rates[clear]).max(initial=1 / max(end, wald.earliest))
        if not np.isfinite(peak):
            raise ModelError("the model is not finite everywhere between its walls")
        # The wildest ripples come first, and would run on through the spline.
        kept = t[1:] > min(EXITS.unresolved * min(resolved.min(), wald.modes.min()), t[-7])
        knee, ripple = EXITS.straight * peak, np.log(EXITS.floors[level] * peak)
        knots, heights = clock(t[1:][kept]), np.arcsinh(rates[kept] / knee)
        # A spline would ring beside a jump in the model.
        spline = make_interp_spline(knots, heights, 5) if smooth else PchipInterpolator(knots, heights)

        @np.errstate(all="ignore")
        def at(times: Array) -> tuple[Array, Array]:
            guess, doubt = wald.logs(times)
            own = knee * np.sinh(spline(clock(np.maximum(times, t[1:][kept][0]))))
            # A density that ripples make negative is lifted smoothly, to about the guess if that is as low.
            lateness = np.maximum(times[:, None] / wald.modes - 1, 0)
            least = np.maximum(-np.logaddexp(-guess, EXITS.fading * lateness / (1 + lateness) - ripple), -300)
            lift = np.hypot(own, np.exp(least))
            logs = np.log(
                np.maximum(own, 0)
                + np.exp(2 * least) / (lift + np.abs(own)) * (1 + np.minimum(own, 0) / lift)
                + np.exp(least) * (np.minimum(own, 0) / lift) ** 2
            )
            doubts = (1 - np.maximum(own, 0) / lift) * np.logaddexp(1, np.log(np.abs(own)) - least)
            # The guess gives way once its error passes the ripples, which die away as the density widens.
            ripples = np.log(peak) + EXITS.ripples[0] - EXITS.ripples[1] * times[:, None] / resolved
            share = np.clip(
                np.fmax((guess + np.log(doubt) - ripples) / 3 + 0.5, 3 * times[:, None] / resolved - 2), 0, 1
            )
            share = share**2 * (3 - 2 * share) * (times[:, None] > t[1:][kept][0])
            logs, doubts = guess + share * (logs - guess), doubt + share * (doubts - doubt)
            for k, own in enumerate(rates[clear].T):
                if own.max() > EXITS.tail[1] * peak:
                    late, late_doubt, weight = _tail(t[1:][clear], own, times)
                    logs[:, k] += weight * (late - logs[:, k])
                    doubts[:, k] += weight * (late_doubt - doubts[:, k])
            return logs, doubts

        return at

    return [
        curves(rates[:, k], start.wald, np.maximum(_resolved(form, start), first))
        for k, (form, start) in enumerate(zip(forms, starts, strict=True))
    ]


def _tail(t: Array, rates: Array, times: Array) -> tuple[Array, Array, Array]:
    """Return the log-density long after its peak, where it keeps its relative accuracy, its doubt and weight.

    Past the last rate that can be trusted, it is carried on as one exponential.
    """
    t, logs = t[rates.argmax() :], np.log(rates[rates.argmax() :])
    count = np.argmin(np.r_[logs > logs[0] - EXITS.deepest, False])
    count -= 2 * (count < len(logs))  # which may be ripples already
    if count < 3:
        return 0 * times, 0 * times, 0 * times
    t, logs = t[:count], logs[:count]
    slopes, beyond = np.diff(logs[-3:]) / np.diff(t[-3:]), np.maximum(times - t[-1], 0)
    fall, bend = abs(slopes[1]) * beyond, np.ptp(slopes) / (t[-1] - t[-3]) * beyond**2
    found = PchipInterpolator(t, logs)(np.clip(times, t[0], t[-1]))
    upper, lower = logs[0] + np.log(EXITS.tail)
    return found - fall, np.minimum(fall, 2 * bend), np.clip((upper - found) / (upper - lower), 0, 1)


def _resolved(form: Galerkin, start: Start) -> Array:
    """Return, for each wall, the time from which the nodes resolve a density that began at a point."""
    found, variances = [], (start.generator.noise_at(start.x) ** 2).sum(2)
    for wall in start.generator.terms(AbsorbingWall):
        (lower, upper), x = form.box[wall.axis], start.x[:, wall.axis]
        cells = (x - lower) * (upper - x) / len(form.bases[wall.axis].nodes) ** 2
        found.append(EXITS.resolving * np.max(cells / (variances[:, wall.axis] + TINY)))
    return np.array(found)


class Wald(NamedTuple):
    """The exit times as they would be if the coefficients stayed as they are between the start and each wall.

    That holds early on, while the true density is too small to be resolved. The arrays are (points, walls).
    """

    weights: Array
    distances: Array  # in the noise of a unit of time
    speeds: Array  # towards the wall, in the same unit
    changes: Array  # of that speed on the way

    @classmethod
    def of(cls, generator: Generator, x: Points, weights: Array) -> "Wald":
        columns = []
        for wall in generator.terms(AbsorbingWall):
            way = np.vstack(
                [
                    wall.placed(x, (wall.place - wall.outward * share * wall.depth(x))[:, None])
                    for share in (0.2, 0.8)
                ]
            )
            noise = np.linalg.norm(generator.noise_at(way)[:, wall.axis], axis=1).reshape(2, -1) + TINY**0.25
            speeds = wall.outward * generator.drift_at(way)[:, wall.axis].reshape(2, -1) / noise
            distance = (wall.depth(x) / noise).mean(0)
            if (
                generator.time_dependent
            ):  # a noise that grows, as it does where walls close in, acts as a speed
                soon = EXITS.soon * distance.min() ** 2 + TINY
                later = np.linalg.norm(generator.noise_at(way, soon)[:, wall.axis], axis=1).reshape(2, -1)
                speeds = speeds + distance / 2 * np.clip(np.log(later / noise + TINY), -1, 1) / soon
            columns.append(
                [distance, speeds.mean(0), np.ptp(speeds, axis=0) + np.ptp(np.log(noise), axis=0) / distance]
            )
        return cls(weights[:, None], *np.moveaxis(np.array(columns), 0, -1))

    @property
    def modes(self) -> Array:
        """The time at which each wall's density peaks, from the nearest point of the start."""
        return (self.distances**2 / (1.5 + np.hypot(1.5, self.distances * self.speeds))).min(0)

    @property
    def earliest(self) -> float:
        return float(3 * self.modes.min())

    def logs(self, times: Array) -> tuple[Array, Array]:
        """Return the log-density, and roughly its error."""
        t = np.maximum(times, TINY**0.25)[:, None, None]
        lag = self.distances - self.speeds * t
        logs = np.log(self.weights * self.distances / np.sqrt(2 * np.pi * t**3)) - lag**2 / (2 * t)
        doubts = self.changes * (np.abs(self.speeds) * t + self.distances / 4) + (t / self.modes) ** 2 / 50
        return np.logaddexp.reduce(logs, 1), doubts.max(1)


def _nodes_of(law: InitialLaw, sde: SDE) -> tuple[Points, Array]:
    """Return points within the walls, and weights, that give a law's smooth means."""
    if isinstance(law, Gaussian) and not law.cov.any():
        return law.mean[None], np.ones(1)
    if isinstance(law, Gaussian) and np.count_nonzero(law.cov) == np.count_nonzero(law.cov.diagonal()):
        law = Uniform(law.mean, law.mean, np.sqrt(law.cov.diagonal()), np.zeros((sde.dim, 2), bool))
    if isinstance(law, Uniform):
        nodes, weights = np.polynomial.legendre.leggauss(EXITS.start_nodes)
        lines, shares = [], []
        for lower, upper, sd, bounds, periodic in zip(
            law.lower, law.upper, law.sds, sde.domain.bounds, sde.domain.periodic, strict=True
        ):
            ends = np.clip([lower - 6 * sd, upper + 6 * sd], *((-np.inf, np.inf) if periodic else bounds))
            line = ends.mean() + np.ptp(ends) / 2 * (nodes if np.ptp(ends) else np.zeros(1))
            lines.append(line)
            shares.append(weights[: len(line)] * np.exp(-(((line - lower) / (sd or np.inf)) ** 2) / 2))
        own = lattice(shares).prod(1)
        return lattice(lines), own / own.sum()
    x = law.spread(EXITS.start_points, np.random.default_rng(0))
    x = x[sde.domain.contains(sde.domain.wrap(x))]
    return x, np.full(len(x), 1 / len(x))


def _doubling_times(first: float, end: float, steps: int) -> Array:
    """Return the ends of the steps, which double in length after every so many."""
    doublings = np.maximum(np.arange(-1, np.log2(end / first) + 2), 0)
    t = np.r_[0, np.cumsum(np.repeat(first / steps * 2**doublings, steps))]
    return t[: np.searchsorted(t, end) + EXITS.overhang]


def _with_features(t: Array, forms: list[Galerkin]) -> tuple[Array, bool]:
    """Return the times with more at the models' pulses and jumps, and whether there is no jump."""
    searches = [(StopTimes(form.generator, np.inf, len(t) / 32), form.nodes) for form in forms]
    for stops, x in searches:
        stops.next(0.0, t[-1] / 2, x)
    times, jumped = [0.0], -np.inf
    while (now := times[-1]) < t[-1]:
        usual = np.interp(now, t[:-1], np.diff(t))
        wanted = now + min(usual, EXITS.after_jump * usual + now - jumped)
        times.append(min(stops.next(now, wanted, x) for stops, x in searches))
        jumped = times[-1] if any(stops.is_jump(times[-1]) for stops, _ in searches) else jumped
    return np.array(times), np.isinf(jumped)


def _marched(forms: list[Galerkin], rows: Array, t: Array) -> Iterator[Array]:
    """Yield the rates of exit at each stage of each step, for models that change in time."""
    steps, size = np.diff(t), rows.shape[1]
    count = max(EXITS.most_numbers // (3 * size**2 * len(forms)), 1)
    for first in range(0, len(steps), count):
        check_deadline()
        own = steps[first : first + count]
        times = t[first : first + len(own), None] + own[:, None] * np.minimum(STAGES, BEFORE_END)
        matrices, exits = map(np.array, zip(*(form.matrices(times.ravel()) for form in forms), strict=True))
        stages = [rows[:, None]]
        for k, step in enumerate(own):
            stages.append(radau_step(stages[-1][:, -1], matrices[:, 3 * k : 3 * k + 3], step))
        rows = stages[-1][:, -1]
        yield np.einsum("nti,ntiw->tnw", np.hstack(stages[1:]), exits)


def _squared(forms: list[Galerkin], rows: Array, t: Array) -> Iterator[Array]:
    """Yield the rates of exit after each step, for models that don't change. The steps are exact."""
    matrices, exits = map(np.concatenate, zip(*(form.matrices(t[:1]) for form in forms), strict=True))
    length, rows = t[1], rows[:, None]
    propagator = expm(np.nan_to_num(length * matrices)) + 0 * matrices
    for step in np.diff(t):
        if step > 1.5 * length:
            check_deadline()
            length, propagator = 2 * length, propagator @ propagator
        rows = rows @ propagator
        yield (rows @ exits).swapaxes(0, 1)
