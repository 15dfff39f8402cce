"""Densities from a mesh, held as cubic splines of their logarithm."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy.interpolate import BSpline, NdBSpline, PchipInterpolator, make_interp_spline

from probflux.distributions.distribution import Distribution
from probflux.model.domain import ABSORBING, Domain
from probflux.numerics.arrays import TINY, AnyArray, Array, Mask, Points, lattice, namespace
from probflux.numerics.lazy_jax import jax, jnp
from probflux.solvers.mesh.axis import Mesh, volumes

ERROR_SHARE = 0.6  # a steady density's error, as a share of its change on the last refinement
LARGEST_LOG_RATIO = 2  # of the coarse density to the fine one, so that a local error stays finite


@dataclass(frozen=True)
class SplineSettings:
    """How a spline is fitted to values on a mesh, and how far it is trusted."""

    padding: int = 8  # cells repeated at each end of a periodic axis, so that the spline joins up
    steepest: float = 4.0  # e-folds in a cell: a steeper fall would make the spline ring
    underflow: float = 1e-290  # a value under this is too near underflow to be trusted
    ragged_curvature: float = 1.5  # a larger second difference of log p is taken for the scheme's ripples
    ragged_mass: float = 1e-5  # of the heaviest cell's mass: only lighter cells are smoothed over
    rim_cells: int = 4  # at a cut end or a singular wall, in which the density counts as a guess
    singular_rim: float = 1e-9  # of the range: only a singular wall draws its rim cells this near
    least_cover_weight: float = 1e-12  # points of less importance weight are not worth covering


SPLINE = SplineSettings()


class MeshDensity(Distribution):
    """A density that was solved on a mesh.

    Its difference from `coarse`, the solution on the mesh before, gives its error at each point.
    """

    space: Domain
    coarse: "MeshDensity | None" = field(default=None, kw_only=True)

    @property
    def domain(self) -> Domain:
        return self.space

    @property
    def on_mesh(self) -> bool:
        return True

    @property
    def continuous(self) -> "SplineDensity":
        assert isinstance(self, SplineDensity)
        return self

    @property
    def continuous_share(self) -> float:
        """The probability of not having died out at a wall."""
        return 1.0

    def local_error(self, x: Points) -> Array | None:
        if self.coarse is None:
            return None
        own, other = (np.maximum(density.log_weights(x), -1e300) for density in (self, self.coarse))
        return ERROR_SHARE * np.abs(np.expm1(np.minimum(other - own, LARGEST_LOG_RATIO)))

    def log_weights(self, x: Points) -> Array:
        """Return the log-density of points drawn from this distribution, which may lie on a wall."""
        return self.logpdf(x)


class SplineDensity(MeshDensity):
    """A density whose logarithm is a tensor-product cubic spline on the cells between `faces`.

    Beyond that range it falls as a Gaussian, on the scale of the last cell.
    """

    faces: tuple[Array, ...]
    knots: tuple[Array, ...]
    coefficients: Array
    levels: tuple[Array, ...]  # for each axis, the sampling proposal's distribution function at the faces

    @classmethod
    def of(cls, domain: Domain, mesh: Mesh, p: Array) -> Self:
        """Build the density from a scheme's values at the centres, leaving out the cells at sticky ends."""
        living = tuple(axis.living for axis in mesh)
        return cls.of_logs(domain, mesh, _smoothed_logs(p[living], volumes(mesh)[living]))

    @classmethod
    def of_logs(cls, domain: Domain, mesh: Mesh, logs: Array) -> Self:
        """Build the density from log p, up to a constant, at the centres of the living cells."""
        faces = tuple(np.r_[a.faces[0], a.interior.faces[1:-1], a.faces[-1]] for a in mesh)
        mesh = tuple(axis.interior for axis in mesh)
        knots = []
        for axis, own, walls in zip(mesh, faces, domain.bounds, strict=True):
            centres, cells = axis.padded(SPLINE.padding)
            spline = make_interp_spline(
                *_anchored(centres, logs[cells], own[[0, -1]] != walls), check_finite=False
            )
            logs = np.moveaxis(spline.c, 0, -1)  # the next axis comes first
            knots.append(spline.t)
        density = cls(domain, faces, tuple(knots), logs, ())
        lines, weights = density.quadrature()
        masses = weights * density.on_lattice(lines)
        levels = []
        for i, axis in enumerate(mesh):  # half by mass, and half by cells, which reach into the tails
            own = np.einsum(masses, range(len(mesh)), [i]).reshape(len(axis), -1).sum(1) / masses.sum()
            levels.append(np.r_[0, (own + 1 / len(axis)).cumsum() / 2])
        return replace(density, coefficients=logs - np.log(masses.sum()), levels=tuple(levels))

    @property
    def cells(self) -> int:
        return int(np.prod([len(faces) - 1 for faces in self.faces]))

    def quadrature(self) -> tuple[list[Array], Array]:
        """Return two Gauss–Legendre nodes for each cell of each axis, and the weights on their lattice."""
        lines, weights = zip(*map(gauss_points, self.faces), strict=True)
        return list(lines), reduce(np.multiply.outer, weights)

    def quantiles(self, axis: int, levels: Array) -> Array:
        """Return rough quantiles of one variable, as if the density were even within each cell."""
        own = self.levels[axis]
        return np.interp(
            levels, np.maximum.accumulate(2 * own - np.linspace(0, 1, len(own))), self.faces[axis]
        )

    @property
    def medians(self) -> Array:
        return np.array([self.quantiles(i, np.array(0.5)) for i in range(len(self.faces))])

    def on_lattice(self, lines: Sequence[Array]) -> Array:
        """Return p on the product of some lines within the domain. Axis by axis, that is far faster."""
        logs = self.coefficients
        for knots, faces, line in zip(self.knots, self.faces, lines, strict=True):
            inner, excess, _ = _clipped(line[:, None], [faces])
            spline = BSpline.construct_fast(knots, np.ascontiguousarray(logs), 3)
            logs = np.moveaxis(spline(inner[:, 0]), 0, -1) - excess[:, 0] ** 2  # the next axis comes first
        return np.exp(logs)

    def distance(self, other: Distribution, mass: float = 1.0, other_mass: float = 1.0) -> float:
        """Return the L1 distance between two densities of the given masses.

        What the other holds outside this one's range counts in full.
        """
        lines, weights = self.quadrature()
        if isinstance(other, SplineDensity):
            theirs = other_mass * weights * other.on_lattice(lines)
        else:
            theirs = other_mass * weights * np.exp(other.logpdf(lattice(lines))).reshape(weights.shape)
        return float(
            np.abs(mass * weights * self.on_lattice(lines) - theirs).sum() + abs(other_mass - theirs.sum())
        )

    def logpdf(self, x: Points) -> Array:
        inner, excess, _ = _clipped(x, self.faces)
        inside = self.domain.contains(x)
        for axis, side in self.domain.faces(ABSORBING):
            inside &= x[:, axis] != self.domain.bounds[axis, side]
        return np.where(inside, self._spline(inner) - (excess**2).sum(1), -np.inf)

    def score(self, x: Points) -> Array:
        inner, excess, width = _clipped(x, self.faces)
        slopes = np.column_stack([self._spline(inner, nu=nu) for nu in np.eye(x.shape[1], dtype=int)])
        return np.where(excess == 0, slopes, -2 * excess / width)

    def log_density(self, x: AnyArray) -> AnyArray:
        inner, excess, _ = _clipped(self.domain.wrap(x), self.faces)
        firsts, bases = zip(*map(_basis, map(jnp.asarray, self.knots), inner), strict=True)
        value: AnyArray = jax.lax.dynamic_slice(self.coefficients, firsts, [4] * len(firsts))
        for basis in reversed(bases):
            value = value @ basis
        return value - excess @ excess

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        x, logs = np.empty((len(given), len(uniforms), len(self.faces))), np.zeros(len(uniforms))
        x[..., list(axes)] = given[:, None]
        for i, column in zip(np.setdiff1d(np.arange(len(self.faces)), axes), uniforms.T, strict=False):
            quantile = PchipInterpolator(self.levels[i] / self.levels[i][-1], self.faces[i])
            x[..., i], logs = quantile(column), logs + np.log(quantile(column, 1) + TINY)
        return x, self.logpdf(x.reshape(-1, len(self.faces))).reshape(x.shape[:2]) + logs

    def cover(self, count: int, rng: np.random.Generator) -> Points:
        [x], [logs] = self.complete([], np.zeros((1, 0)), rng.random((2 * count, len(self.faces))))
        return x[logs > np.log(SPLINE.least_cover_weight)]

    def beyond(self, x: Points) -> Mask:
        """Mark the points outside the range, or in the last cells before a cut end or a singular wall."""
        rims = np.array([faces[[SPLINE.rim_cells, -1 - SPLINE.rim_cells]] for faces in self.faces])
        ends = np.array([faces[[0, -1]] for faces in self.faces])
        regular = (ends == self.domain.bounds) & (np.abs(rims - ends) > SPLINE.singular_rim * np.diff(ends))
        rims = np.where(regular, [-np.inf, np.inf], rims)
        return np.any((x < rims[:, 0]) | (x > rims[:, 1]), axis=1)

    def _spline(self, x: Points, nu: Array | None = None) -> Array:
        """Return the spline's value, or its derivative of the orders `nu`. BSpline is faster in 1-D."""
        if len(self.knots) == 1:
            return BSpline.construct_fast(self.knots[0], self.coefficients, 3)(x[:, 0], int(nu is not None))
        return NdBSpline(self.knots, self.coefficients, 3)(x, nu=nu)


