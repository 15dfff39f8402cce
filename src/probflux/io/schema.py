"""The codecs of what a saved result may hold: those that solvers share, and those that each declares.

`docs/format.md` says what the fields mean. Results list their own codecs, in `Result.codecs`.
"""

from probflux.distributions.conditional import Conditional
from probflux.distributions.exit_times import ExitSolution
from probflux.distributions.gaussians import MixtureDensity
from probflux.distributions.light_wells import DensityWithWells
from probflux.distributions.transient import WholeOfMarginal
from probflux.model.domain import Domain
from probflux.model.initial import Gaussian, Mixture
from probflux.model.start import TruncatedLaw
from probflux.numerics.codec import Codec
from probflux.numerics.frame import Frame
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.mesh.atoms import DensityWithAtoms
from probflux.solvers.mesh.spline import SplineDensity
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.meshfree.proposal import Proposal
from probflux.solvers.meshfree.window import Window
from probflux.solvers.report import Check, Report
from probflux.solvers.table import SOLVERS

# fmt: off
_SHARED = (
    # Reports and domains
    Codec("report", Report, "method", "calculus", "converged", "error", "tol", "error_parts", "size", "unit",
          "steps", "seconds", "seed", "versions", "potential", "check", "failure"),
    Codec("check", Check, "variable", "marginals", "means", "spreads", "allowed"),
    Codec("domain", Domain, "bounds", "ends"),
    # Starts
    Codec("gaussian", Gaussian, "mean", covariance="cov"),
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
    Codec("exit_times", ExitSolution, "times", "shares", "rates", "mean_time", "mean_square"),
    # Coordinates of the mesh-free methods
    Codec("chart", Chart, "domain", "warps", "centre", "width"),
    Codec("frame", Frame, "centre", "scale", "axes", "whitening"),
    Codec("window", Window, "start", "end", "age", "centre", "log_scale", "axes"),
    Codec("proposal", Proposal, "knots", "mixture"),
)
# fmt: on
CODECS = (*_SHARED, *(codec for solver in SOLVERS for codec in solver.codecs))
