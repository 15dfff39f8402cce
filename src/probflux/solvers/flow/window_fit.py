"""One window of a flow, posed as a problem for `train`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import ModelError
from probflux.model.generator import Generator
from probflux.numerics.adam import Adam
from probflux.numerics.arrays import AnyArray, Array, apply
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.numerics.error_budget import WORST
from probflux.numerics.small_matrices import inverse_and_log_det
from probflux.solvers.flow.error import error_field, l1_errors
from probflux.solvers.flow.flow_map import NODES, STEPS, FlowMap, State
from probflux.solvers.flow.losses import Group, Trajectories, jittered, trajectory_loss
from probflux.solvers.flow.population import held_by, velocity_gap
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.meshfree.training import FitProblem
from probflux.solvers.meshfree.window import EDGE

VALIDATION_PARTICLES = 4096  # the first this many are never trained on, and give the error
POPULATION = 4096  # the next ones stand for a mean-field model's population


@dataclass(frozen=True)
class TrajectorySettings:
    """How many trajectories are followed at a time, and how finely."""

    group: int = 32  # particles of a batch that share their nodes in time, and one call of compiled code
    fewest_groups: int = 4  # in a batch, so that it sees several sets of nodes
    extra_rows: float = 1.5  # times the residuals asked for, since those on one trajectory are correlated
    validation_steps: int = 2 * STEPS  # finer than the flow's own, so that the integrator's error shows
    validation_chunk: int = 512  # particles at once. Each holds its whole trajectory in memory


TRAJECTORIES = TrajectorySettings()


class WindowErrors(NamedTuple):
    """What the validation particles show of a flow over one window."""

    times: Array
    errors: Array  # in L1, at each of those times
    potential: float  # this window's part of the self-consistency potential R, in the user's units
    carried: Array  # the relative error at each validation particle, at the end


class FlowWindowFit(FitProblem):
    """The fit of one window's velocity, given the states of the particles at the window's start."""

    def __init__(
        self, flow_map: FlowMap, generator: Generator, particles: tuple[Array, ...], rng: np.random.Generator
    ) -> None:
        self.flow_map = flow_map
        self.generator = generator
        self.particles = particles
        self._seed = rng.integers(2**32)  # every estimate makes the same draws, so that they can be compared

    def batches(
        self, network: VelocityNetwork, size: int, rng: np.random.Generator
    ) -> Iterator[Trajectories]:
        count, dim = self.particles[0].shape
        higher = sum(part[0].size for part in self.particles[3:])  # the entries of δ's derivatives
        groups = round(TRAJECTORIES.extra_rows * size / (TRAJECTORIES.group * (STEPS + 1) * dim))
        groups = max(TRAJECTORIES.fewest_groups, groups)

        def group() -> Group:
            rows = rng.integers(VALIDATION_PARTICLES, count, TRAJECTORIES.group)
            directions = rng.standard_normal((TRAJECTORIES.group, STEPS + 1, dim, higher))
            return jittered(rng), tuple(part[rows] for part in self.particles), directions / np.sqrt(dim)

        while True:
            yield Trajectories(self.flow_map, self._held, [group() for _ in range(groups)])

    def _held(self, network: VelocityNetwork) -> Generator:
        """Return the generator, held in the population that this network's flow makes if it has one."""
        places = self.particles[0][VALIDATION_PARTICLES:][:POPULATION]
        return held_by(replace(self.flow_map, network=network), self.generator, places)

    def by_adam(self, adam: Adam, rng: np.random.Generator, budget: Budget) -> tuple[VelocityNetwork, int]:
        """Train as the paper does, with adjoint gradients. Return the network and the steps taken."""

        if self.generator.interacts:
            raise ModelError("Adam does not serve a mean over the population: leave optimizer out")

        def losses(network: VelocityNetwork, states: State) -> AnyArray:
            network, states = jax.tree.map(lambda leaf: leaf.astype(float), (network, states))
            flow_map = replace(self.flow_map, network=network)
            return jax.vmap(partial(trajectory_loss, flow_map, self.generator))(states)

        states = tuple(part[VALIDATION_PARTICLES:][: adam.points] for part in self.particles)
        return adam.minimise(self.flow_map.network, losses, states, rng, budget)

    def estimate_error(self, network: VelocityNetwork, aim: float) -> float:
        found = self.window_errors(network, np.zeros(VALIDATION_PARTICLES))
        return float(found.errors.max())

    def window_errors(self, network: VelocityNetwork, carried: Array) -> WindowErrors:
        """Estimate the error over the window. `carried` is the relative error that earlier windows left."""
        rng = np.random.default_rng(self._seed)
        nodes = jittered(rng, TRAJECTORIES.validation_steps)
        held = self._held(network)
        kernel = partial(_validation_terms, replace(self.flow_map, network=network), held, nodes)
        states = (part[:VALIDATION_PARTICLES] for part in self.particles)
        terms = in_chunks(kernel, *states, size=TRAJECTORIES.validation_chunk)
        z, defects, noises, squares, x, scores, into_z, slips = terms
        times = np.array([self.flow_map.window.time(s) for s in nodes])
        if not np.isfinite(z.sum() + defects.sum() + noises.sum()):
            return WindowErrors(times, np.full(len(nodes), WORST), np.inf, carried)
        signs = rng.choice([-1.0, 1.0], noises.shape[:2] + (1, noises.shape[3]))
        probes = (noises * signs).sum(3) / np.sqrt(2)

        def defect(k: int, g: Array) -> Array:
            if not self.generator.interacts:
                return defects[:, k]
            gap = velocity_gap(self.generator, held, x[:, k], g, scores[:, k], times[k])
            return defects[:, k] + apply(into_z[:, k], gap)

        fields = error_field(carried, nodes, z.swapaxes(0, 1), defect, probes.swapaxes(0, 1), rng)
        errors = l1_errors(fields) + np.abs(slips).mean()
        return WindowErrors(times, errors, float(np.trapezoid(squares.mean(0), nodes)), fields[-1])

    def passed_on(self, network: VelocityNetwork) -> tuple[Array, ...]:
        """Return the states of all the particles at the window's end."""
        return in_chunks(partial(_ends, replace(self.flow_map, network=network)), *self.particles)


