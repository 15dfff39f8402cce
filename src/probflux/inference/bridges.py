"""Transition densities over short gaps, each from a small solve round the likeliest way between its ends.

The backward equation is put in a frame that follows that way, and is tilted so that the way is typical. So
even a very unlikely step keeps its relative accuracy. What is left is nearly Gaussian, and a few
Hermite polynomials hold it. The way comes from the linearised model, but the equation is the exact one.
"""

from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations_with_replacement
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, hermite_e

from probflux.model.coefficients import DRIFT
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, Mask, Points, lattice
from probflux.numerics.deadline import check_deadline


@dataclass(frozen=True)
class BridgeSettings:
    """The nodes, times and steps at each level, and which gaps count as short."""

    sizes: tuple[int, ...] = (
        9,
        15,
        15,
        15,
        15,
        15,
        15,
        15,
    )  # on an axis. The series is asymptotic, so more would not help
    times: tuple[int, ...] = (4, 5, 6, 7, 8, 9, 10, 11)  # at which the coefficients are read
    steps: tuple[int, ...] = (6, 12, 16, 21, 27, 34, 42, 50)  # of Runge–Kutta, for each variable
    series_terms: int = 18
    most_pace: float = 1.6  # the drift's fastest rate times the gap
    clearance: float = 3.5  # of the way from the walls, in the step's standard deviations
    changes: tuple[float, ...] = (
        0.6,
        0.5,
        0.43,
        0.37,
        0.32,
        0.27,
        0.23,
        0.2,
    )  # the most, of log D over that distance
    remainder: float = 0.06  # times the sixth power of that change is what the series leaves out, as measured
    most_bend: float = 0.6  # the move by the drift's curvature there, in the same unit
    most_sway: float = 1.2  # the move by its change in time, which the way does not follow
    chunk: int = 2**15  # nodes that are stepped together, so that they stay in a CPU's cache


BRIDGES = BridgeSettings()


class Way(NamedTuple):
    """The likeliest paths of the linearised model at some times, shaped (times, n, d), and their spread."""

    places: Array
    tilts: Array  # the gradient of log p(end | x)
    roots: Array  # (n, d, d): of the step's covariance
    logs: Array  # of the linearised model's density
    residuals: Points  # of the ends, in its standard deviations
    short: Mask
    doubts: Array


