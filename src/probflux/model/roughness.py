"""A measure of how rough a model's coefficients are within boxes of space and time.

It tells the search in `features.py` which boxes to split. Differences of samples show a feature that the
samples touch. For a model in text, interval bounds also show one that lies between them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.model.coefficients import DRIFT_AND_DIFFUSION, entries
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array

SAMPLES = 5  # along each side of a box, which is the fewest that give a fourth difference
ROUNDING = 1e-11  # differences this small, beside the coefficients or the places, are noise


@dataclass(frozen=True)
class RoughnessSettings:
    """What counts as rough. Stricter values find fainter features, and split more boxes in vain."""

    fourth_difference: float = 0.5  # samples are rough if it passes this share of their second difference
    third_difference: float = 0.9  # or if this one passes this share of their first
    slack: float = 4.0  # a bound may be this many times the samples' range of slopes, from its own looseness
    faint: float = 1e-3  # a bound that is this small beside the coefficient itself is taken as looseness too


ROUGHNESS = RoughnessSettings()


class Roughness(NamedTuple):
    """The roughness of boxes.

    Each field has a row for each box, and a column for each of the axes that were measured.
    """

    height: Array  # the largest third or fourth difference that stands out from the lower ones, or 0
    effect: Array  # what that might change log p by
    bend: Array  # the largest second difference
    hidden: Array  # the bound on the slope's range, where the samples don't explain it and it might matter
    line: Array  # a point on the roughest line of samples
    column: Array  # the index in DRIFT_AND_DIFFUSION of the coefficient that is roughest


@np.errstate(all="ignore")
def measure(
    generator: Generator, lower: Array, upper: Array, axes: Array, scale: Array, least: float
) -> Roughness:
    """Return the roughness along `axes` of the boxes with these corners, of shape (n, d + 1).

    `scale` is the density's width. Nothing counts as hidden that would change log p by less than `least`.
    """
    count = len(lower)
    shares = np.zeros((SAMPLES ** len(axes), 1, generator.dim + 1))
    shares[:, 0, axes] = np.indices((SAMPLES,) * len(axes)).reshape(len(axes), -1).T / (SAMPLES - 1)
    points = shares * upper + (1 - shares) * lower
    flat = points.reshape(-1, generator.dim + 1)
    i, j = entries(generator.dim)
    units = np.r_[scale, scale[i] * scale[j]]  # in which every coefficient is a rate
    samples = (generator.values(DRIFT_AND_DIFFUSION, flat[:, :-1], flat[:, -1]) / units).T.reshape(
        len(units), -1, count
    )
    samples = np.where(np.isfinite(samples), samples, np.nan)
    sizes = np.fmax.reduce(np.abs(samples), 1)
    size = np.fmax.reduce(sizes)
    diffusion = np.fmin.reduce(samples[generator.dim : 2 * generator.dim].sum(0)) + ROUNDING * size

    def bound_width(along: int | None) -> Array:
        low, high = generator.bounds(DRIFT_AND_DIFFUSION, lower, upper, along)
        return ((high - low) / units).T

    spread = bound_width(None) if generator.equations else None
    by_axis = []
    for k, axis in enumerate(axes):
        width = upper[:, axis] - lower[:, axis]
        blur = ROUNDING * np.abs(upper[:, axis]) / width  # of the places themselves, far from the origin
        # The time for which a path feels something that lies between two samples.
        speed = 1 if axis == generator.dim else scale[axis] * diffusion
        exposure = (blur < 1) * width / (SAMPLES - 1) / speed
        slopes = np.diff(samples.reshape(len(units), SAMPLES**k, SAMPLES, -1, count), axis=2)
        heights, bends = _irregularity(slopes, ROUNDING * size, blur)
        column, before, after = np.unravel_index(heights.reshape(-1, count).argmax(0), heights.shape[:-1])
        line = points[(before * SAMPLES + SAMPLES // 2) * slopes.shape[3] + after, np.arange(count)]
        height, hidden = heights.max((0, 1, 2)), np.zeros(count)
        if spread is not None:
            bound = bound_width(axis) * width
            seen = (SAMPLES - 1) * (np.fmax.reduce(slopes, (1, 2, 3)) - np.fmin.reduce(slopes, (1, 2, 3)))
            matters = np.fmin(bound, spread) * exposure > least
            unexplained = bound > ROUGHNESS.slack * seen + ROUGHNESS.faint * sizes
            hidden = np.where(matters & unexplained, bound, 0).max(0)
        by_axis.append((height, height * exposure, np.fmax.reduce(bends, (0, 1, 2)), hidden, line, column))
    return Roughness(*(np.stack(part, 1) for part in zip(*by_axis, strict=True)))


def _irregularity(slopes: Array, noise: Array, blur: Array) -> tuple[Array, Array]:
    """Return the `height` and the `bend` of each line of samples, from its first differences along axis 2.

    Where samples resolve a function, each difference is much smaller than the one before. A fourth difference
    can vanish by chance, so the third ones are tried too.
    """
    first, second, third, fourth = (np.abs(np.diff(slopes, n, axis=2)).max(2) for n in range(4))
    noise = noise + blur * first
    by_fourth = fourth > ROUGHNESS.fourth_difference * second + noise
    by_third = third > ROUGHNESS.third_difference * first + noise
    return np.select([by_fourth, by_third], [fourth, third]), second
