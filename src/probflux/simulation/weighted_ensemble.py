"""The rates of escape from a deep well, by a weighted ensemble (Huber and Kim, 1996).

Paths that climb towards a goal are split, and share their weight. Those that fall back are thinned out,
and the survivors gain weight. No mean is changed by this, but every height of the barrier has about as many
paths, so an escape that would take e¹⁵ tries is seen all the time. Their kicks are also pushed uphill, which
lowers the noise of the rate severalfold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.compilation import compiled_for_rows
from probflux.simulation.reaction_coordinates import ReactionCoordinate
from probflux.simulation.splitting import BLOCK, hashed_normals, take_step


@dataclass(frozen=True)
class EnsembleSettings:
    """How the way to each goal is cut into levels, and how the paths are shared between them."""

    replicas: int = 8  # independent blocks of paths, whose scatter gives the error
    levels: int = 48  # on the way to each goal: about one for each kT, on the flank of a barrier of 15
    last_levels: int = 4  # rise no higher. An exit empties them, but paths there are no more likely to count
    push: float = 0.6  # the share of the ideal push on a kick. The levels are rough, so all of it does harm
    most_push: float = 1.0  # in standard deviations of the kick
    splittings: int = 128  # steps, each with a splitting, in one call of compiled code
    most_learning_calls: int = 40  # in which the levels' weights are found: enough for about 50 kT
    settling_calls: int = 6  # of those, once they are known, in which the flux becomes steady
    home_weight: float = 0.9  # the levels that hold this much of the weight are one, which is never split
    home_levels: float = 8  # it gets as many paths as this many others
    most_growth: float = 6  # of a level's importance in a call. Too high a one would leave no path at home
    most_drift: float = 1.0  # of the log of a replica's weight. To rescale it more often would bias the flux


ENSEMBLE = EnsembleSettings()


class Trail(NamedTuple):
    """The history of one replica over some steps, from which its paths can be traced back."""

    x: Array  # (steps, d, BLOCK): where each step ended
    arrivals: Array  # (steps, BLOCK): the weight of each path that reached a goal in it
    parents: Array  # (steps, BLOCK): which of those paths each one of the next step is a copy of


class WeightedEnsemble:
    """Paths on their way to some goals. Making one runs them until their flux is steady.

    The replicas start from each of the `clouds` in turn. A path that reaches a goal ends or, if there are
    `restarts`, goes on from one of those. `trails` is the history of the last run.
    """

    trails: tuple[Trail, ...]

    def __init__(
        self,
        generator: Generator,
        coordinate: ReactionCoordinate,
        clouds: Sequence[Points],
        dt: float,
        rng: np.random.Generator,
        restarts: Points | None = None,
    ) -> None:
        self._generator, self._coordinate, self._rng = generator, coordinate, rng
        self.dt, self.restarts = dt, restarts
        self._states = [
            (rng.choice(cloud, BLOCK).T, np.full(BLOCK, 1 / BLOCK))
            for cloud in islice(cycle(clouds), ENSEMBLE.replicas)
        ]
        self._importance = np.ones((coordinate.goals, ENSEMBLE.levels))
        self._fluxes, self._weights = list[Array](), list[Array]()  # of each run
        seen: list[Array] = []  # the levels' weights, in each call since they and the flux were found
        for _ in range(ENSEMBLE.most_learning_calls):
            fluxes, occupations = self._call()
            shares = occupations.sum(0) / (occupations.sum() + TINY)
            wanted = _importance_for(np.mean([*seen, shares], 0))
            rising = (wanted > ENSEMBLE.most_growth * self._importance).any()
            seen = [*seen, shares] if fluxes.any() and not rising else []
            self._importance = np.minimum(wanted, ENSEMBLE.most_growth * self._importance)
            if len(seen) >= ENSEMBLE.settling_calls:
                break

    @property
    def runs(self) -> int:
        return len(self._fluxes)

    def rates(self, runs: slice = slice(None)) -> Array:
        """Return each replica's estimate of the rate of passage to each goal, in shape (replicas, k)."""
        return sum(self._fluxes[runs]) / (np.sum(self._weights[runs], 0) * self.dt + TINY)

    def run(self) -> None:
        """Measure the flux over some more steps."""
        fluxes, occupations = self._call()
        self._fluxes.append(fluxes)
        self._weights.append(occupations.sum((1, 2))[:, None])

    def entrances(self) -> Points | None:
        """Return points at which paths reached a goal in the last run, each as likely as its weight."""
        x = np.concatenate([trail.x.mT[trail.arrivals > 0] for trail in self.trails])
        weights = np.concatenate([trail.arrivals[trail.arrivals > 0] for trail in self.trails])
        return self._rng.choice(x, BLOCK, p=weights / weights.sum()).astype(float) if len(x) else None

    def _call(self) -> tuple[Array, Array]:
        """Return each replica's mean flux to each goal in a step, and its mean weight on each level."""
        keys = self._rng.integers(2**32, size=(ENSEMBLE.replicas, ENSEMBLE.splittings, 3), dtype=np.uint32)
        restarts = None if self.restarts is None else self._rng.choice(self.restarts, BLOCK).T
        shared = self._generator, self._coordinate, self._importance, np.asarray(self.dt), restarts
        calls = [(*shared, *state, own) for state, own in zip(self._states, keys, strict=True)]
        found = on_all_cores(_splittings, calls, np.asarray)
        x, weights, fluxes, occupations, self.trails = zip(*found, strict=True)
        totals = np.sum(weights, 1, keepdims=True) + TINY
        totals[np.abs(np.log(totals)) < ENSEMBLE.most_drift] = 1
        self._states = list(zip(x, weights / totals, strict=True))
        return np.array(fluxes), np.array(occupations)