def gauss_points(edges: Array) -> tuple[Array, Array]:
    """Return two Gauss–Legendre nodes between each pair of neighbouring edges, and their weights."""
    offsets, widths = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2, np.diff(edges)
    return (edges[:-1, None] + widths[:, None] * offsets).ravel(), widths.repeat(2) / 2


def _clipped(x: AnyArray, faces: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return the nearest points in range, how many end cells away they are, and those cells' widths."""
    xp = namespace(x)
    lower, above, below, upper = (xp.asarray([own[k] for own in faces]) for k in (0, 1, -2, -1))
    inner, width = xp.minimum(xp.maximum(x, lower), upper), xp.where(x < lower, above - lower, upper - below)
    return inner, xp.minimum(xp.maximum((x - inner) / width, -1e60), 1e60), width


def _anchored(x: Array, logs: Array, cut: Array) -> tuple[Array, Array]:
    """Add a lower node beyond each end that is `cut`, since a spline's free end would magnify any ripples."""
    places = 2 * x[[0, -1]] - x[[1, -2]]
    lower = logs[[0, -1]] - np.abs(logs[[1, -2]] - logs[[0, -1]])
    kept = slice(1 - cut[0], len(x) + 1 + cut[1])
    return np.concatenate([places[:1], x, places[1:]])[kept], np.concatenate([lower[:1], logs, lower[1:]])[
        kept
    ]


def _smoothed_logs(p: Array, volume: Array) -> Array:
    """Return log p, continued downhill where the scheme's far tails are ragged or negative."""
    logs, masses = np.log(np.maximum(p, TINY)), p * volume
    ragged = p <= SPLINE.underflow
    for i in range(p.ndim):
        bend = np.abs(np.diff(logs, 2, i)) > SPLINE.ragged_curvature
        ragged |= np.pad(bend, [(int(i == j),) * 2 for j in range(p.ndim)])
    logs = np.where(ragged & (masses < SPLINE.ragged_mass * masses.max()), -np.inf, logs)
    for _ in range(p.ndim):
        ramp = SPLINE.steepest * np.arange(logs.shape[-1])
        falling = np.maximum.accumulate(logs + ramp, -1) - ramp
        logs = np.maximum(falling, np.maximum.accumulate((logs - ramp)[..., ::-1], -1)[..., ::-1] + ramp)
        logs = np.moveaxis(logs, -1, 0)  # the next axis goes last
    return logs


def _basis(knots: AnyArray, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the index of the first of the four cubic B-splines that are not zero at `x`, and their values.

    This is de Boor's recurrence, written so that JAX can compile it.
    """
    last = jnp.clip(jnp.searchsorted(knots, x, "right") - 1, 3, len(knots) - 5)
    basis = jnp.ones(1)
    for degree in (1, 2, 3):
        left, right = (knots[last + 1 + np.arange(degree) - shift] for shift in (degree, 0))
        rising = basis * (x - left) / (right - left)
        basis = jnp.pad(basis - rising, (0, 1)) + jnp.pad(rising, (1, 0))
    return last - 3, basis
