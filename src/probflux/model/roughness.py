"""How rough a model's coefficients are within boxes of space and time, by samples and by interval bounds."""

from typing import NamedTuple

import numpy as np

from probflux.model.coefficients import TERMS, entries
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array

SAMPLES = 5  # along each side of a box
SLACK = 4.0  # how much wider than the samples' range of slopes a bound may be, from its own looseness
FAINT = 1e-3  # a bound that is this small beside the coefficients themselves is taken as looseness too
ROUNDING = 1e-11  # differences this small, beside the coefficients or the places, are noise


class Roughness(NamedTuple):
    """Each field has a row for each box, and a column for each of the axes that were measured."""

    height: Array  # the largest high difference of the samples that stands out from the lower ones, or 0
    effect: Array  # what that might change log p by
    bend: Array  # the largest second difference
    hidden: Array  # the bound on the slope's range, where the samples don't explain it and it might matter
    line: Array  # a point on the roughest line of samples
    column: Array  # the coefficient that is roughest


@np.errstate(all="ignore")
def measure(
    generator: Generator, lower: Array, upper: Array, axes: Array, scale: Array, least: float
) -> Roughness:
    """Sample the boxes with these corners, of shape (n, d + 1), on a lattice along the given axes.

    `scale` is the density's width. Nothing counts as hidden that would change log p by less than `least`.
    """
    shares, count, (i, j) = (
        np.zeros((SAMPLES ** len(axes), 1, generator.dim + 1)),
        len(lower),
        entries(generator.dim),
    )
    shares[:, 0, axes] = np.indices((SAMPLES,) * len(axes)).reshape(len(axes), -1).T / (SAMPLES - 1)
    points = shares * upper + (1 - shares) * lower
    flat, units = points.reshape(-1, generator.dim + 1), np.r_[scale, scale[i] * scale[j]]
    # In these units every coefficient is a rate.
    samples = (generator.values(TERMS, flat[:, :-1], flat[:, -1]) / units).T.reshape(len(units), -1, count)
    samples = np.where(np.isfinite(samples), samples, np.nan)
    sizes = np.fmax.reduce(np.abs(samples), 1)
    size = np.fmax.reduce(sizes)
    smoothing = np.fmin.reduce(samples[generator.dim : 2 * generator.dim].sum(0)) + ROUNDING * size

    def bound_width(along: int | None) -> Array:
        low, high = generator.bounds(TERMS, lower, upper, along)
        return ((high - low) / units).T

    spread, columns = bound_width(None) if generator.equations else None, []
    for k, axis in enumerate(axes):
        width = upper[:, axis] - lower[:, axis]
        blur = ROUNDING * np.abs(upper[:, axis]) / width  # of the places themselves, far from the origin
        # The time for which a path feels something that lies between two samples.
        exposure = (
            (blur < 1) * width / (SAMPLES - 1) / (1 if axis == generator.dim else scale[axis] * smoothing)
        )
        slopes = np.diff(samples.reshape(len(units), SAMPLES**k, SAMPLES, -1, count), axis=2)
        heights, bends = _irregularity(slopes, ROUNDING * size, blur)
        column, before, after = np.unravel_index(heights.reshape(-1, count).argmax(0), heights.shape[:-1])
        line = points[(before * SAMPLES + SAMPLES // 2) * slopes.shape[3] + after, np.arange(count)]
        height, hidden = heights.max((0, 1, 2)), np.zeros(count)
        if spread is not None:
            bound = bound_width(axis) * width
            seen = (SAMPLES - 1) * (np.fmax.reduce(slopes, (1, 2, 3)) - np.fmin.reduce(slopes, (1, 2, 3)))
            matters = np.fmin(bound, spread) * exposure > least
            hidden = np.where(matters & (bound > SLACK * seen + FAINT * sizes), bound, 0).max(0)
        columns.append((height, height * exposure, np.fmax.reduce(bends, (0, 1, 2)), hidden, line, column))
    return Roughness(*(np.stack(part, 1) for part in zip(*columns, strict=True)))


def _irregularity(slopes: Array, noise: Array, blur: Array) -> tuple[Array, Array]:
    """Return the height of what is irregular on each line, and its bend, from first differences on axis 2.

    Where samples resolve a function, each difference is much smaller than the one before. A fourth difference
    can vanish by chance, so the third ones are tried too.
    """
    first, second, third, fourth = (np.abs(np.diff(slopes, n, axis=2)).max(2) for n in range(4))
    noise = noise + blur * first
    return np.select([fourth > second / 2 + noise, third > 0.9 * first + noise], [fourth, third]), second
