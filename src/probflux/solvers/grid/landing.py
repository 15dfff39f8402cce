"""Where an event puts the mass of each cell: the chance of landing in each other cell, or beyond the mesh."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from probflux.errors import NotConverged
from probflux.model.domain import ABSORBING, PERIODIC
from probflux.model.draws import DRAWS, branches_of, landed_at, names_for, normal_weights
from probflux.model.terms.events import Event
from probflux.numerics.arrays import TINY, Array, Points
from probflux.solvers.mesh.axis import Axis, Mesh


@dataclass(frozen=True)
class LandingSettings:
    """How finely a random jump is followed."""

    # Levels of the draw for each cell, by dimension. They grow with the cells, so refining shows their error.
    levels: tuple[int, int] = (4, 30)
    on_wall: float = 1e-9  # of a cell: a landing so near is on the wall
    widened: float = (
        0.75  # of a cell: a narrower box is widened. A mere shift must not be, or it would gain speed
    )
    least: float = 1e-16  # a smaller chance is dropped
    most_entries: int = 2 * 10**7


LANDING = LandingSettings()
PLACES = np.array([-1, 1]) / 12**0.5  # Gauss's nodes in a cell, from which a wide jump starts


def landing_chances(
    event: Event, t: float, mesh: Mesh, x: Points, widths: Points, cells: Array, tilted: Sequence[int] = ()
) -> sparse.sparray:
    """Return a column of chances for each box of `widths` round `x`, whose `cells` have an index by axis.

    The rows are the mesh's cells, with one more beyond each end of each axis. For each axis that is `tilted`
    there follows a block of as many columns, with what a slope of the density across the box adds.
    """
    none, steps = np.zeros((len(x), len(event.draws))), widths / 2 * np.eye(len(mesh))[:, None]
    stretches = np.nan_to_num([event.landing(t, x + s, none) - event.landing(t, x - s, none) for s in steps])
    spans, count = np.abs(stretches).sum(0), len(x) * (1 + len(tilted))
    rows, columns, chances = np.zeros(count, int), np.arange(count), np.ones(count)
    for i, axis in enumerate(mesh):
        block, sources = np.divmod(columns, len(x))
        if i not in event.axes:
            rows = rows * (len(axis) + 2) + cells[i][sources] + 1
            continue
        names = names_for(event, i)
        read = cells * np.array([[name in names] for name in event.names[: len(mesh)]])
        like = np.ravel_multi_index(tuple(read), list(map(len, mesh)))
        _, first, kinds = np.unique(like, return_index=True, return_inverse=True)
        landed = partial(landed_at, event, t, i)
        levels = LANDING.levels[len(mesh) - 1] * len(axis) if names & set(event.draws) else 1
        branches = branches_of(partial(landed, x[first[[0, len(first) // 2, -1]]]), levels)
        sizes = spans[first, i], stretches[i, first, i]
        own = reduce(add, (share * _along(axis, landed(x[first], z), z, *sizes) for z, share in branches))
        kinds = kinds[sources] + len(first) * (np.array([-1, *tilted])[block] == i)
        if np.diff(own.indptr)[kinds].sum() > LANDING.most_entries:
            raise NotConverged("the jumps link more cells than the grid can hold")
        own = own[kinds]
        each = np.diff(own.indptr)
        rows, columns, chances = (
            rows.repeat(each) * (len(axis) + 2) + own.indices,
            columns.repeat(each),
            chances.repeat(each) * own.data,
        )
    return sparse.csr_array((chances, (rows, columns)), (np.prod([len(axis) + 2 for axis in mesh]), count))


def _along(axis: Axis, y: Array, z: Array, spans: Array, stretches: Array) -> sparse.sparray:
    """Return each box's chances on one axis, and below them what its tilt along that adds.

    Its centre lands at a row of `y`, for the standard normals `z`. The box is then `spans` wide, of which the
    axis's own width makes the signed part `stretches`.
    """
    periodic, weights = axis.ends[0] == PERIODIC, normal_weights(z)
    y, faces = _unrolled(axis, y, y @ weights, spans) if periodic else _past_walls(axis, y, spans)
    gaps = y - (mean := y @ weights)[:, None]
    squares = gaps * gaps
    variance, third, fourth = squares @ weights, squares * gaps @ weights, squares * squares @ weights
    local = np.interp(mean, axis.centres, axis.widths, period=np.ptp(axis.faces) if periodic else None)
    is_wide = fourth**0.25 > np.maximum(spans, local / 2)
    entries = []  # of rows, cells between the faces, chances, and tilts for each unit of stretch
    if len(wide := np.flatnonzero(is_wide)):
        both = np.array(list(_wide_chances(faces, y[wide], z, spans[wide]))) / 2
        rows, cells = np.nonzero(both.sum(0) > LANDING.least)
        own = both[:, rows, cells]
        entries.append((wide[rows], cells, own.sum(0), PLACES @ own / (spans[wide[rows]] + TINY)))
    if len(narrow := np.flatnonzero(~is_wide)):
        for landed, weight in _atoms(mean[narrow], variance[narrow], third[narrow]):
            # A box narrower than the cells would lose its place among them. One on a wall stays inside.
            room = 2 * np.abs(landed[:, None] - axis.faces[[0, -1]]).min(1) + LANDING.on_wall * local[narrow]
            least = np.minimum(local[narrow], np.inf if periodic else room)
            span = np.where(spans[narrow] < LANDING.widened * least, least, spans[narrow])
            rows, cells, chances, tilts = _box_chances(faces, landed, span)
            entries.append((narrow[rows], cells, weight[rows] * chances, (weight / span)[rows] * tilts))
    rows, cells, chances, tilts = map(np.concatenate, zip(*entries, strict=True))
    values = np.array([chances, tilts * stretches[rows]]) / np.bincount(rows, chances)[rows]
    cells = (cells - 1) % len(axis) + 1 if periodic else cells
    places = np.r_[rows, rows + len(y)], np.r_[cells, cells]
    return sparse.csr_array((values.ravel(), places), (2 * len(y), len(axis) + 2))


def _unrolled(axis: Axis, y: Array, mean: Array, spans: Array) -> tuple[Array, Array]:
    """Return the landings on a circle, and the faces of as many turns of it as they reach over."""
    period = np.ptp(axis.faces)
    y = y - period * ((mean - axis.faces[0]) // period)[:, None]
    count = int((np.abs(y - axis.faces[0]).max() + spans.max() + axis.widths.max()) // period) + 1
    if count * len(axis) * (len(y) if y.shape[1] > 1 else 1) > LANDING.most_entries:
        raise NotConverged("the jumps go round the period more often than the grid can follow")
    turns = period * np.arange(-count, count + 1)[:, None]
    return y, np.r_[-np.inf, (axis.faces[:-1] + turns).ravel(), np.inf]


def _past_walls(axis: Axis, y: Array, spans: Array) -> tuple[Array, Array]:
    """Return the landings and the faces. What lands on an absorbing wall has ended, so it is moved beyond."""
    for side in (side for side in (0, 1) if axis.ends[side] == ABSORBING):
        on_wall = np.abs(y - axis.faces[-side]) < LANDING.on_wall * axis.widths[-side]
        y = y + (2 * side - 1) * on_wall * (spans + axis.widths[-side])[:, None]
    return y, np.r_[-np.inf, axis.faces, np.inf]


def _box_chances(faces: Array, centres: Array, spans: Array) -> tuple[Array, ...]:
    """Return each pair of a box and a cell that overlap, the box's share in that, and the share's moment."""
    first = np.searchsorted(faces, centres - spans / 2) - 1
    counts = np.searchsorted(faces, centres + spans / 2, "right") - first
    rows = np.arange(len(centres)).repeat(counts)
    cells = (first - counts.cumsum() + counts)[rows] + np.arange(len(rows))
    lower, upper = np.clip((faces[[cells, cells + 1]] - centres[rows]) / spans[rows], -0.5, 0.5)
    return rows, cells, upper - lower, (upper**2 - lower**2) / 2


def _wide_chances(faces: Array, y: Array, z: Array, spans: Array) -> Iterator[Array]:
    """Yield the chances of landing between the `faces`, from each of the PLACES."""
    levels, tangled = np.tile(z, (len(y), 1)), (y[:, 1:] < y[:, :-1]).any(1) & (y[:, 1:] > y[:, :-1]).any(1)
    tangled |= np.ptp(z) < 2 * DRAWS.reach
    # If the landing is no monotone function of the whole draw, its levels follow from sorting.
    weights = normal_weights(z)[np.argsort(y[tangled])]
    levels[tangled] = ndtri(np.clip(weights.cumsum(1) - weights / 2, LANDING.least, 1 - LANDING.least))
    rows = list(zip(np.sort(y, kind="stable"), levels, spans, strict=True))
    for offset in PLACES:
        at = np.array(
            [np.interp(faces - offset * span, own, level, -np.inf, np.inf) for own, level, span in rows]
        )
        yield np.diff(at > 0) - np.diff(np.where(at > 0, 1, -1) * ndtr(-np.abs(at)))


def _atoms(mean: Array, variance: Array, third: Array) -> list[tuple[Array, Array]]:
    """Return the places and weights of Gauss's rule with two nodes, for laws with these central moments."""
    if not variance.any():
        return [(mean, np.ones_like(mean))]
    lean = third / (2 * variance + TINY)
    half = np.sqrt(variance + lean**2) + TINY
    return [(mean + lean + sign * half, (1 - sign * lean / half) / 2) for sign in (-1, 1)]
