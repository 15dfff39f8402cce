"""The population of a mean-field model, as the flow's own particles give it over one window."""

from dataclasses import replace
from functools import partial

import jax

from probflux.model.generator import Generator
from probflux.model.terms.mean_field import MeanField
from probflux.numerics.arrays import TINY, AnyArray, Array, Points
from probflux.numerics.chunks import in_chunks
from probflux.numerics.compilation import compiled
from probflux.simulation.particles import smoothed
from probflux.solvers.flow.flow_map import NODES, FlowMap


def held_by(flow_map: FlowMap, generator: Generator, w: Array) -> Generator:
    """Return the generator of one path among the particles that the flow carries from the places `w`."""
    if not generator.interacts:
        return generator
    x, times = in_chunks(partial(_points, flow_map), w), map(flow_map.window.time, NODES)
    fields = [generator.field_of(x[:, k], t=t) for k, t in enumerate(times)]
    return generator.frozen(smoothed(MeanField.joined(fields)))


def velocity_gap(
    generator: Generator, held: Generator, x: Points, g: Array, scores: Array, t: float
) -> Array:
    """Return the consistent velocity in the `held` population, less that among the points `x`.

    These are weighted by 1 + `g`, so that they stand for the true density, whose mean is what the model asks
    for.
    """
    own = generator.field_of(x, 1 + g, t)
    shares = 1 + g[: own.weights.size]
    # The first points are evenly spread, as a resampling of them all would not be.
    own = replace(own, nodes=x[None, : len(shares)], weights=shares[None] / max(shares.sum(), TINY))
    return held.velocity(scores, x, t) - generator.frozen(own).velocity(scores, x, t)


@compiled
def _points(flow_map: FlowMap, w: AnyArray) -> AnyArray:
    def along(w: AnyArray) -> AnyArray:
        return jax.vmap(flow_map.point)(NODES, flow_map.carried(NODES, (w, 0 * w[0]))[0])

    return jax.vmap(along)(w)