@np.errstate(all="ignore")
def likeliest(generator: Generator, x: Points, y: Points, t: Array, gaps: Array, level: int) -> Way:
    """Return the ways from `x` at the times `t` to `y`, at Chebyshev's points in the gaps."""
    domain, dim = generator.domain, generator.dim
    shares = (chebyshev.chebpts2(BRIDGES.times[level]) + 1) / 2
    middle, half = (x + y) / 2, t + gaps / 2
    jacobian, drift = generator.slopes(DRIFT, domain.wrap(middle), half)
    diffusion = generator.diffusion_at(domain.wrap(middle), half)
    jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
    pace = np.abs(np.linalg.eigvals(jacobian) if dim > 1 else jacobian[:, 0]).max(1) * gaps
    # Beyond the series' reach, the gap is shortened. Such a way is only a last resort.
    spans = gaps / np.maximum(pace / BRIDGES.most_pace, 1)
    jacobian, push = jacobian * spans[:, None, None], (spans[:, None] * drift)[..., None]
    push = push + jacobian @ (x - middle)[..., None]
    powers, spreads = [np.broadcast_to(np.eye(dim), jacobian.shape)], [2 * spans[:, None, None] * diffusion]
    for _ in range(BRIDGES.series_terms):
        powers.append(jacobian @ powers[-1])
        spreads.append((own := jacobian @ spreads[-1]) + own.mT)

    def summed(terms: list[Array], s: Array, lead: int) -> Array:
        orders = np.arange(lead, lead + len(terms))
        return np.tensordot(s[:, None] ** orders / [float(factorial(k)) for k in orders], terms, 1)

    s = np.r_[shares, 1]
    moves, covariances, ahead = summed(powers, s, 1) @ push, summed(spreads, s, 1), summed(powers, 1 - s, 0)
    miss = (y - x)[..., None] - moves[-1]
    scales = np.sqrt(np.diagonal(covariances[-1], 0, 1, 2))[..., None] + TINY**0.5
    correlation = np.nan_to_num(covariances[-1] / scales / scales.mT) + 1e-12 * np.eye(dim)
    precision = np.linalg.inv(correlation) / scales / scales.mT
    tilts = ahead.mT @ (precision @ miss)
    logs = (
        -(miss.mT @ precision @ miss)[:, 0, 0] / 2
        - np.log(np.abs(np.linalg.det(2 * np.pi * correlation)) * (scales**2).prod((1, 2))) / 2
    )
    roots = scales * np.linalg.cholesky(correlation)
    places = (x[..., None] + moves + covariances @ tilts)[:-1, ..., 0]

    # A gap is short if the model is much the same wherever a path may go on the way.
    reach = BRIDGES.clearance * scales[..., 0]
    lowest, highest = np.minimum(x, y) - reach, np.maximum(x, y) + reach
    clear = np.where(
        domain.periodic,
        2 * reach + np.abs(y - x) < domain.periods,
        (lowest > domain.bounds[:, 0]) & (highest < domain.bounds[:, 1]),
    )
    short = (pace <= BRIDGES.most_pace) & clear.all(1) & (np.linalg.det(correlation) > 1e-9)
    leaning = np.zeros(
        (len(x), dim, dim)
    )  # how the log of each variable's noise, at the middle, moves with y
    most = np.zeros(len(x))
    for j, offset in enumerate(np.nan_to_num(reach) * np.eye(dim)[:, None] * short[:, None]):
        sides = [domain.wrap(middle + sign * offset) for sign in (-1, 1)]
        bend = (
            (sum(generator.drift_at(side, half) for side in sides) / 2 - drift)
            * gaps[:, None]
            / scales[..., 0]
        )
        changes = np.log(
            [np.diagonal(generator.diffusion_at(side, half) + TINY, 0, 1, 2) for side in (middle, *sides)]
        )
        changes = changes[1:] - changes[0]
        short &= (np.abs(bend) < BRIDGES.most_bend).all(1)
        most = np.maximum(most, np.abs(changes).max((0, 2)))
        leaning[..., j] = (changes[1] - changes[0]) / (8 * reach[:, j, None])
    for when in t + shares[:, None] * gaps if generator.time_dependent else ():
        there = domain.wrap(middle)
        sway = (generator.drift_at(there, when) - drift) * gaps[:, None] / scales[..., 0]
        growth = np.diagonal((generator.diffusion_at(there, when) + TINY) / (diffusion + TINY), 0, 1, 2)
        short &= (np.abs(sway) < BRIDGES.most_sway).all(1) & (
            np.abs(np.log(growth)) < BRIDGES.changes[0]
        ).all(1)
    # Noise that varies skews the density, which changes its slope and its width at an end far from the mean.
    pull, lean = precision @ miss, miss * leaning
    bending = roots.mT @ (precision @ lean + pull * leaning) @ roots
    bending = (bending + bending.mT) / 2
    short &= np.maximum(most, np.abs(bending).max((1, 2))) < BRIDGES.changes[level]
    roots = roots @ (np.eye(dim) + bending + bending @ bending / 2)
    tilts = tilts[:-1] + (2 * shares - 1)[:, None, None, None] * (leaning.sum(1)[..., None] - lean.mT @ pull)
    return Way(
        places, tilts[..., 0], roots, logs, (miss / scales)[..., 0], short, BRIDGES.remainder * most**6
    )


def standardised(generator: Generator, x: Points, y: Points, t: Array, gaps: Array) -> Points:
    """Return how far each step ended from its mean in the linearised model, in standard deviations."""
    return likeliest(generator, x, x + generator.domain.nearest_image(y - x), t, gaps, 0).residuals


