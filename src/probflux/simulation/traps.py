"""How long paths take to end from the wells that few of them fall into, but that may hold those for long."""

from collections.abc import Callable

import numpy as np

from probflux.arrays import Array
from probflux.model.dynamics import Field
from probflux.model.sde import SDE
from probflux.simulation.exit_times import FINENESS, exit_times

PATHS = 512  # from each place
STRIDES = 100, 1000, 10_000  # for which they are followed, until the answer is clear


def longest_stay(
    sde: SDE,
    margin: Field | None,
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
                sde, margin, np.tile(place, (PATHS, 1)), FINENESS, rng, on_time, strides
            )
            ended = np.isfinite(times).sum()
            # The time at risk over the number of exits, which is taken two standard errors low.
            stay = np.minimum(times, reached).sum() / (ended - 2 * ended**0.5) if ended > 4 else np.inf
            if stay < enough / 10 or ended > 100:
                break
        if (longest := max(longest, stay)) == np.inf:
            break
    return longest
