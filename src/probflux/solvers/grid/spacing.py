"""Choosing an axis's range and cells from a density that is known on other cells."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from probflux.model.domain import PERIODIC, Domain
from probflux.numerics.arrays import Array
from probflux.solvers.mesh.axis import Axis

GRADING = 0.3  # how fast widths may change
ROUNDING = 1e-12  # of its place: the stencils of a narrower cell would be lost in rounding
AT_JUMP = 0.25  # the factor on the width at a jump, across which stencils lose order


class MeshSettings(NamedTuple):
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
    def graded(
        cls, x: Array, widths: Array, domain: Domain, style: MeshSettings, outgrown: bool = False
    ) -> Self:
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
    def around(cls, x: Array, domain: Domain, style: MeshSettings) -> Self:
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
    def finest(cls, spacings: list[Self], domain: Domain, style: MeshSettings) -> Self:
        """Join spacings, over all their ranges and with the least of their widths."""
        if len(spacings) == 1:
            return spacings[0]
        x = np.unique(np.concatenate([spacing.x for spacing in spacings]))
        widths = np.min([np.interp(x, own.x, own.widths, np.inf, np.inf) for own in spacings], 0)
        return cls.graded(x, widths, domain, style, any(spacing.outgrown for spacing in spacings))

    def resolving(self, details: Array, jumps: Array, domain: Domain, style: MeshSettings) -> Self:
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
