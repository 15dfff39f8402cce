"""A fitted flow over one window, and what it does to a particle and to the density round it.

A particle's place w is its z in the window's frame, but a periodic variable is kept as its angle.
Its state is (w, log ρ, ζ₁, …), where ζₖ is the k-th derivative of log ρ there.
"""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray, Array, inverse_and_log_det
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import Window

STEPS = 16  # of the integrator, over a window
HARMONICS = np.arange(2, 7)

State = tuple[Array, ...]


class FlowMap(eqx.Module):
    window: Window
    chart: Chart
    network: VelocityNetwork

    @classmethod
    def at_rest(cls, window: Window, chart: Chart, rng: np.random.Generator) -> Self:
        """A flow that only follows the frame."""
        inputs = len(chart.sources) + 2 * len(HARMONICS) * len(chart.angles)
        return cls(window, chart, VelocityNetwork.at_rest(inputs, len(chart.warps), rng))

    def place(self, s: Array, x: Array) -> Array:
        """w, from the user's variables."""
        z = self.window.moment(s)[1].to_frame(self.chart.embed(x))
        return self.chart.with_angles(z[: len(x)], x[self.chart.angles] * self.chart.wavenumbers)

    def point(self, s: AnyArray, w: AnyArray) -> AnyArray:
        """The user's variables, from w."""
        x = self.window.moment(s)[1].from_frame(jnp.pad(w, (0, len(self.chart.angles))))
        return self.chart.with_angles(x[: len(w)], w[self.chart.angles] / self.chart.wavenumbers)

    def log_volume(self, s: AnyArray) -> AnyArray:
        """log |∂x/∂w|."""
        return inverse_and_log_det(jax.jacfwd(self.point, 1)(s, jnp.zeros(len(self.chart.warps))))[1]

    def features(self, s: AnyArray, w: AnyArray) -> AnyArray:
        """z, with the cosine and sine of each angle."""
        angles, frame = self.chart.angles, self.window.moment(s)[1]
        cosines = (jnp.cos(w[angles]) - frame.centre[angles]) / frame.scale[angles]
        sines = (jnp.sin(w[angles]) - frame.centre[len(w) :]) / frame.scale[len(w) :]
        return jnp.concatenate([self.chart.with_angles(w, cosines), sines])

    def widths(self, s: AnyArray) -> AnyArray:
        """The density's size along each axis of w."""
        return self.chart.with_angles(
            jnp.ones(len(self.chart.warps)), self.window.moment(s)[1].scale[self.chart.angles]
        )

    def velocity(self, s: AnyArray, w: AnyArray) -> AnyArray:
        # Where a density's tails meet, behind a circle, the velocity turns sharply. Harmonics resolve that.
        phases = w[self.chart.angles, None] * HARMONICS
        overtones = jnp.stack([jnp.cos(phases), jnp.sin(phases)]) / np.sqrt(2 * HARMONICS)
        inputs = jnp.concatenate([self.features(s, w), overtones.ravel()])
        return self.widths(s) * self.network(inputs, s)

    def rates(self, s: AnyArray, state: State) -> State:
        """The state's rate of change: equation 27 and Propositions 2 to 4 of the paper, in one formula.

        At a distance h from the particle, log ρ changes at the rate −∇·f − (f(w + h) − f(w))·∇log ρ.
        """
        w, _, *zetas = state
        own = self.velocity(s, w)

        def change(h: AnyArray) -> AnyArray:
            slope, value = jax.jacfwd(lambda y: (self.velocity(s, y),) * 2, has_aux=True)(w + h)
            return -jnp.trace(slope) - (value - own) @ _score_at(zetas, h)

        return own, *_derivatives(change, len(zetas), jnp.zeros_like(w))

    def consistent(
        self, generator: Generator, s: AnyArray, w: AnyArray, score: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        """The velocity μ − ∇·D − D∇log ρ that the equation asks for, and σ, both in w and s."""
        x, t, pace = self.point(s, w), self.window.moment(s)[0], self.window.pace(s)
        sliding, jacobian = jax.jacfwd(self.place, (0, 1))(s, x)
        noise = jnp.sqrt(pace) * jacobian @ generator.diffusion.noise(t, x)
        transport = jacobian @ (generator.transport(t, x))
        return sliding + pace * transport - noise @ (score @ noise) / 2, noise

    def defects(self, generator: Generator, s: AnyArray, state: State) -> list[AnyArray]:
        """δ, the velocity less the consistent one; and as many of its derivatives as the state allows."""
        w, _, *zetas = state

        def defect(h: AnyArray) -> AnyArray:
            return self.velocity(s, w + h) - self.consistent(generator, s, w + h, _score_at(zetas, h))[0]

        return _derivatives(defect, len(zetas) - 1, jnp.zeros_like(w))

    def started(self, log_density: Callable[[Array], Array], s: Array, x: Array, order: int) -> State:
        """The state at `x`, with the derivatives that a Sobolev norm of this order needs."""
        w = self.place(s, x)
        volume = self.log_volume(s)
        return w, *_derivatives(lambda w: log_density(self.point(s, w)) + volume, order + 1, w)

    def carried(self, nodes: AnyArray, state: State) -> State:
        """The state at each of the `nodes` in s, given it at the first, by the classical Runge-Kutta rule."""

        def step(state: State, ends: AnyArray) -> tuple[State, State]:
            def stage(carry: tuple[State, State], row: AnyArray) -> tuple[tuple[State, State], None]:
                slope = self.rates(ends[0] + row[0] * span, _added(state, row[0] * span, carry[0]))
                return (slope, _added(carry[1], row[1] * span, slope)), None

            span, tableau = ends[1] - ends[0], np.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]])
            later = jax.lax.scan(stage, (state, state), tableau)[0][1]
            return later, later

        states = jax.lax.scan(step, state, jnp.stack([nodes[:-1], nodes[1:]], 1))[1]
        return tuple(jnp.concatenate([first[None], rest]) for first, rest in zip(state, states, strict=True))


def _added(state: State, factor: Array, change: State) -> State:
    return tuple(part + factor * more for part, more in zip(state, change, strict=True))


def _score_at(zetas: list[AnyArray], h: AnyArray) -> AnyArray:
    """∇log ρ at a distance `h`, by Taylor's series."""
    total = jnp.zeros_like(h)
    for k, term in enumerate(zetas):
        for i in range(k):
            term = term @ h / (i + 1)
        total += term
    return total


def _derivatives(function: Callable[[AnyArray], Any], highest: int, x: AnyArray) -> list[AnyArray]:
    """The function and its derivatives at `x`, from one nested pass."""

    def raised(inner: Callable[[AnyArray], list[AnyArray]]) -> Callable[[AnyArray], list[AnyArray]]:
        def outer(x: AnyArray) -> list[AnyArray]:
            top, lower = jax.jacfwd(lambda y: ((found := inner(y))[-1], found), has_aux=True)(x)
            return [*lower, top]

        return outer

    def tower(x: AnyArray) -> list[AnyArray]:
        return [function(x)]

    for _ in range(highest):
        tower = raised(tower)  # type: ignore[assignment]
    return tower(x)
