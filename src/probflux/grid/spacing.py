"""Choosing an axis's range and cells from a density that is known on other cells."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import minimum_filter1d

from probflux.arrays import Array
from probflux.grid.axis import Axis, Mesh
from probflux.model.domain import ABSORBING, PERIODIC, STICKY, Domain

FINENESS = 0.45  # a cell's width times the density's wavenumber, at resolution 1
GRADING = 0.3  # how fast widths may change
FARTHEST = 1e30  # in the density's own widths; and the inverse is the nearest to a singular wall
BULK = 1e-3  # a tail mass from which the density is taken on trust
UNDERFLOW = 1e-250
ROUNDING = 1e-12  # of its place: the stencils of a narrower cell would be lost in rounding
ISLAND = 6  # smooth cells in a row, which the scheme's ripples never make
AT_JUMP = 0.25  # the factor on the width at a jump, across which stencils lose order
FIRST_CELL = 1e-5  # the mass that the cell at a singular wall may hold


class Style(NamedTuple):
    """How much the tails matter."""

    floor: float  # the mass beyond the range
    tolerance: float  # cells may be twice as coarse where the density has fallen by this many e-folds
    margin: float  # the range is wider by this factor, for a density that moves
    cut_end: str  # what happens at an end of the range that is no wall
    finest: float = 1e-4  # the least width, beside the density's own
    passes: float = 1.0  # the level of the lowest pass between wells, down to which the tails count in full


@dataclass(frozen=True)
class Spacing:
    """Cell widths at resolution 1, as a broken line over the range."""

    x: Array
    widths: Array
    ends: tuple[str, ...]
    outgrown: bool = False  # the density that it was made from had run off its own range
    jumps: tuple[float, ...] = ()  # of the model, each of which gets a face

    @classmethod
    def graded(cls, x: Array, widths: Array, domain: Domain, style: Style, outgrown: bool = False) -> Self:
        [bounds], [ends] = domain.bounds, domain.ends
        rises, limited = (GRADING * np.diff(x)).tolist(), np.maximum(widths, ROUNDING * np.abs(x)).tolist()
        for _ in range(2 if ends[0] == PERIODIC else 1):
            for i, rise in enumerate(rises):
                limited[i + 1] = min(limited[i + 1], limited[i] + rise)
            for i, rise in reversed(list(enumerate(rises))):
                limited[i] = min(limited[i], limited[i + 1] + rise)
            if ends[0] == PERIODIC:
                limited[0] = limited[-1] = min(limited[0], limited[-1])
        kinds = tuple(
            end if at else style.cut_end for end, at in zip(ends, x[[0, -1]] == bounds, strict=True)
        )
        return cls(x, np.array(limited), kinds, outgrown)

    @classmethod
    def around(cls, x: Array, domain: Domain, style: Style) -> Self:
        """A first guess, from points of the density."""
        middle, [bounds] = np.median(x), domain.bounds
        spread = np.quantile(np.abs(x - middle), 0.7) + 1e-3 * x.std()
        reach = np.arcsinh((np.array([x.min(), x.max()]) - middle) / spread) + [-0.35, 0.35]
        ends = bounds if domain.periodic[0] else np.clip(middle + spread * np.sinh(reach), *bounds)
        low, high = np.arcsinh((ends - middle) / spread)
        inner = middle + spread * np.sinh(np.linspace(low, high, 33)[1:-1])
        # Quantiles show the spikes that cells of the usual width would step over.
        marks = np.unique(np.quantile(x, np.linspace(0, 1, len(x) // 8)))[1:-1]
        line = np.union1d(np.r_[ends[0], inner, ends[1]], marks)
        crowded = (
            np.interp(line, marks, 16 * np.gradient(marks), np.inf, np.inf) if len(marks) > 1 else np.inf
        )
        widths = np.fmin(np.hypot(spread, (line - middle) / 2) / 14, np.fmax(crowded, 1e-9 * spread))
        return cls.graded(line, widths, domain, style)

    @classmethod
    def finest(cls, spacings: list[Self], domain: Domain, style: Style) -> Self:
        """Join spacings, over all their ranges and with the least of their widths."""
        if len(spacings) == 1:
            return spacings[0]
        x = np.unique(np.concatenate([spacing.x for spacing in spacings]))
        widths = np.min([np.interp(x, own.x, own.widths, np.inf, np.inf) for own in spacings], 0)
        return cls.graded(x, widths, domain, style, any(spacing.outgrown for spacing in spacings))

    def resolving(self, details: Array, jumps: Array, domain: Domain, style: Style) -> Self:
        """Return this with cells fine enough for a model's features, which are as in `Features`."""
        lower, upper = self.x[[0, -1]]
        details = details[(details[:, 0] < upper) & (details[:, 1] > lower)]
        jumps = jumps[(lower <= jumps) & (jumps <= upper)]
        if not len(details) + len(jumps):
            return self
        x = np.union1d(self.x, np.clip(np.r_[details[:, :2].ravel(), jumps], lower, upper))
        x = x[np.r_[True, np.diff(x[:-1]) > 1e-12 * np.abs(x[1:-1]), True]]
        widths = np.interp(x, self.x, self.widths)
        widths[np.abs(x[:, None] - jumps).argmin(0)] *= AT_JUMP
        for first, last, width in details:
            among = slice(max(np.searchsorted(x, first, "right") - 1, 0), np.searchsorted(x, last) + 1)
            widths[among] = np.minimum(widths[among], width)
        inner = jumps[(lower + widths[0] / 4 < jumps) & (jumps < upper - widths[-1] / 4)]
        return replace(self.graded(x, widths, domain, style, self.outgrown), jumps=tuple(inner))

    def count(self, resolution: float) -> int:
        return max(12, int(np.ceil(resolution * self._cells().sum())))

    def axis(self, resolution: float) -> Axis:
        cells = np.r_[0, self._cells().cumsum()]
        before = np.searchsorted(self.x, self.jumps, "right") - 1
        marks = np.r_[
            0, cells[before + (self.x[before + 1] - self.jumps < self.jumps - self.x[before])], cells[-1]
        ]
        counts = np.maximum(np.round(np.diff(marks) / cells[-1] * self.count(resolution)), 1).astype(int)
        wanted = np.concatenate(
            [np.linspace(*ends, n + 1)[1:] for ends, n in zip(pairwise(marks), counts, strict=True)]
        )[:-1]
        piece = np.searchsorted(cells, wanted) - 1
        growth = (np.diff(self.widths) / np.diff(self.x))[piece] + 1e-100
        inner = self.x[piece] + self.widths[piece] * np.expm1(growth * (wanted - cells[piece])) / growth
        inner[counts.cumsum()[:-1] - 1] = self.jumps
        return Axis(np.r_[self.x[0], inner, self.x[-1]], self.ends)

    def suits(self, axis: Axis, resolution: float, slack: float) -> bool:
        """Whether cells already made are wide enough in range, fine enough and not wasteful."""
        wanted = np.interp(axis.centres, self.x[1:-1], self.widths[1:-1], np.inf, np.inf) / resolution
        return (
            not self.outgrown
            and (axis.widths < slack * wanted).all()
            and all(
                np.abs(axis.faces - x).min() < 1e-6 * axis.widths[axis.cells_of(x)]
                for x in self.jumps
                if axis.faces[0] < x < axis.faces[-1]
            )
            and len(axis) < 2 * self.count(resolution)
        )

    def _cells(self) -> Array:
        change = np.diff(self.widths) / self.widths[:-1] + 1e-100
        return np.diff(self.x) / self.widths[:-1] * np.log1p(np.maximum(change, 1e-16 - 1)) / change