def short_transitions(
    generator: Generator, x: Points, y: Points, t: Array, gaps: Array, level: int
) -> tuple[Array, Array]:
    """Return log p(y | x), and its doubt. That is infinite for a long gap, which is linearised."""
    y = x + generator.domain.nearest_image(y - x)
    way, size = likeliest(generator, x, y, t, gaps, level), BRIDGES.sizes[level]
    logs, rows = way.logs.copy(), np.flatnonzero(way.short)
    for own in (
        np.array_split(rows, len(rows) * size**generator.dim // BRIDGES.chunk + 1) if len(rows) else ()
    ):
        check_deadline()
        logs[own] = _solved(
            generator, way.places[:, own], way.tilts[:, own], way.roots[own], t[own], gaps[own], level
        )
    solved = way.short & np.isfinite(logs)
    return np.where(solved, logs, way.logs), np.where(solved, way.doubts, np.inf)


@np.errstate(all="ignore")
def _solved(
    generator: Generator, places: Array, tilts: Array, roots: Array, t: Array, gaps: Array, level: int
) -> Array:
    """Solve the tilted backward equation from a point at the end of each way, and read it at the start."""
    count, n, dim = places.shape
    size = BRIDGES.sizes[level]
    line, slopes, point = _hermite(size, dim)
    nodes = chebyshev.chebpts2(count)
    series = np.linalg.inv(chebyshev.chebvander(nodes, count - 1))
    rates = 2 * chebyshev.chebvander(nodes, count - 2) @ chebyshev.chebder(series)
    inverse = np.linalg.inv(roots)
    offsets = np.einsum("nij,kj->ikn", roots, lattice([line] * dim))
    x = (np.moveaxis(places, -1, 0)[:, :, None] + offsets[:, None]).reshape(dim, -1).T
    x = np.clip(generator.domain.wrap(x), *generator.domain.bounds.T)
    times = np.broadcast_to((t + gaps * (nodes[:, None] + 1) / 2)[:, None], (count, size**dim, n)).ravel()
    noise = generator.noise_at(x, times).transpose(1, 2, 0).reshape(dim, -1, count, size**dim, n) * np.sqrt(
        gaps
    )
    drift = (
        generator.drift_at(x, times).T.reshape(dim, count, -1, n) * gaps
        - np.einsum("ab,bni->ian", rates, places)[:, :, None]
    )
    pushed = np.einsum("imakn,ani->makn", noise, tilts)
    potential = np.einsum("ani,iakn->akn", tilts, drift) + (pushed**2).sum(0) / 2
    potential += np.einsum("ani,ikn->akn", np.tensordot(rates, tilts, 1), offsets)
    central = potential[:, size**dim // 2]
    drift = np.einsum("nij,jakn->iakn", inverse, drift + np.einsum("imakn,makn->iakn", noise, pushed))
    noise = np.einsum("nij,jmakn->imakn", inverse, noise)
    pairs = list(combinations_with_replacement(range(dim), 2))
    fields = np.stack(
        [
            potential - central[:, None],
            *drift,
            *((noise[i] * noise[j]).sum(0) / (1 + (i == j)) for i, j in pairs),
        ],
        1,
    )

    def slope(w: Array, axis: int) -> Array:
        return (slopes @ w.reshape(size**axis, size, -1)).reshape(w.shape)

    def change(own: Array, w: Array) -> Array:
        first = [slope(w, i) for i in range(dim)]
        return reduce(np.add, map(np.multiply, own, [w, *first, *(slope(first[i], j) for i, j in pairs)]))

    steps = BRIDGES.steps[level] * dim
    stages = chebyshev.chebvander(np.linspace(1, -1, 2 * steps + 1), count - 1) @ series / steps
    w = np.tile(point[:, None], n)
    end = np.tensordot(stages[0], fields, 1)
    for k in range(steps):
        first, (middle, end) = change(end, w), np.tensordot(stages[2 * k + 1 : 2 * k + 3], fields, 1)
        second = change(middle, w + first / 2)
        third = change(middle, w + second / 2)
        w = w + (first + 2 * (second + third) + change(end, w + third)) / 6
    integral = np.diff(chebyshev.chebval([-1, 1], chebyshev.chebint(series)))[:, 0] / 2
    return np.log(w[size**dim // 2] / np.abs(np.linalg.det(roots))) + integral @ central


@cache
def _hermite(size: int, dim: int) -> tuple[Array, Array, Array]:
    """Return Gauss–Hermite nodes, the matrix of slopes there, and the polynomial that reads a density at 0.

    Its mean is the density's Gram–Charlier series, up to a total degree that leaves the nodes two to spare.
    The tilt raises the degree, and what the nodes then drop would be felt.
    """
    nodes, norms = hermite_e.hermegauss(size)[0], np.sqrt([float(factorial(k)) for k in range(size)])
    table = hermite_e.hermevander(nodes, size - 1) / norms
    slopes = np.column_stack([0 * nodes, table[:, :-1] * np.sqrt(np.arange(1, size))]) @ np.linalg.inv(table)
    terms = reduce(np.kron, [table * table[size // 2] / np.sqrt(2 * np.pi)] * dim)
    return nodes, slopes, terms @ (lattice([np.arange(size)] * dim).sum(1) < size - 2)
