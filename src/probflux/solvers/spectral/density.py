"""The density that the spectral method returns for the masses of a box's cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
from scipy.ndimage import minimum_filter

from probflux.model.domain import Domain
from probflux.numerics.arrays import Array, Mask, Points
from probflux.solvers.mesh.axis import Axis
from probflux.solvers.mesh.spline import SplineDensity
from probflux.solvers.spectral.box import Box, resampled
from probflux.solvers.spectral.collocation import WRAPPED

# A cubic spline needs finer cells than Fourier series do, so it gets more, up to these limits.
SPLINE_CELLS = 2**21
MOST_UPSAMPLING = 8  # of all the cells
# The shortest waves leave a ripple, which would swamp the logarithm in the tails.
RIPPLE_REACH = 3  # cells. A mass that is smaller than a negative one so near is part of it
GUESSED_RIPPLES = 4  # the lightest cells are a guess, up to this many times the negative mass
LEAST_GUESSED = 1e-6  # and up to this much, which is about what single precision leaves
LEAST_EFFICIENCY = 0.15  # of a proposal: the share of its points that count, in effect


class BoxDensity(SplineDensity):
    """A spline of log p on equal cells, which is a guess where log p is under `floor`.

    Its mass may keep to a thin ring or sheet, and points are then proposed cell by cell.
    """

    floor: float = -np.inf

    @property
    def on_mesh(self) -> bool:
        return False  # it does not know its error point by point

    @property
    def box(self) -> Box:
        return Box(np.array([own[[0, -1]] for own in self.faces]), tuple(len(own) - 1 for own in self.faces))

    def quadrature(self) -> tuple[list[Array], Array]:
        """Return the midpoint rule, whose error falls as fast as that of the Fourier series."""
        return self.box.lines, self.box.spacings.prod()

    def complete(self, axes: Sequence[int], given: Array, uniforms: Array) -> tuple[Array, Array]:
        if len(axes) or (chances := self._cell_chances) is None:
            return super().complete(axes, given, uniforms)
        box, levels = self.box, chances.cumsum()
        cells = np.searchsorted(levels, uniforms[:, 0] * levels[-1])
        x = box.places(cells) + (uniforms[:, 1:] - 0.5) * box.spacings
        return x[None], self.logpdf(x)[None] + np.log(levels[-1] * box.spacings.prod() / chances[cells])

    @cached_property
    def _cell_chances(self) -> Array | None:
        """How often each cell is proposed, or None if the evener proposals along each axis are efficient."""
        p = self.on_lattice(self.box.lines)
        by_axes = reduce(np.multiply.outer, map(np.diff, self.levels))
        if ((p * self.box.spacings.prod()) ** 2 / by_axes).sum() < 1 / LEAST_EFFICIENCY:
            return None
        return np.sqrt(p).ravel()  # the root covers the tails

    def cover(self, count: int, rng: np.random.Generator) -> Points:
        return self.draw(count, rng)  # further out is only the ripple

    def beyond(self, x: Points) -> Mask:
        return self.logpdf(x) < self.floor


def density_of(domain: Domain, box: Box, masses: Array) -> BoxDensity:
    """Return the density for the masses of a box's cells."""
    at_ends = sum(np.abs(masses.take([0, -1], i)).sum() for i in np.flatnonzero(~domain.periodic))
    factor = np.clip(SPLINE_CELLS / masses.size, 1, MOST_UPSAMPLING) ** (1 / masses.ndim)
    box = Box(box.bounds, tuple(int(factor * n) for n in box.shape))
    masses = resampled(masses, box.shape)
    mesh = tuple(Axis(faces, ends) for faces, ends in zip(box.faces, domain.ends, strict=True))
    ripple = -minimum_filter(masses, RIPPLE_REACH, mode="wrap")
    density = BoxDensity.of(domain, mesh, np.where(masses > ripple, masses, 0).astype(float))
    rising = np.sort(masses, None)
    guessed = max(-GUESSED_RIPPLES * rising[rising < 0].sum(), WRAPPED * at_ends, LEAST_GUESSED)
    floor = (
        rising[np.searchsorted(np.maximum(rising, 0).cumsum(dtype=float)[:-1], guessed)] / box.spacings.prod()
    )
    return replace(density, floor=float(np.log(floor)))
