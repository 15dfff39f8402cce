"""Quadrature over the random numbers in what an event sets. Each is a function of a standard normal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr, softmax

from probflux.language.formulas import Formulas
from probflux.model.terms.events import Event
from probflux.numerics.arrays import Array, Points, lattice


@dataclass(frozen=True)
class DrawSettings:
    """How far a draw is followed, and how the leaps in its landing are found."""

    reach: float = 8.0  # in standard normals, beyond which lies less than rounding
    searched: int = 2**15  # levels, between which leaps are sought
    leap: float = 4  # times the steps on either side, from which a step of the landing is a leap
    most_leaps: int = 12  # each of which is located by `zooms` searches of `zoom` levels
    zoom: int = 100
    zooms: int = 4


DRAWS = DrawSettings()
ONE_DRAW = (
    "takes one random number in each value that an event sets. Write a choice of laws as several events"
)


def has_simple_draws(event: Event) -> bool:
    """Say whether each value that an event sets has at most one random number, as the grid needs."""
    return all(len(names_for(event, i) & set(event.draws)) < 2 for i in event.axes)


def draw_rules(event: Event, t: float, x: Points, count: int) -> tuple[Array, Array]:
    """Return rows of normals, and their chances, that give means over simple draws at the points `x`."""
    lines, shares = [], []
    for name in event.draws:
        [i] = (i for i in event.axes if name in names_for(event, i))
        branches = branches_of(partial(landed_at, event, t, i, x[[0, len(x) // 2, -1]]), count)
        lines.append(np.concatenate([z for z, _ in branches]))
        shares.append(np.concatenate([share * normal_weights(z) for z, share in branches]))
    return (lattice(lines), lattice(shares).prod(1)) if lines else (np.zeros((1, 0)), np.ones(1))


def names_for(event: Event, i: int) -> set[str]:
    """Return the names on which the value that an event gives to one axis depends."""
    return Formulas((), (event.values.expressions[event.axes.index(i)],)).names


def landed_at(event: Event, t: float, i: int, x: Points, z: Array) -> Array:
    """Return where each point lands on one axis, in a row over the standard normals `z`."""
    starts = np.broadcast_to(x[:, None], (len(x), len(z), x.shape[1]))
    return np.nan_to_num(event.landing(t, starts, z[:, None].repeat(len(event.draws), 1))[..., i])


def branches_of(landed: Callable[[Array], Array], count: int) -> list[tuple[Array, float]]:
    """Split the standard normal where the landing leaps, as on a coin's toss. Return levels and chances."""
    if count == 1:
        return [(np.zeros(1), 1.0)]
    gaps = np.abs(np.diff(landed(z := np.linspace(-DRAWS.reach, DRAWS.reach, DRAWS.searched)))).max(0)
    leaps = 1 + np.flatnonzero(gaps[1:-1] > DRAWS.leap * (gaps[:-2] + gaps[2:]) + 1e-9 * gaps.max())
    ends = [z[0], z[-1]]
    for k in leaps[np.abs(z[leaps]).argsort()[: DRAWS.most_leaps]]:
        lower, upper = z[k : k + 2]
        for _ in range(DRAWS.zooms):
            line = np.linspace(lower, upper, DRAWS.zoom)
            lower, upper = line[np.abs(np.diff(landed(line))).max(0).argmax() :][:2]
        ends += [lower, upper]
    pairs = np.sort(ends).reshape(-1, 2)
    shares = np.diff(ndtr(pairs)).ravel()
    return [
        (np.linspace(a, b, count), share) for (a, b), share in zip(pairs, shares / shares.sum(), strict=True)
    ]


def normal_weights(z: Array) -> Array:
    """Return the trapezoidal rule's weights for a standard normal that is kept to the even levels `z`."""
    return softmax(-z * z / 2 - np.log(2) * np.isin(z, z[[0, -1]]))
