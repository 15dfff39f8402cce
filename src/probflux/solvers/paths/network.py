"""An autoregressive density: p(z₁) p(z₂ | z₁) p(z₃ | z₁, z₂) …, each factor a mixture of Gaussians on a line.

A small network gives each mixture from the variables before it (Uria, Murray and Larochelle, 2013). The
density is normalised whatever the weights, and is sampled exactly. A thin sheet is easy for it, since that is
just a narrow mixture whose place varies smoothly. Arrays here have their points on the last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, ndtri

from probflux.model.domain import OPEN, PERIODIC
from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.jets import Quantity, elementwise, linear, value_of
from probflux.solvers.meshfree.chart import Chart

# These are part of the saved format.
WALLED = "walled"  # with OPEN and PERIODIC, the kinds of a variable's range
WIDEST = 1.25  # the largest sd of a component. A wider one of little weight would spoil the moments
MOST_LOG_PRECISION = 15.0  # keeps a component's sd over what single precision can tell
LEAST_INSIDE = 1e-5  # is added to the mass between walls, lest a fit gain from its rounding


@dataclass(frozen=True)
class NetworkSettings:
    """The size of each conditional's network. Small ones see more paths in the same time, and do better."""

    depth: int = 3
    width: int = 32
    components: int = 12
    first_components: int = 24  # for the first variable of a steady state, which needs no network
    knots: int = 48  # bumps over time, which are inputs too. A network would be slow to learn waves from t
    gain: float = 1.4  # on the hidden layers' first weights, since the activation halves a variance
    bias: float = 0.3  # the size of their first biases
    last_gain: float = 0.01  # so that every mixture starts out much the same, and near a standard normal
    spread: float = 1.5  # the first means lie within this


NETWORK = NetworkSettings()


class Standardised(NamedTuple):
    """Points as the network sees them. Each field is an array, or a `Jet` of one."""

    targets: Quantity  # (d, n): the standardised variables z
    lower: Quantity  # (d, n): the range of each, given those before it
    upper: Quantity
    features: Quantity  # (features, n): the inputs that stand for the z
    clock: Quantity  # (n,): the standardised time, from 0 to 1
    log_slope: Quantity  # (n,): log |∂z/∂x|


class LineMixture(NamedTuple):
    """For each point, a mixture of Gaussians on a line, cut off at `lower` and `upper` unless it is OPEN."""

    logits: Quantity  # (components, n)
    means: Quantity
    precisions: Quantity  # 1/sd
    lower: Quantity  # (n,)
    upper: Quantity
    kind: str

    def logpdf(self, z: Quantity) -> Quantity:
        distances = (self.means - z[None]) * self.precisions
        exponents = self.logits - elementwise(jnp.square, distances) * 0.5
        inside = (
            None if self.kind == OPEN else self._under(self.upper) - self._under(self.lower) + LEAST_INSIDE
        )
        logs = _log_sum(exponents, self.precisions) - _log_sum(self.logits, inside)
        return logs - float(np.log(2 * np.pi) / 2)

    def cdf(self, z: AnyArray) -> AnyArray:
        weights, lowest, masses = self._masses()
        return (weights * (self._under(z) - lowest)).sum(0) / masses.sum(0)

    def draw(self, uniforms: AnyArray) -> AnyArray:
        """Return a sample for each uniform number, which picks a component and then a place within it."""
        weights, lowest, masses = self._masses()
        edges = jnp.cumsum(masses, 0)
        level = uniforms * edges[-1]
        chosen = (edges[:-1] < level).sum(0)[None]
        quantiles = lowest + (level - edges + masses) / weights
        quantile, mean, precision = (
            jnp.take_along_axis(part, chosen, 0)[0] for part in (quantiles, self.means, self.precisions)
        )
        z = mean + ndtri(jnp.clip(quantile, 1e-15, 1 - 1e-15)) / precision
        return z if self.kind == OPEN else jnp.clip(z, self.lower, self.upper)

    def _masses(self) -> tuple[AnyArray, AnyArray | float, AnyArray]:
        """Return the components' weights, their shares under `lower`, and their masses within the range."""
        weights = jnp.exp(self.logits - self.logits.max(0))
        if self.kind == OPEN:
            return weights, 0.0, weights
        lowest = self._under(self.lower)
        return weights, lowest, weights * (self._under(self.upper) - lowest)

    def _under(self, z: Quantity) -> Quantity:
        """Return each component's share under `z`."""
        return elementwise(lambda u: (1 - erf(u * 0.5**0.5)) / 2, (self.means - z[None]) * self.precisions)


class Conditionals(eqx.Module):
    """The networks of consecutive variables that are of one `kind`, stacked so that they compile as one."""

    axes: Array
    visible: Array  # (variables, features): whether each network sees each feature
    layers: tuple[AnyArray, ...]  # each (variables, outputs, inputs + 1), with the biases in the last column
    kind: str = eqx.field(static=True)


