"""The codecs of what a saved result may hold: those that solvers share, and those that each declares.

`docs/format.md` says what the fields mean. Results list their own codecs, in `Result.codecs`.
"""

from collections.abc import Iterator

from probflux.distributions.between_walls import BetweenWalls, Stretched
from probflux.distributions.conditional import Conditional
from probflux.distributions.exit_times import ExitSolution
from probflux.distributions.gaussians import MixtureDensity
from probflux.distributions.light_wells import DensityWithWells
from probflux.distributions.time_scales import (
    Committor,
    CommittorNetwork,
    ExponentialSum,
    FittedCommittor,
    MixtureField,
    Modes,
    SampledCovariance,
    Table,
)
from probflux.distributions.transient import WholeOfMarginal
from probflux.model.domain import Domain
from probflux.model.initial import Gaussian, Mixture, Uniform
from probflux.model.start import TruncatedLaw
from probflux.model.terms.moving_walls import MovingWalls
from probflux.numerics.codec import Codec
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.mesh.atoms import DensityWithAtoms
from probflux.solvers.mesh.spline import SplineDensity
from probflux.solvers.report import Balance, Check, Report
from probflux.solvers.table import SOLVERS

# fmt: off
_SHARED = (
    # Reports and domains
    Codec("report", Report, "method", "calculus", "converged", "error", "tol", "error_parts", "size", "unit",
          "steps", "seconds", "seed", "versions", "potential", "check", "failure", "stability", "caution"),
    Codec("check", Check, "variable", "marginals", "means", "spreads", "allowed"),
    Codec("balance", Balance, "imbalance", "allowed"),
    Codec("domain", Domain, "bounds", "ends"),
    # Starts
    Codec("gaussian", Gaussian, "mean", covariance="cov"),
    Codec("uniform", Uniform, "lower", "upper", "sds", "mirrored"),
    Codec("mixture", Mixture, "weights", "components"),
    Codec("truncated_law", TruncatedLaw, "law", "domain", "shifts", "log_mass"),
    # Distributions
    Codec("gaussian_mixture", GaussianMixture, "weights", "means", "covariances"),
    Codec("mixture_density", MixtureDensity, "mixture", build=MixtureDensity.of),
    Codec("density_with_wells", DensityWithWells, "main", "wells", "share"),
    Codec("conditional", Conditional, "joint", "axes", "values", "log_marginal"),
    Codec("spline_density", SplineDensity, "faces", "knots", "coefficients", "levels", "coarse",
          domain="space"),
    Codec("density_with_atoms", DensityWithAtoms, "sides", "shares", "coarse",
          domain="space", parts="tables"),
    Codec("whole_of_marginal", WholeOfMarginal, "whole", "variables"),
    Codec("moving_walls", MovingWalls, "axes", "bounds", "names", "parameters"),
    Codec("between_walls", BetweenWalls, "inner", "walls", "axes", "dim", "last"),
    Codec("stretched", Stretched, "inner", "shift", "scale"),
    # Time scales
    Codec("table", Table, "domain", "lines", "values"),
    Codec("modes", Modes, "rates", "table"),
    Codec("exponential_sum", ExponentialSum, "later", "earlier", "scale"),
    Codec("committor", Committor, "rate", "share", "table"),
    Codec("mixture_field", MixtureField, "domain", "mixture", "coefficients"),
    Codec("sampled_covariance", SampledCovariance, "spacing", "values", "scale"),
    Codec("fitted_committor", FittedCommittor, "rate", "share", "table", "network"),
    Codec("committor_network", CommittorNetwork, "frame", "slope", "layers"),
    # Exits
    Codec("exit_times", ExitSolution, "times", "shares", "rates", "mean_time", "mean_square"),
)
# fmt: on


def codecs() -> Iterator[Codec]:
    """Yield every codec. Those whose classes need JAX come last, so that a search seldom imports it."""
    yield from _SHARED
    for solver in SOLVERS:
        yield from solver.codecs()
    from probflux.solvers.meshfree.codecs import CODECS

    yield from CODECS
