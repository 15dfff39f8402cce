"""An evolution from the flow method. Its density has mass 1 by construction."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import CHUNK, Array, compiled, in_chunks
from probflux.estimation.course import Course, Still
from probflux.estimation.fit import AnyFit, Fitted
from probflux.estimation.proposal import Proposal
from probflux.estimation.stream import STEPS, Stream
from probflux.model.initial import InitialLaw, log_densities
from probflux.model.window import EDGE


class Pushforward(AnyFit):
    """The initial law, carried to the place `s` of the last of the streams."""

    law: InitialLaw
    streams: Stream  # each leaf has a first axis, by window
    s: Array

    def log_density(self, y: Array) -> Array:
        """Go back along the particle's path, and add up the divergence (equation 27)."""
        first, last = _pick(self.streams, 0), _pick(self.streams, -1)
        w, rise = self._through(last.place(self.s, y), backwards=True)
        swelling = last.log_volume(self.s) - first.log_volume(-EDGE)
        return self.law.log_density(first.point(-EDGE, w)) - rise - swelling

    def logpdf(self, y: Array) -> Array:
        logs = log_densities(self, self.within_reach(y))
        return np.where(self.chart.domain.contains(y), logs, -np.inf)

    def pushed(self, x: Array) -> Array:
        """Where one particle of the initial law has got to."""
        w = self._through(_pick(self.streams, 0).place(-EDGE, x), backwards=False)[0]
        return self.chart.domain.wrap(_pick(self.streams, -1).point(self.s, w))

    def _through(self, w: Array, backwards: bool) -> tuple[Array, ...]:
        def cross(state: tuple[Array, ...], window: tuple[Stream, Array]) -> tuple[tuple[Array, ...], None]:
            nodes = jnp.linspace(-EDGE, window[1], STEPS + 1)
            return tuple(
                part[-1] for part in window[0].carried(nodes[:: -1 if backwards else 1], state)
            ), None

        ends = jnp.full(len(self.streams.window.end), EDGE).at[-1].set(self.s)
        return jax.lax.scan(cross, (w, jnp.zeros(())), (self.streams, ends), reverse=backwards)[0]


class Pushed(Fitted):
    fit: Pushforward

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return in_chunks(partial(_pushed, self.fit), self.fit.law.draw(max(count, 2), rng))[:count]


class Flow(Course):
    law: InitialLaw
    streams: Stream  # each leaf has a first axis, by window

    @classmethod
    def of(cls, law: InitialLaw, streams: Sequence[Stream]) -> Self:
        return cls(law, jax.tree.map(lambda *leaves: np.stack(leaves), *streams))

    @property
    def end(self) -> float:
        return float(self.streams.window.end[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> Still:
        index, stream = self._stream(t)
        so_far, s = _pick(self.streams, slice(index + 1)), np.asarray(stream.window.coordinate(t))
        fit = Pushforward(stream.chart, stream.window.frame_at(t), self.law, so_far, s)
        x = in_chunks(partial(_pushed, fit), self.law.draw(6 * CHUNK, rng))
        hot = x + 0.7 * (rng.permutation(x) - x.mean(0))
        return Still(Pushed(fit, Proposal.fit(x, hot, rng)), 1.0, {})

    def velocity(self, t: float, x: Array) -> Array:
        stream = self._stream(t)[1]
        return in_chunks(partial(_velocities, stream, np.asarray(stream.window.coordinate(t))), x)

    def _stream(self, t: float) -> tuple[int, Stream]:
        index = int(np.searchsorted(self.streams.window.end, t))
        return index, jax.tree.map(np.asarray, _pick(self.streams, index))


def _pick(streams: Stream, which: int | slice) -> Stream:
    return jax.tree.map(lambda leaf: leaf[which], streams)


@compiled
def _pushed(fit: Pushforward, x: Array) -> Array:
    return jax.vmap(fit.pushed)(x)


@compiled
def _velocities(stream: Stream, s: Array, x: Array) -> Array:
    def velocity(x: Array) -> Array:
        w = stream.place(s, x)
        return jax.jvp(stream.point, (s, w), (jnp.ones(()), stream.velocity(s, w)))[1] / stream.window.pace(s)

    return jax.vmap(velocity)(x)
