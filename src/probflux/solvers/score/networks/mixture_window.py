"""A window that starts from a mixture, whose parts may each move and change their own shape."""

from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.solvers.meshfree.window import EDGE
from probflux.solvers.score.networks.adaptive import Quadratic
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.networks.perceptron import Jet, of_sum
from probflux.solvers.score.networks.window import DEGREE, FixedTimeNetwork, Separable, WindowNetwork

MOST_PARAMETERS = 1600


class MixtureWindowNetwork(WindowNetwork):
    """Adds log Σₖ exp(partₖ + qₖ(z, s) − qₖ(z, −EDGE)) − (1 − τ) log Σₖ exp(partₖ), with quadratics qₖ.

    That is 0 at the start. In many dimensions a perceptron is slow to learn the seam between two bumps.
    """

    parts: tuple[Network, ...]
    log_weights: Array
    quadratics: tuple[Separable, ...]

    @classmethod
    def of(
        cls, plain: WindowNetwork, parts: tuple[Network, ...], weights: Array, dim: int
    ) -> Self | WindowNetwork:
        terms = Quadratic(np.zeros((DEGREE, dim)), np.zeros((DEGREE, dim * (dim + 1) // 2)))
        quadratic = Separable(terms, np.zeros(DEGREE + 1))
        if len(parts) * len(quadratic.parameters) > MOST_PARAMETERS:
            return plain
        # With no change at all, the shape stays as it was, and no other first guess is needed.
        change = eqx.tree_at(lambda c: c.terms[0].terms[0].triangle, plain.change, replace_fn=np.zeros_like)
        return cls(plain.start, change, parts, np.log(weights), (quadratic,) * len(parts))

    def __call__(self, y: AnyArray) -> AnyArray:
        return super().__call__(y) + self._added(y)

    def derivatives(self, y: AnyArray, diffusion: AnyArray) -> tuple[AnyArray, AnyArray]:
        z, share, space = y[:-1], (y[-1] / EDGE + 1) / 2, diffusion[:-1, :-1]
        still = _jet([(part(z), *part.derivatives(z, space)) for part in self.parts])
        still = Jet(
            still.value + self.log_weights, jnp.pad(still.gradient, ((0, 1), (0, 0))), still.laplacian
        )
        now, then = (
            _jet([(q(point), *q.derivatives(point, diffusion)) for q in self.quadratics])
            for point in (y, jnp.append(z, -EDGE))
        )
        then = then._replace(gradient=then.gradient.at[-1].set(0))
        moved = of_sum(Jet(*(a + b - c for a, b, c in zip(still, now, then, strict=True))), diffusion)
        score, laplacian = (
            own + new - (1 - share) * old
            for own, new, old in zip(
                super().derivatives(y, diffusion), moved, of_sum(still, diffusion), strict=True
            )
        )
        return score.at[-1].add(jax.nn.logsumexp(still.value) / (2 * EDGE)), laplacian

    def trainable(self) -> "MixtureWindowNetwork":
        fixed = jax.tree.map(lambda _: False, self)
        return replace(
            fixed, change=self.change.trainable(), quadratics=tuple(q.trainable() for q in self.quadratics)
        )

    @property
    def end(self) -> Network:
        return FixedTimeNetwork(replace(self, start=None), np.asarray(EDGE))

    def _added(self, y: AnyArray) -> AnyArray:
        still = jnp.stack([part(y[:-1]) for part in self.parts]) + self.log_weights
        shifts = jnp.stack([q(y) - q(jnp.append(y[:-1], -EDGE)) for q in self.quadratics])
        return jax.nn.logsumexp(still + shifts) - (1 - y[-1] / EDGE) / 2 * jax.nn.logsumexp(still)


def _jet(rows: list[tuple[AnyArray, ...]]) -> Jet:
    return Jet(*(jnp.stack(column, -1) for column in zip(*rows, strict=True)))
