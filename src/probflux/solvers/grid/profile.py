"""A density on a mesh, seen along one axis, and the range and cells that it calls for there."""

import numpy as np
from scipy.ndimage import minimum_filter1d

from probflux.model.domain import ABSORBING, STICKY, Domain
from probflux.model.tails import PowerTail
from probflux.numerics.arrays import TINY, Array, valley_levels
from probflux.solvers.grid.spacing import MeshSettings, Spacing
from probflux.solvers.mesh.axis import Mesh

FINENESS = 0.45  # a cell's width times the density's wavenumber, at resolution 1
FARTHEST = 1e30  # in the density's own widths; and the inverse is the nearest to a singular wall
BULK = 1e-3  # a tail mass from which the density is taken on trust
UNDERFLOW = 1e-250
ISLAND = 6  # smooth cells in a row, which the scheme's ripples never make
FIRST_CELL = 1e-5  # the mass that the cell at a singular wall may hold


class AxisProfile:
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
        bend = np.abs(bend * (p[2:] != 0) * (p[:-2] != 0)) @ across / (size[1:-1] + TINY)
        self.wavenumber = np.minimum(np.sqrt(np.pad(bend, 1, "edge")), 2.5 / axis.widths)

    def end_tail(self, side: int, at_wall: bool = False) -> PowerTail:
        """Return the power law that continues the density past one end, or into the cell at a wall there."""
        cells = np.array([4, 8]) if at_wall else np.array([1, 4])
        cells = -1 - cells if side else cells
        distance = (
            np.abs(self.axis.centres[cells] - self.axis.faces[-side]) if at_wall else self.length[cells]
        )
        fitted = PowerTail.through(distance, np.log(self.density[cells] + TINY / distance), at_wall)
        return fitted._replace(
            mass=self.density[-side] * (self.axis.widths if at_wall else self.length)[-side]
        )

    def resolves(self, lower: float, upper: float) -> bool:
        """Whether the density between two places is within the range of numbers and of the cells."""
        between = (lower < self.axis.centres) & (self.axis.centres < upper)
        return bool(((self.density > UNDERFLOW) & (self.wavenumber * self.axis.widths < 2))[between].all())

    def spacing(self, domain: Domain, style: MeshSettings, singular: Array, held: Array) -> Spacing:
        """`singular` is as in `MeshPlan`. Between the places `held`, every value counts."""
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
        level = valley_levels(tail)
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
        style: MeshSettings,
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
            power = self.end_tail(side).power
            needed = np.exp(min(np.log(edge / style.floor) / max(power, 0.1), 7))
            factor = max(factor, min(needed, max(1.3 if power > 0.5 else 10, distance / self.spread / 10)))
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
        power = np.clip(self.end_tail(side, True).power, 0.2, 1)
        shrink = np.clip(np.clip(10 * excess, 1e-3, 1e6) ** (-1 / power), 1e-6, 1e3)
        return (
            wall,
            max(least, min(width, 1e-2 * self.spread, first * shrink)),
            excess > 1 and first > 3 * least,
        )
