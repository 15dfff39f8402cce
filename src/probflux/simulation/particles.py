"""The field of a mean-field model over time, from a large system of interacting particles.

In that field, one path obeys an ordinary equation, which any method can then solve.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.interpolate import CubicSpline

from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.terms.mean_field import MeanField
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.compilation import compiled
from probflux.numerics.deadline import check_deadline
from probflux.numerics.error_budget import WORST
from probflux.numerics.frame import Frame
from probflux.simulation.driver import drive, normals_for
from probflux.simulation.ensemble import STRIDE


@dataclass(frozen=True)
class ParticleSettings:
    """How many particles make the field, and how its error is found."""

    first: int = 2**14  # particles. They are multiplied by 4 until the error is small enough
    most_numbers: int = 2**21  # particles times variables
    probes: int = 2**12  # paths that follow two fields with the same noise
    finer_times: int = 8  # in each span of the table, so that its linear pieces follow a cubic spline


PARTICLES = ParticleSettings()


def simulated_field(
    generator: Generator,
    law: InitialLaw,
    times: Array,
    aim: float,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> tuple[MeanField, float]:
    """Return the field over the `times` of a history, and the L1 error that it leaves in a density.

    That is judged from a second system, with a quarter of the particles and steps of twice the length. It has
    twice the noise and four times the bias, and any feedback magnifies both alike.
    """
    count = PARTICLES.first
    rough = _field(generator, law, times, count // 4, STRIDE // 2, rng)
    for steps in (STRIDE * k for k in (1, 2, 4, 8)):
        field = _field(generator, law, times, count, steps, rng)
        error = _effect(generator, law, times, (field, rough), rng) / 2
        if error < aim or 4 * count * generator.dim > PARTICLES.most_numbers or not on_time():
            break
        rough, count = field, 4 * count
    return field, error


def smoothed(field: MeanField) -> MeanField:
    """Return the field at more times, which lie on cubic splines through the given ones."""
    spans = np.arange((len(field.times) - 1) * PARTICLES.finer_times + 1) / PARTICLES.finer_times
    times = np.interp(spans, np.arange(len(field.times)), field.times)
    tables = (field.moments, field.nodes, field.weights)
    return MeanField(times, *(CubicSpline(field.times, table)(times) for table in tables))


def _field(
    generator: Generator, law: InitialLaw, times: Array, count: int, steps: int, rng: np.random.Generator
) -> MeanField:
    x = law.spread(count, rng)
    fields = [generator.field_of(x, t=times[0])]
    for start, end in pairwise(times):
        for t in np.linspace(start, end, steps, endpoint=False):
            # Kicks that add up to nothing remove most of the noise from the population's mean.
            normals = normals_for(generator, rng, 1, count)
            x = _stepped(generator, x, t, (end - start) / steps, normals - normals.mean(1, keepdims=True))
        fields.append(generator.field_of(x, t=end))
    return smoothed(MeanField.joined(fields))


def _effect(
    generator: Generator,
    law: InitialLaw,
    times: Array,
    fields: tuple[MeanField, ...],
    rng: np.random.Generator,
) -> float:
    """Return the worst L1 distance between the densities in two fields, as if they were Gaussian."""
    held, clouds, worst = list(map(generator.frozen, fields)), [law.draw(PARTICLES.probes, rng)] * 2, 0.0
    for start, end in pairwise(times):
        normals = normals_for(generator, rng, STRIDE, PARTICLES.probes)
        clouds = [
            _stepped(own, x, start, (end - start) / STRIDE, normals)
            for own, x in zip(held, clouds, strict=True)
        ]
        one, other = (_on_circles(generator, x) for x in clouds)
        one, other = map(Frame.whiten(one).to_frame, (one, other))
        shift, stretch = other.mean(0) - one.mean(0), np.cov(other.T) - np.cov(one.T)
        worst = np.maximum(worst, np.sqrt(2 / np.pi * (shift @ shift + np.sum(stretch**2) / 2)))
    return float(np.fmin(worst, WORST))


def _on_circles(generator: Generator, x: Points) -> Points:
    """Put the cosine and the sine of each periodic variable in its place."""
    periodic, bounds = generator.domain.periodic, generator.domain.bounds
    angles = 2 * np.pi * x[:, periodic] / np.ptp(bounds[periodic], axis=1)
    return np.hstack([x[:, ~periodic], np.cos(angles), np.sin(angles)])


def _stepped(generator: Generator, x: Points, t: float, dt: float, normals: Array) -> Points:
    check_deadline()
    return np.asarray(_steps(generator, x, np.full(len(x), t), np.full(len(x), dt), normals))


@compiled
def _steps(generator: Generator, x: AnyArray, t: AnyArray, dt: AnyArray, normals: AnyArray) -> AnyArray:
    return drive(generator, lambda *_: dt, t, x, normals).x
