"""A network for a window that starts from a mixture, whose parts may each move and change shape."""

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
from probflux.solvers.score.networks.perceptron import Jet, log_sum_exp_derivatives
from probflux.solvers.score.networks.window import DEGREE, FixedTimeNetwork, Separable, WindowNetwork

MOST_PARAMETERS = 1600  # in all the parts' quadratics. More would slow each step, and crowd out growth


class MixtureWindowNetwork(WindowNetwork):
    """A window's network in which each part of a mixed start moves by a quadratic qₖ of its own.

    In many dimensions a perceptron is slow to learn the seam between two bumps. So this adds to u

        log Σₖ exp(partₖ + qₖ(z, s) − qₖ(z, −EDGE)) − (1 − τ) log Σₖ exp(partₖ),

    which is 0 at the start. Here partₖ stands for `parts[k]` plus `log_weights[k]`.
    """

    parts: tuple[Network, ...]
    log_weights: Array
    quadratics: tuple[Separable, ...]

    @classmethod
    def of(
        cls, plain: WindowNetwork, parts: tuple[Network, ...], weights: Array, dim: int
    ) -> Self | WindowNetwork:
        """Return `plain` with a quadratic for each of the start's `parts`, unless they cost too much."""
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
        z, share = y[:-1], (y[-1] / EDGE + 1) / 2
        parts = _jet([(part(z), *part.derivatives(z, diffusion[:-1, :-1])) for part in self.parts])
        initial = Jet(
            parts.value + self.log_weights, jnp.pad(parts.gradient, ((0, 1), (0, 0))), parts.laplacian
        )
        now, then = (
            _jet([(q(point), *q.derivatives(point, diffusion)) for q in self.quadratics])
            for point in (y, jnp.append(z, -EDGE))
        )
        then = then._replace(gradient=jnp.asarray(then.gradient).at[-1].set(0))
        shifted = Jet(*(a + b - c for a, b, c in zip(initial, now, then, strict=True)))
        new = log_sum_exp_derivatives(shifted, diffusion)
        plain = super().derivatives(y, diffusion)
        old = log_sum_exp_derivatives(initial, diffusion)
        score, laplacian = (a + b - (1 - share) * c for a, b, c in zip(plain, new, old, strict=True))
        return score.at[-1].add(jax.nn.logsumexp(initial.value) / (2 * EDGE)), laplacian

    def trainable(self) -> "MixtureWindowNetwork":
        fixed = jax.tree.map(lambda _: False, self)
        return replace(
            fixed, change=self.change.trainable(), quadratics=tuple(q.trainable() for q in self.quadratics)
        )

    @property
    def end(self) -> Network:
        return FixedTimeNetwork(replace(self, start=None), np.asarray(EDGE))

    def _added(self, y: AnyArray) -> AnyArray:
        initial = jnp.stack([part(y[:-1]) for part in self.parts]) + self.log_weights
        shifts = jnp.stack([q(y) - q(jnp.append(y[:-1], -EDGE)) for q in self.quadratics])
        return jax.nn.logsumexp(initial + shifts) - (1 - y[-1] / EDGE) / 2 * jax.nn.logsumexp(initial)


def _jet(rows: list[tuple[AnyArray, ...]]) -> Jet:
    """Return the jet of several networks, from each one's value, gradient and Laplacian."""
    return Jet(*(jnp.stack(column, -1) for column in zip(*rows, strict=True)))
