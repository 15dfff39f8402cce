"""The weights of wells that paths seldom cross between, from the rates of passage among them.

The wells are the states of a Markov chain, whose steady law is their weights. That needs no potential.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.numerics.arrays import TINY, Array, Points
from probflux.simulation.reaction_coordinates import Basins, TowardsWells
from probflux.simulation.splitting import BLOCK
from probflux.simulation.stationary_paths import SLOW, Swarm, mix
from probflux.simulation.weighted_ensemble import ENSEMBLE, WeightedEnsemble
from probflux.simulation.wells import fastest_rate


@dataclass(frozen=True)
class WeighingSettings:
    """Which wells can be weighed, and how the error of their weights is found."""

    most_wells: int = 8  # each needs an ensemble, whose paths are shared between all the ways out
    blocks: int = 4  # of paths in each well, which show its shape
    filling_snapshots: int = 8  # in which they spread from its lowest point
    least_staying: float = 0.5  # a well that keeps a smaller share of them is only part of another's basin
    least_gap: float = 4  # between two wells, in sds of their sum. Nearer ones can't be told apart
    courant: float = 0.2  # the first step times the fastest well's rate. A rate's bias grows with the barrier
    first_calls: int = 4  # of each ensemble, before the error is first estimated
    growth: float = 1.5  # of those calls, between two estimates
    standard_errors: float = 2.5  # in the error
    left_bias: float = 0.4  # the share of the correction for the step that may itself be wrong
    chi_share: float = 0.75  # of the χ distance, on which error bars rest, that an error counts as at least
    most_blind_calls: int = 40  # after which an ensemble that still sees no steady flux is given up
    step_share: float = 0.5  # of the aim: a bias that is clearly larger halves the step
    most_spread: float = 0.3  # of the replicas' rates out of a well. More shows that escapes are hardly seen


WEIGHING = WeighingSettings()


class WellWeights(NamedTuple):
    """Points from within each well, the wells' weights, and the L1 error of those weights."""

    clouds: list[Points]
    basins: Basins
    weights: Array
    error: float
    settling_time: float  # in which paths forget where they were within a well
    dt: float  # a step that suits the wells

    def rebalanced(self, generator: Generator, x: Points, rng: np.random.Generator) -> Points:
        """Return the points with some moved between wells, so that each well has its due share."""
        due = np.searchsorted(self.weights.cumsum()[:-1], (np.arange(len(x)) + rng.random()) / len(x))
        labels, parts = nearest_well(generator, self.basins, x), []
        for k, count in enumerate(np.bincount(due, minlength=len(self.weights))):
            own = rng.permutation(x[labels == k])[:count]
            parts += [own, rng.choice(own if 2 * len(own) > count else self.clouds[k], count - len(own))]
        return rng.permutation(np.concatenate(parts))


def weigh_wells(
    swarm_from: Callable[[Points], Swarm],
    wells: Points,
    order: float,
    aim: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> WellWeights:
    """Return the weights of the `wells`, to an L1 error of `aim` if there is time, or raise `NotConverged`.

    `swarm_from` starts paths at some points, with a step that suits the model. `order` is their weak order.
    """
    if not 1 < len(wells) <= WEIGHING.most_wells:
        raise NotConverged(SLOW)
    swarms = [swarm_from(np.tile(well, (WEIGHING.blocks * BLOCK, 1))) for well in wells]
    if (generator := swarms[0].generator).terms(Event):  # which the weighted ensemble does not fire
        raise NotConverged(SLOW)
    clouds, basins, settling_time = _basins(swarms, wells, rng, on_time)
    dt = min(swarms[0].dt, WEIGHING.courant / fastest_rate(generator, wells, clouds[0].std(0)))

    def ensembles(dt: float) -> list[WeightedEnsemble]:
        return [
            WeightedEnsemble(generator, TowardsWells.of(basins, k), [cloud], dt, rng)
            for k, cloud in enumerate(clouds)
        ]

    fine, coarse, ratio = ensembles(dt), ensembles(2 * dt), 2**order - 1
    calls, more = 0, WEIGHING.first_calls
    while True:
        for _ in range(more):
            for ensemble in (*fine, *coarse[: len(coarse) * (calls % 2 == 0 or ratio < 2)]):
                ensemble.run()
            calls += 1
            if not on_time():
                break
        (weights, noise), (others, other_noise) = _steady_law(fine), _steady_law(coarse)
        # Richardson's extrapolation takes out most of the step's bias.
        correction, doubt = _size(weights - others, weights) / ratio, np.hypot(noise, other_noise) / ratio
        weights = softmax(np.log(weights + TINY) * (1 + 1 / ratio) - np.log(others + TINY) / ratio)
        noise = np.hypot((1 + 1 / ratio) * noise, other_noise / ratio)
        error = float(np.hypot(WEIGHING.standard_errors * noise, WEIGHING.left_bias * correction))
        if error < aim or not on_time() or (not np.isfinite(error) and calls > WEIGHING.most_blind_calls):
            break
        if WEIGHING.left_bias * (correction - WEIGHING.standard_errors * doubt) > WEIGHING.step_share * aim:
            dt /= 2
            fine, coarse, calls = ensembles(dt), fine, 0
        more = max(int((WEIGHING.growth - 1) * calls), WEIGHING.first_calls)
    if not np.isfinite(error):
        raise NotConverged(SLOW)
    return WellWeights(clouds, basins, weights, error, settling_time, dt)


def nearest_well(generator: Generator, basins: Basins, x: Points) -> Array:
    """Return the index of the well from which each point is fewest standard deviations away."""
    offsets = generator.domain.nearest_image(x[:, None] - basins.means)
    return np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(basins.covariances), offsets).argmin(1)


