"""The search for features: jumps in a model's coefficients, and changes much narrower than its density.

Boxes in space and time are sampled on a small lattice, and split wherever the samples are rough. For a model
in text they are also split wherever interval bounds show that something may hide between the samples, so no
pulse or well is too narrow to be found. A model made of functions is seen only at its samples.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.model.coefficients import DRIFT_AND_DIFFUSION
from probflux.model.events import rates_as_drift
from probflux.model.generator import Generator
from probflux.model.roughness import ROUNDING, SAMPLES, measure
from probflux.numerics.arrays import Array, Mask, lattice

PIECES = SAMPLES - 1  # into which a box is split, at its samples


@dataclass(frozen=True)
class FeatureSettings:
    """How far the search for features goes, and how it tells a jump from a steep slope."""

    negligible: float = 3e-5  # the change of log p under which a feature is ignored, by default
    rounds: int = 24  # of splitting along each axis, which narrow a box 10¹⁴ times
    most_samples: int = 100_000  # in one round. Past this, only the most urgent boxes are split
    least_boxes: int = 2  # that each first box may still split then, so that none goes unsearched
    bend_ratio: float = 20  # a smooth piece holds part of a feature if its bend passes the height over this
    crossings: int = 10  # boxes that square jumps may leave narrow along both axes, by crossing each other
    across_patch: int = 8  # cells across a patch in which an event has a rate of its own
    zoom_samples: int = 17  # on the line through a feature, so that each zoom narrows it 16 times
    zooms: int = 10  # which locate a jump to 10⁻¹² of its box
    jump_zoom: int = 3  # the zoom at which a jump is tested, before rounding can blur it
    jump_ratio: float = 4  # a jump's height then is within this factor of what it was
    place_share: float = 1e-3  # of a jump's distance from zero adds to its box, as the scale of its rounding


FEATURES = FeatureSettings()


@dataclass(frozen=True)
class Features:
    """The features that a search found. The tuples have an entry for each variable, and a last for time."""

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
    """Boxes in space and time, with a row for each."""

    lower: Array
    upper: Array
    root: Array  # the first box that each lies in

    def take(self, rows: Array) -> "_Boxes":
        return _Boxes(*(part[rows] for part in self))

    def split(self, axes: Array) -> "_Boxes":
        """Cut each box along its own axis. The pieces of one box are neighbours in the result."""
        rows = np.arange(len(axes))
        cuts = np.linspace(self.lower[rows, axes], self.upper[rows, axes], SAMPLES, axis=1)
        parts = self.take(rows.repeat(PIECES))
        at = np.arange(PIECES * len(axes)), axes.repeat(PIECES)
        parts.lower[at], parts.upper[at] = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
        return parts


def boxes_between(*edges: Array) -> tuple[Array, Array]:
    """Return the lower and upper corners of the boxes between each axis's edges. One edge gives no width."""

    def corners(side: slice) -> Array:
        return lattice([line[side] if len(line) > 1 else line for line in edges])

    return corners(np.s_[:-1]), corners(np.s_[1:])


def find_features(
    generator: Generator, lower: Array, upper: Array, scale: Array, least: float = FEATURES.negligible
) -> Features:
    """Return the features in the boxes with these corners, which have shape (n, d + 1) with time last.

    `scale` is the density's width. Features that would change log p by less than `least` are ignored.
    """
    generator, axes = generator.without_pairs, np.flatnonzero((upper > lower).any(0))
    boxes = first = _Boxes(lower, upper, np.arange(len(lower)))
    details: list[list[Array]] = [[np.zeros((0, 3))] for _ in range(generator.dim + 1)]
    jumps: list[list[Array]] = [[np.zeros(0)] for _ in range(generator.dim + 1)]
    places, noise_jumps, slanted = [lower[:0]], [lower[:0]], False
    crowded = np.zeros(len(lower), bool)  # the first boxes in which some rough boxes had to be dropped
    most_boxes = FEATURES.most_samples // SAMPLES ** (len(axes) + 1)
    found = measure(generator, lower, upper, axes, scale, least) if len(axes) else None
    for _ in range(FEATURES.rounds * len(axes)):
        assert found is not None
        urgency = np.fmax(found.hidden, found.height * (found.effect > least))
        rows = _most_urgent(boxes.root, urgency.max(1), most_boxes, crowded)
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
        # A feature is resolved when none of its pieces is rough enough to matter. Before that, some of them
        # may be smooth, and yet hold much of it.
        rough, smooth = effect > least, ~(effects > least)
        resolved = rough & smooth.all(1)
        beside_harmless = (resolved & heights.any(1))[:, None] & (heights == 0)
        curved = ((rough & ~resolved)[:, None] & smooth) | beside_harmless
        curved &= bends > height[:, None] / FEATURES.bend_ratio
        for j, axis in enumerate(axes.tolist()):
            lows, highs = (corner[(curved & (k == j)[:, None]).ravel(), axis] for corner in boxes[:2])
            details[axis].append(np.column_stack([lows, highs, (highs - lows) / (2 * PIECES)]))
            own = np.flatnonzero(resolved & (k == j))
            near, roots = parents.take(own), first.take(parents.root[own])
            points, is_jump = _pinpoint(generator, near, axis, line[own], column[own])
            sizes = near.upper - near.lower
            # Where the pieces are rough but harmless, as at a kink, they need not be resolved.
            spacing = sizes[:, axis] / np.where(heights[own].any(1), 2, 2 * PIECES)
            # Where some boxes were dropped, what was found in the rest stands for them too.
            ends = np.where(crowded[near.root, None], roots[:2], near[:2])[..., axis]
            details[axis].append(np.column_stack([*ends, spacing])[~is_jump])
            # A box that also had to be narrowed along another axis holds a slanted jump, or a crossing.
            across = np.delete(sizes < (roots.upper - roots.lower) / SAMPLES, axis, 1).any(1)
            jumps[axis].append(points[is_jump & ~across, axis])
            slanted |= bool((is_jump & across).sum() > FEATURES.crossings)
            places.append(points)
            noise_jumps.append(points[is_jump & (column[own] >= generator.dim) & (axis < generator.dim)])
    return Features(
        tuple(np.unique(np.concatenate(rows), axis=0) for rows in details),
        tuple(map(_distinct, map(np.concatenate, jumps), (upper - lower).min(0))),
        slanted,
        np.concatenate(places),
        np.concatenate(noise_jumps),
    )


