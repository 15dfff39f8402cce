"""A result against simulated paths, which share none of its machinery."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.stats import ks_2samp

from probflux.distributions.distribution import Distribution
from probflux.distributions.exit_times import ExitSolution
from probflux.distributions.transient import TransientSolution
from probflux.errors import NotConverged
from probflux.model.checks import MOST_AXES
from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import TINY, Array
from probflux.numerics.deadline import check_deadline
from probflux.problems import InitialValueProblem
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble
from probflux.simulation.exit_times import FINENESS, exit_times
from probflux.simulation.history import looks
from probflux.simulation.steady_sample import decorrelation_strides
from probflux.solvers.report import Check

RUNS = 6
MOST_STRIDES = 300  # a longer run is compared as far as these go
SCHEME = 0.03  # what the simulator's own steps may shift a distribution function by
SCHEME_AT_WALLS = 0.15
MOST_ERROR = (
    0.05  # of a result's own error that excuses a difference. A poor result must not be said to agree
)
REFINEMENTS = (1, 4, 16)  # of the simulator's step, while it disagrees: the fault may be its own


def check_steady(
    generator: Generator,
    shape: Distribution,
    error: float,
    rng: np.random.Generator,
    ensemble: Ensemble | None = None,
    memory: int = 0,
) -> Check:
    """Paths that start from a steady density must keep it, however slowly they mix.

    `ensemble` holds paths that have found their step already, and `memory` is their `decorrelation_strides`.
    """
    x = shape.draw(2 * RUNS * PATHS, rng)
    ensemble = ensemble or Ensemble.at(x[:PATHS], FIRST_SCALE, COURANT).advance(generator, rng, 60)
    most = 16 if generator.dim <= MOST_AXES else 127
    memory = min(memory, most) or decorrelation_strides(generator, ensemble, rng, most)

    def at(refinement: int) -> Check:
        step = float(ensemble.shared_step) / (2 * refinement)
        finer = ensemble._replace(courant=ensemble.courant / (2 * refinement), shared_step=np.asarray(step))
        runs = [finer.restarted(part) for part in np.split(x[::2], RUNS)]
        if refinement > 1:  # paths find their step from the whole cloud, and can miss a stiff well in it
            slopes = generator.linearised(x[:PATHS], x.std(0))[0]
            step = min(
                step,
                0.2 / np.quantile(np.abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(1) + TINY, 0.98),
            )
        for stride in range(1, refinement * (2 * memory + 4) + 1):
            runs = [
                run.advance(generator, rng, until=stride * STRIDE * step if refinement > 1 else np.inf)
                for run in runs
            ]
        return compared(generator, x[1::2], np.concatenate([run.x for run in runs]), error)

    return _refined(at, REFINEMENTS[: 3 if generator.dim <= MOST_AXES else 2])


def check_evolution(
    problem: InitialValueProblem, evolution: TransientSolution, error: float, rng: np.random.Generator
) -> Check | None:
    """An evolution against paths from its start. None if they can't reach a time that it serves."""

    def at(refinement: int) -> Check | None:
        generator, last = problem.generator, None
        with suppress(NotConverged):
            x = problem.law.draw(RUNS * PATHS, rng)
            seen = looks(generator, x, problem.begin, problem.end, rng, COURANT / refinement)
            for last in islice(seen, 1, MOST_STRIDES * refinement):  # noqa: B007
                pass
        check_deadline()
        if last is None or last.t < problem.first:
            return None
        shape, mass, _ = evolution.at(last.t, 0.1, rng)
        # Few independent paths are left once most have been absorbed.
        allowed = error + 0.02 * np.sqrt(-np.log(last.mass))
        check = compared(generator, shape.draw(RUNS * PATHS, rng), last.x, allowed)
        return replace(check, marginals=max(check.marginals, float(abs(mass - last.mass))))

    return _refined(at, REFINEMENTS[:2])


def check_passage(
    generator: Generator, law: InitialLaw, exits: ExitSolution, error: float, rng: np.random.Generator
) -> Check | None:
    """A passage against paths, by when they end, and by how many end at each boundary."""

    def at(refinement: int) -> Check | None:
        x = law.draw(4 * PATHS, rng)
        try:
            times, ways, reached = exit_times(
                generator, x, FINENESS / refinement, rng, lambda: True, MOST_STRIDES * refinement
            )
        except NotConverged:
            check_deadline()
            return None
        shares = np.maximum.accumulate(exits.shares.sum(1))
        own = np.interp(rng.random(RUNS * PATHS), shares, exits.times, right=np.inf)
        own, cut = (np.minimum(t, reached)[:, None] for t in (own, times))
        check = _compared(["the exit time"], Domain.unbounded(1), own, cut, error + SCHEME)
        ended = np.bincount(ways[times <= reached], minlength=exits.shares.shape[1]) / len(times)
        # If many times are cut off, their moments rest on where that was.
        check = check if ended.sum() > 0.95 else replace(check, means=0.0, spreads=0.0)
        gap = np.abs(ended - exits.left(np.asarray(reached))).max()
        return replace(check, marginals=max(check.marginals, float(gap)))

    return _refined(at, REFINEMENTS[:2])


def if_resolved(check: Check | None, rough: bool) -> Check | None:
    """Paths step over narrow features and jumps. Where there are any, they can confirm but not refute."""
    return None if rough and check and not check.passed else check


def compared(generator: Generator, x: Array, paths: Array, error: float) -> Check:
    """Samples `x` of a result, against paths."""
    return _compared(generator.names, generator.domain, x, paths, error)


def _refined(at: Callable[[int], Any], refinements: Sequence[int]) -> Any:
    check = None
    for refinement in refinements:
        check = at(refinement) or check
        if check is None or check.passed:
            break
    return check


def _compared(names: Sequence[str], domain: Domain, x: Array, paths: Array, error: float) -> Check:
    """Moments are of the middle 90%, since tails may be heavy, and a small far well may hold the rest."""
    # The simulator does not resolve the layer next to a wall.
    inner = domain.bounds.T + [[0.1], [-0.1]] * np.ptp(np.quantile(x, [0.05, 0.95], 0), axis=0)
    gaps = ks_2samp(np.clip(x, *inner), np.clip(paths, *inner), method="asymp").statistic
    noise = 2.5 * np.sqrt(1 / len(x) + 1 / len(paths))
    # Each sample's quantiles may stand for the other's at a level that is off by the sampling noise.
    levels, nudges = np.linspace(0.05, 0.95, 91), np.array([-1, 1])[:, None] * noise
    own = np.quantile(x, levels, 0)
    theirs = np.clip(
        own, *np.quantile(paths, np.clip(levels + nudges * np.sqrt(levels * (1 - levels)), 0, 1), 0)
    )
    floor = 1e-2 * np.ptp(np.quantile(np.concatenate([x, paths]), [0.001, 0.999], 0), axis=0) + TINY
    spread, other = np.hypot(own.std(0), floor), np.hypot(theirs.std(0), floor)
    return Check(
        variable=names[gaps.argmax()],
        marginals=float(gaps.max()),
        means=float(np.abs((theirs.mean(0) - own.mean(0)) / spread).max()),
        spreads=float(np.abs(np.log(other / spread)).max()),
        allowed=float(noise + min(error, MOST_ERROR) + (SCHEME_AT_WALLS if domain.bounded else SCHEME)),
    )
