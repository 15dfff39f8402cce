"""The widths that cells should have along one axis, from which an `Axis` of any resolution can be made."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from probflux.errors import NotConverged
from probflux.model.domain import ABSORBING, RESETTING, Domain
from probflux.numerics.arrays import Array
from probflux.solvers.mesh.axis import Axis

# The `floor` of a steady density, by dimension. A wider range costs more cells in two variables.
STEADY_FLOORS = (1e-14, 1e-11)
COARSENING = 20.0  # the usual `coarsening`
FINEST = 1e-4  # the usual `finest`
# A region's edge, a reset or the front that jumps leave is a kink, which would draw ever finer cells.
FINEST_WITH_KINKS = 0.03
SLIGHT_NARROWING = 1.5  # where the tails or the model's features decide the error, and not the bulk


class MeshSettings(NamedTuple):
    """How far a mesh follows a density's tails, and how finely. Each kind of problem chooses its own."""

    floor: float  # the mass that may lie beyond the range
    coarsening: float  # cells may be twice as coarse where the density has fallen by this many e-folds
    margin: float  # the range is wider by this factor, for a density that moves
    cut_end: str  # what happens at an end of the range that is no wall
    finest: float = FINEST  # the least width of a cell, as a share of the density's own
    narrowing: float = 4  # the most by which cells are narrowed to even them out. A spike must not narrow all
    pass_level: float = 1.0  # of the lowest pass between wells, down to which the tails count in full


@dataclass(frozen=True)
class CellSettings:
    """The limits that the stencils put on any axis's cells."""

    grading: float = 0.3  # the steepest slope of the widths, since stencils lose accuracy on uneven cells
    rounding: float = 1e-12  # of its place: the stencils of a narrower cell would be lost in rounding
    at_jump: float = 0.25  # the factor on the width at a jump, across which stencils lose order
    jump_clearance: float = 0.25  # of a cell: a jump nearer to an end gets no face, which would cut a sliver
    jump_offset: float = 1e-6  # of a cell: a face that is this near to a jump lies on it
    most_on_axis: int = (
        3_000_000  # more than any mesh has, so that a wild plan is refused before it fills memory
    )
    fewest: int = 12  # cells on an axis, so that the widest stencils fit
    most_waste: int = 2  # a mesh with this many times the cells that it needs is made anew


@dataclass(frozen=True)
class FirstGuessSettings:
    """How the first cells are chosen from samples, before any density is known."""

    spread_quantile: float = 0.7  # of the distances from the median: about one standard deviation
    least_spread: float = 1e-3  # in standard deviations, for samples that mostly coincide
    overhang: float = 0.35  # of the range past the samples, in asinh of the distance in spreads
    places: int = 33  # at which the smooth widths are given
    cells_per_spread: int = 14  # in the bulk. Widths grow with the distance from it
    samples_per_quantile: int = 8  # fewer would show narrower spikes, and more noise
    quantiles_per_cell: int = 16  # the most that a cell may span, so that a spike gets several cells
    least_width: float = 1e-9  # in spreads, where samples all but coincide


CELLS = CellSettings()
GUESS = FirstGuessSettings()


