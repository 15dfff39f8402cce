"""Where an event puts the mass of each cell: the chance of landing in each other cell, or beyond the mesh."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri, softmax

from probflux.errors import NotConverged
from probflux.language.formulas import Formulas
from probflux.model.domain import ABSORBING, PERIODIC
from probflux.model.terms.events import Event
from probflux.numerics.arrays import TINY, Array, Points, lattice
from probflux.solvers.mesh.axis import Axis, Mesh


@dataclass(frozen=True)
class LandingSettings:
    """How finely a random jump is followed."""

    reach: float = 8.0  # in standard normals, beyond which lies less than rounding
    # Levels of the draw for each cell, by dimension. They grow with the cells, so refining shows their error.
    levels: tuple[int, int] = (4, 30)
    searched: int = 2**15  # levels, between which leaps are sought
    leap: float = 4  # times the steps on either side, from which a step of the landing is a leap
    most_leaps: int = 12  # each of which is located by `zooms` searches of `zoom` levels
    zoom: int = 100
    zooms: int = 4
    on_wall: float = 1e-9  # of a cell: a landing so near is on the wall
    widened: float = (
        0.75  # of a cell: a narrower box is widened. A mere shift must not be, or it would gain speed
    )
    least: float = 1e-16  # a smaller chance is dropped
    most_entries: int = 2 * 10**7


LANDING = LandingSettings()
ONE_DRAW = (
    "takes one random number in each value that an event sets. Write a choice of laws as several events"
)
PLACES = np.array([-1, 1]) / 12**0.5  # Gauss's nodes in a cell, from which a wide jump starts


def has_simple_draws(event: Event) -> bool:
    """Say whether each value that an event sets has at most one random number, as the grid needs."""
    return all(len(_names(event, i) & set(event.draws)) < 2 for i in event.axes)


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
        names = _names(event, i)
        read = cells * np.array([[name in names] for name in event.names[: len(mesh)]])
        like = np.ravel_multi_index(tuple(read), list(map(len, mesh)))
        _, first, kinds = np.unique(like, return_index=True, return_inverse=True)
        landed = partial(_landed, event, t, i)
        levels = LANDING.levels[len(mesh) - 1] * len(axis) if names & set(event.draws) else 1
        branches = _branches(partial(landed, x[first[[0, len(first) // 2, -1]]]), levels)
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


def draw_rules(event: Event, t: float, x: Points, count: int) -> tuple[Array, Array]:
    """Return rows of normals, and their chances, that give means over simple draws at the points `x`."""
    lines, shares = [], []
    for name in event.draws:
        [i] = (i for i in event.axes if name in _names(event, i))
        branches = _branches(partial(_landed, event, t, i, x[[0, len(x) // 2, -1]]), count)
        lines.append(np.concatenate([z for z, _ in branches]))
        shares.append(np.concatenate([share * _weights(z) for z, share in branches]))
    return (lattice(lines), lattice(shares).prod(1)) if lines else (np.zeros((1, 0)), np.ones(1))


def _names(event: Event, i: int) -> set[str]:
    """Return the names on which the value that an event gives to one axis depends."""
    return Formulas((), (event.values.expressions[event.axes.index(i)],)).names


def _landed(event: Event, t: float, i: int, x: Points, z: Array) -> Array:
    """Return where each point lands on one axis, in a row over the standard normals `z`."""
    starts = np.broadcast_to(x[:, None], (len(x), len(z), x.shape[1]))
    return np.nan_to_num(event.landing(t, starts, z[:, None].repeat(len(event.draws), 1))[..., i])


def _branches(landed: Callable[[Array], Array], count: int) -> list[tuple[Array, float]]:
    """Split the standard normal where the landing leaps, as on a coin's toss. Return levels and chances."""
    if count == 1:
        return [(np.zeros(1), 1.0)]
    gaps = np.abs(np.diff(landed(z := np.linspace(-LANDING.reach, LANDING.reach, LANDING.searched)))).max(0)
    leaps = 1 + np.flatnonzero(gaps[1:-1] > LANDING.leap * (gaps[:-2] + gaps[2:]) + 1e-9 * gaps.max())
    ends = [z[0], z[-1]]
    for k in leaps[np.abs(z[leaps]).argsort()[: LANDING.most_leaps]]:
        lower, upper = z[k : k + 2]
        for _ in range(LANDING.zooms):
            line = np.linspace(lower, upper, LANDING.zoom)
            lower, upper = line[np.abs(np.diff(landed(line))).max(0).argmax() :][:2]
        ends += [lower, upper]
    pairs = np.sort(ends).reshape(-1, 2)
    shares = np.diff(ndtr(pairs)).ravel()
    return [
        (np.linspace(a, b, count), share) for (a, b), share in zip(pairs, shares / shares.sum(), strict=True)
    ]


def _weights(z: Array) -> Array:
    """Return the trapezoidal rule's weights for a standard normal that is kept to the even levels `z`."""
    return softmax(-z * z / 2 - np.log(2) * np.isin(z, z[[0, -1]]))


def _along(axis: Axis, y: Array, z: Array, spans: Array, stretches: Array) -> sparse.sparray:
    """Return each box's chances on one axis, and below them what its tilt along that adds.

    Its centre lands at a row of `y`, for the standard normals `z`. The box is then `spans` wide, of which the
    axis's own width makes the signed part `stretches`.
    """
    periodic, weights = axis.ends[0] == PERIODIC, _weights(z)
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
    tangled |= np.ptp(z) < 2 * LANDING.reach
    # If the landing is no monotone function of the whole draw, its levels follow from sorting.
    weights = _weights(z)[np.argsort(y[tangled])]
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