class Profile:
    """A density on a mesh, seen along one axis."""

    def __init__(self, mesh: Mesh, p: Array, i: int) -> None:
        self.axis = axis = mesh[i]
        p = np.moveaxis(p, i, 0).reshape(len(axis), -1)
        across = mesh[1 - i].widths if len(mesh) == 2 else np.ones(1)
        x, size = axis.centres, np.abs(p) @ across
        p, living = (
            p / (size @ axis.widths),
            np.clip(np.arange(len(axis)), axis.living.start, axis.living.stop - 1),
        )
        dead = (living != np.arange(len(axis))) & (np.abs(p) @ across * axis.widths > UNDERFLOW)
        self.occupied, p = (
            x[dead],
            p[living],
        )  # the sticky walls that hold mass, which is no part of the shape
        if np.abs(p) @ across @ axis.widths < UNDERFLOW**0.5:  # all have died out, so any shape will do
            p = np.full(p.shape, UNDERFLOW**0.5)
        size = np.abs(p) @ across
        self.empty = size == 0
        cumulative = np.r_[0, (size * axis.widths).cumsum()]
        low, self.middle, high = np.interp(
            cumulative[-1] * np.array([0.16, 0.5, 0.84]), cumulative, axis.faces
        )
        self.spread = (high - low) / 2
        self.length = self.spread + np.abs(x - self.middle)
        self.density = np.abs(p @ across)
        self.smooth = p @ across > 0.7 * size  # where it is more than the scheme's ripples
        self.tail = self.density * self.length  # about the mass that lies further out

        # A region that absorbs leaves a kink, which no refinement would smooth.
        bend = 2 * np.diff(np.diff(p, axis=0) / np.diff(x)[:, None], axis=0) / (x[2:] - x[:-2])[:, None]
        bend = np.abs(bend * (p[2:] != 0) * (p[:-2] != 0)) @ across / (size[1:-1] + 1e-300)
        self.wavenumber = np.minimum(np.sqrt(np.pad(bend, 1, "edge")), 2.5 / axis.widths)

    def power(self, side: int, from_wall: bool = False) -> float:
        """The power of the distance by which the mass beyond falls, at one end."""
        cells = np.array([4, 8]) if from_wall else np.array([1, 4])
        cells = -1 - cells if side else cells
        distance = (
            np.abs(self.axis.centres[cells] - self.axis.faces[-side]) if from_wall else self.length[cells]
        )
        logs = np.log(self.density[cells] * distance + 1e-300)
        return float((logs[1] - logs[0]) / (abs(np.log(distance[0] / distance[1])) + 1e-12))

    def resolves(self, lower: float, upper: float) -> bool:
        """Whether the density between two places is within the range of numbers and of the cells."""
        between = (lower < self.axis.centres) & (self.axis.centres < upper)
        return bool(((self.density > UNDERFLOW) & (self.wavenumber * self.axis.widths < 2))[between].all())

    def spacing(self, domain: Domain, style: Style, singular: Array, held: Array) -> Spacing:
        """`singular` is as in `Layout`. Between the places `held`, every value counts."""
        axis, [bounds], x = self.axis, domain.bounds, self.axis.centres
        tail, held = self.tail.copy(), np.r_[held, self.occupied]
        cells = axis.cells_of(held)
        tail[cells] = 1
        # From the bulk, go outwards until the density is negligible or lost in ripples.
        sound = (tail > style.floor) & self.smooth
        islands = minimum_filter1d(sound, ISLAND, mode="constant") & (tail > 30 * style.floor)
        bulk = np.flatnonzero((tail > BULK) | islands)
        active = tail > style.floor
        active[bulk[-1] + 1 :] = np.logical_and.accumulate(sound[bulk[-1] + 1 :])
        active[: bulk[0]] = np.logical_and.accumulate(sound[: bulk[0]][::-1])[::-1]
        if len(held):
            active[cells.min() : cells.max() + 1] = True
            active |= domain.periodic[0] and len(held) > 1
        # A valley between two peaks decides their weights, so it counts as much as the lower one.
        level = np.minimum(np.maximum.accumulate(tail), np.maximum.accumulate(tail[::-1])[::-1])
        fineness = FINENESS * (1 - np.log(np.clip(level / style.passes, style.floor, 1)) / style.tolerance)
        widths = np.where(active, fineness / np.hypot(self.wavenumber, 1 / self.length), self.length)
        widths = np.where(active & (self.density < UNDERFLOW), axis.widths, widths)
        widths = np.clip(widths, style.finest * min(self.spread, 1 / self.density.max()), np.ptp(bounds) / 16)
        for border in np.flatnonzero(np.diff(self.empty) & (active[1:] | active[:-1])):
            widths[border : border + 2] = widths[max(border - 2, 0) : border + 4].min() / 4

        kept = np.flatnonzero(active | domain.periodic[0])
        x, widths = x[kept[0] : kept[-1] + 1], widths[kept[0] : kept[-1] + 1]
        reached = kept[0] < 3, kept[-1] >= len(axis) - 3
        ends = (self._end(s, x[-s], widths[-s], reached[s], domain, style, singular[s]) for s in (0, 1))
        places, sizes, outgrown = zip(*ends, strict=True)
        return Spacing.graded(
            np.r_[places[0], x, places[1]], np.r_[sizes[0], widths, sizes[1]], domain, style, any(outgrown)
        )

    def _end(
        self,
        side: int,
        last: float,
        width: float,
        reached: bool,
        domain: Domain,
        style: Style,
        singular: float,
    ) -> tuple[Array, Array, Array]:
        """Where the range ends, beyond the `last` place that counts; the width there; if it was too near."""
        axis, wall, sign = self.axis, domain.bounds[0, side], 2 * side - 1
        if domain.periodic[0]:
            return wall, width, False
        distance, factor = max(sign * (last - self.middle), self.spread), style.margin
        edge = self.tail[-3:].max() if side else self.tail[:3].max()
        outgrown = (
            reached
            and edge > 30 * style.floor
            and axis.faces[-side] != wall
            and distance < FARTHEST * self.spread
        )
        if outgrown:
            # The farther the range has had to go, the heavier the tail, and the bolder the next step.
            needed = np.exp(min(np.log(edge / style.floor) / max(self.power(side), 0.1), 7))
            factor = max(
                factor, min(needed, max(1.3 if self.power(side) > 0.5 else 10, distance / self.spread / 10))
            )
        place = last + sign * ((factor - 1) * distance + 3 * width)
        if sign * (wall - place) > width:
            return place, width * factor, outgrown
        if np.isnan(singular):  # stencils lose order at a wall
            return wall, min(width, self.spread / 3) / 6, outgrown
        # The cell at the wall acts on the rest as this power of its width. Rounding acts as the inverse.
        reach = 1 / max(1 - singular, 0.01)
        least = max(self.spread * max(1e-11**reach, 1 / FARTHEST), 1e-11 * abs(wall))
        if domain.ends[0][side] in (ABSORBING, STICKY):
            return wall, max(least, min(width, 2e-4**reach * self.spread)), outgrown
        if axis.faces[-side] != wall:
            return wall, max(least, min(width, 1e-2 * self.spread)), outgrown
        first = axis.widths[-side]
        excess = self.density[-side] * first / FIRST_CELL
        power = np.clip(self.power(side, True), 0.2, 1)
        shrink = np.clip(np.clip(10 * excess, 1e-3, 1e6) ** (-1 / power), 1e-6, 1e3)
        return (
            wall,
            max(least, min(width, 1e-2 * self.spread, first * shrink)),
            excess > 1 and first > 3 * least,
        )
