"""Annealed importance sampling (Neal, 2001), for dimensions in which no fixed proposal will do."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, Mask, Points, cast
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.mixture import GaussianMixture, log_mixture
from probflux.solvers.score.networks.base import values
from probflux.solvers.score.networks.guard import GuardedNetwork


@dataclass(frozen=True)
class HMCSettings:
    """The moves of Hamiltonian Monte Carlo, and the tuning of their step."""

    leaps: int = 3  # leapfrog steps in a move, each of which costs a gradient
    shortest_step: float = 0.6  # each chain's step is the tuned one times a factor from this ...
    step_range: float = 0.8  # ... to this much more, so that no orbit is periodic
    batch: int = 256  # chains that move together, which are also enough to tune the step
    acceptance: float = 0.7  # the share of moves to take. Longer steps go farther but are refused more
    first_step: float = 0.1  # in standard deviations, where tuning starts
    tuning_moves: int = 24  # each of which adjusts the step
    coarse_moves: int = 16  # the first of them, which find the step's scale ...
    coarse_gain: float = 1.5  # ... by this gain on the log of the step
    fine_gain: float = 0.5  # the rest have this gain, so that it settles


@dataclass(frozen=True)
class AnnealingSettings:
    """The length and spacing of the path from the base to the network."""

    chains: int = 8 * CHUNK  # in each run. Their blocks of CHUNK give the noise
    tuned_shares: tuple[float, ...] = (0.0, 0.3, 1.0)  # the step is tuned at these, and interpolated between
    spacing_power: float = 1.5  # crowds the stages near the base, where the weights vary most
    trial_chains: int = 1024  # in the run that sets the number of stages ...
    trial_stages: int = 16  # ... which has this many itself
    log_weight_variance: float = 0.5  # is aimed at. It falls in proportion to the stages
    most_stages: int = 400  # which bounds the time of a run


HMC = HMCSettings()
ANNEALING = AnnealingSettings()


class HMCKernel:
    """Hamiltonian Monte Carlo moves that preserve the density base^(1 − share) × exp(share × u).

    The pooled covariance of the mixture `base` is the inverse mass matrix.
    """

    def __init__(self, network: GuardedNetwork, base: GaussianMixture, rng: np.random.Generator) -> None:
        # Single precision is twice as fast, and its rounding is far below the noise of the weights.
        self._fixed = cast((network, base.factors(), np.linalg.cholesky(base.pooled)), np.float32)
        self._rng = rng

    def move(self, z: Points, share: float, step: float) -> tuple[Points, Array, Mask]:
        """Move each chain once, and return its point, u − log base there, and whether it moved."""
        kernel = partial(_move, *self._fixed, *cast((np.asarray(share), np.asarray(step)), np.float32))
        seeds = self._rng.integers(2**62, size=len(z))
        z, gaps, taken = in_chunks(kernel, z.astype(np.float32), seeds, size=HMC.batch)
        return z.astype(float), gaps.astype(float), taken

    def step_for(self, z: Points, share: float) -> float:
        """Return the step at which chains from `z` take the wanted share of their moves."""
        step = HMC.first_step
        for k in range(HMC.tuning_moves):
            z, _, taken = self.move(z, share, step)
            gain = HMC.coarse_gain if k < HMC.coarse_moves else HMC.fine_gain
            step *= np.exp((taken.mean() - HMC.acceptance) * gain)
        return float(step)


def annealed(
    network: GuardedNetwork, base: GaussianMixture, rng: np.random.Generator
) -> Iterator[tuple[Points, Array]]:
    """Yield batches of points z, carried from `base` to the network's density, each with a log-proposal.

    That is u less the point's log-weight, so the points can be used as if drawn from a known proposal.
    """
    kernel = HMCKernel(network, base, rng)
    steps = [kernel.step_for(base.draw(HMC.batch, rng), share) for share in ANNEALING.tuned_shares]

    def run(count: int, stages: int) -> tuple[Points, Array]:
        z, log_weights = base.draw(count, rng), np.zeros(count)
        shares = np.linspace(0, 1, stages + 1) ** ANNEALING.spacing_power
        for before, share in pairwise(shares):
            z, gaps, _ = kernel.move(z, before, np.interp(before, ANNEALING.tuned_shares, steps))
            log_weights += (share - before) * gaps
        return z, log_weights

    # A trial run sets the number of stages. Its points are not used, so the weights stay unbiased.
    trial = run(ANNEALING.trial_chains, ANNEALING.trial_stages)[1]
    spread = np.ptp(np.quantile(trial, [0.5, 0.977])) / 2  # a standard deviation, from the side that matters
    needed = ANNEALING.trial_stages * spread**2 / ANNEALING.log_weight_variance
    stages = int(np.clip(needed, 2, ANNEALING.most_stages))
    while True:
        z, log_weights = run(ANNEALING.chains, stages)
        yield z, values(network, z) - log_weights


@compiled
def _move(
    network: GuardedNetwork,
    base: tuple[AnyArray, AnyArray, AnyArray],
    root: AnyArray,
    share: AnyArray,
    step: AnyArray,
    z: AnyArray,
    seeds: AnyArray,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Make the move of `HMCKernel.move`. `root` is the Cholesky factor of the inverse mass matrix."""

    def logs(z: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return the log of the density that is preserved, and u − log base."""
        own, known = jax.vmap(network)(z).astype(z.dtype), log_mixture(z, base)
        return known + share * (own - known), own - known

    def force(z: AnyArray) -> AnyArray:
        """Return the gradient without the guard, since any force gives a valid move."""
        total = jax.grad(
            lambda z: (share * jax.vmap(network.network)(z) + (1 - share) * log_mixture(z, base)).sum()
        )
        return total(z) @ root

    def leap(state: tuple[AnyArray, jax.Array], _: None) -> tuple[tuple[AnyArray, jax.Array], None]:
        y, momenta = state
        y = y + steps / 2 * momenta @ root.T
        momenta = momenta + steps * force(y)
        return (y + steps / 2 * momenta @ root.T, momenta), None

    keys = jax.random.split(jax.random.key(seeds[0]))
    first = jax.random.normal(keys[0], z.shape, z.dtype)
    chance, jitter = jax.random.uniform(keys[1], (2, len(z)), z.dtype)
    steps = step * (HMC.shortest_step + HMC.step_range * jitter[:, None])
    y, last = jax.lax.scan(leap, (z, first), length=HMC.leaps)[0]
    (before, gaps), (after, new_gaps) = logs(z), logs(y)
    taken = jnp.log(chance) < after - before + (first**2 - last**2).sum(1) / 2
    return jnp.where(taken[:, None], y, z), jnp.where(taken, new_gaps, gaps), taken
