"""The rates of escape from a deep well, by a weighted ensemble (Huber and Kim, 1996).

Paths that climb towards another well are split, and share their weight. Those that fall back are thinned out,
and the survivors gain weight. No mean is changed by this, but every height of the barrier has about as many
paths, so an escape that would take e¹⁵ tries is seen all the time. Their kicks are also pushed uphill, which
lowers the noise of the rate severalfold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.compilation import compiled_for_rows
from probflux.simulation.splitting import BLOCK, Legs, hashed_normals, take_leg


@dataclass(frozen=True)
class EnsembleSettings:
    """How the way to each other well is cut into levels, and how the paths are shared between them."""

    replicas: int = 8  # independent blocks of paths, whose scatter gives the error
    levels: int = 48  # on the way to each well: about one for each kT, on the flank of a barrier of 15
    push: float = 0.6  # the share of the ideal push on a kick. The levels are rough, so all of it does harm
    splittings: int = 128  # steps, each with a splitting, in one call of compiled code
    most_learning_calls: int = 40  # in which the levels' weights are found: enough for about 50 kT
    settling_calls: int = 6  # of those, once they are known, in which the flux becomes steady
    home_weight: float = 0.9  # the levels that hold this much of the weight are one, which is never split
    home_levels: float = 8  # it gets as many paths as this many others
    most_growth: float = 6  # of a level's importance in a call. Too high a one would leave no path at home
    arrival: float = 0.85  # the share of Σ 1/distance² over the wells that one has, once a path lies in it
    most_drift: float = 1.0  # of the log of a replica's weight. To rescale it more often would bias the flux


ENSEMBLE = EnsembleSettings()


class Basins(NamedTuple):
    """The mean and covariance of the paths in each of k wells."""

    means: Points
    covariances: Array


class WeightedEnsemble:
    """Paths that last lay in the well `home`. Making one runs them until their flux is steady."""

    def __init__(
        self, generator: Generator, basins: Basins, home: int, x: Points, dt: float, rng: np.random.Generator
    ) -> None:
        self._generator, self._means, self._home, self._rng = generator, basins.means, home, rng
        self._metrics = np.linalg.inv([basins.covariances + basins.covariances[home], basins.covariances])
        self._dt = np.asarray(dt)
        self._states = [(rng.choice(x, BLOCK).T, np.full(BLOCK, 1 / BLOCK)) for _ in range(ENSEMBLE.replicas)]
        self._importance = np.ones((len(basins.means), ENSEMBLE.levels))
        self._fluxes = np.zeros((ENSEMBLE.replicas, len(basins.means)))
        self._weights = np.zeros((ENSEMBLE.replicas, 1))  # summed over the same calls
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
    def rates(self) -> Array:
        """Each replica's estimate of the rate of passage to each well, in shape (replicas, k)."""
        return self._fluxes / (self._weights * self._dt)

    def run(self) -> None:
        """Measure the flux over some more steps."""
        fluxes, occupations = self._call()
        self._fluxes += fluxes
        self._weights += occupations.sum((1, 2))[:, None]

    def _call(self) -> tuple[Array, Array]:
        """Return each replica's mean flux to each well in a step, and its mean weight on each level."""
        keys = self._rng.integers(2**32, size=(ENSEMBLE.replicas, ENSEMBLE.splittings, 3), dtype=np.uint32)
        shared = (
            self._generator,
            self._means,
            self._metrics,
            np.asarray(self._home),
            self._importance,
            self._dt,
        )
        calls = [(*shared, *state, own) for state, own in zip(self._states, keys, strict=True)]
        x, weights, fluxes, occupations = zip(*on_all_cores(_splittings, calls, np.asarray), strict=True)
        totals = np.sum(weights, 1, keepdims=True) + TINY
        totals[np.abs(np.log(totals)) < ENSEMBLE.most_drift] = 1
        self._states = list(zip(x, weights / totals, strict=True))
        return np.array(fluxes), np.array(occupations)


def _importance_for(occupations: Array) -> Array:
    """Return the importance that gives each level as many paths, from their weights. At home it is 1."""
    at_home = np.cumsum(occupations.sum(0)) - occupations.sum(0) < ENSEMBLE.home_weight
    wanted = np.maximum(1 / ENSEMBLE.home_levels / (occupations + TINY), 1 + 1e-9)
    # It never falls on the way, and does not rise where no path has been.
    return np.maximum.accumulate(np.where(at_home | (occupations == 0), 1, wanted), 1)


