"""The check of a mesh-free solution against fresh simulation: a second opinion that catches gross faults.

Samples of the solution are compared with a few thousand paths, by each variable's Kolmogorov–Smirnov
distance, mean and standard deviation. A check that fails is repeated with finer steps, since the fault may be
the simulator's own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import ks_2samp

from probflux.distributions.distribution import Distribution
from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Points
from probflux.numerics.deadline import check_deadline
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble
from probflux.simulation.stationary_paths import Swarm
from probflux.simulation.steady_sample import decorrelation_strides
from probflux.simulation.well_weights import nearest_well, weigh_wells
from probflux.solvers.report import Check


@dataclass(frozen=True)
class CheckEffort:
    """How much is simulated. The check should cost little beside the solve."""

    runs: int = 6  # of PATHS paths each: more would lower the sampling noise that must be allowed
    refinements: tuple[int, ...] = (1, 4)  # the divisors of the step, tried in turn while the check fails
    warm_up_strides: int = 60  # in which new paths find their step
    memories: int = 2  # the decorrelation times for which a steady state must be kept, so that a fault shows
    extra_strides: int = 4  # on top of those, for a model that forgets at once
    steady_refinement: int = 2  # a further divisor of the step there, since its bias would look like a fault
    stiff_quantile: float = 0.98  # of the paths' own rates, which a refined step must resolve
    well_steps: int = 8  # between two looks at the paths that fill a deep well
    well_error: float = 0.03  # to which deep wells are weighed. A fit that is wrong there is usually far off


@dataclass(frozen=True)
class CheckAllowance:
    """What may differ in a check that passes. Differences are between distribution functions."""

    noise: float = 2.5  # times √(1/n + 1/m): a Kolmogorov–Smirnov distance that chance seldom reaches
    scheme: float = 0.03  # for the bias of the simulator's own steps
    scheme_at_walls: float = 0.15  # in its place in a bounded domain, where that bias is larger
    most_error: float = 0.05  # of the solution's own error, lest a poor solution be said to agree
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
    memory = memory or decorrelation_strides(generator, ensemble, rng)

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

    for refinement in EFFORT.refinements:
        if (check := at(refinement)).passed:
            break
    return check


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


def compare_samples(
    generator: Generator, x: Points, paths: Points, error: float, axes: Sequence[int] = ()
) -> Check:
    """Compare the samples `x` of a solution, whose estimated error is `error`, with simulated `paths`.

    Both have the variables `axes`, or all of them.
    """
    axes = axes or range(generator.dim)
    names, domain = [generator.names[i] for i in axes], generator.domain.part(axes)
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
