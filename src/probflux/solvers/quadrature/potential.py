"""The potential ∫μ/D of a model in one variable, by adaptive Gauss quadrature over the whole domain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from probflux.model.checks import require_finite
from probflux.model.coefficients import TERMS
from probflux.model.features import Features, boxes_between, find_features
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array, valley_levels
from probflux.simulation.burn_in import origin_of
from probflux.solvers.mesh.axis import halved
from probflux.solvers.solver import NotApplicable

DECADES = 60  # the line is searched from 10⁻⁶⁰ to 10⁶⁰ away from the origin, and from each wall
PER_DECADE, FOR_FUNCTIONS = 4, 256  # first panels. A model of functions is seen only at their samples
DEPTH = 600.0  # e-folds under the heaviest place, to which the density is kept. Numbers end at 745
FLOOR = -900.0  # of log p
STEEPEST = 5.0  # e-folds in a panel or cell
ROUNDING = 1e-13  # of a place: what lies nearer to it can't be told apart
MOST_PANELS = 200_000
ROUNDS = 80  # of halving
NO_NOISE = "the noise vanishes inside the domain, so there is no formula for the steady state"
NODES, WEIGHTS = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True)
class Potential:
    """∫μ/D, known at the edges of panels over each of which Gauss's rule is accurate."""

    generator: Generator
    edges: Array
    rises: Array  # over each panel

    @cached_property
    def logs(self) -> Array:
        """log p at each edge, roughly normalised. Sums run outwards from the top, where precision matters."""
        top, log_diffusion = np.abs(self.edges).argmin(), log_diffusion_at(self.generator, self.edges)
        for _ in range(2):
            logs = np.r_[-self.rises[:top][::-1].cumsum()[::-1], 0, self.rises[top:].cumsum()] - log_diffusion
            top = (masses := logs[:-1] + np.log(np.diff(self.edges))).argmax()
        return logs - logsumexp(masses)

    @cached_property
    def log_masses(self) -> Array:
        """The mass of each panel, roughly and from above."""
        return np.maximum(self.logs[1:], self.logs[:-1]) + np.log(np.diff(self.edges))

    def above(self, level: float) -> "Potential":
        """Return the stretch from the first panel to the last whose log-mass passes `level`."""
        first, last = np.flatnonzero(self.log_masses > level)[[0, -1]]
        return Potential(self.generator, self.edges[first : last + 2], self.rises[first : last + 1])

    def at(self, x: Array) -> Array:
        """Return log p at any points, levelled off smoothly where no number could hold p."""
        panel = np.clip(np.searchsorted(self.edges, x) - 1, 0, len(self.rises) - 1)
        start = self.edges[panel]
        logs = self.logs[panel] + _integrals(self.generator, start, x)
        logs += log_diffusion_at(self.generator, start) - log_diffusion_at(self.generator, x)
        return FLOOR + 20 * np.logaddexp((logs - FLOOR) / 20, 0)


def whole_line(generator: Generator) -> Array:
    """Return edges at all distances, over the stretch round the origin in which the model has values."""
    count = 2 * DECADES * (PER_DECADE if generator.equations else FOR_FUNCTIONS) + 1
    distances, [walls], [origin] = (
        np.logspace(-DECADES, DECADES, count),
        generator.domain.bounds,
        origin_of(generator)[0],
    )
    centres = np.union1d(walls[np.isfinite(walls)], [0.0])
    x = np.concatenate(
        [c + sign * distances[distances > ROUNDING * abs(c)] for c in centres for sign in (-1, 1)]
    )
    x = np.union1d(x, np.linspace(walls[0], walls[1], count // 8)[1:-1] if np.isfinite(walls).all() else [])
    x = x[(walls[0] < x) & (x < walls[1])]
    home = np.clip(np.searchsorted(x, origin), 1, len(x) - 1)
    require_finite(generator, x[home - 1 : home + 1, None])
    gaps = np.flatnonzero(
        ~(np.abs(potential_slope(generator, x) * x) < 1e280) | ~np.isfinite(log_diffusion_at(generator, x))
    )
    x = x[gaps[gaps < home].max(initial=-1) + 1 : gaps[gaps >= home].min(initial=len(x))]
    if len(x) < count // 100:
        raise NotApplicable(NO_NOISE)
    return x


def with_features(generator: Generator, edges: Array, aim: float, most: int) -> tuple[Array, Features]:
    """Add edges on the model's jumps, and up to `most` across its narrow features."""
    # Any scale will do, since it cancels in one variable.
    features = find_features(generator, *boxes_between(edges, np.zeros(1)), np.ones(1), least=aim / 10)
    lower, upper, spacing = features.details[0].T
    counts = np.minimum((upper - lower) / spacing / 2, most / (len(spacing) + 1))
    marks = [np.linspace(a, b, int(count) + 2) for a, b, count in zip(lower, upper, counts, strict=True)]
    return np.unique(np.concatenate([edges, features.jumps[0], *marks])), features


def adaptive_potential(generator: Generator, edges: Array, aim: float) -> Potential:
    """Halve the panels that are steep, or whose integral is in doubt, wherever that might matter."""
    for _ in range(ROUNDS):
        halves = _integrals(generator, (fine := halved(edges))[:-1], fine[1:])
        if not np.isfinite((potential := Potential(generator, fine, halves)).logs).all():
            raise NotApplicable(NO_NOISE)
        doubts = np.abs(_integrals(generator, edges[:-1], edges[1:]) - halves[::2] - halves[1::2])
        masses, falls = potential.log_masses.reshape(-1, 2).max(1), np.abs(halves).reshape(-1, 2).sum(1)
        # Each panel's mass may be higher by the doubts on the way from the top, and by a peak inside it.
        top, slopes = masses.argmax(), potential_slope(generator, edges)
        heights = masses + 10 * np.r_[doubts[:top][::-1].cumsum()[::-1], doubts[top:].cumsum()]
        heights += (
            (slopes[:-1] > 0) * (slopes[1:] < 0) * np.diff(edges) * np.minimum(slopes[:-1], -slopes[1:])
        )
        # A barrier counts as much as the lighter of the wells that it parts.
        level = valley_levels(heights)
        split = (level > -DEPTH) & (doubts > aim / 100 * (1 - np.minimum(level, 0)) + ROUNDING * falls)
        split |= (heights > -DEPTH) & (falls > STEEPEST)
        if not (split := split & (np.diff(edges) > ROUNDING * np.abs(edges[1:]))).any():
            return potential
        if len(edges := np.union1d(edges, fine[1::2][split])) > MOST_PANELS:
            break
    raise NotApplicable("the model has finer detail than quadrature can resolve")


def potential_slope(generator: Generator, x: Array) -> Array:
    return np.divide(*generator.values(TERMS, x[:, None]).T)


def _integrals(generator: Generator, lower: Array, upper: Array) -> Array:
    x = (lower + upper)[:, None] / 2 + (upper - lower)[:, None] / 2 * NODES
    return potential_slope(generator, x.ravel()).reshape(x.shape) @ WEIGHTS * (upper - lower) / 2


def log_diffusion_at(generator: Generator, x: Array) -> Array:
    return np.log(generator.values(TERMS, x[:, None])[:, 1])
