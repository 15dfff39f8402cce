"""Mesh adaptation: reading from a solved density the range and the cells that it needs along one axis."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d

from probflux.model.domain import ABSORBING, STICKY, Domain
from probflux.model.tails import PowerTail
from probflux.numerics.arrays import TINY, Array, Mask, valley_levels
from probflux.solvers.grid.spacing import MeshSettings, Spacing, with_slope_under
from probflux.solvers.mesh.axis import Mesh

FARTHEST = 1e30  # in the density's own widths; and the inverse is the nearest to a singular wall
UNDERFLOW = 1e-250  # a density under this is too near the end of the range of numbers to be used
# The cells, counted from an end, through which a tail's power law is drawn. The end itself distorts the last.
FIT_CELLS, FIT_CELLS_AT_WALL = (1, 4), (4, 8)
SMOOTHING = np.hanning(11)[1:-1] / 5  # the weights by which the widths of neighbouring cells are averaged


@dataclass(frozen=True)
class TrustSettings:
    """Which of a scheme's values are taken for the density, and which for its ripples."""

    bulk: float = 1e-3  # a tail mass from which the density is taken on trust
    smooth_share: float = 0.7  # of the sum of the values' sizes, that their signed sum must reach
    island: int = 6  # smooth cells in a row, which the scheme's ripples never make
    above_floor: int = 30  # the factor by which a tail must pass the floor to be clearly above it
    resolved: float = 2  # wavenumber times width, under which a cell resolves the density
    most_wavenumber: float = 2.5  # times the width: a cell can't measure more, so it shrinks only by steps


@dataclass(frozen=True)
class WidthSettings:
    """How wide the cells are, at resolution 1."""

    fineness: float = 0.45  # a cell's width times the density's wavenumber
    gentle_slope: float = 0.02  # of the widths, in the bulk
    bulk_level: float = (
        1e-3  # the tail mass down to which cells are evened in full, and the root of where that ends
    )
    most_widening: float = 1.15  # by smoothing
    fewest_in_domain: int = 16  # cells across a bounded domain, however flat the density
    finer_at_region: int = 4  # the factor at the edge of a region that absorbs, where the density has a kink
    finer_at_wall: int = 6  # the factor at a regular wall, where stencils lose order
    fewest_in_spread: int = 3  # cells at such a wall, before that factor


@dataclass(frozen=True)
class RangeSettings:
    """How the range grows when the density has reached its end."""

    edge_cells: int = 3  # in which the density counts as having reached the end, and that are added past it
    least_power: float = 0.1  # that a tail is taken to fall by, when it is extrapolated to the floor
    most_e_folds: int = 7  # of distance, in one extrapolation
    heavy_power: float = 0.5  # a tail that falls by no more than this power is heavy
    light_growth: float = 1.3  # the factor by which the range may always grow
    even_growth: float = 1.5  # in one variable, cells that are added up to this factor are not widened
    heavy_growth: float = 10  # the same for a heavy tail
    bold_distance: float = 10  # in spreads: the factor may also be the range's length in these units


@dataclass(frozen=True)
class SingularWallSettings:
    """How narrow the cell is at a wall where the noise vanishes or the drift is infinite."""

    least_power: float = 0.01  # of its width, by which the cell is taken to act on the rest
    rounding: float = 1e-11  # the effect, and the share of the wall's place, that rounding would swamp
    absorbing_effect: float = 2e-4  # that the cell may have on the rest, if the wall absorbs or is sticky
    widest: float = 1e-2  # in spreads, at a wall that reflects
    masses: tuple[float, float] = (1e-8, 1e-5)  # that the cell may hold there, by dimension
    overshoot: float = 10  # a new cell aims this far under that mass, so as not to be made again
    mass_powers: tuple[float, float] = (0.2, 1)  # limits on the power of its width that its mass follows
    mass_ratios: tuple[float, float] = (1e-3, 1e6)  # limits on the fall in its mass, in one adaptation
    width_ratios: tuple[float, float] = (1e-6, 1e3)  # limits on the factor on its width, likewise
    worth_shrinking: float = 3  # times the least width: a narrower cell is kept, though it holds too much


TRUST = TrustSettings()
WIDTH = WidthSettings()
RANGE = RangeSettings()
SINGULAR = SingularWallSettings()


