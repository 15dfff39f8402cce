"""The committor in many variables: a network is fitted to the outcomes of shots, and tested by more of them.

A shot is a path that is followed from a chosen point until it reaches the source or the target.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from probflux.distributions.time_scales import CommittorNetwork
from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.compilation import compiled
from probflux.numerics.frame import Frame
from probflux.numerics.refinement import Round
from probflux.simulation.splitting import BLOCK, LEGS, Legs, follow


@dataclass(frozen=True)
class CommittorSettings:
    """How shots are taken, how the network is fitted to them, and how it is tested."""

    steps: int = 3  # in a leg. A path's last place before it ends shows which region it met
    most_legs: int = 16 * LEGS  # after which the network's own value stands for the outcome
    undecided: float = 0.002  # the same, once the mean of q(1 − q) over a block is under this
    reused: tuple[int, ...] = (1, 3, 7)  # legs whose ends are starts too, with the same outcome
    blocks: int = 32  # of shots in a pass
    batch: int = 512
    width: int = 32  # of the two hidden layers
    rate: float = 0.01  # of Adam at first. It falls with the root of the passes
    decay: float = 0.03  # on the weights, which keeps the network plain where it has no shots
    first_passes: int = 16  # before the first test
    growth: float = 2  # of the passes, between two tests
    widening: float = 2  # the most by which starts are spread beyond the transitions' own
    least_interest: float = 0.01  # of a start whose outcome is all but sure, beside ½ for an even one
    probes: int = 48  # points of the test
    shots: float = 1.8  # from each: the square of this over the aim, so that their noise is half of that
    most_shots: int = 2**15
    margin: float = 1.15  # on the largest gap, since other points may have larger ones


COMMITTOR = CommittorSettings()
_ADAM = optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(COMMITTOR.decay, (False, True)))


def fit_committor(
    generator: Generator, x: Points, dt: float, aim: float, rng: np.random.Generator, budget: Budget
) -> Iterator[Round[tuple[CommittorNetwork, float]]]:
    """Yield networks with their errors. The generator's exits are source and target; `x` lie between."""
    domain, units = generator.domain, generator.clearances(x).std(0)
    frame = Frame.whiten(domain.embedded(x))
    sizes = [len(frame.centre), COMMITTOR.width, COMMITTOR.width, 1]
    layers = tuple(
        (rng.standard_normal((a, b)) / np.sqrt(a) * (b > 1), np.zeros(b))
        for a, b in zip(sizes, sizes[1:], strict=False)
    )
    network = mean = CommittorNetwork(frame, np.zeros(sizes[0]), layers)
    wide = domain.fold(x.mean(0) + (x - x.mean(0)) * rng.uniform(1, COMMITTOR.widening, (len(x), 1)))
    pool = np.vstack([x, wide[(generator.clearances(wide) > 0).all(1)]])

    def drawn(points: Points, count: int) -> Points:
        chances = np.nan_to_num(mean(domain, points))
        interest = np.sqrt(chances * (1 - chances)) + COMMITTOR.least_interest
        return rng.choice(points, count, p=interest / interest.sum())

    def shoot(starts: Points, step: float) -> list[tuple[Points, Array]]:
        blocks = starts.reshape(-1, BLOCK, generator.dim)
        calls = [(generator, mean, units, block, step, rng.integers(2**62)) for block in blocks]
        return on_all_cores(_shots, calls, np.asarray)

    state, passes, due = _ADAM.init((network.slope, network.layers)), 0, COMMITTOR.first_passes
    while True:
        began = budget.elapsed
        while passes < due and (not passes or budget.on_time()):
            budget.stage("fitting the committor")
            passes += 1
            starts, outcomes = map(
                np.concatenate, zip(*shoot(drawn(pool, COMMITTOR.blocks * BLOCK), dt), strict=True)
            )
            order = rng.permutation(len(starts)).reshape(-1, COMMITTOR.batch)
            z = frame.to_frame(domain.embedded(starts))[order]
            network, state = _fitted(
                network, state, z, outcomes[order], np.asarray(COMMITTOR.rate / passes**0.5)
            )
            share = min(1, 4 / passes)  # a running mean, mostly of the later half
            mean = jax.tree.map(lambda a, b, share=share: np.asarray(a + share * (b - a)), mean, network)
        budget.stage("testing the committor")
        probes = drawn(x, COMMITTOR.probes)
        count = BLOCK * (
            int(min((COMMITTOR.shots / aim) ** 2, COMMITTOR.most_shots) * budget.on_time()) // BLOCK + 1
        )
        found = np.array([outcomes[:BLOCK] for _, outcomes in shoot(probes.repeat(count, 0), dt / 2)])
        error = COMMITTOR.margin * np.abs(found.reshape(len(probes), -1).mean(1) - mean(domain, probes)).max()
        yield Round((mean, error), error, error < aim, (budget.elapsed - began) / 2)
        due = int(COMMITTOR.growth * due)


def _shots(
    generator: Generator, network: CommittorNetwork, units: Array, x: Points, dt: float, seed: int
) -> tuple[Points, Array]:
    """Shoot from a block of points. Return them and some later ones, with the outcome of each."""
    count = COMMITTOR.most_legs
    legs = Legs(np.zeros(count), np.full(count, COMMITTOR.steps * dt), np.full(count, COMMITTOR.steps))
    last, later = x, list[Points]()
    for seen in follow(generator, x.T, legs, seed):
        alive = np.asarray(np.isfinite(seen).all(1))
        later = later or [np.where(alive[k, :, None], seen[k].T, np.nan) for k in COMMITTOR.reused]
        last = np.where(alive[0, :, None], seen[alive.sum(0) - 1, :, np.arange(BLOCK)], last)
        outcomes = 1.0 * (generator.clearances(last) / units).argmin(1)
        outcomes[alive[-1]] = np.nan_to_num(network(generator.domain, last[alive[-1]]), nan=0.5)
        if np.mean(outcomes * (1 - outcomes)) < COMMITTOR.undecided:
            break
    # A later place that has ended has no weight. To drop it would change the shape of the compiled fit.
    gone = np.isnan(starts := np.vstack([x, *later])).any(1)
    return np.where(gone[:, None], x[0], starts), np.where(gone, np.nan, np.tile(outcomes, 1 + len(later)))


@compiled
def _fitted(network: CommittorNetwork, state: Any, z: AnyArray, outcomes: AnyArray, rate: AnyArray) -> Any:
    """Take a step of Adam on the cross-entropy of each batch."""

    def loss(weights: Any, z: AnyArray, outcomes: AnyArray) -> AnyArray:
        logits = CommittorNetwork(network.frame, *jax.tree.map(jnp.float32, weights)).logits(
            z.astype(np.float32)
        )
        return jnp.mean(
            optax.sigmoid_binary_cross_entropy(logits, jnp.nan_to_num(outcomes)) * ~jnp.isnan(outcomes)
        )

    def step(carried: Any, batch: Any) -> tuple[Any, None]:
        weights, state = carried
        moves, state = _ADAM.update(jax.grad(loss)(weights, *batch), state, weights)
        return (jax.tree.map(lambda w, move: w - rate * move, weights, moves), state), None

    (weights, state), _ = jax.lax.scan(step, ((network.slope, network.layers), state), (z, outcomes))
    return replace(network, slope=weights[0], layers=weights[1]), state
