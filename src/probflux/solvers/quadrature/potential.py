"""The potential ∫μ/D of a model in one variable, by adaptive Gauss quadrature over the whole domain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from probflux.model.checks import require_finite
from probflux.model.coefficients import DRIFT_AND_DIFFUSION
from probflux.model.features import Features, boxes_between, find_features
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, Mask, valley_levels
from probflux.simulation.burn_in import starting_point
from probflux.solvers.mesh.axis import halved
from probflux.solvers.solver import NotApplicable

DEPTH = 600.0  # e-folds under the heaviest place, to which the density is kept. Numbers end at 745
FLOOR, FLOOR_WIDTH = (
    -900.0,
    20,
)  # log p levels off at the first, over the second, so that a spline can hold it
STEEPEST = 5.0  # e-folds in a panel or cell
ROUNDING = 1e-13  # of a place: what lies nearer to it can't be told apart
WALL_GAP = 1e-9  # of the range: panels that end this near to a wall have reached it
MOST_PANELS = 200_000  # bounds the time and memory, for panels and for cells
MOST_HALVINGS = 80  # rounds, likewise
ERROR_MARGIN = 10  # the factor on the panels' errors, in bounding how much mass a place may have
PANEL_DIVISOR = 100  # of the aim for log p, for one panel's error, since those add up
FEATURE_DIVISOR = 10  # of the same aim: a feature that changes log p by less is ignored
NO_NOISE = "the noise vanishes inside the domain, so there is no formula for the steady state"
GAUSS_NODES, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True)
class LineSettings:
    """The first panels, which cover the domain at all scales."""

    decades: int = 60  # they lie from 10⁻⁶⁰ to 10⁶⁰ away from zero, and from each wall
    per_decade: int = 4  # for a model in text, in which interval bounds find what lies between them
    per_decade_for_functions: int = 256  # a model of functions is seen only at their samples
    even_divisor: int = 8  # of their number, for the even panels that are added between two walls
    fewest_divisor: int = 100  # of their number: the formula must hold on that many, to apply at all
    steepest: float = 1e280  # e-folds for each e-fold of x, from which the sums would overflow


LINE = LineSettings()


@dataclass(frozen=True)
class Potential:
    """The integral ∫μ/D, known at the `edges` of panels: intervals on which Gauss's rule is accurate."""

    generator: Generator
    edges: Array
    rises: Array  # over each panel

    @cached_property
    def logs(self) -> Array:
        """The log-density at each edge, roughly normalised.

        Sums run outwards from the top, where precision matters most.
        """
        top, log_diffusion = np.abs(self.edges).argmin(), log_diffusion_at(self.generator, self.edges)
        for _ in range(2):
            logs = np.r_[-self.rises[:top][::-1].cumsum()[::-1], 0, self.rises[top:].cumsum()] - log_diffusion
            top = (masses := logs[:-1] + np.log(np.diff(self.edges))).argmax()
        return logs - logsumexp(masses)

    @cached_property
    def log_masses(self) -> Array:
        """A rough upper bound on the logarithm of each panel's mass."""
        return np.maximum(self.logs[1:], self.logs[:-1]) + np.log(np.diff(self.edges))

    def above(self, level: float) -> "Potential":
        """Return the stretch from the first panel to the last whose log-mass passes `level`."""
        first, last = np.flatnonzero(self.log_masses > level)[[0, -1]]
        return Potential(self.generator, self.edges[first : last + 2], self.rises[first : last + 1])

    def reaches_wall(self, side: int) -> bool:
        """Say whether the panels reach the wall on one side, as nearly as matters or as rounding allows."""
        end, wall = self.edges[-side], self.generator.domain.bounds[0, side]
        return bool(abs(wall - end) < WALL_GAP * np.ptp(self.edges) + 10 * ROUNDING * abs(end))

    def at(self, x: Array) -> Array:
        """Return log p at any points, levelled off smoothly where no number could hold p."""
        panel = np.clip(np.searchsorted(self.edges, x) - 1, 0, len(self.rises) - 1)
        start = self.edges[panel]
        logs = self.logs[panel] + _integrals(self.generator, start, x)
        logs += log_diffusion_at(self.generator, start) - log_diffusion_at(self.generator, x)
        return FLOOR + FLOOR_WIDTH * np.logaddexp((logs - FLOOR) / FLOOR_WIDTH, 0)


