"""Annealed importance sampling (Neal, 2001), for dimensions in which no fixed proposal will do."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array, cast
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.mixture import GaussianMixture, log_mixture
from probflux.solvers.score.networks.base import values
from probflux.solvers.score.networks.guard import GuardedNetwork

CHAINS = 8 * CHUNK
LEAPS = 3  # in one move of Hamiltonian Monte Carlo
MOST_STAGES = 400
TUNED = (0.0, 0.3, 1.0)  # the shares at which the step is found


class HMCKernel:
    """Hamiltonian moves that keep base^(1 − share) × exp(share × u)."""

    def __init__(self, network: GuardedNetwork, base: GaussianMixture, rng: np.random.Generator) -> None:
        # Single precision is twice as fast, and its rounding is far below the noise of the weights.
        self._fixed = cast((network, base.factors(), np.linalg.cholesky(base.pooled)), np.float32)
        self._rng = rng

    def move(self, z: Array, share: float, step: float) -> tuple[Array, Array, Array]:
        """Gives z, u − log base, and who moved."""
        kernel = partial(_move, *self._fixed, *cast((np.asarray(share), np.asarray(step)), np.float32))
        z, gaps, taken = in_chunks(
            kernel, z.astype(np.float32), self._rng.integers(2**62, size=len(z)), size=256
        )
        return z.astype(float), gaps.astype(float), taken

    def step_for(self, z: Array, share: float) -> float:
        """The step at which about 70% of moves are taken."""
        step = 0.1
        for k in range(24):
            z, _, taken = self.move(z, share, step)
            step *= np.exp((taken.mean() - 0.7) * (1.5 if k < 16 else 0.5))
        return float(step)


def annealed(
    network: GuardedNetwork, base: GaussianMixture, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """CHAINS points z at a time, each with what stands in for the log of a proposal's density there."""
    kernel = HMCKernel(network, base, rng)
    steps = [kernel.step_for(base.draw(256, rng), share) for share in TUNED]

    def run(count: int, stages: int) -> tuple[Array, Array]:
        z, log_weights, shares = base.draw(count, rng), np.zeros(count), np.linspace(0, 1, stages + 1) ** 1.5
        for before, share in pairwise(shares):
            z, gaps, _ = kernel.move(z, before, np.interp(before, TUNED, steps))
            log_weights += (share - before) * gaps
        return z, log_weights

    # A trial run sets the number of stages. Its points are not used, so the weights stay unbiased.
    spread = np.ptp(np.quantile(run(1024, 16)[1], [0.5, 0.977])) / 2
    stages = int(np.clip(16 * spread**2 / 0.5, 2, MOST_STAGES))
    while True:
        z, log_weights = run(CHAINS, stages)
        yield z, values(network, z) - log_weights


@compiled
def _move(
    network: GuardedNetwork,
    base: tuple[AnyArray, ...],
    root: AnyArray,
    share: AnyArray,
    step: AnyArray,
    z: AnyArray,
    seeds: AnyArray,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    def logs(z: AnyArray) -> tuple[AnyArray, AnyArray]:
        own, known = jax.vmap(network)(z).astype(z.dtype), log_mixture(z, base)
        return known + share * (own - known), own - known

    def force(z: AnyArray) -> AnyArray:
        """Any force gives a valid move, so this one does without the guard."""
        total = jax.grad(
            lambda z: (share * jax.vmap(network.network)(z) + (1 - share) * log_mixture(z, base)).sum()
        )
        return total(z) @ root

    def leap(state: tuple[AnyArray, AnyArray], _: None) -> tuple[tuple[AnyArray, AnyArray], None]:
        y, momenta = state
        y = y + steps / 2 * momenta @ root.T
        momenta = momenta + steps * force(y)
        return (y + steps / 2 * momenta @ root.T, momenta), None

    keys = jax.random.split(jax.random.key(seeds[0]))
    first = jax.random.normal(keys[0], z.shape, z.dtype)
    chance, jitter = jax.random.uniform(keys[1], (2, len(z)), z.dtype)
    steps = step * (0.6 + 0.8 * jitter[:, None])
    y, last = jax.lax.scan(leap, (z, first), length=LEAPS)[0]
    (before, gaps), (after, new_gaps) = logs(z), logs(y)
    taken = jnp.log(chance) < after - before + (first**2 - last**2).sum(1) / 2
    return jnp.where(taken[:, None], y, z), jnp.where(taken, new_gaps, gaps), taken
