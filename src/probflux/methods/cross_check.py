"""A result against simulated paths, which share none of its machinery."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.stats import ks_2samp

from probflux.arrays import Array
from probflux.errors import NotConverged
from probflux.estimation.course import Course
from probflux.estimation.exits import Exits
from probflux.estimation.shape import Shape
from probflux.methods.journey import Journey
from probflux.methods.request import HOPELESS
from probflux.model.domain import Domain
from probflux.model.dynamics import Field
from probflux.model.initial import InitialLaw
from probflux.model.sde import SDE
from probflux.results.report import Check
from probflux.simulation.ensemble import PATHS, Ensemble
from probflux.simulation.exit_times import FINENESS, exit_times
from probflux.simulation.history import looks

RUNS = 6
MOST_STRIDES = 300  # a longer run is compared as far as these go
SCHEME = 0.03  # what the simulator's own steps may shift a distribution function by
SCHEME_AT_WALLS = 0.15


def stays_put(
    sde: SDE, shape: Shape, error: float, ensemble: Ensemble, memory: int, rng: np.random.Generator
) -> Check | None:
    """Paths that start from a steady density must keep it, however slowly they mix."""
    if not error < HOPELESS:
        return None
    x = shape.draw(2 * RUNS * PATHS, rng)
    ensemble = ensemble._replace(courant=ensemble.courant / 2, shared_step=ensemble.shared_step / 2)
    runs = [ensemble.restarted(part).advance(sde, rng, 2 * memory + 4).x for part in np.split(x[::2], RUNS)]
    return compared(sde, x[1::2], np.concatenate(runs), error)


def keeps_up(journey: Journey, course: Course, error: float, rng: np.random.Generator) -> Check | None:
    """An evolution against paths from its start. None if they can't reach a time that it serves."""
    if not error < HOPELESS:
        return None
    sde, last = journey.sde, None
    with suppress(NotConverged):
        x = journey.law.draw(RUNS * PATHS, rng)
        for last in islice(looks(sde, x, journey.begin, journey.end, rng), 1, MOST_STRIDES):  # noqa: B007
            pass
    if last is None or last.t < journey.first:
        return None
    shape, mass, _ = course.at(last.t, 0.1, rng)
    # Few independent paths are left once most have been absorbed.
    check = compared(sde, shape.draw(RUNS * PATHS, rng), last.x, error + 0.02 * np.sqrt(-np.log(last.mass)))
    return replace(check, marginals=max(check.marginals, float(abs(mass - last.mass))))


def ends_alike(
    sde: SDE, law: InitialLaw, margin: Field | None, exits: Exits, error: float, rng: np.random.Generator
) -> Check | None:
    """A passage against paths, by when they end, and by how many end at each boundary."""
    if not error < HOPELESS:
        return None
    try:
        times, ways, reached = exit_times(
            sde, margin, law.draw(4 * PATHS, rng), FINENESS, rng, lambda: True, MOST_STRIDES
        )
    except NotConverged:
        return None
    shares = np.maximum.accumulate(exits.shares.sum(1))
    own = np.interp(rng.random(RUNS * PATHS), shares, exits.times, right=np.inf)
    own, cut = (np.minimum(t, reached)[:, None] for t in (own, times))
    check = _compared(["the exit time"], Domain.unbounded(1), own, cut, error + SCHEME)
    ended = np.bincount(ways[times <= reached], minlength=exits.shares.shape[1]) / len(times)
    # If most times are cut off, their moments rest on a few paths.
    check = check if ended.sum() > 0.5 else replace(check, means=0.0, spreads=0.0)
    gap = np.abs(ended - exits.left(np.asarray(reached))).max()
    return replace(check, marginals=max(check.marginals, float(gap)))


def compared(sde: SDE, x: Array, paths: Array, error: float) -> Check:
    """Samples `x` of a result, against paths."""
    return _compared(sde.names, sde.domain, x, paths, error)


def _compared(names: Sequence[str], domain: Domain, x: Array, paths: Array, error: float) -> Check:
    """Moments are of the middle 98%, since tails may be heavy."""
    # The simulator does not resolve the layer next to a wall.
    inner = domain.bounds.T + [[0.1], [-0.1]] * np.ptp(np.quantile(x, [0.05, 0.95], 0), axis=0)
    gaps = ks_2samp(np.clip(x, *inner), np.clip(paths, *inner), method="asymp").statistic
    low, high = np.quantile(x, [0.01, 0.99], 0)
    own, theirs = np.clip(x, low, high), np.clip(paths, low, high)
    spread, noise = own.std(0) + 1e-300, 2.5 * np.sqrt(1 / len(x) + 1 / len(paths))
    return Check(
        variable=names[gaps.argmax()],
        marginals=float(gaps.max()),
        means=float(np.abs((theirs.mean(0) - own.mean(0)) / spread).max()),
        spreads=float(np.abs((theirs.std(0) - own.std(0)) / spread).max()),
        allowed=float(noise + error + (SCHEME_AT_WALLS if domain.bounded else SCHEME)),
    )
