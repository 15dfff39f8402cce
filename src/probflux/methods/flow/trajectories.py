"""The trajectory-wise loss: as residuals with their Jacobian, and as a number with an adjoint gradient."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from probflux.arrays import Array, compiled, eliminated
from probflux.devices import Jacobian
from probflux.estimation.stream import STEPS, State, Stream
from probflux.model.dynamics import Dynamics
from probflux.model.window import EDGE
from probflux.networks.velocity import Velocity

GROUP = 32  # particles that share their nodes in time


def jittered(rng: np.random.Generator, steps: int = STEPS) -> Array:
    """Nodes over a window. Fixed ones would let the network do as it likes between them."""
    return EDGE * np.r_[-1, 2 * (np.arange(steps - 1) + rng.random(steps - 1)) / (steps - 1) - 1, 1]


def scaled_defects(stream: Stream, dynamics: Dynamics, s: Array, state: State) -> list[Array]:
    """δ and its derivatives, in units of the density's own width."""
    widths, scaled = stream.widths(s), []
    for defect in stream.defects(dynamics, s, state):
        for axis in range(defect.ndim):
            defect = defect * jnp.expand_dims(widths if axis else 1 / widths, range(1, defect.ndim - axis))
        scaled.append(defect)
    return scaled


@dataclass
class Trajectories:
    """A batch for Gauss-Newton. Derivatives of δ are seen along random directions, to save rows."""

    stream: Stream
    dynamics: Dynamics
    groups: list[tuple[Array, State, Array]]  # nodes, first states, and those directions
    _linearised: dict[int, list[Array]] = field(default_factory=dict)

    def residuals(self, network: Velocity) -> Array:
        stream = replace(self.stream, network=network)
        return np.concatenate([np.ravel(_residuals(stream, self.dynamics, *group)) for group in self.groups])

    def jacobian(self, network: Velocity) -> Jacobian:
        return Jacobian.of(lambda rows: rows, self._rows(network)[0])

    def metric(self, network: Velocity) -> Jacobian:
        """Steps are damped by how far they move the velocity."""
        return Jacobian.of(lambda rows: rows, self._rows(network)[1])

    def _rows(self, network: Velocity) -> list[Array]:
        if id(network) not in self._linearised:
            stream = replace(self.stream, network=network)
            parts = zip(*(_jacobians(stream, self.dynamics, *group) for group in self.groups), strict=True)
            self._linearised = {id(network): [np.concatenate(rows) for rows in parts]}
        return self._linearised[id(network)]


def _residual(stream: Stream, dynamics: Dynamics, s: Array, state: State, directions: Array) -> Array:
    own, *higher = scaled_defects(stream, dynamics, s, state)
    return own + directions @ ravel_pytree(higher)[0] if higher else own


@compiled
def _residuals(stream: Stream, dynamics: Dynamics, nodes: Array, states: State, directions: Array) -> Array:
    def along(state: State, directions: Array) -> Array:
        return jax.vmap(partial(_residual, stream, dynamics))(nodes, stream.carried(nodes, state), directions)

    return jax.vmap(along, out_axes=1)(states, directions)


@compiled
def _jacobians(
    stream: Stream, dynamics: Dynamics, nodes: Array, states: State, directions: Array
) -> tuple[Array, Array]:
    """∂δ/∂θ in all, and at a fixed state. The state's sensitivity follows the trapezoidal rule."""
    theta, network_of = ravel_pytree(stream.network)

    def along(state: State, directions: Array) -> tuple[Array, Array]:
        size, state_of = sum(part.size for part in state), ravel_pytree(state)[1]

        def both(s: Array, direction: Array, flat: Array, theta: Array) -> Array:
            varied, state = replace(stream, network=network_of(theta)), state_of(flat)
            rates = ravel_pytree(varied.rates(s, state))[0]
            return jnp.concatenate([rates, _residual(varied, dynamics, s, state, direction)])

        def step(carry: tuple[Array, Array], node: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            (sensitivity, rate), (span, s, direction, state) = carry, node
            by_state, by_theta = jax.jacrev(partial(both, s, direction), (0, 1))(
                ravel_pytree(state)[0], theta
            )
            implicit = eliminated(jnp.eye(size) - span / 2 * by_state[:size])[0]
            sensitivity = implicit @ (sensitivity + span / 2 * (rate + by_theta[:size]))
            total = by_state @ sensitivity + by_theta
            return (sensitivity, total[:size]), (total[size:], by_theta[size:])

        none, spans = jnp.zeros((size, len(theta))), jnp.diff(nodes, prepend=nodes[:1])
        return jax.lax.scan(step, (none, none), (spans, nodes, directions, stream.carried(nodes, state)))[1]

    return tuple(rows.reshape(-1, len(theta)) for rows in jax.vmap(along, out_axes=1)(states, directions))  # type: ignore[return-value]


def trajectory_loss(
    stream: Stream, dynamics: Dynamics, state: State, adjoint: Any = None, steps: int = STEPS
) -> Array:
    """R(f; x₀), the integral of the squared Sobolev norm of δ along one trajectory (equation 20).

    Its gradient comes from the adjoint equation, solved backwards: no step is stored.
    """

    def rates(s: Array, carry: tuple[State, Array], network: Velocity) -> tuple[State, Array]:
        varied = replace(stream, network=network)
        return varied.rates(s, carry[0]), sum(
            (d**2).sum() for d in scaled_defects(varied, dynamics, s, carry[0])
        )

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),  # type: ignore[arg-type]
        diffrax.Bosh3(),
        -EDGE,
        EDGE,
        2 * EDGE / steps,
        (state, jnp.zeros(())),
        stream.network,
        adjoint=adjoint or diffrax.BacksolveAdjoint(),
        max_steps=steps + 1,
    )
    return solution.ys[1][0]  # type: ignore[index]
