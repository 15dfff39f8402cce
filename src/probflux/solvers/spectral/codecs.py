"""The records in which the spectral method's solutions are saved."""

from probflux.numerics.codec import Codec
from probflux.solvers.spectral.evolution import SpectralEvolution
from probflux.solvers.spectral.operator import FourierOperator

CODECS = (
    Codec("spectral_evolution", SpectralEvolution, "domain", "operator", "times", "masses"),
    Codec("fourier_operator", FourierOperator, "bounds", "step", "drifts", "spreads", "pairs", "diffusions"),
)
