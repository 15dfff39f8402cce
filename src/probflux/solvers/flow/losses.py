"""The flow's loss, which is the size of the mismatch δ along the trajectories of its own particles.

Gauss-Newton takes it as residuals with their Jacobian, and Adam as a number with an adjoint gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.compilation import compiled
from probflux.numerics.jacobian import Jacobian
from probflux.numerics.small_matrices import inverse_and_log_det
from probflux.solvers.flow.flow_map import STEPS, FlowMap, State
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.meshfree.window import EDGE

# In the density's widths. Any length gives an equivalent Sobolev norm, but with 1 the fit spends itself on
# derivatives at the cost of δ, which is what moves the density.
DERIVATIVE_LENGTH = 0.2

# Particles that share their nodes in time: the nodes, their first states, and a direction for each at each.
Group = tuple[Array, State, Array]
_Pair = tuple[jax.Array, jax.Array]


def jittered(rng: np.random.Generator, steps: int = STEPS) -> Array:
    """Return random nodes in s over a window. Fixed ones would leave the network free between them."""
    return EDGE * np.r_[-1, 2 * (np.arange(steps - 1) + rng.random(steps - 1)) / (steps - 1) - 1, 1]


def scaled_defects(flow_map: FlowMap, generator: Generator, s: AnyArray, state: State) -> list[AnyArray]:
    """Return δ and its derivatives, in units of the density's own width, and weighted by their order."""
    widths, scaled = flow_map.widths(s), []
    for defect in flow_map.defects(generator, s, state):
        for axis in range(defect.ndim):
            defect = defect * jnp.expand_dims(widths if axis else 1 / widths, range(1, defect.ndim - axis))
        scaled.append(defect * DERIVATIVE_LENGTH ** (defect.ndim - 1))
    return scaled


@dataclass
class Trajectories:
    """A batch for Gauss-Newton. Derivatives of δ are seen along random directions, to save rows.

    A mean-field model's population is that of the first network that the batch is shown. So each step of the
    optimiser is also one of Picard's iteration.
    """

    flow_map: FlowMap
    generator_for: Callable[[VelocityNetwork], Generator]
    groups: list[Group]
    _generator: Generator | None = None
    _linearised: dict[int, list[Array]] = field(default_factory=dict)  # the latest network's `_rows`

    def residuals(self, network: VelocityNetwork) -> Array:
        flow_map = replace(self.flow_map, network=network)
        generator = self._generator_at(network)
        parts = [np.ravel(_residuals(flow_map, generator, *group)) for group in self.groups]
        return np.concatenate(parts)

    def jacobian(self, network: VelocityNetwork) -> Jacobian:
        return Jacobian.of(lambda rows: rows, self._rows(network)[0])

    def metric(self, network: VelocityNetwork) -> Jacobian:
        """Return ∂δ/∂θ at fixed states, so that steps are damped by how far they move the velocity."""
        return Jacobian.of(lambda rows: rows, self._rows(network)[1])

    def _generator_at(self, network: VelocityNetwork) -> Generator:
        self._generator = self._generator or self.generator_for(network)
        return self._generator

    def _rows(self, network: VelocityNetwork) -> list[Array]:
        """Return the rows of the Jacobian and of the metric, which come from one pass."""
        if id(network) not in self._linearised:
            flow_map = replace(self.flow_map, network=network)
            generator = self._generator_at(network)
            parts = zip(*(_jacobians(flow_map, generator, *group) for group in self.groups), strict=True)
            self._linearised = {id(network): [np.concatenate(rows) for rows in parts]}
        return self._linearised[id(network)]


def _residual(
    flow_map: FlowMap, generator: Generator, s: AnyArray, state: State, directions: AnyArray
) -> AnyArray:
    """Return δ plus a random sketch of its derivatives, whose mean square is the squared Sobolev norm."""
    own, *higher = scaled_defects(flow_map, generator, s, state)
    return own + directions @ ravel_pytree(higher)[0] if higher else own


@compiled
def _residuals(
    flow_map: FlowMap, generator: Generator, nodes: AnyArray, states: State, directions: AnyArray
) -> AnyArray:
    def along(state: State, directions: AnyArray) -> AnyArray:
        path = flow_map.carried(nodes, state)
        return jax.vmap(partial(_residual, flow_map, generator))(nodes, path, directions)

    return jax.vmap(along, out_axes=1)(states, directions)


@compiled
def _jacobians(
    flow_map: FlowMap, generator: Generator, nodes: AnyArray, states: State, directions: AnyArray
) -> _Pair:
    """Return the residuals' total derivative by the parameters θ, and their derivative at a fixed state.

    The state's own sensitivity to θ is integrated along each trajectory by the trapezoidal rule.
    """
    theta, network_of = ravel_pytree(flow_map.network)

    def along(state: State, directions: AnyArray) -> _Pair:
        size = sum(part.size for part in state)
        state_of = ravel_pytree(state)[1]

        def rates_and_residual(
            s: AnyArray, direction: AnyArray, flat: jax.Array, theta: jax.Array
        ) -> AnyArray:
            varied, state = replace(flow_map, network=network_of(theta)), state_of(flat)
            rates = ravel_pytree(varied.rates(s, state))[0]
            return jnp.concatenate([rates, _residual(varied, generator, s, state, direction)])

        def step(carry: _Pair, node: tuple[AnyArray, AnyArray, AnyArray, State]) -> tuple[_Pair, _Pair]:
            sensitivity, rate = carry
            span, s, direction, state = node
            derivatives = jax.jacrev(partial(rates_and_residual, s, direction), (0, 1))
            by_state, by_theta = derivatives(ravel_pytree(state)[0], theta)
            implicit = inverse_and_log_det(jnp.eye(size) - span / 2 * by_state[:size])[0]
            sensitivity = implicit @ (sensitivity + span / 2 * (rate + by_theta[:size]))
            total = by_state @ sensitivity + by_theta
            return (sensitivity, total[:size]), (total[size:], by_theta[size:])

        zero = jnp.zeros((size, len(theta)))
        spans = jnp.diff(nodes, prepend=nodes[:1])
        return jax.lax.scan(step, (zero, zero), (spans, nodes, directions, flow_map.carried(nodes, state)))[1]

    total, direct = jax.vmap(along, out_axes=1)(states, directions)
    return total.reshape(-1, len(theta)), direct.reshape(-1, len(theta))


def trajectory_loss(
    flow_map: FlowMap,
    generator: Generator,
    state: State,
    adjoint: diffrax.AbstractAdjoint | None = None,
    steps: int = STEPS,
) -> AnyArray:
    """Return R(f; x₀), the integral of the squared Sobolev norm of δ along one trajectory (equation 20).

    By default its gradient comes from the adjoint equation, solved backwards, so no step is stored.
    """

    def rates(
        s: AnyArray, carry: tuple[State, AnyArray], network: VelocityNetwork
    ) -> tuple[State, AnyArray | float]:
        varied = replace(flow_map, network=network)
        change = varied.rates(s, carry[0])
        return change, sum((d**2).sum() for d in scaled_defects(varied, generator, s, carry[0]))

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),  # type: ignore[arg-type]
        diffrax.Bosh3(),
        -EDGE,
        EDGE,
        2 * EDGE / steps,
        (state, jnp.zeros(())),
        flow_map.network,
        adjoint=adjoint or diffrax.BacksolveAdjoint(),
        max_steps=steps + 1,
    )
    return solution.ys[1][0]  # type: ignore[index]
