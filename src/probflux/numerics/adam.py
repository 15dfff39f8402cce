"""The Adam optimiser, run on a fixed set of points as in the papers behind the score and flow methods."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from probflux.errors import ModelError
from probflux.numerics.arrays import AnyArray, cast, take
from probflux.numerics.budget import Budget
from probflux.numerics.compilation import compiled
from probflux.numerics.lazy_jax import eqx, jax, jnp, optax

if TYPE_CHECKING:
    from probflux.numerics.trainable import Trainable

Network = TypeVar("Network", bound="Trainable")

# Steps in one compiled call. The clock is read between calls, and the result averages half of the last.
BLOCK = 100
SMOOTHING = 1e-12  # is added to |residual|, whose power has an infinite slope at zero if alpha < 1


@dataclass(frozen=True)
class Adam:
    """Settings for training by Adam in place of Gauss–Newton. Pass one to a solve as `optimizer`.

    It minimises the mean of |residual|^`alpha` over a fixed set of `points`, in `steps` steps that each use a
    random `batch` of them. The defaults are those of the score-loss paper (Liu, Wu and Zhang, ICLR 2025).
    """

    steps: int = 10_000
    learning_rate: float = 0.01
    batch: int = 2_000
    points: int = 20_000
    alpha: float = 1.0

    def __post_init__(self) -> None:
        if not all(isinstance(count, Integral) for count in (self.steps, self.batch, self.points)):
            raise ModelError("Adam's steps, batch and points are whole numbers")
        if not (isinstance(self.alpha, Real) and 0 < self.alpha <= 1):
            raise ModelError(f"alpha must lie in (0, 1], not {self.alpha}")
        positive_rate = isinstance(self.learning_rate, Real) and self.learning_rate > 0
        if self.steps < 1 or not 2 <= self.batch <= self.points or not positive_rate:
            raise ModelError("Adam needs steps ≥ 1, 2 ≤ batch ≤ points and a positive learning rate")

    def minimise(
        self,
        network: Network,
        residuals: Callable[[Network, Any], AnyArray],
        data: Any,
        rng: np.random.Generator,
        budget: Budget,
    ) -> tuple[Network, int]:
        """Return the trained network and the number of steps taken, which is fewer if time runs out.

        `data` is a pytree with a row for each point, and `residuals(network, batch)` is given some of its
        rows. The network is the mean of the last iterates, since the very last one jitters.
        """
        # Single precision is over twice as fast, and far finer than Adam's own noise.
        network, data = cast((network, data), np.float32)
        state = optax.adam(self.learning_rate).init(eqx.filter(network, network.trainable()))
        count = max(map(len, jax.tree.leaves(data)))
        ends = range(self.steps, 0, -BLOCK)[::-1]  # a short block comes first, since the last is averaged
        for done in budget.run("Adam", ends, len(ends)):
            size = min(BLOCK, done)
            epochs = [rng.permutation(count) for _ in range(-(-size * self.batch // count))]
            rows = np.concatenate(epochs)[: size * self.batch].reshape(size, self.batch)
            network, mean, state = _block(self, residuals, network, state, data, rows)
        return cast(mean, np.float64), done


@compiled
def _block(
    settings: Adam,
    residuals: Callable[[Network, Any], AnyArray],
    network: Network,
    state: Any,
    data: Any,
    rows: AnyArray,
) -> tuple[Network, Network, Any]:
    """Take one step for each row of `rows`, which holds the indices of a batch.

    Return the last network, the mean network over the second half of the steps, and the optimiser's state.
    """
    free, fixed = eqx.partition(network, network.trainable())

    def loss(free: Network, rows: AnyArray) -> AnyArray:
        batch = jax.tree.map(lambda part: take(part, rows), data)
        return jnp.mean((jnp.abs(residuals(eqx.combine(free, fixed), batch)) + SMOOTHING) ** settings.alpha)

    def step(carry: tuple[Network, Any], rows: AnyArray) -> tuple[tuple[Network, Any], Network]:
        free, state = carry
        updates, state = optax.adam(settings.learning_rate).update(jax.grad(loss)(free, rows), state)
        return (optax.apply_updates(free, updates), state), free

    (free, state), history = jax.lax.scan(step, (free, state), rows)
    mean = jax.tree.map(lambda leaf: leaf[len(leaf) // 2 :].mean(0), history)
    return eqx.combine(free, fixed), eqx.combine(mean, fixed), state
