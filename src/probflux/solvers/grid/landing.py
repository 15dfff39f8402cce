"""Where an event puts the mass of each cell: the chance of landing in each other cell, or beyond the mesh."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from probflux.errors import NotConverged
from probflux.language.formulas import Formulas
from probflux.model.domain import PERIODIC
from probflux.model.terms.events import Event
from probflux.numerics.arrays import Array, Points
from probflux.solvers.mesh.axis import Axis, Mesh


@dataclass(frozen=True)
class LandingSettings:
    """How finely a random jump is followed."""

    reach: float = 8.0  # in standard normals, beyond which lies less than rounding
    levels: int = 321  # of the draw, between which its distribution function is interpolated
    atoms: int = 9  # of Gauss–Hermite's rule, for a jump whose spread is less than a cell
    places: int = 3  # in a cell, from which a wider jump starts
    narrow: float = 2  # cells. A jump that spreads over more starts from the centre alone
    least: float = 1e-16  # a smaller chance is dropped
    most_entries: int = 2 * 10**7


LANDING = LandingSettings()


def has_simple_draws(event: Event) -> bool:
    """Say whether each value that an event sets has at most one random number, as the grid needs."""
    return all(len(Formulas((), (value,)).names & set(event.draws)) < 2 for value in event.values.expressions)


def landing_chances(
    event: Event, t: float, mesh: Mesh, x: Points, widths: Points, cells: Array
) -> sparse.sparray:
    """Return a column of chances for each box of `widths` round `x`, whose `cells` have an index by axis.

    The rows are the mesh's cells, with one more beyond each end of each axis.
    """
    none = np.zeros((len(x), len(event.draws)))
    middle = np.asarray(event.landing(t, x, none))
    spans: Any = sum(
        np.abs(event.landing(t, x + step, none) - event.landing(t, x - step, none))
        for step in widths / 2 * np.eye(len(mesh))[:, None]
    )
    rows, columns, chances = np.zeros(len(x), int), np.arange(len(x)), np.ones(len(x))
    for i, axis in enumerate(mesh):
        if i not in event.axes:
            rows = rows * (len(axis) + 2) + cells[i][columns] + 1
            continue
        signature = np.nan_to_num(
            np.column_stack([middle[:, i], event.landing(t, x, none + 1)[:, i], spans[:, i]])
        )
        _, first, kinds = np.unique(signature, axis=0, return_index=True, return_inverse=True)
        own = sparse.csr_array(_along(event, t, i, axis, x[first], signature[first]))
        if np.diff(own.indptr)[kinds[columns]].sum() > LANDING.most_entries:
            raise NotConverged("the jumps link more cells than the grid can hold")
        own = own[kinds[columns]]
        each = np.diff(own.indptr)
        rows, columns, chances = (
            rows.repeat(each) * (len(axis) + 2) + own.indices,
            columns.repeat(each),
            chances.repeat(each) * own.data,
        )
    return sparse.csr_array((chances, (rows, columns)), (np.prod([len(axis) + 2 for axis in mesh]), len(x)))


def _along(event: Event, t: float, i: int, axis: Axis, x: Points, signature: Array) -> Array:
    """Return each point's chances on one axis. Its `signature` is two landings, and its box's span."""

    def landed(z: Array) -> Array:
        normals = np.broadcast_to(z[:, None], (len(x), len(z), len(event.draws)))
        return np.nan_to_num(
            event.landing(t, np.broadcast_to(x[:, None], (len(x), len(z), x.shape[1])), normals)[..., i]
        )

    middle, other, spans = signature.T
    periodic = axis.ends[0] == PERIODIC
    local = np.interp(middle, axis.centres, axis.widths, period=np.ptp(axis.faces) if periodic else None)
    found, wide = np.zeros((len(x), len(axis) + 2)), np.abs(other - middle) > np.maximum(spans, local / 2)
    turns = np.ptp(axis.faces) * np.arange(-3, 4)[:, None] if periodic else np.zeros((1, 1))
    faces = np.r_[-np.inf, (axis.faces[:-1] + turns).ravel(), axis.faces[-1] + turns[-1], np.inf]

    def added(rows: Array, chances: Array) -> None:
        if periodic:
            found[rows, 1:-1] += chances[:, 1:-1].reshape(len(chances), len(turns), -1).sum(1)
        else:
            found[rows] += chances

    if wide.any():
        z = np.linspace(-LANDING.reach, LANDING.reach, LANDING.levels)
        y, rows = landed(z), np.flatnonzero(wide)
        monotone = (np.diff(y) >= 0).all(1) | (np.diff(y) <= 0).all(1)
        # If the landing is no monotone function of the draw, its levels follow from sorting.
        levels = np.tile(z, (len(y), 1))
        levels[~monotone] = _sorted_levels(y[~monotone], z)
        y, places = (
            np.sort(y),
            LANDING.places if (np.abs(other - middle) < LANDING.narrow * spans)[rows].any() else 1,
        )
        for offset in (np.arange(places) + 0.5) / places - 0.5:
            at = np.array(
                [np.interp(faces - offset * spans[k], y[k], levels[k], -np.inf, np.inf) for k in rows]
            )
            added(
                rows,
                (np.diff(at > 0, axis=1) - np.diff(np.where(at > 0, 1, -1) * ndtr(-np.abs(at)))) / places,
            )
    if not wide.all():
        z, weights = np.polynomial.hermite_e.hermegauss(LANDING.atoms if (other != middle).any() else 1)
        rows = np.flatnonzero(~wide)
        # A box narrower than the cells would lose its place among them. One that lands on a wall stays
        # inside.
        for y, weight in zip(landed(z)[rows].T, weights / weights.sum(), strict=True):
            room = (
                2 * np.abs(y[:, None] - axis.faces[[0, -1]]).min(1) + 1e-9 * local[rows]
                if not periodic
                else np.inf
            )
            span = np.maximum(spans[rows], np.minimum(local[rows], room))
            added(rows, weight * np.diff(np.clip((faces - y[:, None]) / span[:, None] + 0.5, 0, 1)))
    found[found < LANDING.least] = 0
    return found / found.sum(1, keepdims=True).clip(LANDING.least)


def _sorted_levels(y: Array, z: Array) -> Array:
    weights = np.exp(-z * z / 2)[np.argsort(y)] / np.exp(-z * z / 2).sum()
    return ndtri(np.clip(weights.cumsum(1) - weights / 2, 1e-16, 1 - 1e-16))
