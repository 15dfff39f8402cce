"""The spectral method's solution over time, as it is kept in a result."""

import numpy as np

from probflux.distributions.transient import TimeSlice, TransientSolution
from probflux.model.domain import Domain
from probflux.numerics.arrays import Array
from probflux.solvers.spectral.box import summed_to
from probflux.solvers.spectral.density import density_of
from probflux.solvers.spectral.operator import Operator


class SpectralEvolution(TransientSolution):
    """The masses at a few times, and the operator that carries them on to any other.

    Keeping every step would take gigabytes, and the density moves too fast to be interpolated between a few.
    """

    domain: Domain
    axes: tuple[int, ...]  # the variables whose density is wanted, unless all are
    operator: Operator
    times: Array
    masses: Array  # (times, nodes)

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        operator, before = self.operator, max(int(np.searchsorted(self.times, t, "right")) - 1, 0)
        masses, span = self.masses[before], float(t - self.times[before])
        masses = operator.filled(operator.stepper()(masses, span) if span > 0 else masses)
        axes = self.axes or range(masses.ndim)
        density = density_of(self.domain.part(axes), operator.box.part(axes), summed_to(axes, masses))
        return TimeSlice(density, 1.0, {})


class Stages(TransientSolution):
    """Evolutions on boxes of their own, each of which goes on from the one before."""

    stages: tuple[SpectralEvolution, ...]

    @property
    def end(self) -> float:
        return self.stages[-1].end

    def at(self, t: float, tol: float, rng: np.random.Generator) -> TimeSlice:
        return self.stages[sum(stage.end < t for stage in self.stages[:-1])].at(t, tol, rng)
