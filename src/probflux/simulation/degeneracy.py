"""Tests on a cloud of simulated paths for signs that the model has no steady density."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probflux.errors import NoSteadyState
from probflux.model.coefficients import DRIFT, NOISE
from probflux.model.domain import OPEN
from probflux.model.generator import Generator
from probflux.model.terms.events import Event, Reset
from probflux.numerics.arrays import Array, Points
from probflux.numerics.frame import bulk

FIRST_SCALE = 1e-60  # the first spread and step of a simulation: below any model's own


@dataclass(frozen=True)
class DegeneracyLimits:
    """What counts as evidence. The limits are extreme, so that a model in odd units is not refused."""

    farthest: float = 1e60  # a path this far from the median has escaped, in any units
    most_spreads: float = 1e12  # and so has one this many spreads away, which no heavy tail explains
    spread_quantile: float = 0.9  # of the distances, so that a few escaping paths don't widen the spread
    shift_spreads: float = 10  # a shift that tests for a period passes this many sds, to leave the cloud
    same_value: float = 1e-9  # the relative difference in a coefficient that rounding may explain
    tied_share: float = 0.5  # a variable has collapsed if over this share of its values equal the next
    fewest_places: int = 8  # over which events must have spread a variable, for its ties to be excused
    thinnest: float = 1e-7  # a cloud is flat if its least width is under this share of its greatest


LIMITS = DegeneracyLimits()


def refuse_escape(names: Sequence[str], x: Points, room: Array) -> None:
    """Raise `NoSteadyState` if a path has run off to infinity.

    `room` is a length that is natural to each variable, or 0. It stands in for a spread that has collapsed.
    """
    distance = np.abs(x - np.median(x, 0))
    spread = np.maximum(np.quantile(distance, LIMITS.spread_quantile, 0), room + 1e6 * FIRST_SCALE)
    escaped = (distance.max(0) > LIMITS.farthest) | (distance.max(0) > LIMITS.most_spreads * spread)
    if escaped.any():
        raise NoSteadyState(f"there is no steady state: {names[escaped.argmax()]} escapes to infinity")


def refuse_repeating(generator: Generator, x: Points, axis: int) -> None:
    """Raise `NoSteadyState` if the model repeats along an unbounded variable, as it would round an angle."""
    if generator.domain.ends[axis] != (OPEN, OPEN):
        return
    name = generator.names[axis]
    for period in (4 * np.pi, 360):  # radians, which may be halved, and degrees
        turns = np.ceil(LIMITS.shift_spreads * x[:, axis].std() / period)
        shift = period * turns * np.eye(generator.dim)[axis]
        pairs = ((generator.values(part, x), generator.values(part, x + shift)) for part in (DRIFT, NOISE))
        if np.ptp(generator.values(DRIFT, x), axis=0).any() and all(
            (np.abs(a - b) <= LIMITS.same_value * np.abs(a).max(0)).all() for a, b in pairs
        ):
            raise NoSteadyState(
                f"there is no steady state: the model repeats along {name}, so nothing holds it in place. "
                f"If {name} is an angle, make it periodic in the domain"
            )


def flat_axis(generator: Generator, x: Points) -> int | None:
    """Return the main variable of a direction in which the cloud has no width, or None if there is none."""
    x = bulk(x)
    centre, spread = x.mean(0), x.std(0)
    ordered = np.sort(x, 0)
    tied = np.diff(ordered, axis=0) <= 1e-15 * np.abs(ordered[1:]) + 1e3 * FIRST_SCALE
    # Paths that an event put at one place at once stay together. That is no collapse if they move or wait.
    reset = np.isin(np.arange(generator.dim), [i for event in generator.terms(Event) for i in event.axes])
    if (reset := reset & ((~tied).sum(0) >= LIMITS.fewest_places)).any():
        speeds = np.take_along_axis(np.abs(generator.drift_at(x)), x.argsort(0), 0)
        waiting = np.isin(np.arange(generator.dim), [event.face[0] for event in generator.terms(Reset)])
        noisy = np.take_along_axis(generator.noise_at(x).any(2), x.argsort(0), 0)[1:]
        tied &= ~reset | (~waiting & ~noisy & (speeds[1:] <= LIMITS.same_value * speeds.max(0)))
    flat = tied.mean(0) > LIMITS.tied_share
    if flat.any():
        return int(flat.argmax())
    _, sizes, directions = np.linalg.svd((x - centre) / spread, full_matrices=False)
    return int(np.abs(directions[-1]).argmax()) if sizes[-1] < LIMITS.thinnest * sizes[0] else None