@dataclass(frozen=True)
class Spacing:
    """The wanted width of cells along an axis, as a piecewise linear function through (`x`, `widths`).

    The widths are for resolution 1. At resolution r, there are r times as many cells.
    """

    x: Array
    widths: Array
    ends: tuple[str, ...]
    outgrown: bool = False  # the density that it was made from had run off its own range
    jumps: tuple[float, ...] = ()  # of the model, each of which gets a face

    @classmethod
    def graded(
        cls, x: Array, widths: Array, domain: Domain, settings: MeshSettings, outgrown: bool = False
    ) -> Self:
        """Build a spacing from wanted widths, narrowed where they would change too fast."""
        [bounds], [ends] = domain.bounds, domain.ends
        limited = with_slope_under(CELLS.grading, x, np.maximum(widths, CELLS.rounding * np.abs(x)), domain)
        kinds = tuple(
            (ABSORBING if end == RESETTING else end) if at else settings.cut_end
            for end, at in zip(ends, x[[0, -1]] == bounds, strict=True)
        )
        return cls(x, limited, kinds, outgrown)

    @classmethod
    def around(cls, x: Array, domain: Domain, settings: MeshSettings) -> Self:
        """Guess a spacing from samples `x` of the density."""
        middle, [bounds] = np.median(x), domain.bounds
        spread = np.quantile(np.abs(x - middle), GUESS.spread_quantile) + GUESS.least_spread * x.std()
        reach = np.arcsinh((np.array([x.min(), x.max()]) - middle) / spread) + [
            -GUESS.overhang,
            GUESS.overhang,
        ]
        ends = bounds if domain.periodic[0] else np.clip(middle + spread * np.sinh(reach), *bounds)
        low, high = np.arcsinh((ends - middle) / spread)
        inner = middle + spread * np.sinh(np.linspace(low, high, GUESS.places)[1:-1])
        # Quantiles show the spikes that cells of the usual width would step over.
        marks = np.unique(np.quantile(x, np.linspace(0, 1, len(x) // GUESS.samples_per_quantile)))[1:-1]
        line = np.union1d(np.r_[ends[0], inner, ends[1]], marks)
        widths = np.hypot(spread, (line - middle) / 2) / GUESS.cells_per_spread
        if len(marks) > 1:
            crowded = np.interp(line, marks, GUESS.quantiles_per_cell * np.gradient(marks), np.inf, np.inf)
            widths = np.fmin(widths, np.fmax(crowded, GUESS.least_width * spread))
        return cls.graded(line, widths, domain, settings)

    @classmethod
    def finest(cls, spacings: list[Self], domain: Domain, settings: MeshSettings) -> Self:
        """Join spacings, over all their ranges and with the least of their widths."""
        if len(spacings) == 1:
            return spacings[0]
        x = np.unique(np.concatenate([spacing.x for spacing in spacings]))
        widths = np.min([np.interp(x, own.x, own.widths, np.inf, np.inf) for own in spacings], 0)
        return cls.graded(x, widths, domain, settings, any(spacing.outgrown for spacing in spacings))

    def resolving(self, details: Array, jumps: Array, domain: Domain, settings: MeshSettings) -> Self:
        """Return this with cells fine enough for a model's features, which are as in `Features`."""
        lower, upper = self.x[[0, -1]]
        details = details[(details[:, 0] < upper) & (details[:, 1] > lower)]
        jumps = np.sort(jumps[(lower <= jumps) & (jumps <= upper)])
        jumps = jumps[
            np.diff(jumps, prepend=-np.inf) > CELLS.jump_offset * np.interp(jumps, self.x, self.widths)
        ]
        if not len(details) + len(jumps):
            return self
        x = np.union1d(self.x, np.clip(np.r_[details[:, :2].ravel(), jumps], lower, upper))
        x = x[np.r_[True, np.diff(x[:-1]) > CELLS.rounding * np.abs(x[1:-1]), True]]
        widths = np.interp(x, self.x, self.widths)
        widths[np.abs(x[:, None] - jumps).argmin(0)] *= CELLS.at_jump
        for first, last, width in details:
            among = slice(max(np.searchsorted(x, first, "right") - 1, 0), np.searchsorted(x, last) + 1)
            widths[among] = np.minimum(widths[among], width)
        clearance = CELLS.jump_clearance * widths[[0, -1]]
        inner = jumps[(lower + clearance[0] < jumps) & (jumps < upper - clearance[1])]
        return replace(self.graded(x, widths, domain, settings, self.outgrown), jumps=tuple(inner))

    def count(self, resolution: float) -> int:
        """Return the number of cells at a resolution."""
        return max(CELLS.fewest, int(np.ceil(resolution * self._cells.sum())))

    def axis(self, resolution: float) -> Axis:
        """Return the cells at a resolution, with a face on each jump."""
        if self.count(resolution) > CELLS.most_on_axis:
            raise NotConverged("the density needs more cells than the grid can hold")
        cells = np.r_[0, self._cells.cumsum()]
        before = np.searchsorted(self.x, self.jumps, "right") - 1
        nearest = before + (self.x[before + 1] - self.jumps < self.jumps - self.x[before])
        # Each stretch between jumps gets a whole number of cells.
        marks = np.r_[0, cells[nearest], cells[-1]]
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
        """Say whether existing cells will still do, so that they need not be made anew.

        The density must not have outgrown them. They must be under `slack` times the wanted width, have a
        face on each jump, and not be far too many.
        """
        wanted = np.interp(axis.centres, self.x[1:-1], self.widths[1:-1], np.inf, np.inf) / resolution
        return (
            not self.outgrown
            and bool((axis.widths < slack * wanted).all())
            and all(
                np.abs(axis.faces - x).min() < CELLS.jump_offset * axis.widths[axis.cells_of(x)]
                for x in self.jumps
                if axis.faces[0] < x < axis.faces[-1]
            )
            and len(axis) < CELLS.most_waste * self.count(resolution)
        )

    @cached_property
    def _cells(self) -> Array:
        """Return the number of cells in each linear piece at resolution 1, which is ∫dx/width."""
        change = np.diff(self.widths) / self.widths[:-1] + 1e-100
        return np.diff(self.x) / self.widths[:-1] * np.log1p(np.maximum(change, 1e-16 - 1)) / change


def with_slope_under(slope: float, x: Array, widths: Array, domain: Domain) -> Array:
    """Return the largest function under `widths` that is nowhere steeper than `slope`."""
    ramp, limited = slope * x, widths.copy()
    for _ in range(1 + domain.periodic[0]):
        limited[1:] = np.minimum(limited[1:], np.minimum.accumulate(limited - ramp)[:-1] + ramp[1:])
        falling = np.minimum.accumulate((limited + ramp)[::-1])[::-1]
        limited[:-1] = np.minimum(limited[:-1], falling[1:] - ramp[:-1])
        if domain.periodic[0]:
            limited[0] = limited[-1] = min(limited[0], limited[-1])
    return limited
