"""The records in which the spectral method's solutions are saved."""

from probflux.numerics.codec import Codec
from probflux.solvers.spectral.collocation import Collocation
from probflux.solvers.spectral.density import BoxDensity
from probflux.solvers.spectral.evolution import SpectralEvolution, Stages
from probflux.solvers.spectral.transport import Transport

CODECS = (
    Codec("box_density", BoxDensity, "faces", "knots", "coefficients", "levels", "floor", domain="space"),
    Codec("spectral_evolution", SpectralEvolution, "domain", "axes", "operator", "times", "masses"),
    Codec("spectral_stages", Stages, "stages"),
    Codec("fourier_operator", Collocation, "bounds", "step", "drifts", "spreads", "pairs", "diffusions"),
    Codec("transport", Transport, "bounds", "step", "shape", "moves", "drifts", "diffusion", nodes="carried"),
)