def whole_line(generator: Generator) -> Array:
    """Return edges at all distances, over the stretch round the origin in which the model has values."""
    count = 2 * LINE.decades * (LINE.per_decade if generator.equations else LINE.per_decade_for_functions) + 1
    distances = np.logspace(-LINE.decades, LINE.decades, count)
    [walls], [origin] = generator.domain.bounds, starting_point(generator)[0]
    centres = np.union1d(walls[np.isfinite(walls)], [0.0])
    rays = [c + sign * distances[distances > ROUNDING * abs(c)] for c in centres for sign in (-1, 1)]
    if np.isfinite(walls).all():
        rays.append(np.linspace(walls[0], walls[1], count // LINE.even_divisor)[1:-1])
    x = np.unique(np.concatenate(rays))
    x = x[(walls[0] < x) & (x < walls[1])]
    home = np.clip(np.searchsorted(x, origin), 1, len(x) - 1)
    require_finite(generator, x[home - 1 : home + 1, None])
    moderate = np.abs(potential_slope(generator, x) * x) < LINE.steepest
    gaps = np.flatnonzero(~(moderate & np.isfinite(log_diffusion_at(generator, x))))
    x = x[gaps[gaps < home].max(initial=-1) + 1 : gaps[gaps >= home].min(initial=len(x))]
    if len(x) < count // LINE.fewest_divisor:
        raise NotApplicable(NO_NOISE)
    return x


def with_features(generator: Generator, edges: Array, aim: float, most: int) -> tuple[Array, Features]:
    """Return the edges with more on jumps and up to `most` across narrow features, and those features."""
    # Any scale will do, since it cancels in one variable.
    boxes = boxes_between(edges, np.zeros(1))
    features = find_features(generator, *boxes, np.ones(1), least=aim / FEATURE_DIVISOR)
    lower, upper, spacing = features.details[0].T
    counts = np.minimum((upper - lower) / spacing / 2, most / (len(spacing) + 1))
    marks = [np.linspace(a, b, int(count) + 2) for a, b, count in zip(lower, upper, counts, strict=True)]
    return np.unique(np.concatenate([edges, features.jumps[0], *marks])), features


def adaptive_potential(generator: Generator, edges: Array, aim: float) -> Potential:
    """Return the potential, on panels halved until log p is good to about `aim` wherever that matters."""
    for _ in range(MOST_HALVINGS):
        fine = halved(edges)
        potential = Potential(generator, fine, _integrals(generator, fine[:-1], fine[1:]))
        if not np.isfinite(potential.logs).all():
            raise NotApplicable(NO_NOISE)
        split = _to_split(potential, edges, aim)
        if not split.any():
            return potential
        edges = np.union1d(edges, fine[1::2][split])
        if len(edges) > MOST_PANELS:
            break
    raise NotApplicable("the model has finer detail than quadrature can resolve")


def _to_split(fine: Potential, edges: Array, aim: float) -> Mask:
    """Mark the panels between `edges` that are steep or inexact where it matters. `fine` halves them."""
    halves, widths = fine.rises, np.diff(edges)
    errors = np.abs(_integrals(fine.generator, edges[:-1], edges[1:]) - halves[::2] - halves[1::2])
    masses = fine.log_masses.reshape(-1, 2).max(1)
    falls = np.abs(halves).reshape(-1, 2).sum(1)
    # Each panel's mass may be higher by the errors on the way from the top, and by a peak inside it.
    top, slopes = masses.argmax(), potential_slope(fine.generator, edges)
    heights = masses + ERROR_MARGIN * np.r_[errors[:top][::-1].cumsum()[::-1], errors[top:].cumsum()]
    heights += (slopes[:-1] > 0) * (slopes[1:] < 0) * widths * np.minimum(slopes[:-1], -slopes[1:])
    # A barrier counts as much as the lighter of the wells that it parts.
    level = valley_levels(heights)
    split = (level > -DEPTH) & (errors > aim / PANEL_DIVISOR * (1 - np.minimum(level, 0)) + ROUNDING * falls)
    split |= (heights > -DEPTH) & (falls > STEEPEST)
    return split & (widths > ROUNDING * np.abs(edges[1:]))


def potential_slope(generator: Generator, x: Array) -> Array:
    """Return μ/D at each place."""
    return np.divide(*generator.values(DRIFT_AND_DIFFUSION, x[:, None]).T)


def _integrals(generator: Generator, lower: Array, upper: Array) -> Array:
    """Return ∫μ/D from each `lower` to its `upper`, by Gauss's rule."""
    x = (lower + upper)[:, None] / 2 + (upper - lower)[:, None] / 2 * GAUSS_NODES
    return potential_slope(generator, x.ravel()).reshape(x.shape) @ GAUSS_WEIGHTS * (upper - lower) / 2


def log_diffusion_at(generator: Generator, x: Array) -> Array:
    return np.log(generator.values(DRIFT_AND_DIFFUSION, x[:, None])[:, 1])
