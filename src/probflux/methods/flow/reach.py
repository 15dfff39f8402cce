"""One window of a flow, posed as a problem for `refine`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array, compiled, eliminated, in_chunks
from probflux.estimation.flow_error import error_field, sizes
from probflux.estimation.stream import STEPS, State, Stream
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.methods.flow.trajectories import GROUP, Trajectories, jittered, trajectory_loss
from probflux.methods.refinement import Problem, Verdict
from probflux.model.dynamics import Dynamics
from probflux.model.window import EDGE
from probflux.networks.velocity import Velocity

JUDGES = 4096  # particles, at the front, that are never trained on


class Findings(NamedTuple):
    times: Array
    errors: Array
    potential: float  # this window's part of R, in the user's units
    carried: Array  # the relative error at each judging particle, at the end


class Reach(Problem):
    def __init__(
        self, stream: Stream, dynamics: Dynamics, particles: State, rng: np.random.Generator
    ) -> None:
        self.stream = stream
        self.dynamics = dynamics
        self.particles = particles
        self._seed = rng.integers(2**32)

    def batches(self, network: Velocity, size: int, rng: np.random.Generator) -> Iterator[Trajectories]:
        count, dim = self.particles[0].shape
        higher = sum(part[0].size for part in self.particles[3:])

        def group() -> tuple[Array, State, Array]:
            rows = rng.integers(JUDGES, count, GROUP)
            directions = rng.standard_normal((GROUP, STEPS + 1, dim, higher))
            return jittered(rng), tuple(part[rows] for part in self.particles), directions / np.sqrt(dim)

        while True:
            groups = max(4, round(1.5 * size / (GROUP * (STEPS + 1) * dim)))
            yield Trajectories(self.stream, self.dynamics, [group() for _ in range(groups)])

    def by_adam(self, adam: Adam, rng: np.random.Generator, budget: Budget) -> tuple[Velocity, int]:
        def losses(network: Velocity, states: State) -> Array:
            network, states = jax.tree.map(lambda leaf: leaf.astype(float), (network, states))
            return jax.vmap(partial(trajectory_loss, replace(self.stream, network=network), self.dynamics))(
                states
            )

        states = tuple(part[JUDGES : JUDGES + adam.points] for part in self.particles)
        return adam.minimise(self.stream.network, losses, states, rng, budget)

    def examine(self, network: Velocity, aim: float) -> Verdict:
        return Verdict(network, float(self.findings(network, np.zeros(JUDGES)).errors.max()))

    def findings(self, network: Velocity, carried: Array) -> Findings:
        rng, stream = np.random.default_rng(self._seed), replace(self.stream, network=network)
        nodes, states = jittered(rng, 2 * STEPS), tuple(part[:JUDGES] for part in self.particles)
        z, defects, noises, squares, slips = in_chunks(
            partial(_witnessed, stream, self.dynamics, nodes), *states, size=512
        )
        times = np.array([stream.window.time(s) for s in nodes])
        if not np.isfinite(z.sum() + defects.sum() + noises.sum()):
            return Findings(times, np.full(len(nodes), 2.0), np.inf, carried)
        probes = (noises * rng.choice([-1.0, 1.0], noises.shape[:2] + (1, noises.shape[3]))).sum(3) / np.sqrt(
            2
        )
        fields = error_field(
            carried, nodes, z.swapaxes(0, 1), defects.swapaxes(0, 1), probes.swapaxes(0, 1), rng
        )
        errors = sizes(fields) + np.abs(slips).mean()
        return Findings(times, errors, float(np.trapezoid(squares.mean(0), nodes)), fields[-1])

    def passed_on(self, network: Velocity) -> State:
        """The particles at the window's end."""
        return in_chunks(partial(_ends, replace(self.stream, network=network)), *self.particles)


@compiled
def _ends(stream: Stream, *states: Array) -> State:
    nodes = np.linspace(-EDGE, EDGE, STEPS + 1)
    return jax.vmap(lambda state: tuple(part[-1] for part in stream.carried(nodes, state)))(states)


@compiled
def _witnessed(stream: Stream, dynamics: Dynamics, nodes: Array, *states: Array) -> tuple[Array, ...]:
    """At each node z, δ and σ in z, and R's integrand. Last, the integrator's error in log ρ."""

    def at_node(s: Array, state: State) -> tuple[Array, ...]:
        w, defects = state[0], stream.defects(dynamics, s, state)
        lift, to_x = jax.jacfwd(stream.features, 1)(s, w), jax.jacfwd(stream.point, 1)(s, w)
        pace, square = stream.window.pace(s), 0.0
        for defect in defects:
            for axis in range(defect.ndim):  # each product takes the first axis, and puts it last
                defect = jnp.tensordot(defect, eliminated(to_x)[0] if axis else to_x.T, (0, 0))
            square += (defect**2).sum() / pace
        return (
            stream.features(s, w),
            lift @ defects[0],
            lift @ stream.consistent(dynamics, s, w, state[2])[1],
            square,
        )

    def along(state: State) -> tuple[Array, ...]:
        path = stream.carried(nodes, state)
        w, rise = stream.carried(np.linspace(EDGE, -EDGE, STEPS + 1), (path[0][-1], path[1][-1]))
        return *jax.vmap(at_node)(nodes, path), state[1] + state[2] @ (w[-1] - state[0]) - rise[-1]

    return jax.vmap(along)(states)
