"""Fitting the autoregressive network to fresh paths and to the Fokker-Planck equation at once.

The loss is the paths' negative log-likelihood, plus a robust mean of the score residual on some of them. The
likelihood has no false minima, and fixes the slow features, such as the weights of wells. The residual has no
sampling noise, and fixes the fine ones. Every point is used once, so nothing is overfitted.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.model.generator import Generator
from probflux.numerics.arrays import AnyArray
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.compilation import compiled_for_rows
from probflux.numerics.jets import Jet, jets_of
from probflux.numerics.soap import Soap
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.operator import SteadyOperator, pulled_back
from probflux.solvers.paths.coordinates import MovingFrame
from probflux.solvers.paths.network import AutoregressiveNetwork, Conditionals, Standardised
from probflux.solvers.paths.source import SNAPSHOTS, PathSource

States = tuple[tuple[Soap, ...], ...]  # for each group of conditionals, and each of its layers


@dataclass(frozen=True)
class FitSettings:
    """How the loss is weighted and minimised. A *pass* is SNAPSHOTS steps of each replica."""

    replicas: int = 2  # each takes a pass on its own paths and core, and then their weights are averaged
    rate: float = 0.008  # at first. It falls as a power of the steps, so that the fit may stop at any time
    rate_steps: float = 500
    rate_power: float = 0.75
    warm_up_steps: int = 128  # over which the rate rises, while the optimiser finds its bases
    averaging: float = 6  # the result is a mean over the passes, weighted by about this power of their number
    residual_effort: int = 128  # points with a residual in a step, times the rows of their jets
    fewest_residuals: int = 16  # in a step, which is one vector in single precision
    robust_scale: float = 3  # in median residuals. Larger ones count only by their logarithm
    # The residual's weight is this times the error, squared, so what it can gain at the likelihood's cost
    # stays in proportion to the error.
    strength: float = 12
    most_strength: float = 0.12


FIT = FitSettings()


class Batches(NamedTuple):
    """The points for each step of a pass, along a first axis."""

    points: Standardised
    weights: AnyArray  # 0 for a path that has ended
    jets: Standardised | None  # of the points that have a residual
    divergence: AnyArray | None  # ∇·b there, or NaN where the residual is not to be used


class Trainer:
    """The fit as it goes on. `network` is the best so far, and `error` should be told how good it is."""

    def __init__(self, source: PathSource, rng: np.random.Generator) -> None:
        self._source, self._rng = source, rng
        self.network = AutoregressiveNetwork.fresh(source.chart, source.sequence, source.moving, rng)
        self.passes, self.error = 0, np.inf
        self._states = tuple(tuple(map(Soap.at, group.layers)) for group in self.network.groups)
        self._residual_scale = np.inf  # so the first pass has only the likelihood

    def take_pass(self) -> None:
        seeds = self._rng.integers(2**62, size=FIT.replicas)
        turns = FIT.replicas * self.passes + np.arange(FIT.replicas)
        found = on_all_cores(self._replica, zip(turns, seeds, strict=True), np.asarray)
        states, residuals = jax.tree.map(lambda *parts: sum(parts) / len(parts), *found)
        self._states = tuple(tuple(state.rebased() for state in group) for group in states)
        self._residual_scale = FIT.robust_scale * float(residuals)
        self.passes += 1
        share = min(1, FIT.averaging / self.passes)
        latest = _with_weights(self.network, self._states)
        groups = (
            replace(old, layers=jax.tree.map(lambda a, b: a + share * (b - a), old.layers, new.layers))
            for old, new in zip(self.network.groups, latest.groups, strict=True)
        )
        self.network = replace(self.network, groups=tuple(groups))

    def _replica(self, turn: int, seed: int) -> tuple[States, float]:
        """Take one pass on fresh paths. Return the optimiser's states, and the residual's median size."""
        source = self._source
        generator = source.generator if source.obeys_equation else None
        batches = _batches(generator, source.chart, source.frame, *source.for_training(turn, seed))
        counts = SNAPSHOTS * self.passes + np.arange(1, SNAPSHOTS + 1)
        rates = (
            FIT.rate
            * np.minimum(counts / FIT.warm_up_steps, 1)
            / (1 + counts / FIT.rate_steps) ** FIT.rate_power
        )
        loss = np.array([min(FIT.strength * self.error, FIT.most_strength), self._residual_scale], np.float32)
        schedule = np.column_stack([rates, counts]).astype(np.float32)
        states, residuals = _steps(self.network, self._states, batches, schedule, loss)
        sizes = np.abs(np.asarray(residuals))
        return states, float(np.median(sizes[np.isfinite(sizes)])) if np.isfinite(sizes).any() else np.inf


def residual(logs: Jet, divergence: AnyArray) -> AnyArray:
    """Return r = (∂ₜp − L*p)/p, from the jet of log p for the operator ∂ₜ + (b − ∇·D)·∇ − D:∇², and ∇·b."""
    return logs.operated - (logs.slopes**2).sum(0) / 2 + divergence


def equation_jets(
    generator: Generator, chart: Chart, frame: MovingFrame, t: AnyArray, x: AnyArray
) -> tuple[Standardised, AnyArray]:
    """Return the jets of the standardised points, and ∇·b, from which `residual` follows. `x` is (d, n)."""
    operator = SteadyOperator.unscaled(generator)
    at_point = partial(pulled_back, operator, operator.frame, t)
    transport, divergence, spreading, noise = jax.vmap(at_point, -1, -1)(x)
    return jets_of(partial(frame.standardised, chart), t, x, transport - spreading, noise), divergence


@compiled_for_rows
def _batches(
    generator: Generator | None, chart: Chart, frame: MovingFrame, t: AnyArray, x: AnyArray
) -> Batches:
    """Standardise snapshots of shape (SNAPSHOTS, d, n), and deal them so that each step sees every time."""

    def dealt(part: AnyArray) -> AnyArray:
        part = jnp.moveaxis(part.astype(np.float32), 0, -2)
        return jnp.moveaxis(part.reshape(*part.shape[:-2], -1, SNAPSHOTS), -1, 0)

    def finite(tree: Any) -> Any:
        return jax.tree.map(lambda part: jnp.nan_to_num(dealt(part), posinf=0, neginf=0), tree)

    alive = jnp.isfinite(x).all(1)
    points = finite(jax.vmap(partial(frame.standardised, chart))(t, x))
    weights = finite(alive / alive.mean(1, keepdims=True))
    if generator is None:
        return Batches(points, weights, None, None)
    rows = generator.sources + 2  # of a jet
    count = max(1, FIT.residual_effort // rows // FIT.fewest_residuals) * FIT.fewest_residuals
    at_time = partial(equation_jets, generator, chart, frame)
    jets, divergence = jax.lax.map(lambda given: at_time(*given), (t, x[..., :count]))
    return Batches(points, weights, finite(jets), dealt(jnp.where(alive[:, :count], divergence, np.nan)))


@compiled_for_rows
def _steps(
    network: AutoregressiveNetwork, states: States, batches: Batches, schedule: AnyArray, loss: AnyArray
) -> tuple[States, AnyArray]:
    """Take a step on each batch, and return its residuals. `loss` is their strength and scale."""
    strength, scale = loss

    def step(states: States, given: tuple[Batches, AnyArray]) -> tuple[States, AnyArray]:
        batch, (rate, count) = given
        now, found = _with_weights(network, states), jnp.full(1, np.nan)
        if batch.jets is not None and batch.divergence is not None:
            whole = now.logpdf(batch.jets)
            found = jnp.asarray(residual(whole, batch.divergence))
            pull = jnp.nan_to_num(strength**2 * found / (scale**2 + found**2))  # the loss's slope in r

        def own_loss(layers: Any, group: Conditionals) -> AnyArray:
            """Return the part of the loss that one variable's network bears on, to first order."""
            group = replace(group, layers=layers)
            total = -(batch.weights * now.log_conditional(group, batch.points)).mean()
            if batch.jets is None:
                return total
            own = now.log_conditional(group, batch.jets)
            return total + (pull * (own.operated - (whole.slopes * own.slopes).sum(0))).mean()

        def improved(given: tuple[Conditionals, tuple[Soap, ...]]) -> tuple[Soap, ...]:
            group, own = given
            gradients = jax.grad(own_loss)(group.layers, group)
            return tuple(state.stepped(g, rate, count) for state, g in zip(own, gradients, strict=True))

        return tuple(jax.lax.map(improved, pair) for pair in zip(now.groups, states, strict=True)), found

    return jax.lax.scan(step, states, (batches, schedule))


def _with_weights(network: AutoregressiveNetwork, states: States) -> AutoregressiveNetwork:
    pairs = zip(network.groups, states, strict=True)
    groups = (replace(group, layers=tuple(state.weights for state in own)) for group, own in pairs)
    return replace(network, groups=tuple(groups))
