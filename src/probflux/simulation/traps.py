"""How long paths take to end from the wells that few of them fall into, but that may hold those for long."""

from collections.abc import Callable

import numpy as np

from probflux.model.attractors import Attractors, find_attractors
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import Array
from probflux.simulation.exit_times import FINENESS, exit_times

PATHS = 512  # from each place
STRIDES = 100, 1000, 10_000  # for which they are followed, until the answer is clear


def longest_stay(
    generator: Generator,
    places: Array,
    enough: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> float:
    """Return a cautious mean time to exit from the slowest of the places: infinite if no path from it ends.

    The work stops once the time is known to be far under `enough`.
    """
    longest = 0.0
    for place in places:
        for strides in STRIDES:
            times, _, reached = exit_times(
                generator, np.tile(place, (PATHS, 1)), FINENESS, rng, on_time, strides
            )
            ended = np.isfinite(times).sum()
            # The time at risk over the number of exits, which is taken two standard errors low.
            stay = np.minimum(times, reached).sum() / (ended - 2 * ended**0.5) if ended > 4 else np.inf
            if stay < enough / 10 or ended > 100:
                break
        if (longest := max(longest, stay)) == np.inf:
            break
    return longest


def find_traps(
    generator: Generator, start: InitialLaw, region: Callable[[Array], Array] | None, rng: np.random.Generator
) -> Attractors:
    """Search round a start for the attractors that may hold paths back from the exits."""
    x = start.draw(256, rng)
    return find_attractors(generator, np.median(x, 0), _reach(generator, x, region), rng, region)


def _reach(generator: Generator, x: Array, region: Callable[[Array], Array] | None) -> Array:
    """A length for each variable, in any units: how far it is from the start `x` to the nearest way out.

    A variable that has none gets the distance over which its drift or noise first changes by half.
    """
    centre, distances = np.median(x, 0), np.outer(np.geomspace(1e-40, 1e40, 321), [-1, 1]).ravel()
    lengths = []
    for axis in np.eye(generator.dim):
        far = centre + distances[:, None] * axis
        with np.errstate(all="ignore"):
            terms = np.hstack([generator.drift_at(far), generator.noise_at(far).reshape(len(far), -1)])
            changed = (
                (np.abs(terms - terms[0]) > np.abs(terms[0]) / 2)
                & (np.abs(terms[0]) > 1e4 * np.abs(terms[1] - terms[0]))
            ).any(1)
        out = ~generator.domain.contains(far) | (region(far) if region else False)
        lengths.append(np.abs(distances[out if out.any() else changed]).min(initial=np.inf))
    known = np.isfinite(lengths)
    return np.where(known, lengths, np.max(lengths, where=known, initial=0) or 1.0) / 4 + x.std(0)
