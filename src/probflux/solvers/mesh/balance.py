"""The check of a density from a mesh against the weak form of the equation, which catches gross faults.

For any smooth function f that vanishes near the walls, d/dt E[f] = E[Lf] (Dynkin's formula). Both sides are
integrated from the finished spline and the model's coefficients, so the check shares no stencil or time step
with the solve. The functions are products of bumps, which lie between quantiles of each variable.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from probflux.model.coefficients import DRIFT_AND_DIFFUSION, entries
from probflux.model.generator import Generator
from probflux.model.terms.events import Event, Jump, Reset
from probflux.numerics.arrays import TINY, Array, Points, lattice
from probflux.solvers.mesh.axis import Region, along
from probflux.solvers.mesh.spline import MeshDensity, gauss_points
from probflux.solvers.report import Balance

BUMP_QUANTILES = np.array([[0.03, 0.7], [0.1, 0.9], [0.3, 0.97]])  # between which each bump lies
BUMP_EDGES = 17  # even ones on each bump, in case it spans few cells
ALLOWED_IMBALANCE = 0.02  # a noise that is wrong by a tenth gives more
ERROR_FACTOR = 3  # allows for the density's own error, which the bumps' second derivatives magnify
TIME_NUDGE = 1e-3  # the share of a step over which the change in time is taken


def check_balance(
    generator: Generator,
    density_at: Callable[[float], tuple[MeshDensity, float]],
    error: float,
    t: float = 0.0,
    step: float = 0.0,
    region: Region | None = None,
) -> Balance | None:
    """Check a density at the time `t`, in the middle of a `step`. A steady state has no step.

    `density_at` gives the density and its mass, and `error` is its estimated error. Return None if every bump
    meets the `region` that ends paths, or the model has events at walls.
    """
    if generator.terms(Reset):
        return None
    spline = density_at(t)[0].continuous
    if generator.interacts:
        sample = next(density_at(t)[0].weighted_samples(np.random.default_rng(0)))
        generator = generator.seeing(sample.x, sample.weights, t)
    ends = [spline.quantiles(i, BUMP_QUANTILES) for i in range(generator.dim)]
    lines, bumps = zip(*map(_bumps, spline.faces, ends), strict=True)

    def values(t: float) -> Array:
        density, mass = density_at(t)
        return mass * density.continuous_share * density.continuous.on_lattice(lines)

    def integrals(field: Array, *axes: int) -> Array:
        """Return the integral of a field times each function, differentiated on some axes, and its size."""
        factors: list[Array] = [own[axes.count(i)] for i, own in enumerate(bumps)]
        return np.array([along([*factors], field), along([*map(np.abs, factors)], np.abs(field))])

    p, x = values(t), lattice(lines)
    coefficients = np.nan_to_num(generator.values(DRIFT_AND_DIFFUSION, x, t)).T.reshape(-1, *p.shape)
    derivatives = [*((i,) for i in range(generator.dim)), *zip(*entries(generator.dim), strict=True)]
    terms = [
        len(set(axes)) * integrals(c * p, *axes) for c, axes in zip(coefficients, derivatives, strict=True)
    ]
    if generator.terms(Event):
        terms.append(_by_events(generator, *density_at(t), ends, t))
    if nudge := TIME_NUDGE * step:
        terms.append(integrals((values(t - nudge) - values(t + nudge)) / (2 * nudge)))
    total, size = reduce(np.add, terms)
    clear = integrals(region(x).reshape(p.shape))[1] == 0 if region else size > 0
    if not clear.any():
        return None
    imbalance = (np.abs(total) / (size + TINY))[clear].max()
    return Balance(float(imbalance), ALLOWED_IMBALANCE + ERROR_FACTOR * error)


def unless_rough(check: Balance | None, rough: bool, generator: Generator) -> Balance | None:
    """Drop a failed check of a `rough` model, across whose jumps a spline's slope is not accurate.

    Events that move paths at a rate make a model count as rough too, but their check stands.
    """
    return None if rough and check and not (check.passed or generator.terms(Jump)) else check


def _by_events(generator: Generator, density: MeshDensity, mass: float, ends: list[Array], t: float) -> Array:
    """Return how fast events change each function's mean, and its size, by firing them at samples."""
    rng = np.random.default_rng(0)
    sample, found = next(density.weighted_samples(rng)), 0
    x, weights = sample.x, mass * sample.weights / sample.weights.sum()

    def bumps_at(x: Points) -> Array:
        factors = [(1 - _scaled(line, own)[0] ** 2) ** 4 for line, own in zip(x.T, ends, strict=True)]
        return reduce(lambda a, b: a[:, None] * b, factors)

    for event in generator.terms(Event):
        y = generator.domain.wrap(
            np.asarray(event.landing(t, x, rng.standard_normal((len(x), len(event.draws)))))
        )
        changes = np.nan_to_num(bumps_at(y)) * isinstance(event, Jump) - bumps_at(x)
        found = found + np.array([changes, np.abs(changes)]) @ np.nan_to_num(weights * event.rate_at(t, x))
    return np.asarray(found)


def _scaled(x: Array, ends: Array) -> tuple[Array, Array]:
    """Return the places within each bump, from −1 to 1, and each bump's half-width."""
    half = np.diff(ends) / 2 + TINY**0.25
    return np.clip((x - ends[:, :1]) / half - 1, -1, 1), half


def _bumps(faces: Array, ends: Array) -> tuple[Array, Array]:
    """Return quadrature nodes, and the weights times each bump and its two derivatives: (3, bumps, nodes)."""
    within = faces[(ends.min() < faces) & (faces < ends.max())]
    x, weights = gauss_points(np.union1d(within, np.linspace(ends.T[0], ends.T[1], BUMP_EDGES)))
    u, half = _scaled(x, ends)
    s = 1 - u * u
    return x, weights * np.array([s**4, -8 * u * s**3 / half, s**2 * (48 * u * u - 8 * s) / half**2])
