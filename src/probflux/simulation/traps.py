"""Traps in a first passage: wells that few paths fall into, but that hold those for long.

They can decide the mean exit time and yet be missed, so they are searched for, and paths are started in them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.model.attractors import Attractors, find_attractors
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import Array, Mask, Points
from probflux.simulation.exit_times import FINENESS, exit_times


@dataclass(frozen=True)
class TrapSettings:
    """How traps are sought, and how well the time spent in one is measured."""

    start_points: int = 256  # enough for the centre and spread of the start
    widths_to_exit: float = 4  # the search's unit of length is the distance to an exit over this
    on_wall: float = 1e-12  # a start this near to a wall, as a share of its place, is on it
    paths: int = 512  # from each trap
    strides: tuple[int, ...] = 100, 1000, 10_000  # of ever longer runs, so that a shallow trap costs little
    enough_exits: int = 100  # give the mean time to about a tenth, so no longer run is needed
    margin: float = 10  # nor is one needed if the time is under the one that matters by this factor


TRAPS = TrapSettings()


def slowest_exit_time(
    generator: Generator,
    places: Points,
    enough: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> float:
    """Return an upper estimate of the mean exit time from the slowest of `places`.

    It is infinite if hardly any path from there ends. A time far under `enough` is found only roughly.
    """
    longest = 0.0
    for place in places:
        for strides in TRAPS.strides:
            x = np.tile(place, (TRAPS.paths, 1))
            times, _, reached, _ = exit_times(generator, x, FINENESS, rng, on_time, strides)
            ended = np.isfinite(times).sum()
            # The time at risk over the number of exits, which is taken two standard errors low.
            stay = np.minimum(times, reached).sum() / (ended - 2 * ended**0.5) if ended > 4 else np.inf
            if stay < enough / TRAPS.margin or ended > TRAPS.enough_exits:
                break
        if (longest := max(longest, stay)) == np.inf:
            break
    return longest


def find_traps(
    generator: Generator, start: InitialLaw, region: Callable[[Points], Mask] | None, rng: np.random.Generator
) -> Attractors:
    """Search round a start for the attractors that may hold paths back from the exits."""
    x = start.draw(TRAPS.start_points, rng)
    return find_attractors(generator, np.median(x, 0), _search_scale(generator, x, region), rng, region)


def _search_scale(generator: Generator, x: Points, region: Callable[[Points], Mask] | None) -> Array:
    """Return a length for each variable, in any units, from the distance between the start `x` and an exit.

    Along a variable with no wall or `region`, it is from where the drift or noise first changes by half.
    """
    centre = np.median(x, 0)
    distances = np.outer(np.geomspace(1e-40, 1e40, 321), [-1, 1]).ravel()
    lengths = []
    for axis in np.eye(generator.dim):
        far = centre + distances[:, None] * axis
        with np.errstate(all="ignore"):
            terms = np.hstack([generator.drift_at(far), generator.noise_at(far).reshape(len(far), -1)])
            # A coefficient that vanishes at the centre changes by half at once, and gives no length.
            nonzero = np.abs(terms[0]) > 1e4 * np.abs(terms[1] - terms[0])
            changed = ((np.abs(terms - terms[0]) > np.abs(terms[0]) / 2) & nonzero).any(1)
        out = ~generator.domain.contains(far) | (region(far) if region else False)
        # A wall that the start lies on gives no length either, so only the other side is looked at.
        on_wall = out.reshape(-1, 2)[
            np.abs(distances[::2]) <= TRAPS.on_wall * np.abs(centre @ axis) + 1e-40
        ].any(0)
        out, changed = (own & ~np.tile(on_wall, len(far) // 2) for own in (out, changed))
        lengths.append(np.abs(distances[out if out.any() else changed]).min(initial=np.inf))
    known = np.isfinite(lengths)
    longest = np.max(lengths, where=known, initial=0) or 1.0
    return np.where(known, lengths, longest) / TRAPS.widths_to_exit + x.std(0)
