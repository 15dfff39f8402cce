"""The score method's entry in the table of solvers: the problems that it serves, and its saved records."""

from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.numerics.codec import Codec
from probflux.problems import InitialValueProblem, SteadyProblem
from probflux.solvers.score import evolve, steady
from probflux.solvers.score.densities.evolution import ScoreEvolution, ScoreWindow
from probflux.solvers.score.densities.importance import ScoreDensity
from probflux.solvers.score.densities.mcmc import MCMCDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.fits.sparse import MANY
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork, Quadratic
from probflux.solvers.score.networks.base import SumNetwork
from probflux.solvers.score.networks.guard import GuardedNetwork, TrainingRegion
from probflux.solvers.score.networks.mixture_window import MixtureWindowNetwork
from probflux.solvers.score.networks.paper import SoftplusSum, TensorProduct
from probflux.solvers.score.networks.perceptron import Perceptron
from probflux.solvers.score.networks.products import Products
from probflux.solvers.score.networks.pursuit import Pursuit
from probflux.solvers.score.networks.window import FixedTimeNetwork, InitialNetwork, Separable, WindowNetwork
from probflux.solvers.solver import WITH_WALLS, Method, Solver

FINEST = 2e-3  # the error under which a network seldom improves on a grid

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

SCORE = Solver(
    "score",
    "parameters",
    {
        SteadyProblem: Method(steady.solve, terms=WITH_WALLS, good_enough=lambda _: FINEST),
        InitialValueProblem: Method(
            evolve.solve,
            MANY - 1,
            WITH_WALLS,
            good_enough=lambda problem: FINEST * (problem.generator.dim <= MOST_GRID_VARIABLES),
        ),
    },
    (*_DISTRIBUTIONS, *_NETWORKS),
)
