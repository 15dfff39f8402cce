"""Questions that are answered from the time series of steady paths, with errors from their scatter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.simulation.burn_in import burn_in
from probflux.simulation.first_swarm import mixed_swarm
from probflux.simulation.splitting import BLOCK, LEGS
from probflux.simulation.stationary_paths import SLOW, Swarm
from probflux.simulation.weak_order import weak_order
from probflux.solvers.paths.rounds import AIM
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class SeriesSettings:
    """How long paths are followed, and when their step is halved."""

    growth: float = 1.4  # of the data, between two estimates
    sure_noises: float = 2.5  # a bias over this many times the noise is taken to be real
    bias_share: float = 0.5  # of the aim: a real bias that is larger is cured


SERIES = SeriesSettings()
GROUPS = 4  # of independent paths in a block
HALVES = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]], bool)  # the ways to split them in two


class Reading(NamedTuple):
    """A way to turn mean products into an answer with a `distance`, and rougher ways that show its bias."""

    read: Callable[[Array], Any]
    rougher: dict[str, tuple[Callable[[Array], Any], float]]  # each with the bias as a share of the change


class Estimator(ABC):
    """What is taken from the series: `features` at snapshots `spacing` apart, in runs of `length`."""

    standard_errors: ClassVar[float]  # in the error
    spacing: float
    length: int

    @abstractmethod
    def features(self, x: Points) -> Array:
        """Return a row of numbers for each point."""

    @abstractmethod
    def products(self, series: Array) -> Array:
        """Return mean lagged products of a series, whose shape is (length, paths, features)."""

    @abstractmethod
    def readings(self, products: Array, noise: Array) -> list[Reading]:
        """Return the ways to read the `products`, of which the best wins. `noise` is a sample of theirs."""

    def mend(self, part: str) -> bool:
        """Change so as to lower a part of the error, and say whether that could be done."""
        return False


def steady_paths(generator: Generator, context: Context) -> tuple[Swarm, float]:
    """Return paths in the steady state, and the time that they took to forget their start."""
    rng, budget = context.rng, context.budget
    budget.stage("simulating")
    ensemble, _, found = burn_in(generator, rng, budget.on_time)
    try:
        return mixed_swarm(generator, ensemble, found.points, rng, budget.on_time)
    except NotConverged as error:
        if str(error) != SLOW:
            raise
        raise NotConverged(
            "paths mix too slowly for this. For the rate between deep wells, use transition"
        ) from None


def series_of(swarm: Swarm, block: int, length: int, features: Callable[[Points], Array], seed: Any) -> Array:
    """Take `length` or more snapshots of a block, and return their features: (snapshots, paths, features)."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(0, length, LEGS):
        x = swarm.snapshots(block, LEGS, int(rng.integers(2**62)))
        if not np.isfinite(x).all():
            raise NotConverged("the model is too stiff in places for paths that share one step")
        parts.append(features(x.mT.reshape(LEGS * BLOCK, -1)).reshape(LEGS, BLOCK, -1).astype(np.float32))
    return np.concatenate(parts)


def estimate(estimator: Estimator, mixed: Swarm, context: Context) -> Solution:
    """Follow paths at two steps, the longer of which is that of `mixed`, until the answer meets `tol`."""
    generator, rng, budget, aim = mixed.generator, context.rng, context.budget, AIM * context.tol
    ratio = 2 ** weak_order(generator, mixed.x, mixed.dt) - 1

    def segment(swarm: Swarm, block: int, seed: int) -> Array:
        series = series_of(swarm, block, estimator.length, estimator.features, seed)
        return np.array([estimator.products(group) for group in np.split(series, GROUPS, 1)])

    def rounds() -> Iterator[Round[Solution]]:
        dt, x = mixed.dt, mixed.x
        while True:
            steps = max(round(estimator.spacing / dt), 1)
            swarms = [Swarm(generator, x, estimator.spacing / count, count) for count in (2 * steps, steps)]
            sums: Any = 0.0
            runs, mended = 0, False
            while not mended:
                budget.stage("following paths")
                wanted, began = SERIES.growth * runs, budget.elapsed
                while not runs or (runs < wanted and budget.on_time()):
                    calls = [(s, b, rng.integers(2**62)) for s in swarms for b in range(len(s.blocks))]
                    found = np.array(on_all_cores(segment, calls, np.asarray))
                    sums, runs = sums + found.reshape(2, -1, *found.shape[1:]).mean(1), runs + 1
                solution = _best(
                    estimator,
                    sums[0] / runs,
                    sums[1] / runs,
                    ratio,
                    runs * len(x) * estimator.length,
                )
                errors, seconds = (
                    solution.errors,
                    (budget.elapsed - began) / max(runs - wanted / SERIES.growth, 1),
                )
                noise = SERIES.sure_noises * errors["sampling"] / estimator.standard_errors
                biases = {part: size for part, size in errors.items() if part != "sampling"}
                part = max(biases, key=biases.__getitem__)
                real = biases[part] > max(noise / (ratio if part == "steps" else 1), SERIES.bias_share * aim)
                if real and solution.error > aim:
                    mended = part == "steps" or estimator.mend(part)
                stuck = real and not mended and biases[part] > max(aim, 2 * errors["sampling"])
                yield Round(solution, solution.error, solution.error < aim or stuck, seconds)
            dt, x = swarms[1].dt / (1 + (part == "steps")), swarms[0].x

    return refine(rounds(), budget)


def _best(estimator: Estimator, fine: Array, coarse: Array, ratio: float, size: int) -> Solution:
    """Return the reading with the least error. `fine` and `coarse` have a first axis for the groups."""
    whole, solutions = fine.mean(0), []
    halves = [(own[half].mean(0), own[~half].mean(0)) for own in (fine, coarse) for half in HALVES]
    for read, rougher in estimator.readings(whole, (halves[0][0] - halves[0][1]) / 2):
        value = read(whole)
        noise = np.sqrt(np.mean([read(one).distance(read(other)) ** 2 for one, other in halves])) / 2
        biases = {part: share * value.distance(other(whole)) for part, (other, share) in rougher.items()}
        steps = value.distance(read(coarse.mean(0))) / ratio
        errors = ErrorBudget(sampling=estimator.standard_errors * noise, steps=steps, **biases)
        solutions.append(Solution(value, errors, size, 0))
    return min(solutions, key=lambda solution: solution.error)
