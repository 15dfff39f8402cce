"""The records in which the score method's solutions are saved."""

from probflux.numerics.codec import Codec
from probflux.solvers.score.densities.evolution import ScoreEvolution, ScoreWindow
from probflux.solvers.score.densities.importance import ScoreDensity
from probflux.solvers.score.densities.mcmc import MCMCDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork, Quadratic
from probflux.solvers.score.networks.base import SumNetwork
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.networks.mixture_window import MixtureWindowNetwork
from probflux.solvers.score.networks.paper import SoftplusSum, TensorProduct
from probflux.solvers.score.networks.perceptron import Perceptron
from probflux.solvers.score.networks.products import Products
from probflux.solvers.score.networks.pursuit import Pursuit
from probflux.solvers.score.networks.window import FixedTimeNetwork, InitialNetwork, Separable, WindowNetwork

_DISTRIBUTIONS = (
    Codec("score_density", ScoreDensity, "fit", "proposal"),
    Codec("mcmc_density", MCMCDensity, "fit", "base", "step", points="z"),
    Codec("network_fit", NetworkFit, "chart", "frame", "network", "log_constant"),
    Codec("score_evolution", ScoreEvolution, "chart", "windows"),
    Codec("score_window", ScoreWindow, "window", "network", "region", "clusters", "times", "drifts"),
    Codec("training_region", TrainingRegion, "axes", "lower", "upper", "radius"),
)
_NETWORKS = (
    Codec("guarded", GuardedNetwork, "network", "region", "ceilings", "peak"),
    Codec("sum", SumNetwork, "terms"),
    Codec("adaptive", AdaptiveNetwork, "terms"),
    Codec("quadratic", Quadratic, "slope", "triangle"),
    Codec("perceptron", Perceptron, "layers", "heights", "activation", "frozen"),
    Codec("pursuit", Pursuit, "directions", "heights"),
    Codec("products", Products, "axes", "factors", "heights"),
    Codec("softplus_sum", SoftplusSum, "layers"),
    Codec("tensor_product", TensorProduct, "layers"),
    Codec("over_window", WindowNetwork, "start", "change"),
    Codec(
        "mixture_over_window", MixtureWindowNetwork, "start", "change", "parts", "log_weights", "quadratics"
    ),
    Codec("separable", Separable, "terms", "levels"),
    Codec("at_fixed_time", FixedTimeNetwork, "network", "s"),
    Codec("initial_network", InitialNetwork, "law", "chart", "frame"),
)
CODECS = (*_DISTRIBUTIONS, *_NETWORKS)
