"""The check of a solution against fresh simulation, which is a second opinion that catches gross faults.

Samples of the solution are compared with a few thousand paths, by each variable's Kolmogorov–Smirnov
distance, mean and standard deviation. A check that fails is repeated with finer steps, since the fault may be
the simulator's own.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.distributions.exit_times import ExitSolution
from probflux.distributions.transient import TransientSolution
from probflux.errors import NotConverged
from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import TINY, Points
from probflux.numerics.deadline import check_deadline
from probflux.problems import InitialValueProblem
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble
from probflux.simulation.exit_times import FINENESS, exit_times
from probflux.simulation.history import snapshots_between
from probflux.simulation.stationary_paths import Swarm
from probflux.simulation.steady_sample import MOST_MEMORY, decorrelation_strides
from probflux.simulation.well_weights import nearest_well, weigh_wells
from probflux.solvers.report import Check

C = TypeVar("C", Check, Check | None)


@dataclass(frozen=True)
class CheckEffort:
    """How much is simulated. The check should cost little beside the solve."""

    runs: int = 6  # of PATHS paths each: more would lower the sampling noise that must be allowed
    passage_runs: int = 4  # in place of `runs`, for the paths that are followed until they end
    most_strides: int = 300  # a longer evolution or passage is compared only as far as these go
    refinements: tuple[int, ...] = (1, 4)  # the divisors of the step, tried in turn while the check fails
    grid_refinements: tuple[int, ...] = (1, 4, 16)  # for a steady state in few variables, with cheap steps
    warm_up_strides: int = 60  # in which new paths find their step
    grid_memory: int = 16  # the longest decorrelation that is awaited in few variables, where solves are fast
    memories: int = 2  # the decorrelation times for which a steady state must be kept, so that a fault shows
    extra_strides: int = 4  # on top of those, for a model that forgets at once
    steady_refinement: int = 2  # a further divisor of the step there, since its bias would look like a fault
    stiff_quantile: float = 0.98  # of the paths' own rates, which a refined step must resolve
    well_steps: int = 8  # between two looks at the paths that fill a deep well
    well_error: float = 0.03  # to which deep wells are weighed. A fit that is wrong there is usually far off
    slice_tol: float = 0.1  # for the evolution's density at one time, which is only sampled


@dataclass(frozen=True)
class CheckAllowance:
    """What may differ in a check that passes. Differences are between distribution functions."""

    noise: float = 2.5  # times √(1/n + 1/m): a Kolmogorov–Smirnov distance that chance seldom reaches
    scheme: float = 0.03  # for the bias of the simulator's own steps
    scheme_at_walls: float = 0.15  # in its place in a bounded domain, where that bias is larger
    most_error: float = 0.05  # of the solution's own error, lest a poor solution be said to agree
    absorbed: float = 0.02  # times √(−log mass), since few paths are independent once most are absorbed
    least_ended: float = 0.95  # the share of paths that must end, or moments rest on where times were cut off
    tail: float = 0.05  # left out of moments at each end, as tails may be heavy or hold a small far well
    wall_layer: float = 0.1  # the share of the width next to a wall that the simulator does not resolve
    least_spread: float = 1e-2  # of the whole range, so that a narrow core does not magnify small differences


EFFORT = CheckEffort()
ALLOWED = CheckAllowance()


def check_steady(
    generator: Generator,
    distribution: Distribution,
    error: float,
    rng: np.random.Generator,
    ensemble: Ensemble | None = None,
    memory: int = 0,
) -> Check:
    """Check that paths which start from a steady density keep it.

    Slow mixing can't fail this check, but neither can wrong weights of wells. `error` is the density's
    estimated error. `ensemble` may hold paths that have found their step already, and `memory` their
    `decorrelation_strides`.
    """
    x = distribution.draw(2 * EFFORT.runs * PATHS, rng)  # half to start paths from, and half to compare with
    if ensemble is None:
        ensemble = Ensemble.at(x[:PATHS], FIRST_SCALE, COURANT)
        ensemble = ensemble.advance(generator, rng, EFFORT.warm_up_strides)
    few = generator.dim <= MOST_GRID_VARIABLES
    most = EFFORT.grid_memory if few else MOST_MEMORY
    memory = min(memory, most) or decorrelation_strides(generator, ensemble, rng, most)

    def at(refinement: int) -> Check:
        divisor = EFFORT.steady_refinement * refinement
        step = float(ensemble.shared_step) / divisor
        finer = ensemble._replace(courant=ensemble.courant / divisor, shared_step=np.asarray(step))
        runs = [finer.restarted(part) for part in np.split(x[::2], EFFORT.runs)]
        if refinement > 1:  # paths find their step from the whole cloud, and can miss a stiff well in it
            slopes = generator.linearised(x[:PATHS], x.std(0))[0]
            rates = np.abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(1) + TINY
            step = min(step, COURANT / np.quantile(rates, EFFORT.stiff_quantile))
        for stride in range(1, refinement * (EFFORT.memories * memory + EFFORT.extra_strides) + 1):
            until = stride * STRIDE * step if refinement > 1 else np.inf
            runs = [run.advance(generator, rng, until=until) for run in runs]
        return compare_samples(generator, x[1::2], np.concatenate([run.x for run in runs]), error)

    return _refined(at, EFFORT.grid_refinements if few else EFFORT.refinements)


def check_evolution(
    problem: InitialValueProblem, evolution: TransientSolution, error: float, rng: np.random.Generator
) -> Check | None:
    """Check an evolution against paths from its start, at the last time that they reach.

    Return None if they reach no time that the evolution serves.
    """
    generator = problem.generator

    def at(refinement: int) -> Check | None:
        last = None
        with suppress(NotConverged):
            x = problem.law.draw(EFFORT.runs * PATHS, rng)
            seen = snapshots_between(generator, x, problem.begin, problem.end, rng, COURANT / refinement)
            for last in islice(seen, 1, EFFORT.most_strides * refinement):  # noqa: B007
                pass
        check_deadline()
        if last is None or last.t < problem.first:
            return None
        distribution, mass, _ = evolution.at(last.t, EFFORT.slice_tol, rng)
        allowed = error + ALLOWED.absorbed * np.sqrt(-np.log(last.mass))
        check = compare_samples(generator, distribution.draw(EFFORT.runs * PATHS, rng), last.x, allowed)
        return replace(check, marginals=max(check.marginals, float(abs(mass - last.mass))))

    return _refined(at, EFFORT.refinements)


def check_passage(
    generator: Generator, law: InitialLaw, exits: ExitSolution, error: float, rng: np.random.Generator
) -> Check | None:
    """Check a first passage against paths from `law`, by when they end and how many end at each exit.

    Return None if the paths can't be followed.
    """

    def at(refinement: int) -> Check | None:
        x = law.draw(EFFORT.passage_runs * PATHS, rng)
        strides = EFFORT.most_strides * refinement
        try:
            times, ways, reached = exit_times(generator, x, FINENESS / refinement, rng, lambda: True, strides)
        except NotConverged:
            check_deadline()
            return None
        shares = np.maximum.accumulate(exits.shares.sum(1))
        own = np.interp(rng.random(EFFORT.runs * PATHS), shares, exits.times, right=np.inf)
        own, cut = (np.minimum(t, reached)[:, None] for t in (own, times))
        check = _compared(["the exit time"], Domain.unbounded(1), own, cut, error + ALLOWED.scheme)
        ended = np.bincount(ways[times <= reached], minlength=exits.shares.shape[1]) / len(times)
        check = check if ended.sum() > ALLOWED.least_ended else replace(check, means=0.0, spreads=0.0)
        gap = np.abs(ended - exits.left(np.asarray(reached))).max()
        return replace(check, marginals=max(check.marginals, float(gap)))

    return _refined(at, EFFORT.refinements)


def wells_disagreement(
    generator: Generator,
    distribution: Distribution,
    ensemble: Ensemble,
    wells: Points,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> float:
    """Return the L1 gap, beyond its noise, between a density's weights of deep wells and their rates' own.

    It is 0 if the wells are not of a kind that can be weighed so.
    """
    swarm_from = partial(Swarm, generator, dt=float(ensemble.shared_step), steps=EFFORT.well_steps)
    try:
        found = weigh_wells(swarm_from, wells, 2, EFFORT.well_error, rng, on_time)
    except NotConverged:
        check_deadline()
        return 0.0
    sample = next(distribution.weighted_samples(rng))
    own = np.bincount(nearest_well(generator, found.basins, sample.x), sample.weights, len(found.weights))
    gap = np.abs(own / own.sum() - found.weights).sum()
    return float(gap) if gap > 2 * found.error else 0.0


def unless_rough(check: Check | None, rough: bool) -> Check | None:
    """Drop a failed check of a `rough` model, which has jumps or narrow features that paths step over."""
    return None if rough and check and not check.passed else check


def compare_samples(
    generator: Generator, x: Points, paths: Points, error: float, axes: Sequence[int] = ()
) -> Check:
    """Compare the samples `x` of a solution, whose estimated error is `error`, with simulated `paths`.

    Both have the variables `axes`, or all of them.
    """
    axes = axes or range(generator.dim)
    return _compared([generator.names[i] for i in axes], generator.domain.part(axes), x, paths, error)


def _refined(at: Callable[[int], C], refinements: Sequence[int]) -> C:
    """Make the check `at` each refinement of the step until it passes, and return the last that was made."""
    check = at(refinements[0])
    for refinement in refinements[1:]:
        if check is None or check.passed:
            break
        check = at(refinement) or check
    return check


def _compared(names: Sequence[str], domain: Domain, x: Points, paths: Points, error: float) -> Check:
    """Do the work of `compare_samples`, for quantities that need not be a generator's variables."""
    from scipy.stats import ks_2samp  # slow to import, and a grid does without it

    middle = ALLOWED.tail, 1 - ALLOWED.tail
    width = np.ptp(np.quantile(x, middle, 0), axis=0)
    inner = domain.bounds.T + [[ALLOWED.wall_layer], [-ALLOWED.wall_layer]] * width
    gaps = ks_2samp(np.clip(x, *inner), np.clip(paths, *inner), method="asymp").statistic
    noise = ALLOWED.noise * np.sqrt(1 / len(x) + 1 / len(paths))
    # Moments are taken over percentiles. Each of the paths' may shift its level by the sampling noise.
    levels = np.linspace(*middle, 91)
    nudges = np.array([-1, 1])[:, None] * noise * np.sqrt(levels * (1 - levels))
    own = np.quantile(x, levels, 0)
    theirs = np.clip(own, *np.quantile(paths, np.clip(levels + nudges, 0, 1), 0))
    whole_range = np.ptp(np.quantile(np.concatenate([x, paths]), [0.001, 0.999], 0), axis=0)
    floor = ALLOWED.least_spread * whole_range + TINY
    spread, other = np.hypot(own.std(0), floor), np.hypot(theirs.std(0), floor)
    bias = ALLOWED.scheme_at_walls if domain.bounded else ALLOWED.scheme
    return Check(
        variable=names[gaps.argmax()],
        marginals=float(gaps.max()),
        means=float(np.abs((theirs.mean(0) - own.mean(0)) / spread).max()),
        spreads=float(np.abs(np.log(other / spread)).max()),
        allowed=float(noise + min(error, ALLOWED.most_error) + bias),
    )