def find_features_and_rates(generator: Generator, lower: Array, upper: Array, scale: Array) -> Features:
    """Return the features of the coefficients together with those of the events' rates, such as a sink."""
    own = find_features(generator, lower, upper, scale)
    if not (rates := rates_as_drift(generator, (lower + upper)[:, :-1] / 2, lower[0, -1], scale)):
        return own
    more = find_features(rates, lower, upper, scale)
    details = list(map(np.vstack, zip(own.details, more.details, strict=True)))
    jumps = list(map(np.concatenate, zip(own.jumps, more.jumps, strict=True)))
    if more.slanted:  # a rate is averaged over each cell, so a patch needs only a few cells across it
        jumps[:-1] = own.jumps[:-1]
        for axis in range(generator.dim):
            details[axis] = np.vstack([own.details[axis], *_patches(np.unique(more.places[:, axis]))])
    return Features(
        tuple(details),
        tuple(map(_distinct, jumps, (upper - lower).min(0))),
        own.slanted,
        np.vstack([own.places, more.places]),
        own.noise_jumps,
    )


def _patches(x: Array) -> list[Array]:
    """Return a row of `Features.details` for each cluster of some sorted places."""
    if len(x) < FEATURES.crossings:
        return []
    if (gaps := np.diff(x)).max() > np.ptp(x) / 2:
        return [row for part in np.split(x, [gaps.argmax() + 1]) for row in _patches(part)]
    return [np.array([x[0], x[-1], np.ptp(x) / FEATURES.across_patch])]


def _most_urgent(roots: Array, urgency: Array, most: int, crowded: Mask) -> Array:
    """Return the boxes to split, sharing `most` between the first boxes. Mark in `crowded` any that lose."""
    rows = np.flatnonzero(urgency > 0)
    rows = rows[np.lexsort((-urgency[rows], roots[rows]))]
    ranks = np.arange(len(rows)) - np.searchsorted(roots[rows], roots[rows])
    kept = ranks < max(FEATURES.least_boxes, int(np.searchsorted(np.bincount(ranks).cumsum(), most, "right")))
    crowded[roots[rows[~kept]]] = True
    return rows[kept]


def _pinpoint(
    generator: Generator, boxes: _Boxes, axis: int, line: Array, column: Array
) -> tuple[Array, Array]:
    """Return the steepest place in each box, and whether it is a jump.

    It zooms in on the coefficient `column`, along `axis` and through the point `line`.
    """
    if not len(line):
        return line, np.zeros(0, bool)
    rows, count = np.arange(len(line)), FEATURES.zoom_samples
    lower, upper = boxes.lower[:, axis], boxes.upper[:, axis]
    points = line[:, None].repeat(count, 1)
    heights = []
    for _ in range(FEATURES.zooms):
        points[..., axis] = np.linspace(lower, upper, count, axis=1)
        flat = points.reshape(-1, generator.dim + 1)
        terms = generator.values(DRIFT_AND_DIFFUSION, flat[:, :-1], flat[:, -1])
        found = terms.reshape(len(line), count, -1)[rows, :, column]
        rises = np.nan_to_num(np.abs(np.diff(np.where(np.isfinite(found), found, np.nan))))
        heights.append(rises.max(1))
        step = rises.argmax(1)
        lower, upper = points[rows, step, axis], points[rows, step + 1, axis]
    # Only a jump keeps its height under zooming. A slope gets lower, and a pole gets higher.
    before, after, ratio = heights[0], heights[FEATURES.jump_zoom], FEATURES.jump_ratio
    return points[rows, step], (before / ratio < after) & (after < ratio * before)


def _distinct(places: Array, size: float) -> Array:
    """Sort places, and merge those that differ only by the precision of their search."""
    places = np.sort(places)
    precision = ROUNDING * (size + FEATURES.place_share * np.abs(places))
    return places[np.diff(places, prepend=-np.inf) > precision]
