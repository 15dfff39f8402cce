"""The search for the largest likelihood, from several starts, and what its peak says about each parameter."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.inference.likelihood import Value
from probflux.inference.surface import Peak, Surface
from probflux.numerics.arrays import TINY, Array
from probflux.numerics.budget import Budget
from probflux.numerics.sampling import sobol


@dataclass(frozen=True)
class SearchSettings:
    """How many starts are tried, and when a peak is in doubt. Pairs are as in `ClimbSettings`."""

    starts: tuple[int, int] = (3, 2)  # the model's own, and the best of some that are scattered
    scattered: tuple[int, int] = (32, 8)
    starts_time: float = 0.5  # the share of the time after which no more are begun
    rough_tol: float = 1.0  # the error at which peaks are compared
    same_place: float = 0.01  # of the ranges: nearer peaks are one
    level_gap: float = 0.5  # peaks whose heights differ by less count as level
    rival_gap: float = 3  # a peak that is no further under the highest is a rival to it
    at_bound: float = 1e-4  # of the range
    flat: tuple[float, float] = (
        1e-7,
        1e-4,
    )  # an eigenvalue of the scores' correlations, for a direction that the data can't see
    involved: float = 0.03  # the part of such a direction from which a parameter has no standard error
    widest: float = 0.5  # of its range: a larger standard error says less than that does
    curvature_steps: tuple[float, float] = (0.02, 0.8)  # in standard errors
    profile_rounds: int = 12
    profile_precision: float = 0.01  # in standard errors


SEARCH = SearchSettings()


class Summit(NamedTuple):
    """The highest peak, the covariance of the parameters there, and what the user should know of it."""

    u: Array
    found: Value
    covariance: Array  # NaN for a parameter that has no standard error
    notes: list[str]


def search(
    surface: Surface, tol: float, starts: int | None, rng: np.random.Generator, budget: Budget
) -> Summit:
    """Climb coarsely from each start, and then finely from the best."""
    own, count = surface.best.u, len(surface.names)
    starts = starts or SEARCH.starts[surface.noisy]
    budget.stage("trying starts")
    places = sobol(count, max(SEARCH.scattered[surface.noisy], 1 << starts.bit_length()), rng)[
        : None if starts > 1 else 0
    ]
    heights = np.array([surface.height(u, 0) for u in places])
    peaks: list[tuple[Peak, Value]] = []
    for k, u in enumerate([own, *places[np.argsort(-heights)][: starts - 1]], 1):
        if peaks and not budget.on_time(budget.elapsed * (1 / SEARCH.starts_time - 1)):
            break
        budget.stage(f"start {k} of {starts}")
        floor = max((found.value for _, found in peaks), default=-np.inf) - SEARCH.rival_gap
        peak = surface.climb(u, 0, floor=floor, known=[peak for peak, _ in peaks])
        if peak.height > -np.inf and peak.settled:
            same = [found for other, found in peaks if np.abs(other.u - peak.u).max() < SEARCH.same_place]
            far_below = Value(peak.height, np.inf, 0) if peak.height < floor - abs(floor) else None
            peaks.append((peak, same[0] if same else far_below or surface.exactly(peak.u, SEARCH.rough_tol)))
    if not peaks:
        raise NotConverged(
            "the data are impossible, or the model is refused, at every start. Narrow the ranges"
        )
    peaks.sort(key=lambda pair: -pair[1].value)
    budget.stage("refining")
    u, found = _refined(surface, peaks[0][0].u, tol)
    # A coarse likelihood has ripples of its own, so a near rival must be a peak of the finer one too.
    level = min(found.level, 1)
    best = Peak(u, surface.height(u, level))
    ends = [
        surface.climb(peak.u, level, known=[best])
        if found.value - own.value < SEARCH.rival_gap
        else peak._replace(height=own.value)
        for peak, own in peaks
        if peak is not peaks[0][0]
    ]
    if (
        ends
        and (higher := max(ends, key=lambda end: end.height)).height
        > max(best.height, found.value) + SEARCH.level_gap
    ):
        ends, (u, found) = (
            [best, *(end for end in ends if end is not higher)],
            _refined(surface, higher.u, tol),
        )
    budget.stage("standard errors")
    covariance, notes = _spread(surface, u, max(found.level - 1, 0))
    return Summit(
        u, found, covariance, notes + _on_starts(surface, Peak(u, found.value), ends, len(peaks), covariance)
    )


def _refined(surface: Surface, u: Array, tol: float) -> tuple[Array, Value]:
    """Climb at the level that `tol` needs at the peak. One under it will do, since a small error is level."""
    level, found = 0, surface.exactly(u, tol)
    while True:
        level = max(level, found.level - (not surface.noisy))
        u = surface.climb(u, level).u
        found = surface.exactly(u, tol)
        if found.level - (not surface.noisy) <= level:
            return u, found


def _spread(surface: Surface, u: Array, level: int) -> tuple[Array, list[str]]:
    """Return the inverse of the curvature, without the parameters for which it means nothing, and why."""
    names, notes = np.array(surface.names), []
    inside = np.minimum(u, 1 - u) > SEARCH.at_bound
    for name, value in zip(names[~inside], surface.values_at(u)[~inside], strict=True):
        notes.append(f"{name} is at its bound, {value:.4g}. The other standard errors take it as fixed")
    covariance, information = np.full((len(u), len(u)), np.nan), surface.information(u, level, inside)
    if information is None or not inside.any():
        return covariance, notes
    scales = np.sqrt(information.diagonal()[inside] + 1)
    sizes, axes = np.linalg.eigh(information[np.ix_(inside, inside)] / np.outer(scales, scales))
    seen = sizes > SEARCH.flat[surface.noisy]
    directions = np.zeros((len(u), seen.sum()))
    directions[inside] = (
        SEARCH.curvature_steps[surface.noisy] * axes[:, seen] / np.sqrt(sizes[seen]) / scales[:, None]
    )
    directions /= np.maximum(np.abs(directions).max(0, initial=0) / SEARCH.same_place / 5, 1)
    bends, turned = np.linalg.eigh(np.nan_to_num(surface.curvature(u, level, directions), posinf=0, neginf=0))
    peaked = directions @ turned
    covariance = peaked / np.where(bends > 0, bends, TINY**0.25) @ peaked.T
    blind = inside & (covariance.diagonal() > SEARCH.widest**2)
    blind[inside] |= np.linalg.norm(axes[:, ~seen], axis=1) > SEARCH.involved
    if blind.sum() > 1:
        notes.append(
            f"the data can't tell {' and '.join(names[blind])} apart, or say nothing of them. Fix one"
        )
    elif blind.any():
        notes.append(f"the data say next to nothing of {names[blind][0]}, within its range")
    stretch = np.where(inside & ~blind, surface.stretch_at(u), np.nan)
    return covariance * np.outer(stretch, stretch), notes


def _on_starts(surface: Surface, best: Peak, ends: list[Peak], count: int, covariance: Array) -> list[str]:
    """Say so if some of the `count` climbs had other `ends` than the best."""
    top, errors = surface.values_at(best.u), np.sqrt(covariance.diagonal())
    others = [
        end
        for end in ends
        if (np.abs(surface.values_at(end.u) - top) > errors).any()
        or best.height - end.height > SEARCH.rival_gap
    ]
    if not others:
        return []
    rival = max(others, key=lambda end: end.height)
    gap, values = best.height - rival.height, surface.values_at(rival.u)
    place = ", ".join(f"{name} = {value:.4g}" for name, value in zip(surface.names, values, strict=True))
    verdict = "is about as likely" if gap < SEARCH.rival_gap else f"is less likely, by {gap:.3g}"
    return [
        f"starts disagree: {count - len(others)} of {count} came here, and the next best, {place}, {verdict}"
    ]


def profile_end(
    surface: Surface, u: Array, axis: int, side: int, confidence: float, level: int, slopes: Array
) -> float:
    """Return where the profile likelihood has fallen too far on one side of its peak, or the range's end.

    `slopes` guess how far each place moves, for one standard error of the place `axis`.
    """
    wanted, top = NormalDist().inv_cdf((1 + confidence) / 2), surface.height(u, level)
    free, sign = np.arange(len(u)) != axis, 2 * side - 1
    near, far = (0.0, 0.0, u), None  # a distance, the root of twice the fall there, and the peak
    distance, room = wanted * slopes[axis], abs(side - u[axis])
    for _ in range(SEARCH.profile_rounds):
        distance = min(distance, room)
        heading = (near[2] - u) / near[0] if near[0] else sign * slopes / slopes[axis]
        guess = np.clip(u + distance * heading, 0, 1)
        if surface.height(guess, level) == -np.inf:
            guess = np.where(free, near[2], guess)
        peak = surface.climb(guess, level, free) if free.any() else Peak(guess, surface.height(guess, level))
        root = np.sqrt(2 * max(top - peak.height, 0))
        if abs(root - wanted) < SEARCH.profile_precision * (1 + 4 * surface.noisy) or (
            root < wanted and distance == room
        ):
            break
        near, far = (
            ((distance, root, peak.u), far) if root < wanted else (near, (distance, min(root, 3 * wanted)))
        )
        if far:
            distance = near[0] + (far[0] - near[0]) * (wanted - near[1]) / (far[1] - near[1])
        else:
            distance *= min(wanted / (root + TINY), 4)
    return float(surface.values_at(np.where(free, u, u + sign * min(distance, room)))[axis])
