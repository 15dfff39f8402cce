"""Adam on a fixed set of points, as the score-loss paper trains."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from probflux.errors import ModelError
from probflux.numerics.arrays import AnyArray, cast, take
from probflux.numerics.budget import Budget
from probflux.numerics.compilation import compiled
from probflux.numerics.trainable import Trainable

Network = TypeVar("Network", bound=Trainable)

BLOCK = 100  # steps in one compiled call


@dataclass(frozen=True)
class Adam:
    """Minimise the mean of |residual|^alpha. The defaults are the paper's."""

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
        """The mean of the last networks, since the very last one jitters; and the steps taken.

        `data` is a pytree with a row for each point.
        """
        # Single precision is over twice as fast, and far finer than Adam's own noise.
        network, data = cast((network, data), np.float32)
        state = optax.adam(self.learning_rate).init(eqx.filter(network, network.trainable()))
        count = max(map(len, jax.tree.leaves(data)))
        for done in budget.run("Adam", range(0, self.steps, BLOCK), -(-self.steps // BLOCK)):
            size = min(BLOCK, self.steps - done)
            epochs = [rng.permutation(count) for _ in range(-(-size * self.batch // count))]
            rows = np.concatenate(epochs)[: size * self.batch].reshape(size, self.batch)
            network, mean, state = _block(self, residuals, network, state, data, rows)
        return cast(mean, np.float64), done + size


@compiled
def _block(
    settings: Adam,
    residuals: Callable[[Network, Any], AnyArray],
    network: Network,
    state: Any,
    data: Any,
    rows: AnyArray,
) -> tuple[Network, Network, Any]:
    free, fixed = eqx.partition(network, network.trainable())

    def loss(free: Network, rows: AnyArray) -> AnyArray:
        batch = jax.tree.map(lambda part: take(part, rows), data)
        return jnp.mean((jnp.abs(residuals(eqx.combine(free, fixed), batch)) + 1e-12) ** settings.alpha)

    def step(carry: tuple[Network, Any], rows: AnyArray) -> tuple[tuple[Network, Any], Network]:
        free, state = carry
        updates, state = optax.adam(settings.learning_rate).update(jax.grad(loss)(free, rows), state)
        return (optax.apply_updates(free, updates), state), free

    (free, state), history = jax.lax.scan(step, (free, state), rows)
    mean = jax.tree.map(lambda leaf: leaf[len(leaf) // 2 :].mean(0), history)
    return eqx.combine(free, fixed), eqx.combine(mean, fixed), state
