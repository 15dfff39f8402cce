"""The records in which the paths method's solutions are saved."""

from probflux.numerics.codec import Codec
from probflux.solvers.paths.coordinates import MovingFrame
from probflux.solvers.paths.density import AutoregressiveFit, PathsDensity, PathsEvolution
from probflux.solvers.paths.network import AutoregressiveNetwork, Conditionals

CODECS = (
    Codec("paths_density", PathsDensity, "fit", "proposal", "points", "bias"),
    Codec("paths_evolution", PathsEvolution, "chart", "frame", "network", "times", "masses"),
    Codec("autoregressive_fit", AutoregressiveFit, "chart", "frame", "network", "clock"),
    Codec("autoregressive_network", AutoregressiveNetwork, "groups", "knots"),
    Codec("conditionals", Conditionals, "axes", "visible", "layers", range="kind"),
    Codec("moving_frame", MovingFrame, "times", "coefficients"),
)