class AutoregressiveNetwork(eqx.Module):
    """The networks of all the variables, in the sequence in which they are conditioned."""

    groups: tuple[Conditionals, ...]
    knots: int = eqx.field(static=True)  # 0 for a steady state

    @classmethod
    def fresh(cls, chart: Chart, sequence: Array, moving: bool, rng: np.random.Generator) -> Self:
        """Return an unfitted network for the chart's variables, with time as an input if it is `moving`."""
        kinds = [ends[0] if ends in ((OPEN,) * 2, (PERIODIC,) * 2) else WALLED for ends in chart.box.ends]
        knots = NETWORK.knots * moving
        groups = []
        places = np.argsort(sequence)
        for (kind, alone), run in groupby(sequence, lambda i: (kinds[i], i == sequence[0] and not moving)):
            hidden = [NETWORK.width] * NETWORK.depth * (not alone)
            components = NETWORK.first_components if alone else NETWORK.components
            axes, sizes = np.array(list(run)), [len(chart.sources) + knots, *hidden, 3 * components]
            visible = places[chart.sources] < places[axes, None]
            groups.append(
                Conditionals(axes, visible, _first_layers(visible.sum(1) + moving, sizes, rng), kind)
            )
        return cls(tuple(groups), knots)

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(layer.size for group in self.groups for layer in group.layers)

    def mixture(self, group: Conditionals, points: Standardised) -> LineMixture:
        """Return the mixture of one variable. Its `group` has been cut down to it, without a first axis."""
        inputs = points.features * group.visible[:, None]
        if self.knots:
            offsets = linear(lambda s: jnp.stack([s] * self.knots), points.clock * (self.knots - 1))
            bumps = elementwise(
                lambda u: jnp.exp(-(u**2) / 2), offsets - np.arange(self.knots, dtype="f")[:, None]
            )
            inputs = linear(lambda *parts: jnp.concatenate(parts), inputs, bumps)
        for layer in group.layers[:-1]:
            inputs = elementwise(_activation, _affine(layer, inputs))
        # Three products are faster than one whose result is cut up.
        logits, means, logs = (_affine(rows, inputs) for rows in jnp.split(group.layers[-1], 3))
        precisions = elementwise(lambda u: jnp.exp(jnp.minimum(u, MOST_LOG_PRECISION)) + 1 / WIDEST, logs)
        lower, upper = points.lower[group.axes], points.upper[group.axes]
        if group.kind == PERIODIC:  # each component has an image a period to each side
            period = (upper - lower)[None]
            images = (logits,) * 3, (means - period, means, means + period), (precisions,) * 3
            logits, means, precisions = (
                linear(lambda *parts: jnp.concatenate(parts), *each) for each in images
            )
        return LineMixture(logits, means, precisions, lower, upper, group.kind)

    def log_conditional(self, group: Conditionals, points: Standardised) -> Quantity:
        """Return the log-density of one variable, given those before it."""
        return self.mixture(group, points).logpdf(points.targets[group.axes])

    def logpdf(self, points: Standardised) -> Quantity:
        """Return the log-density of the points, in the variables from which they were standardised."""
        logs = self.over_variables(lambda group: self.log_conditional(group, points))
        return linear(lambda part: part.sum(0), logs) + points.log_slope

    def quantiles(self, points: Standardised) -> AnyArray:
        """Return the Rosenblatt transform, which is uniform on the unit cube if the points have this law."""
        return self.over_variables(lambda group: self.mixture(group, points).cdf(points.targets[group.axes]))

    def over_variables(self, function: Any) -> Quantity:
        """Return `function` of each variable's own `Conditionals`, stacked along a new first axis."""
        return linear(lambda *parts: jnp.concatenate(parts), *(jax.lax.map(function, g) for g in self.groups))


def _first_layers(inputs: Array, sizes: Sequence[int], rng: np.random.Generator) -> tuple[Array, ...]:
    """Return random layers for networks that each see their own number of `inputs` at once."""
    layers = [rng.standard_normal((len(inputs), rows, 1 + columns)) for columns, rows in pairwise(sizes)]
    layers[0][..., :-1] /= np.sqrt(np.maximum(inputs, 1))[:, None, None]
    for layer in layers[1:]:
        layer *= np.r_[[NETWORK.gain / np.sqrt(layer.shape[2] - 1)] * (layer.shape[2] - 1), NETWORK.bias]
    layers[-1] *= NETWORK.last_gain
    _, means, log_precisions = np.split(layers[-1][..., -1], 3, 1)
    means += np.linspace(-NETWORK.spread, NETWORK.spread, means.shape[1])
    log_precisions += np.log(means.shape[1]) / 4
    return tuple(layer.astype(np.float32) for layer in layers)


def _activation(x: AnyArray) -> AnyArray:
    """Return a smooth rectifier that is much like SiLU, but needs no exponential."""
    return x * (1 + x * jax.lax.rsqrt(1 + x * x)) / 2


def _affine(layer: AnyArray, x: Quantity) -> Quantity:
    return linear(lambda part: jnp.tensordot(layer[:, :-1], part, 1), x) + layer[:, -1:]


def _log_sum(exponents: Quantity, factors: Quantity | None) -> Quantity:
    """Return log Σ factors·exp(exponents) over the first axis, without overflow."""
    largest = jax.lax.stop_gradient(value_of(exponents).max(0))
    terms = elementwise(jnp.exp, exponents - largest)
    terms = terms if factors is None else terms * factors
    return elementwise(jnp.log, linear(lambda part: part.sum(0), terms)) + largest
