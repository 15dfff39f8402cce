"""The recipe of the score-loss paper (Liu, Wu and Zhang, ICLR 2025).

The paper fits a fixed network by Adam on simulated points, and normalises it over the box that holds them.
"""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from probflux.errors import ModelError
from probflux.model.terms.walls import ReflectingWall
from probflux.numerics.adam import Adam
from probflux.numerics.arrays import AnyArray, Array, Points
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST
from probflux.solvers.meshfree.operator import Coefficients
from probflux.solvers.meshfree.training import Candidate
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.densities.normalisation import by_quadrature, by_uniform_points
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.base import CustomNetwork, Network
from probflux.solvers.score.networks.paper import TensorProduct, paper_network
from probflux.solvers.score.options import PaperRecipe, SoftplusNetwork, TensorNetwork

# The share of the points that the box leaves out on each side. The corners of a wider one are far from every
# point, and the network's false mass there swamps the constant.
BOX_TAIL = 5e-4
EDGE_INPUT = 1.35  # of a tensor network, at the box's edge. The paper's own variables reach about as far


def build_network(network: Any, dim: int, rng: np.random.Generator) -> Network | None:
    """Return the user's network for `dim` inputs, ready to fit, or None if they chose none."""
    if network is None or isinstance(network, TensorNetwork | SoftplusNetwork):
        return None if network is None else paper_network(network, int(dim), rng)
    has_weights = any(map(eqx.is_inexact_array, jax.tree.leaves(network)))
    if not (isinstance(network, eqx.Module) and callable(network) and has_weights):
        raise ModelError(
            "network must be a TensorNetwork(), a SoftplusNetwork() or an equinox module with weights"
        )
    custom = CustomNetwork(
        jax.tree.map(lambda a: np.asarray(a, float) if eqx.is_inexact_array(a) else a, network)
    )
    try:
        eqx.filter_eval_shape(custom, np.zeros(dim))
    except (TypeError, ValueError) as error:
        raise ModelError(f"the network must map a point of shape ({dim},) to one number: {error}") from error
    return custom


def train_by_adam(
    steady_fit: SteadyScoreFit, network: Network, adam: Adam, rng: np.random.Generator, budget: Budget
) -> tuple[Candidate, int]:
    """Fit by Adam, in float32, and return the network with its error, and the number of steps."""
    if steady_fit.operator.generator.terms(ReflectingWall):
        raise ModelError("the paper's recipe has no term for walls: leave optimizer out")
    points = steady_fit.training.take(rng.permutation(steady_fit.typical)[: adam.points])
    # Adam does not mind the loss's scale, but single precision does.
    rate = np.abs(points.coefficients.diffusion).mean()
    reach = np.abs(_box(points.z)).max(0) / EDGE_INPUT
    data = points.z, Coefficients(*(part / rate for part in points.coefficients)), reach[None]
    network, steps = adam.minimise(network, _residuals, data, rng, budget)
    network = _with_inputs_within(network, reach)
    budget.stage("checking")
    steady_fit.trust_only(points.z)
    return Candidate(network, steady_fit.estimate_error(network, aim=WORST)), steps


def box_constant(
    steady_fit: SteadyScoreFit, fit: NetworkFit, recipe: PaperRecipe, rng: np.random.Generator
) -> float:
    """Return the log of the fit's integral over the box that holds the simulated points."""
    lower, upper = _box(fit.chart.warp(steady_fit.cloud.points))
    # A box that was cut short at a wall, or on a circle, would miss mass for no gain.
    lower, upper = np.where(np.isfinite(bounds := fit.chart.box.bounds.T), bounds, [lower, upper])
    if recipe.constant == "uniform":
        return by_uniform_points(fit.logpdf, lower, upper, recipe.constant_points, rng)
    if len(fit.chart.angles):
        raise ModelError('constant="quadrature" does not serve periodic variables')
    network, frame = fit.network.network, fit.frame
    assert isinstance(network, TensorProduct)
    in_frame = by_quadrature(network, frame.to_frame(lower), frame.to_frame(upper))
    return float(in_frame + fit.chart.log_volume(frame))


def _box(points: Points) -> Array:
    """Return the lower and the upper corner of a box that holds nearly all the points."""
    return np.quantile(points, [BOX_TAIL, 1 - BOX_TAIL], axis=0)


def _with_inputs_within(network: Network, reach: AnyArray) -> Network:
    """Scale a tensor network's inputs to 1 at `reach`, since high powers of large ones would saturate it."""
    return network.spanning(reach) if isinstance(network, TensorProduct) else network


def _residuals(network: Network, data: tuple[AnyArray, Coefficients, AnyArray]) -> AnyArray:
    """Return the score residual at a batch of points, inside compiled code."""
    z, coefficients, reach = data
    network = _with_inputs_within(network, reach[0])
    diffusion = coefficients.diffusion[0] if len(coefficients.diffusion) == 1 else coefficients.diffusion
    derivatives = jax.vmap(network.derivatives, (0, 0 if diffusion.ndim == 3 else None))
    return coefficients.residual(*derivatives(z, diffusion))
