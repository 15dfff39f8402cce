"""Finding where a model's coefficients jump, or change faster than its density would suggest.

Boxes in space and time are sampled on a small lattice, and split wherever the samples are rough. For a model
in text they are also split wherever interval bounds show that something may hide between the samples, so no
pulse or well is too narrow to be found. A model made of functions is seen only at its samples.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.model.coefficients import TERMS
from probflux.model.generator import Generator
from probflux.model.roughness import ROUNDING, SAMPLES, measure
from probflux.numerics.arrays import Array, lattice

PIECES = SAMPLES - 1  # into which a box is split, at its samples
NEGLIGIBLE = 3e-5  # the change of log p under which a feature is ignored
MOST_SAMPLES = 100_000  # in one round. Past this, only the strongest boxes in each first box are followed
ROUNDS = 24  # of splitting along each axis, which narrow a box 10¹⁴ times
CROSSINGS = 10  # boxes that square jumps may leave narrow along both axes, by crossing each other


@dataclass(frozen=True)
class Features:
    """What was found along each axis. The last axis is time."""

    details: tuple[Array, ...]  # rows of (lower, upper, spacing): a stretch, and the spacing that resolves it
    jumps: tuple[Array, ...]  # the places of jumps that lie square across the axis
    slanted: bool  # whether some other jump does not
    places: Array  # (k, d + 1): a point at each feature
    noise_jumps: Array  # (k, d + 1): those at which the diffusion jumps in space

    @property
    def discontinuous(self) -> bool:
        """Whether the coefficients jump anywhere in space."""
        return self.slanted or any(map(len, self.jumps[:-1]))


class _Boxes(NamedTuple):
    lower: Array
    upper: Array
    root: Array  # the first box that each lies in

    def take(self, rows: Array) -> "_Boxes":
        return _Boxes(*(part[rows] for part in self))

    def split(self, axes: Array) -> "_Boxes":
        """Cut each box along its own axis. The pieces of one box are neighbours in the result."""
        rows = np.arange(len(axes))
        cuts = np.linspace(self.lower[rows, axes], self.upper[rows, axes], SAMPLES, axis=1)
        parts, at = self.take(rows.repeat(PIECES)), (np.arange(PIECES * len(axes)), axes.repeat(PIECES))
        parts.lower[at], parts.upper[at] = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
        return parts


def boxes_between(*edges: Array) -> tuple[Array, Array]:
    """Return the corners of all the boxes between edges along each axis. A lone edge gives no width."""

    def corners(side: slice) -> Array:
        return lattice([line[side] if len(line) > 1 else line for line in edges])

    return corners(np.s_[:-1]), corners(np.s_[1:])


def find_features(
    generator: Generator, lower: Array, upper: Array, scale: Array, least: float = NEGLIGIBLE
) -> Features:
    """Search the boxes with the given corners, of shape (n, d + 1).

    `scale` is the density's width. Features that would change log p by less than `least` are ignored.
    """
    axes, first = np.flatnonzero((upper > lower).any(0)), _Boxes(lower, upper, np.arange(len(lower)))
    details: list[list[Array]] = [[np.zeros((0, 3))] for _ in range(generator.dim + 1)]
    jumps: list[list[Array]] = [[np.zeros(0)] for _ in range(generator.dim + 1)]
    places, noise_jumps, slanted, crowded = [lower[:0]], [lower[:0]], False, np.zeros(len(lower), bool)
    boxes, found = first, measure(generator, lower, upper, axes, scale, least) if len(axes) else None
    for _ in range(ROUNDS * len(axes)):
        assert found is not None
        urgency = np.fmax(found.hidden, found.height * (found.effect > least))
        rows = _strongest(boxes.root, urgency.max(1), MOST_SAMPLES // SAMPLES ** (len(axes) + 1), crowded)
        if not len(rows):
            break
        # Each box is split along its most urgent axis, and compared there with its pieces.
        k, parents = urgency[rows].argmax(1), boxes.take(rows)
        height, effect, _, _, line, column = (part[rows, k] for part in found)
        boxes = parents.split(axes[k])
        found = measure(generator, boxes.lower, boxes.upper, axes, scale, least)
        heights, effects, bends = (
            part.reshape(len(rows), PIECES, -1)[np.arange(len(rows)), :, k] for part in found[:3]
        )
        # A feature has been run to ground when none of its pieces is rough enough to matter. Before that,
        # some of them may be smooth, and yet hold much of it.
        rough, calm = effect > least, ~(effects > least)
        last = rough & calm.all(1)
        curved = (rough & ~last)[:, None] & calm & (bends > height[:, None] / 20)
        for j, axis in enumerate(axes.tolist()):
            lows, highs = (corner[(curved & (k == j)[:, None]).ravel(), axis] for corner in boxes[:2])
            details[axis].append(np.column_stack([lows, highs, (highs - lows) / (2 * PIECES)]))
            own = np.flatnonzero(last & (k == j))
            near, roots = parents.take(own), first.take(parents.root[own])
            points, steps = _pinpoint(generator, near, axis, line[own], column[own])
            sizes = near.upper - near.lower
            # Where the pieces are rough but harmless, as at a kink, they need not be resolved.
            spacing = sizes[:, axis] / np.where(heights[own].any(1), 2, 2 * PIECES)
            # Where some boxes were dropped, what was found in the rest stands for them too.
            ends = np.where(crowded[near.root, None], roots[:2], near[:2])[..., axis]
            details[axis].append(np.column_stack([*ends, spacing])[~steps])
            across = np.delete(sizes < (roots.upper - roots.lower) / SAMPLES, axis, 1).any(1)
            jumps[axis].append(points[steps & ~across, axis])
            slanted |= bool((steps & across).sum() > CROSSINGS)
            places.append(points)
            noise_jumps.append(points[steps & (column[own] >= generator.dim) & (axis < generator.dim)])
    return Features(
        tuple(np.unique(np.concatenate(rows), axis=0) for rows in details),
        tuple(map(_distinct, map(np.concatenate, jumps), (upper - lower).min(0))),
        slanted,
        np.concatenate(places),
        np.concatenate(noise_jumps),
    )


def _strongest(roots: Array, urgency: Array, most: int, crowded: Array) -> Array:
    """Choose the boxes to split, sharing `most` between the first boxes. Mark those that lose some."""
    rows = np.flatnonzero(urgency > 0)
    rows = rows[np.lexsort((-urgency[rows], roots[rows]))]
    ranks = np.arange(len(rows)) - np.searchsorted(roots[rows], roots[rows])
    kept = ranks < max(2, int(np.searchsorted(np.bincount(ranks).cumsum(), most, "right")))
    crowded[roots[rows[~kept]]] = True
    return rows[kept]


def _pinpoint(
    generator: Generator, boxes: _Boxes, axis: int, line: Array, column: Array
) -> tuple[Array, Array]:
    """Close in on the steepest place of one coefficient, on a line through each box. Say if it is a jump."""
    if not len(line):
        return line, np.zeros(0, bool)
    rows, lower, upper = np.arange(len(line)), boxes.lower[:, axis], boxes.upper[:, axis]
    points, heights = line[:, None].repeat(17, 1), list[Array]()
    for _ in range(10):
        points[..., axis] = np.linspace(lower, upper, 17, axis=1)
        flat = points.reshape(-1, generator.dim + 1)
        found = generator.values(TERMS, flat[:, :-1], flat[:, -1]).reshape(len(line), 17, -1)[rows, :, column]
        rises = np.nan_to_num(np.abs(np.diff(np.where(np.isfinite(found), found, np.nan))))
        step, heights = rises.argmax(1), [*heights, rises.max(1)]
        lower, upper = points[rows, step, axis], points[rows, step + 1, axis]
    # Only a jump stays as high however close the look. A pole gets higher.
    return points[rows, step], (heights[0] / 4 < heights[3]) & (heights[3] < 4 * heights[0])


def _distinct(places: Array, size: float) -> Array:
    """Sort places, and merge those that differ only by the precision of their search."""
    places = np.sort(places)
    return places[np.diff(places, prepend=-np.inf) > ROUNDING * (size + 1e-3 * np.abs(places))]
