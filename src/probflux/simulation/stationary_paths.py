"""Paths that go on and on with one fixed step, and so sample the steady state if they mix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Points
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.frame import Frame
from probflux.simulation.splitting import BLOCK, LEGS, Legs, follow


@dataclass(frozen=True)
class MixingSettings:
    """The test that paths have forgotten their start, which compares where they were then and are now."""

    cells: int = 32  # more tell more wells apart, but make the correlation noisier
    forgotten: float = 0.25  # the correlation under which the start counts as forgotten
    margin: int = 5  # paths run this many times as long as that took, so that what is left dies away
    first_snapshots: int = 4  # before the first test
    test_divisor: int = 4  # later, the snapshots so far over this lie between two tests
    unstaggered: int = 64  # snapshots, within which most models forget by themselves
    patience: int = 512  # snapshots, after which the time that the paths need is extrapolated
    most_snapshots: int = 8192  # within which the start must be forgotten, or the model is refused


MIXING = MixingSettings()
SLOW = "paths take too long to forget where they began, so they can't give the density"
Rebalancing = Callable[[Points, np.random.Generator], Points]


class Swarm:
    """Blocks of paths that are seen after every `steps` steps of length `dt`.

    All paths take the same step, since shorter ones in some places would weigh those places more. A path that
    the scheme loses goes on as a copy of another, and is counted. If the paths can't mix between wells,
    `rebalanced` gives those their shares before each run.
    """

    def __init__(
        self, generator: Generator, x: Points, dt: float, steps: int, rebalanced: Rebalancing | None = None
    ) -> None:
        self.generator, self.dt, self.steps, self._rebalanced = generator, dt, steps, rebalanced
        self.blocks = list(x.reshape(-1, BLOCK, generator.dim).mT.copy())
        self._lost, self._seen = np.zeros((2, len(self.blocks)))

    @property
    def x(self) -> Points:
        """Where the paths are now."""
        return np.concatenate(self.blocks, 1).T

    @property
    def lost_share(self) -> float:
        """The share of the points so far that were lost."""
        return float(self._lost.sum() / max(self._seen.sum(), 1))

    def snapshots(self, block: int, count: int, seed: int) -> Array:
        """Advance one block, and return `count` snapshots of it, in shape (count, d, BLOCK)."""
        if self._rebalanced:
            self.blocks[block] = self._rebalanced(self.blocks[block].T, np.random.default_rng([seed, 1])).T
        legs = Legs(np.zeros(count), np.full(count, self.steps * self.dt), np.full(count, self.steps))
        x = np.concatenate(list(follow(self.generator, self.blocks[block], legs, seed)))
        alive = np.isfinite(x[-1]).all(0)
        self._seen[block] += count * BLOCK
        if not alive.all():
            self._lost[block] += np.isinf(x).any(1).sum()
        if alive.any():
            self.blocks[block] = x[-1][
                :, np.where(alive, np.arange(BLOCK), np.resize(alive.nonzero(), BLOCK))
            ]
        return x

    def advance(self, count: int, rng: np.random.Generator, staggered: bool = False) -> None:
        """Advance every block by `count` snapshots or, if `staggered`, each path by a random part of that."""

        def run(block: int, part: int, seed: int) -> int:
            x = self.snapshots(block, part, seed)
            if staggered:
                x = x[np.random.default_rng([seed, 2]).integers(part, size=BLOCK), :, np.arange(BLOCK)].T
                self.blocks[block] = np.where(np.isfinite(x).all(0), x, self.blocks[block])
            return part

        for part in np.diff(np.r_[0:count:LEGS, count]):
            on_all_cores(
                run, [(block, part, rng.integers(2**62)) for block in range(len(self.blocks))], np.asarray
            )


def mix(swarm: Swarm, rng: np.random.Generator, on_time: Callable[[], bool], staggering: bool = False) -> int:
    """Run a swarm until it has forgotten its start, which may give the wells any weights.

    Return the snapshots that this took. Raise `NotConverged` if the paths mix too slowly. With `staggering`,
    paths that are slow to forget are run for random times. That keeps the steady state, and spreads the
    phase of an oscillator at once, but what is returned is then no guide to the model's own memory.
    """
    memory = _memory_of(swarm.x)
    count, correlation = 0, 1.0
    while correlation > MIXING.forgotten:
        hopeless = (
            count > MIXING.patience and correlation ** (MIXING.most_snapshots / count) > MIXING.forgotten
        )
        if hopeless:
            raise NotConverged(SLOW)
        if not on_time():
            raise NotConverged("time ran out before paths could forget where they began. Allow more time")
        more = max(MIXING.first_snapshots, count // MIXING.test_divisor)
        swarm.advance(more, rng, staggered := staggering and count > MIXING.unstaggered)
        count, correlation = count + more, memory(swarm.x)
    swarm.advance((MIXING.margin - 1) * count, rng, staggered)
    return MIXING.margin * count


def _memory_of(start: Points) -> Callable[[Points], float]:
    """Return a function that gives the highest correlation between paths at their `start` and later."""
    frame = Frame.whiten(start)
    z = frame.to_frame(start)
    centres: list[Array] = []
    nearest = np.full(len(z), np.inf)
    while len(centres) < MIXING.cells:  # farthest-point sampling, so that every well gets a cell
        centres.append(z[nearest.argmax()])
        nearest = np.minimum(nearest, np.linalg.norm(z - centres[-1], axis=1))

    def described(x: Points) -> tuple[Array, Array]:
        """Return each point's cell, and a bounded function of each variable, with mean 0 and variance 1."""
        cells = (frame.to_frame(x) @ np.transpose(centres) - np.square(centres).sum(1) / 2).argmax(1)
        bounded = np.tanh((x - frame.centre) / frame.scale)
        return cells, (bounded - bounded.mean(0)) / bounded.std(0)

    first_cells, first_values = described(start)

    def memory(x: Points) -> float:
        cells, values = described(x)
        joint = np.histogram2d(first_cells, cells, MIXING.cells, [(0, MIXING.cells)] * 2)[0]
        # The second singular value is the highest correlation between any functions of the two cells. In
        # many variables the cells miss a single slow one, so each is tested by itself too.
        scaled = joint / np.sqrt(np.outer(joint.sum(1) + 1, joint.sum(0) + 1))
        return max(np.linalg.svd(scaled, compute_uv=False)[1], np.abs((first_values * values).mean(0)).max())

    return memory
