"""The records in which the moments method's solutions are saved."""

from probflux.numerics.codec import Codec
from probflux.solvers.moments.evolution import GaussianEvolution

CODECS = (Codec("gaussian_evolution", GaussianEvolution, "weights", "times", "moments", "rates"),)
