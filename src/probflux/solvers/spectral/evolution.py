"""The spectral method's solution over time, as it is kept in a result."""

import numpy as np
from scipy.ndimage import convolve1d, minimum_filter

from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.domain import Domain
from probflux.numerics.arrays import Array
from probflux.solvers.mesh.axis import Axis
from probflux.solvers.mesh.spline import SplineDensity
from probflux.solvers.spectral.operator import Box, FourierOperator, resampled

# A cubic spline needs finer cells than Fourier series do, so it gets more, up to these limits.
SPLINE_CELLS = 2**18
MOST_UPSAMPLING = 4
# The shortest waves leave a ripple all over the box, which would swamp the logarithm in the tails. This
# filter takes it out and keeps the moments up to the third, wherever the masses are under RIPPLED times the
# ripple.
SMOOTHING = np.convolve(*[np.array([-1, 4, 10, 4, -1]) / 16] * 2)
RIPPLED = 50
RIPPLE_REACH = 3  # cells. A mass that is smaller than a negative one so near is what is left of the ripple


class SpectralEvolution(TransientSolution):
    """The cells' masses at a few times, and the operator that carries them on to any other.

    Keeping every step would take gigabytes, and the density moves too fast to be interpolated between a few.
    """

    domain: Domain
    operator: FourierOperator
    times: Array
    masses: Array  # (times, *shape)

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        before = max(int(np.searchsorted(self.times, t, "right")) - 1, 0)
        masses = self.operator.advance(self.masses[before], max(t - self.times[before], 0))
        return TimeSlice(spline_of(self.domain, self.operator.box, masses), 1.0, {})


def spline_of(domain: Domain, box: Box, masses: Array) -> SplineDensity:
    """Return the density for the masses of a box's cells, as a spline of its logarithm."""
    smoothed = masses
    for axis in range(masses.ndim):
        smoothed = convolve1d(smoothed, SMOOTHING, axis, mode="wrap")
    masses = np.where(smoothed < -RIPPLED * masses.min(), smoothed, masses)
    factor = np.clip((SPLINE_CELLS / masses.size) ** (1 / masses.ndim), 1, MOST_UPSAMPLING)
    box = Box(box.bounds, tuple(int(factor * n) for n in box.shape))
    masses = resampled(masses, box.shape)
    mesh = tuple(Axis(faces, ends) for faces, ends in zip(box.faces, domain.ends, strict=True))
    ripple = -minimum_filter(masses, RIPPLE_REACH, mode="wrap")
    return SplineDensity.of(domain, mesh, np.where(masses > ripple, masses, 0).astype(float))
