"""A fitted flow over one window, and what it does to a particle and to the density round it.

A particle's *place* w is its z in the window's frame, but a periodic variable is kept as its angle. Its
*state* is (w, log ρ, ζ₁, …), where ρ is the flow's density of w, and ζₖ is the k-th derivative of log ρ at
the particle. Time is the window's clock s.
"""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray
from probflux.numerics.small_matrices import inverse_and_log_det
from probflux.solvers.flow.velocity import VelocityNetwork
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.window import EDGE, Window

# Both are part of the saved format, since a saved velocity gives another density with other values.
STEPS = 16  # of the integrator over a window. Every value of the density costs this many for each window
HARMONICS = np.arange(2, 7)  # of each angle, which the network sees besides its cosine and sine

NODES = np.linspace(-EDGE, EDGE, STEPS + 1)  # the clock at the ends of the integrator's steps

# Each stage of the classical Runge-Kutta rule: how far through the step it lies, and its weight.
_STAGES = np.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]])

State = tuple[AnyArray, ...]


class FlowMap(eqx.Module):
    """A velocity field f over one window. Its methods take one particle, in code that JAX can trace."""

    window: Window
    chart: Chart
    network: VelocityNetwork

    @classmethod
    def at_rest(cls, window: Window, chart: Chart, rng: np.random.Generator) -> Self:
        """Return a flow that only follows the frame, as the start for training."""
        inputs = len(chart.sources) + 2 * len(HARMONICS) * len(chart.angles)
        return cls(window, chart, VelocityNetwork.at_rest(inputs, len(chart.warps), rng))

    def place(self, s: AnyArray | float, x: AnyArray) -> AnyArray:
        """Return the place w of a point in the user's variables."""
        z = self.window.time_and_frame(s)[1].to_frame(self.chart.embed(x))
        return self.chart.with_angles(z[: len(x)], x[self.chart.angles] * self.chart.wavenumbers)

    def point(self, s: AnyArray | float, w: AnyArray) -> AnyArray:
        """Return the user's variables at the place w."""
        x = self.window.time_and_frame(s)[1].from_frame(jnp.pad(w, (0, len(self.chart.angles))))
        return self.chart.with_angles(x[: len(w)], w[self.chart.angles] / self.chart.wavenumbers)

    def log_volume(self, s: AnyArray | float) -> AnyArray:
        """Return log |∂x/∂w|."""
        return inverse_and_log_det(jax.jacfwd(self.point, 1)(s, jnp.zeros(len(self.chart.warps))))[1]

    def features(self, s: AnyArray, w: AnyArray) -> AnyArray:
        """Return the standardised features z of a place, which hold each angle's cosine and sine."""
        angles, frame = self.chart.angles, self.window.time_and_frame(s)[1]
        cosines = (jnp.cos(w[angles]) - frame.centre[angles]) / frame.scale[angles]
        sines = (jnp.sin(w[angles]) - frame.centre[len(w) :]) / frame.scale[len(w) :]
        return jnp.concatenate([self.chart.with_angles(w, cosines), sines])

    def widths(self, s: AnyArray) -> AnyArray:
        """Return the density's width along each axis of w, which is 1 but for angles."""
        scale = self.window.time_and_frame(s)[1].scale
        return self.chart.with_angles(jnp.ones(len(self.chart.warps)), scale[self.chart.angles])

    def velocity(self, s: AnyArray, w: AnyArray) -> AnyArray:
        """Return f = dw/ds."""
        # Where a density's tails meet, behind a circle, the velocity turns sharply. Harmonics resolve that.
        phases = w[self.chart.angles, None] * HARMONICS
        overtones = jnp.stack([jnp.cos(phases), jnp.sin(phases)]) / np.sqrt(2 * HARMONICS)
        inputs = jnp.concatenate([self.features(s, w), overtones.ravel()])
        return self.widths(s) * self.network(inputs, s)

    def rates(self, s: AnyArray, state: State) -> State:
        """Return the state's rate of change, by one formula for equation 27 and Propositions 2 to 4.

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
        """Return the velocity μ − ∇·D − D∇log ρ that the equation asks for, and σ, both in w and s."""
        x = self.point(s, w)
        t, pace = self.window.time_and_frame(s)[0], self.window.pace(s)
        sliding, jacobian = jax.jacfwd(self.place, (0, 1))(s, x)
        noise = jnp.sqrt(pace) * jacobian @ generator.diffusion.noise(t, x)
        transport = jacobian @ generator.transport(t, x)
        return sliding + pace * transport - noise @ (score @ noise) / 2, noise

    def defects(self, generator: Generator, s: AnyArray, state: State) -> list[AnyArray]:
        """Return the mismatch δ, which is f less the consistent velocity, and its derivatives."""
        w, _, *zetas = state

        def defect(h: AnyArray) -> AnyArray:
            return self.velocity(s, w + h) - self.consistent(generator, s, w + h, _score_at(zetas, h))[0]

        return _derivatives(defect, len(zetas) - 1, jnp.zeros_like(w))

    def started(
        self, log_density: Callable[[AnyArray], AnyArray], s: AnyArray, x: AnyArray, order: int
    ) -> State:
        """Return the state at x under a density, with the derivatives that a norm of this `order` needs."""
        w = self.place(s, x)
        volume = self.log_volume(s)
        return w, *_derivatives(lambda w: log_density(self.point(s, w)) + volume, order + 1, w)

    def carried(self, nodes: AnyArray, state: State) -> State:
        """Return the state at each of the `nodes` in s, given it at the first, by classical Runge-Kutta."""

        def step(state: State, ends: AnyArray) -> tuple[State, State]:
            def stage(carry: tuple[State, State], row: AnyArray) -> tuple[tuple[State, State], None]:
                slope, total = carry
                slope = self.rates(ends[0] + row[0] * span, _added(state, row[0] * span, slope))
                return (slope, _added(total, row[1] * span, slope)), None

            span = ends[1] - ends[0]
            later = jax.lax.scan(stage, (state, state), _STAGES)[0][1]
            return later, later

        states = jax.lax.scan(step, state, jnp.stack([nodes[:-1], nodes[1:]], 1))[1]
        return tuple(jnp.concatenate([first[None], rest]) for first, rest in zip(state, states, strict=True))


def _added(state: State, factor: AnyArray, change: State) -> State:
    return tuple(part + factor * more for part, more in zip(state, change, strict=True))


def _score_at(zetas: list[AnyArray], h: AnyArray) -> AnyArray:
    """Return ∇log ρ at a distance `h` from the particle, by Taylor's series."""
    total = jnp.zeros_like(h)
    for k, term in enumerate(zetas):
        for i in range(k):
            term = term @ h / (i + 1)
        total += term
    return total


def _derivatives(function: Callable[[AnyArray], AnyArray], highest: int, x: AnyArray) -> list[AnyArray]:
    """Return the function and its derivatives up to the `highest` at `x`, from one nested pass."""
    if highest <= 0:
        return [function(x)]

    def below(y: AnyArray) -> tuple[AnyArray, list[AnyArray]]:
        lower = _derivatives(function, highest - 1, y)
        return lower[-1], lower

    top, lower = jax.jacfwd(below, has_aux=True)(x)
    return [*lower, top]
