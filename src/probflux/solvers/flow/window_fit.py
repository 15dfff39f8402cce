"""One window of a flow, posed as a problem for `train`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.adam import Adam
from probflux.numerics.arrays import AnyArray, Array, inverse_and_log_det
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.solvers.flow.error import error_field, sizes
from probflux.solvers.flow.flow_map import STEPS, FlowMap, State
from probflux.solvers.flow.losses import GROUP, Trajectories, jittered, trajectory_loss
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.meshfree.training import Candidate, FitProblem
from probflux.solvers.meshfree.window import EDGE

JUDGES = 4096  # particles, at the front, that are never trained on


class WindowErrors(NamedTuple):
    times: Array
    errors: Array
    potential: float  # this window's part of R, in the user's units
    carried: Array  # the relative error at each judging particle, at the end


class FlowWindowFit(FitProblem):
    def __init__(
        self, flow_map: FlowMap, generator: Generator, particles: State, rng: np.random.Generator
    ) -> None:
        self.flow_map = flow_map
        self.generator = generator
        self.particles = particles
        self._seed = rng.integers(2**32)

    def batches(
        self, network: VelocityNetwork, size: int, rng: np.random.Generator
    ) -> Iterator[Trajectories]:
        count, dim = self.particles[0].shape
        higher = sum(part[0].size for part in self.particles[3:])

        def group() -> tuple[Array, State, Array]:
            rows = rng.integers(JUDGES, count, GROUP)
            directions = rng.standard_normal((GROUP, STEPS + 1, dim, higher))
            return jittered(rng), tuple(part[rows] for part in self.particles), directions / np.sqrt(dim)

        while True:
            groups = max(4, round(1.5 * size / (GROUP * (STEPS + 1) * dim)))
            yield Trajectories(self.flow_map, self.generator, [group() for _ in range(groups)])

    def by_adam(self, adam: Adam, rng: np.random.Generator, budget: Budget) -> tuple[VelocityNetwork, int]:
        def losses(network: VelocityNetwork, states: State) -> AnyArray:
            network, states = jax.tree.map(lambda leaf: leaf.astype(float), (network, states))
            return jax.vmap(
                partial(trajectory_loss, replace(self.flow_map, network=network), self.generator)
            )(states)

        states = tuple(part[JUDGES : JUDGES + adam.points] for part in self.particles)
        return adam.minimise(self.flow_map.network, losses, states, rng, budget)

    def estimate_error(self, network: VelocityNetwork, aim: float) -> Candidate:
        return Candidate(network, float(self.window_errors(network, np.zeros(JUDGES)).errors.max()))

    def window_errors(self, network: VelocityNetwork, carried: Array) -> WindowErrors:
        rng, flow_map = np.random.default_rng(self._seed), replace(self.flow_map, network=network)
        nodes, states = jittered(rng, 2 * STEPS), tuple(part[:JUDGES] for part in self.particles)
        z, defects, noises, squares, slips = in_chunks(
            partial(_witnessed, flow_map, self.generator, nodes), *states, size=512
        )
        times = np.array([flow_map.window.time(s) for s in nodes])
        if not np.isfinite(z.sum() + defects.sum() + noises.sum()):
            return WindowErrors(times, np.full(len(nodes), 2.0), np.inf, carried)
        probes = (noises * rng.choice([-1.0, 1.0], noises.shape[:2] + (1, noises.shape[3]))).sum(3) / np.sqrt(
            2
        )
        fields = error_field(
            carried, nodes, z.swapaxes(0, 1), defects.swapaxes(0, 1), probes.swapaxes(0, 1), rng
        )
        errors = sizes(fields) + np.abs(slips).mean()
        return WindowErrors(times, errors, float(np.trapezoid(squares.mean(0), nodes)), fields[-1])

    def passed_on(self, network: VelocityNetwork) -> State:
        """The particles at the window's end."""
        return in_chunks(partial(_ends, replace(self.flow_map, network=network)), *self.particles)


@compiled
def _ends(flow_map: FlowMap, *states: AnyArray) -> State:
    nodes = np.linspace(-EDGE, EDGE, STEPS + 1)
    return jax.vmap(lambda state: tuple(part[-1] for part in flow_map.carried(nodes, state)))(states)


@compiled
def _witnessed(
    flow_map: FlowMap, generator: Generator, nodes: AnyArray, *states: AnyArray
) -> tuple[AnyArray, ...]:
    """At each node z, δ and σ in z, and R's integrand. Last, the integrator's error in log ρ."""

    def at_node(s: AnyArray, state: State) -> tuple[AnyArray, ...]:
        w, defects = state[0], flow_map.defects(generator, s, state)
        lift, to_x = jax.jacfwd(flow_map.features, 1)(s, w), jax.jacfwd(flow_map.point, 1)(s, w)
        pace, square = flow_map.window.pace(s), 0.0
        for defect in defects:
            for axis in range(defect.ndim):  # each product takes the first axis, and puts it last
                defect = jnp.tensordot(defect, inverse_and_log_det(to_x)[0] if axis else to_x.T, (0, 0))
            square += (defect**2).sum() / pace
        return (
            flow_map.features(s, w),
            lift @ defects[0],
            lift @ flow_map.consistent(generator, s, w, state[2])[1],
            square,
        )

    def along(state: State) -> tuple[AnyArray, ...]:
        path = flow_map.carried(nodes, state)
        w, rise = flow_map.carried(np.linspace(EDGE, -EDGE, STEPS + 1), (path[0][-1], path[1][-1]))
        return *jax.vmap(at_node)(nodes, path), state[1] + state[2] @ (w[-1] - state[0]) - rise[-1]

    return jax.vmap(along)(states)
