"""The score-loss paper's own recipe: Adam on simulated points, and a constant over their box."""

import numpy as np

from probflux.arrays import Array
from probflux.estimation.constants import by_quadrature, by_uniform_points
from probflux.estimation.fit import Fit
from probflux.fitting.adam import BLOCK, Adam
from probflux.fitting.budget import Budget
from probflux.methods.refinement import Verdict
from probflux.methods.survey import Survey
from probflux.model.operator import Coefficients
from probflux.networks.base import Network, batch_derivatives
from probflux.networks.paper import TensorProduct


def train(
    survey: Survey, network: Network, adam: Adam, rng: np.random.Generator, budget: Budget
) -> tuple[Verdict, int]:
    points = survey.training.take(rng.permutation(survey.typical)[: adam.points])
    # Adam does not mind the loss's scale, but single precision does.
    rate = np.abs(points.coefficients.diffusion).mean()
    data = points.z, Coefficients(*(part / rate for part in points.coefficients))
    blocks = 0
    for trained in budget.run("Adam", adam.minimise(network, _residuals, data, rng), adam.blocks):
        network, blocks = trained, blocks + 1
    budget.stage("checking")
    return survey.examine(network, aim=2.0), min(adam.steps, blocks * BLOCK)  # judged as it is, uncorrected


def box_constant(survey: Survey, fit: Fit, rule: str, count: int, rng: np.random.Generator) -> float:
    """The log-constant over the smallest box that holds the simulated points."""
    lower, upper = survey.cloud.points.min(0), survey.cloud.points.max(0)
    if rule == "uniform":
        return by_uniform_points(fit.logpdf, lower, upper, count, rng)
    network, frame = fit.network.network, fit.frame
    assert isinstance(network, TensorProduct)
    return by_quadrature(network, frame.to_frame(lower), frame.to_frame(upper)) + frame.log_volume


def _residuals(network: Network, data: tuple[Array, Coefficients]) -> Array:
    z, coefficients = data
    return coefficients.residual(*batch_derivatives(network, z, coefficients.diffusion))