def _importance_for(occupations: Array) -> Array:
    """Return the importance that gives each level as many paths, from their weights. At home it is 1."""
    at_home = np.cumsum(occupations.sum(0)) - occupations.sum(0) < ENSEMBLE.home_weight
    wanted = np.maximum(1 / ENSEMBLE.home_levels / (occupations + TINY), 1 + 1e-9)
    wanted[:, -ENSEMBLE.last_levels :] = 1
    # It never falls on the way, and does not rise where no path has been.
    return np.maximum.accumulate(np.where(at_home | (occupations == 0), 1, wanted), 1)


@compiled_for_rows
def _splittings(
    generator: Generator,
    coordinate: ReactionCoordinate,
    importance: AnyArray,
    dt: AnyArray,
    restarts: AnyArray | None,
    x: AnyArray,
    weights: AnyArray,
    keys: AnyArray,
) -> tuple[Any, ...]:
    goals = np.arange(coordinate.goals)[:, None]
    # The importance leaps at the edge of home. A push by that would make the weights wildly uneven.
    rises = jnp.pad(jnp.diff(jnp.log(importance), axis=1) * ENSEMBLE.levels, ((0, 0), (1, 1)))
    slopes = jnp.minimum(rises[:, 1:], rises[:, :-1])

    def located(x: AnyArray, ended: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Return each path's place among the levels, the gradient of log importance, and its arrivals."""
        progress, directions, inside = coordinate(generator, x)
        level = jnp.clip(progress.max(0) * ENSEMBLE.levels, 0, ENSEMBLE.levels - 1).astype(np.int32)
        goal = progress.argmax(0).astype(np.int32)
        places = ENSEMBLE.levels * goal + level
        gradient = ((goals == goal)[:, None] * directions).sum(0) * jnp.ravel(slopes)[places]
        return places, gradient, inside | ended & (goals == goal)

    def splitting(state: tuple[AnyArray, AnyArray, AnyArray], key: AnyArray) -> tuple:
        x, gradient, weights = state
        # The kick is pushed up the importance, and Girsanov's factor on the weight makes up for that.
        noise = jax.vmap(generator.diffusion.noise, (None, 1), 2)(jnp.zeros(()), x)
        push = ENSEMBLE.push * jnp.sqrt(dt) * (noise * gradient[:, None]).sum(0)
        push /= jnp.maximum(jnp.linalg.norm(push, axis=0) / ENSEMBLE.most_push, 1)
        normals = hashed_normals(generator, key[:2], jnp.zeros((), int))
        weights *= jnp.exp(-(push * (normals + push / 2)).sum(0))
        rows, survival = take_step(generator, tuple(jnp.asarray(x)), dt, normals + push)
        cutoffs = jax.scipy.special.ndtr(hashed_normals(generator, key[:2], jnp.ones((), int))[0])
        x = end = jnp.stack(rows)
        places, gradient, arrived = located(x, survival < cutoffs)
        arrivals, weights = arrived * weights, jnp.where(jnp.isfinite(x).all(0), weights, 0)
        if restarts is None:
            weights = jnp.where(arrived.any(0), 0, weights)
        else:
            x, gradient = jnp.where(arrived.any(0), restarts, x), jnp.where(arrived.any(0), 0, gradient)
            places = jnp.where(arrived.any(0), 0, places)
        own = jnp.ravel(importance)[places]

        # Systematic resampling, by importance times weight.
        edges = jnp.cumsum(own * weights)
        copies = jnp.floor(edges * (BLOCK / edges[-1]) + (key[2] + 0.5) / 2**32).astype(np.int32)
        parents = jnp.cumsum(jnp.zeros(BLOCK, np.int32).at[copies].add(1, mode="drop"))
        # The weight at home is kept exactly. Its noise would bias the flux, which is in proportion to it.
        at_home = own[parents] == 1
        shared = jnp.where(own == 1, weights, 0).sum() / jnp.maximum(at_home.sum(), 1)
        later = jnp.where(at_home, shared, edges[-1] / BLOCK / own[parents])
        trail = Trail(end.astype(np.float32), arrivals.sum(0), jnp.minimum(parents, BLOCK - 1))  # type: ignore[arg-type]
        occupation = jnp.zeros(importance.size).at[places].add(weights)
        return (x[:, parents], gradient[:, parents], later), (arrivals.sum(1), occupation, trail)

    first = x, located(x, jnp.zeros(BLOCK, bool))[1], weights
    seen: tuple[jax.Array, jax.Array, Trail]
    (x, _, weights), seen = jax.lax.scan(splitting, first, keys)
    return x, weights, seen[0].mean(0), seen[1].mean(0).reshape(importance.shape), seen[2]