@compiled_for_rows
def _splittings(
    generator: Generator,
    means: AnyArray,
    metrics: AnyArray,
    home: AnyArray,
    importance: AnyArray,
    dt: AnyArray,
    x: AnyArray,
    weights: AnyArray,
    keys: AnyArray,
) -> tuple[AnyArray, ...]:
    domain, wells = generator.domain, np.arange(len(means))[:, None]
    between, within = metrics  # for each well: from home to it, and inside it
    slopes = jnp.asarray(jnp.gradient(jnp.log(importance), 1 / ENSEMBLE.levels, axis=1))

    def offsets(x: AnyArray, centres: AnyArray) -> AnyArray:
        """Return the offsets of the points (d, n) from k centres, the short way round any angle."""
        plain = x - centres[..., None]
        period = jnp.where(domain.periodic, domain.bounds[:, 1] - domain.bounds[:, 0], 1)[:, None]
        return (
            plain - domain.periodic[:, None] * period * jnp.round(plain / period) if domain.bounded else plain
        )

    def squares(metrics: AnyArray, offsets: AnyArray) -> AnyArray:
        return ((metrics @ offsets) * offsets).sum(1)

    gaps = squares(between, offsets(means[home][:, None], means)) + TINY

    def located(x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Return each path's place among the levels, the gradient of log importance, and its arrivals."""
        ahead, behind = offsets(x, means), offsets(x, means[home] + 0 * means)
        # Progress is 0 at home and 1 at another well, and is linear along Fisher's discriminant of the two.
        directions = between @ (behind - ahead) / gaps[..., None]
        progress = jnp.nan_to_num((directions * (behind + ahead)).sum(1) + 1) / 2
        progress = jnp.where(wells == home, -np.inf, progress)
        level = jnp.clip(progress.max(0) * ENSEMBLE.levels, 0, ENSEMBLE.levels - 1).astype(np.int32)
        goal = progress.argmax(0).astype(np.int32)
        places = ENSEMBLE.levels * goal + level
        gradient = ((wells == goal)[:, None] * directions).sum(0) * jnp.ravel(slopes)[places]
        nearness = 1 / (squares(within, ahead) + 1)
        return places, gradient, (progress > 1) & (nearness > ENSEMBLE.arrival * nearness.sum(0))

    def splitting(state: tuple[AnyArray, AnyArray, AnyArray], key: AnyArray) -> tuple:
        x, gradient, weights = state
        # The kick is pushed up the importance, and Girsanov's factor on the weight makes up for that.
        noise = jax.vmap(generator.diffusion.noise, (None, 1), 2)(jnp.zeros(()), x)
        push = ENSEMBLE.push * jnp.sqrt(dt) * (noise * gradient[:, None]).sum(0)
        normals = hashed_normals(generator, key[:2], jnp.zeros((), int))
        weights *= jnp.exp(-(push * (normals + push / 2)).sum(0))
        leg = Legs(*map(jnp.asarray, (0.0, dt, 1)))
        x = jnp.stack(
            take_leg(generator, tuple(jnp.asarray(x)), jnp.ones(BLOCK), leg, lambda _: normals + push)[0]
        )
        places, gradient, arrived = located(x)
        flux = (arrived * weights).sum(1)
        weights = jnp.where(arrived.any(0) | ~jnp.isfinite(x).all(0), 0, weights)
        own = jnp.ravel(importance)[places]

        # Systematic resampling, by importance times weight.
        edges = jnp.cumsum(own * weights)
        copies = jnp.floor(edges * (BLOCK / edges[-1]) + (key[2] + 0.5) / 2**32).astype(np.int32)
        parents = jnp.cumsum(jnp.zeros(BLOCK, np.int32).at[copies].add(1, mode="drop"))
        # The weight at home is kept exactly. Its noise would bias the flux, which is in proportion to it.
        at_home = own[parents] == 1
        shared = jnp.where(own == 1, weights, 0).sum() / jnp.maximum(at_home.sum(), 1)
        later = jnp.where(at_home, shared, edges[-1] / BLOCK / own[parents])
        return (x[:, parents], gradient[:, parents], later), (
            flux,
            jnp.zeros(importance.size).at[places].add(weights),
        )

    fluxes: jax.Array
    occupations: jax.Array
    (x, _, weights), (fluxes, occupations) = jax.lax.scan(splitting, (x, located(x)[1], weights), keys)
    return x, weights, fluxes.mean(0), occupations.mean(0).reshape(importance.shape)
