"""An evolution from the flow method. Its density has mass 1 by construction."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.initial import InitialLaw, log_densities
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.solvers.flow.flow_map import STEPS, FlowMap, State
from probflux.solvers.meshfree.density import ChartDensity, LogDensityFit
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.window import EDGE

PROPOSAL_POINTS = 6 * CHUNK  # particles to which one time's proposal is fitted. Each crosses every window
HOT_SPREAD = 0.7  # in the cloud's own widths: how far those are scattered, to give the proposal wider tails


class Pushforward(LogDensityFit):
    """The initial law, carried by the flow maps up to the clock `s` of the last. Its chart is straight."""

    law: InitialLaw
    flow_maps: FlowMap  # each leaf has a first axis, by window
    s: Array

    def log_density(self, y: AnyArray) -> AnyArray:
        """Follow the particle at y back to the start, and add up the divergence on the way (equation 27)."""
        first, last = _pick(self.flow_maps, 0), _pick(self.flow_maps, -1)
        w, rise = self._through(last.place(self.s, y), backwards=True)
        expansion = last.log_volume(self.s) - first.log_volume(-EDGE)
        return self.law.log_density(first.point(-EDGE, w)) - rise - expansion

    def logpdf(self, y: Points) -> Array:
        logs = log_densities(self, self.within_reach(y))
        return np.where(self.chart.domain.contains(y), logs, -np.inf)

    def pushed(self, x: AnyArray) -> AnyArray:
        """Return where one particle that began at x has got to."""
        w = self._through(_pick(self.flow_maps, 0).place(-EDGE, x), backwards=False)[0]
        return self.chart.domain.wrap(_pick(self.flow_maps, -1).point(self.s, w))

    def _through(self, w: AnyArray, backwards: bool) -> State:
        """Carry one particle through all the windows. Return its place, and the change in its log ρ."""

        def cross(state: State, window: tuple[FlowMap, AnyArray]) -> tuple[State, None]:
            flow_map, end = window
            nodes = jnp.linspace(-EDGE, end, STEPS + 1)
            path = flow_map.carried(nodes[::-1] if backwards else nodes, state)
            return tuple(part[-1] for part in path), None

        ends = jnp.full(len(self.flow_maps.window.end), EDGE).at[-1].set(self.s)
        start: State = w, jnp.zeros(())
        return jax.lax.scan(cross, start, (self.flow_maps, ends), reverse=backwards)[0]


class FlowDensity(ChartDensity):
    """The density at one time of a flow. It is sampled exactly, by carrying draws from the initial law."""

    fit: Pushforward

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        return in_chunks(partial(_pushed, self.fit), self.fit.law.draw(max(count, 2), rng))[:count]

    def outline(self) -> Points:
        return self.draw(PROPOSAL_POINTS, np.random.default_rng(0))


class FlowEvolution(TransientSolution):
    """An initial law, and the flow map of each window of time that carries it."""

    law: InitialLaw
    flow_maps: FlowMap  # each leaf has a first axis, by window

    @classmethod
    def of(cls, law: InitialLaw, flow_maps: Sequence[FlowMap]) -> Self:
        """Stack the windows' flow maps into one, so that compiled code can loop over them."""
        return cls(law, jax.tree.map(lambda *leaves: np.stack(leaves), *flow_maps))

    @property
    def end(self) -> float:
        return float(self.flow_maps.window.end[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        index, flow_map = self._flow_map(t)
        so_far = _pick(self.flow_maps, slice(index + 1))
        s = np.asarray(flow_map.window.coordinate(t))
        fit = Pushforward(flow_map.chart, flow_map.window.frame_at(t), self.law, so_far, s)
        x = in_chunks(partial(_pushed, fit), self.law.draw(PROPOSAL_POINTS, rng))
        hot = x + HOT_SPREAD * (rng.permutation(x) - x.mean(0))
        return TimeSlice(FlowDensity(fit, Proposal.fit(x, hot, rng)), 1.0, {})

    def velocity(self, t: float, x: Points) -> Array:
        flow_map = self._flow_map(t)[1]
        return in_chunks(partial(_velocities, flow_map, np.asarray(flow_map.window.coordinate(t))), x)

    def _flow_map(self, t: float) -> tuple[int, FlowMap]:
        """Return the index and the flow map of the window that holds time t."""
        index = int(np.searchsorted(self.flow_maps.window.end, t))
        return index, jax.tree.map(np.asarray, _pick(self.flow_maps, index))


def _pick(flow_maps: FlowMap, which: int | slice) -> FlowMap:
    return jax.tree.map(lambda leaf: leaf[which], flow_maps)


@compiled
def _pushed(fit: Pushforward, x: AnyArray) -> AnyArray:
    return jax.vmap(fit.pushed)(x)


@compiled
def _velocities(flow_map: FlowMap, s: AnyArray, x: AnyArray) -> AnyArray:
    """Return dx/dt at each point, in the user's variables."""

    def velocity(x: AnyArray) -> AnyArray:
        w = flow_map.place(s, x)
        _, dx_ds = jax.jvp(flow_map.point, (s, w), (jnp.ones(()), flow_map.velocity(s, w)))
        return dx_ds / flow_map.window.pace(s)

    return jax.vmap(velocity)(x)