def _basins(
    swarms: list[Swarm], wells: Points, rng: np.random.Generator, on_time: Callable[[], bool]
) -> tuple[list[Points], Basins, float]:
    """Let each swarm fill its well. Return the deep wells' points and shapes, and the time it took."""
    generator, longest = swarms[0].generator, 0.0

    def shapes(clouds: list[Points], near: Points) -> Basins:
        offsets = [
            generator.domain.nearest_image(cloud - well) for cloud, well in zip(clouds, near, strict=True)
        ]
        covariances = np.array([np.atleast_2d(np.cov(own.T)) for own in offsets])
        sds = np.sqrt(np.diagonal(covariances, 0, 1, 2))
        with np.errstate(all="ignore"):  # a cloud is flat if a few of its paths have run away
            if not (
                np.linalg.eigvalsh(np.nan_to_num(covariances / sds[..., None] / sds[:, None])) > 1e-12
            ).all():
                raise NotConverged(SLOW)
        return Basins(near + [own.mean(0) for own in offsets], covariances)

    for swarm in swarms:
        swarm.advance(WEIGHING.filling_snapshots, rng)
    early = shapes([swarm.x for swarm in swarms], wells)._replace(means=wells)
    for swarm in swarms:
        longest = max(longest, mix(swarm, rng, on_time) * swarm.steps * swarm.dt)
    clouds = [swarm.x[nearest_well(generator, early, swarm.x) == k] for k, swarm in enumerate(swarms)]
    deep = [
        k for k, cloud in enumerate(clouds) if len(cloud) > WEIGHING.least_staying * WEIGHING.blocks * BLOCK
    ]
    if len(deep) < 2:
        raise NotConverged(SLOW)
    means, covariances = basins = shapes(clouds := [clouds[k] for k in deep], wells[deep])
    for i, j in zip(*np.triu_indices(len(deep), 1), strict=True):
        way = generator.domain.nearest_image(means[i] - means[j])
        if way @ np.linalg.solve(covariances[i] + covariances[j], way) < WEIGHING.least_gap**2:
            raise NotConverged(SLOW)
    return clouds, basins, longest


def _steady_law(ensembles: list[WeightedEnsemble]) -> tuple[Array, float]:
    """Return the chain's steady law, and its standard error in L1, by a jackknife over the replicas."""
    rates = np.stack([ensemble.rates() for ensemble in ensembles], 1)
    count, out = ENSEMBLE.replicas, rates.sum(2)
    with np.errstate(all="ignore"):
        laws = np.array([_stationary((rates.sum(0) - left_out) / (count - 1)) for left_out in rates])
        seen = (out.std(0) / np.sqrt(count) < WEIGHING.most_spread * out.mean(0)).all()
    noise = _size(np.sqrt((count - 1) * laws.var(0)), laws.mean(0))
    return laws.mean(0), float(noise) if seen and np.isfinite(noise) else np.inf


def _size(changes: Array, weights: Array) -> float:
    """Return the L1 size of changes in the weights, or more if it is a light well that changes."""
    return float(
        max(np.abs(changes).sum(), WEIGHING.chi_share * np.sqrt((changes**2 / (weights + TINY)).sum()))
    )


def _stationary(rates: Array) -> Array:
    """Return a chain's steady law without a subtraction, by Grassmann, Taksar and Heyman's elimination."""
    rates, law = rates.copy(), np.ones(len(rates))
    for k in range(len(rates) - 1, 0, -1):
        rates[:k, k] /= rates[k, :k].sum()
        rates[:k, :k] += np.outer(rates[:k, k], rates[k, :k])
    for k in range(1, len(rates)):
        law[k] = law[:k] @ rates[:k, k]
    return law / law.sum()
