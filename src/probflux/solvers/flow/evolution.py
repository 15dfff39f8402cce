"""An evolution from the flow method. Its density has mass 1 by construction."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.initial import InitialLaw, log_densities
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import CHUNK, in_chunks
from probflux.numerics.compilation import compiled
from probflux.solvers.flow.flow_map import STEPS, FlowMap
from probflux.solvers.meshfree.density import ChartDensity, LogDensityFit
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.window import EDGE


class Pushforward(LogDensityFit):
    """The initial law, carried to the place `s` of the last of the streams."""

    law: InitialLaw
    flow_maps: FlowMap  # each leaf has a first axis, by window
    s: Array

    def log_density(self, y: AnyArray) -> AnyArray:
        """Go back along the particle's path, and add up the divergence (equation 27)."""
        first, last = _pick(self.flow_maps, 0), _pick(self.flow_maps, -1)
        w, rise = self._through(last.place(self.s, y), backwards=True)
        swelling = last.log_volume(self.s) - first.log_volume(-EDGE)
        return self.law.log_density(first.point(-EDGE, w)) - rise - swelling

    def logpdf(self, y: Array) -> Array:
        logs = log_densities(self, self.within_reach(y))
        return np.where(self.chart.domain.contains(y), logs, -np.inf)

    def pushed(self, x: Array) -> Array:
        """Where one particle of the initial law has got to."""
        w = self._through(_pick(self.flow_maps, 0).place(-EDGE, x), backwards=False)[0]
        return self.chart.domain.wrap(_pick(self.flow_maps, -1).point(self.s, w))

    def _through(self, w: AnyArray, backwards: bool) -> tuple[AnyArray, ...]:
        def cross(
            state: tuple[AnyArray, ...], window: tuple[FlowMap, AnyArray]
        ) -> tuple[tuple[AnyArray, ...], None]:
            nodes = jnp.linspace(-EDGE, window[1], STEPS + 1)
            return tuple(
                part[-1] for part in window[0].carried(nodes[:: -1 if backwards else 1], state)
            ), None

        ends = jnp.full(len(self.flow_maps.window.end), EDGE).at[-1].set(self.s)
        return jax.lax.scan(cross, (w, jnp.zeros(())), (self.flow_maps, ends), reverse=backwards)[0]


class FlowDensity(ChartDensity):
    fit: Pushforward

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return in_chunks(partial(_pushed, self.fit), self.fit.law.draw(max(count, 2), rng))[:count]


class FlowEvolution(TransientSolution):
    law: InitialLaw
    flow_maps: FlowMap  # each leaf has a first axis, by window

    @classmethod
    def of(cls, law: InitialLaw, flow_maps: Sequence[FlowMap]) -> Self:
        return cls(law, jax.tree.map(lambda *leaves: np.stack(leaves), *flow_maps))

    @property
    def end(self) -> float:
        return float(self.flow_maps.window.end[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        index, flow_map = self._flow_map(t)
        so_far, s = _pick(self.flow_maps, slice(index + 1)), np.asarray(flow_map.window.coordinate(t))
        fit = Pushforward(flow_map.chart, flow_map.window.frame_at(t), self.law, so_far, s)
        x = in_chunks(partial(_pushed, fit), self.law.draw(6 * CHUNK, rng))
        hot = x + 0.7 * (rng.permutation(x) - x.mean(0))
        return TimeSlice(FlowDensity(fit, Proposal.fit(x, hot, rng)), 1.0, {})

    def velocity(self, t: float, x: Array) -> Array:
        flow_map = self._flow_map(t)[1]
        return in_chunks(partial(_velocities, flow_map, np.asarray(flow_map.window.coordinate(t))), x)

    def _flow_map(self, t: float) -> tuple[int, FlowMap]:
        index = int(np.searchsorted(self.flow_maps.window.end, t))
        return index, jax.tree.map(np.asarray, _pick(self.flow_maps, index))


def _pick(flow_maps: FlowMap, which: int | slice) -> FlowMap:
    return jax.tree.map(lambda leaf: leaf[which], flow_maps)


@compiled
def _pushed(fit: Pushforward, x: AnyArray) -> AnyArray:
    return jax.vmap(fit.pushed)(x)


@compiled
def _velocities(flow_map: FlowMap, s: AnyArray, x: AnyArray) -> AnyArray:
    def velocity(x: AnyArray) -> AnyArray:
        w = flow_map.place(s, x)
        return jax.jvp(flow_map.point, (s, w), (jnp.ones(()), flow_map.velocity(s, w)))[
            1
        ] / flow_map.window.pace(s)

    return jax.vmap(velocity)(x)