@compiled
def _ends(flow_map: FlowMap, *states: AnyArray) -> State:
    return jax.vmap(lambda state: tuple(part[-1] for part in flow_map.carried(NODES, state)))(states)


@compiled
def _validation_terms(
    flow_map: FlowMap, generator: Generator, nodes: AnyArray, *states: AnyArray
) -> tuple[AnyArray, ...]:
    """Return, for each particle and node: its features z, δ and σ in those features, and R's integrand.

    Then come its point x, its score there, and the matrix that takes dx/dt to dz/ds. A last array holds each
    particle's error in log ρ from the integrator. It is found by going back to the start in the flow's own
    steps, as the density does.
    """

    def at_node(s: AnyArray, state: State) -> tuple[AnyArray, ...]:
        w, defects = state[0], flow_map.defects(generator, s, state)
        to_z = jax.jacfwd(flow_map.features, 1)(s, w)
        to_x = jax.jacfwd(flow_map.point, 1)(s, w)
        to_w, pace = inverse_and_log_det(to_x)[0], flow_map.window.pace(s)
        square = jnp.zeros(())
        for defect in defects:
            for axis in range(defect.ndim):  # each product takes the first axis, and puts it last
                defect = jnp.tensordot(defect, to_w if axis else to_x.T, (0, 0))
            square += (defect**2).sum() / pace
        noise = flow_map.consistent(generator, s, w, state[2])[1]
        in_x = flow_map.point(s, w), state[2] @ to_w, pace * to_z @ to_w
        return flow_map.features(s, w), to_z @ defects[0], to_z @ noise, square, *in_x

    def along(state: State) -> tuple[AnyArray, ...]:
        path = flow_map.carried(nodes, state)
        w, log_density = flow_map.carried(np.linspace(EDGE, -EDGE, STEPS + 1), (path[0][-1], path[1][-1]))
        return *jax.vmap(at_node)(nodes, path), state[1] + state[2] @ (w[-1] - state[0]) - log_density[-1]

    return jax.vmap(along)(states)