class AxisProfile:
    """The marginal of a density `p` along axis `i` of its mesh, with the scales that decide its cells.

    `middle` is its median, and `spread` its robust standard deviation. At each centre, `length` is the spread
    plus the distance from the middle, and `wavenumber` is √|p″/p|.
    """

    def __init__(self, mesh: Mesh, p: Array, i: int) -> None:
        self.axis = axis = mesh[i]
        self.alone = len(mesh) == 1
        p = np.moveaxis(p, i, 0).reshape(len(axis), -1)
        across = mesh[1 - i].widths if len(mesh) == 2 else np.ones(1)
        x, size = axis.centres, np.abs(p) @ across
        p = p / (size @ axis.widths)
        living = np.clip(np.arange(len(axis)), axis.living.start, axis.living.stop - 1)
        dead = (living != np.arange(len(axis))) & (np.abs(p) @ across * axis.widths > UNDERFLOW)
        self.occupied = x[dead]  # the sticky walls that hold mass, which is no part of the profile
        p = p[living]
        if np.abs(p) @ across @ axis.widths < UNDERFLOW**0.5:  # all have died out, so any profile will do
            p = np.full(p.shape, UNDERFLOW**0.5)
        size = np.abs(p) @ across
        self.empty = size == 0  # in a region that absorbs
        cumulative = np.r_[0, (size * axis.widths).cumsum()]
        levels = cumulative[-1] * np.array([0.16, 0.5, 0.84])
        low, self.middle, high = np.interp(levels, cumulative, axis.faces)
        self.spread = (high - low) / 2
        self.length = self.spread + np.abs(x - self.middle)
        self.density = np.abs(p @ across)
        self.smooth = p @ across > TRUST.smooth_share * size  # where it is more than the scheme's ripples
        self.tail = self.density * self.length  # about the mass that lies further out

        # A region that absorbs leaves a kink, which no refinement would smooth.
        curvature = 2 * np.diff(np.diff(p, axis=0) / np.diff(x)[:, None], axis=0) / (x[2:] - x[:-2])[:, None]
        curvature = np.abs(curvature * (p[2:] != 0) * (p[:-2] != 0)) @ across / (size[1:-1] + TINY)
        self.wavenumber = np.minimum(
            np.sqrt(np.pad(curvature, 1, "edge")), TRUST.most_wavenumber / axis.widths
        )

    def end_tail(self, side: int, at_wall: bool = False) -> PowerTail:
        """Return the power law that continues the density past one end, or into the cell at a wall there."""
        cells = np.array(FIT_CELLS_AT_WALL if at_wall else FIT_CELLS)
        cells = -1 - cells if side else cells
        distance = (
            np.abs(self.axis.centres[cells] - self.axis.faces[-side]) if at_wall else self.length[cells]
        )
        fitted = PowerTail.through(distance, np.log(self.density[cells] + TINY / distance), at_wall)
        return fitted._replace(
            mass=self.density[-side] * (self.axis.widths if at_wall else self.length)[-side]
        )

    def resolves(self, lower: float, upper: float) -> bool:
        """Say whether the density between two places is resolved by the cells, and does not underflow."""
        between = (lower < self.axis.centres) & (self.axis.centres < upper)
        resolved = (self.density > UNDERFLOW) & (self.wavenumber * self.axis.widths < TRUST.resolved)
        return bool(resolved[between].all())

    def spacing(self, domain: Domain, settings: MeshSettings, singular: Array, held: Array) -> Spacing:
        """Return the range and the widths of cells that the density calls for.

        `singular` is this axis's row of `MeshPlan.singular`. Between the places `held`, every value counts
        however small it is.
        """
        cells = self.axis.cells_of(np.r_[held, self.occupied])
        tail = self.tail.copy()
        tail[cells] = 1
        active = self._active(tail, settings.floor)
        if len(cells):
            active[cells.min() : cells.max() + 1] = True
            active |= domain.periodic[0] and len(cells) > 1
        first, last = np.flatnonzero(active | domain.periodic[0])[[0, -1]]
        x = self.axis.centres[first : last + 1]
        widths = self._widths(tail, active, domain, settings)[first : last + 1]
        reached = first < RANGE.edge_cells, last >= len(self.axis) - RANGE.edge_cells
        ends = (self._end(s, x[-s], widths[-s], reached[s], domain, settings, singular[s]) for s in (0, 1))
        places, sizes, outgrown = zip(*ends, strict=True)
        x, widths = np.r_[places[0], x, places[1]], np.r_[sizes[0], widths, sizes[1]]
        return Spacing.graded(x, widths, domain, settings, any(outgrown))

    def _active(self, tail: Array, floor: float) -> Mask:
        """Mark the cells that count: from the bulk outwards, until the tail is negligible or mere ripples."""
        active = tail > floor
        sound = active & self.smooth
        islands = minimum_filter1d(sound, TRUST.island, mode="constant") & (tail > TRUST.above_floor * floor)
        bulk = np.flatnonzero((tail > TRUST.bulk) | islands)
        active[bulk[-1] + 1 :] = np.logical_and.accumulate(sound[bulk[-1] + 1 :])
        active[: bulk[0]] = np.logical_and.accumulate(sound[: bulk[0]][::-1])[::-1]
        return active

    def _widths(self, tail: Array, active: Mask, domain: Domain, settings: MeshSettings) -> Array:
        """Return the wanted width at each centre: less where the density curves, more in its tails."""
        # A valley between two peaks decides their weights, so it counts as much as the lower one.
        level = np.clip(valley_levels(tail) / settings.pass_level, settings.floor, 1)
        fineness = WIDTH.fineness * (1 - np.log(level) / settings.coarsening)
        widths = np.where(active, fineness / np.hypot(self.wavenumber, 1 / self.length), self.length)
        widths = np.where(active & (self.density < UNDERFLOW), self.axis.widths, widths)
        least = settings.finest * min(self.spread, 1 / self.density.max())
        widths = np.clip(widths, least, np.ptp(domain.bounds[0]) / WIDTH.fewest_in_domain)
        widths = self._evened(widths, level, domain, settings.narrowing)
        for edge in np.flatnonzero(np.diff(self.empty) & (active[1:] | active[:-1])):
            widths[edge : edge + 2] = widths[max(edge - 2, 0) : edge + 4].min() / WIDTH.finer_at_region
        return widths

    def _evened(self, widths: Array, level: Array, domain: Domain, narrowing: float) -> Array:
        """Return the widths, narrowed so that they vary slowly and smoothly where the `level` is high.

        The stencils lose far more to uneven cells than to wide ones. On a ring this costs half as many cells
        again along each axis, and lowers the error a thousandfold.
        """
        gentle = with_slope_under(WIDTH.gentle_slope, self.axis.centres, widths, domain)
        # In one variable cells are cheap, and a tail that is evened need not be made anew as it fills.
        limit = narrowing ** np.clip(2 - np.log(level) / np.log(WIDTH.bulk_level), self.alone, 1)
        logs = np.log(np.maximum(gentle, widths / limit))
        padded = np.concatenate(
            [logs[:1].repeat(len(SMOOTHING) // 2), logs, logs[-1:].repeat(len(SMOOTHING) // 2)]
        )
        return np.minimum(np.exp(np.convolve(padded, SMOOTHING, "valid")), WIDTH.most_widening * widths)

    def _end(
        self,
        side: int,
        last: float,
        width: float,
        reached: bool,
        domain: Domain,
        settings: MeshSettings,
        singular: float,
    ) -> tuple[float, float, bool]:
        """Return where the range ends on one side, the width there, and whether the old end was outgrown.

        `last` is the outermost place that counts, and `reached` says whether it lies at the old end.
        """
        wall, sign = domain.bounds[0, side], 2 * side - 1
        if domain.periodic[0]:
            return wall, width, False
        distance, factor = max(sign * (last - self.middle), self.spread), settings.margin
        edge = (self.tail[-RANGE.edge_cells :] if side else self.tail[: RANGE.edge_cells]).max()
        outgrown = (
            reached
            and edge > TRUST.above_floor * settings.floor
            and self.axis.faces[-side] != wall
            and distance < FARTHEST * self.spread
        )
        if outgrown:
            power = self.end_tail(side).power
            e_folds = min(np.log(edge / settings.floor) / max(power, RANGE.least_power), RANGE.most_e_folds)
            # The farther the range has had to go, the heavier the tail, and the bolder the next step.
            growth = RANGE.light_growth if power > RANGE.heavy_power else RANGE.heavy_growth
            growth = max(growth, distance / self.spread / RANGE.bold_distance)
            factor = max(factor, min(np.exp(e_folds), growth))
        place = last + sign * ((factor - 1) * distance + RANGE.edge_cells * width)
        if sign * (wall - place) > width:
            return place, width * max(factor / RANGE.even_growth**self.alone, 1), outgrown
        if np.isnan(singular):
            return wall, min(width, self.spread / WIDTH.fewest_in_spread) / WIDTH.finer_at_wall, outgrown
        return wall, *self._singular_cell(side, width, outgrown, domain, singular)

    def _singular_cell(
        self, side: int, width: float, outgrown: bool, domain: Domain, repulsion: float
    ) -> tuple[float, bool]:
        """Return the width of the cell at a singular wall, and whether the old cells there fell short."""
        wall = domain.bounds[0, side]
        # The cell acts on the rest as its width to the power 1 − repulsion. Rounding acts as the inverse.
        root = 1 / max(1 - repulsion, SINGULAR.least_power)
        least = max(self.spread * max(SINGULAR.rounding**root, 1 / FARTHEST), SINGULAR.rounding * abs(wall))
        if domain.ends[0][side] in (ABSORBING, STICKY):
            return max(least, min(width, SINGULAR.absorbing_effect**root * self.spread)), outgrown
        width = min(width, SINGULAR.widest * self.spread)
        if self.axis.faces[-side] != wall:
            return max(least, width), outgrown
        old = self.axis.widths[-side]
        excess = self.density[-side] * old / SINGULAR.masses[not self.alone]
        power = np.clip(self.end_tail(side, True).power, *SINGULAR.mass_powers)
        fall = np.clip(SINGULAR.overshoot * excess, *SINGULAR.mass_ratios)
        shrink = np.clip(fall ** (-1 / power), *SINGULAR.width_ratios)
        return max(least, min(width, old * shrink)), excess > 1 and old > SINGULAR.worth_shrinking * least
