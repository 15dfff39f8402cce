"""`steady`: survey, fit, normalise, report."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from probflux.arrays import float64
from probflux.errors import ModelError, unknown
from probflux.estimation.constants import by_importance
from probflux.estimation.fit import Fit
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import MOST_PARAMETERS
from probflux.methods import recipe
from probflux.methods.refinement import refine
from probflux.methods.request import Request
from probflux.methods.survey import Survey
from probflux.model.sde import SDE
from probflux.networks.adaptive import Adaptive
from probflux.networks.base import Custom, Network
from probflux.networks.paper import SoftplusNetwork, TensorNetwork
from probflux.results.density import Density

MARGIN = 0.6  # the share of `tol` at which the shape's estimated error is aimed
CONSTANTS = ("importance", "quadrature", "uniform")


@float64
def steady(
    sde: SDE,
    tol: float = 0.01,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = 600.0,
    progress: bool = True,
    network: Any = None,
    optimizer: Adam | None = None,
    constant: str = "importance",
    constant_points: int = 20_000,
) -> Density:
    """The steady density of `sde`, to an L1 error of `tol`.

    Raises `NotConverged`, with the best result, if `tol` is missed, and `NoSteadyState` if there is none.

    The last four options give the score-loss paper's recipe. `network` is a `TensorNetwork`, a
    `SoftplusNetwork`, or an equinox module from a standardised point to a log-density. `optimizer` is an
    `Adam`; left out, it is Gauss-Newton. `constant` is "importance" (over the whole space) or, over the
    simulated points' box, "quadrature" (for a tensor network) or "uniform" (on `constant_points` points).
    """
    request = Request(sde, tol, method, seed, max_seconds)
    if sde.time_dependent:
        raise ModelError("the model depends on t, so it has no steady state. Remove t, or use evolve")
    _check_options(network, optimizer, constant, constant_points)
    rng = np.random.default_rng(seed)
    chosen = None if network is None else _build(network, sde.dim, rng)
    if optimizer is None and chosen is not None and len(chosen.parameters) > MOST_PARAMETERS:
        optimizer = Adam()

    with Budget(max_seconds, tol, progress) as budget:
        survey = Survey(sde, chosen is None, rng, budget)
        start = chosen or Adaptive.standard_normal(survey.training.z, survey.axes, rng)
        if optimizer is None:
            verdict, steps = refine(survey, start, MARGIN * tol, rng, budget)
        else:
            verdict, steps = recipe.train(survey, start, optimizer, rng, budget)

        budget.stage("normalising")
        fit, precision = Fit(survey.guard(verdict.network), survey.frame), max(tol, verdict.error) / 16
        log_constant, noise = by_importance(fit.logpdf, survey.proposal, precision, rng, budget.on_time)
        parts = {"shape": verdict.error, "constant": 2 * noise}
        if constant != "importance":
            whole, log_constant = (
                log_constant,
                recipe.box_constant(survey, fit, constant, constant_points, rng),
            )
            parts["constant"] += abs(np.expm1(whole - log_constant))

    report = request.report(parts, len(verdict.network.parameters), steps, budget)
    fit = Fit(fit.network, fit.frame, log_constant)
    return request.deliver(Density(sde.names, report, sde.names, fit, survey.proposal, sde), budget)


def _check_options(network: Any, optimizer: Any, constant: str, constant_points: int) -> None:
    if constant not in CONSTANTS:
        raise ModelError(unknown("constant", constant, CONSTANTS))
    if not 0 < constant_points <= 10**7:
        raise ModelError("constant_points must be from 1 to ten million")
    if not isinstance(optimizer, Adam | None):
        raise ModelError("optimizer must be an Adam(...), or left out for Gauss-Newton")
    if constant == "quadrature" and not (isinstance(network, TensorNetwork) and optimizer):
        raise ModelError('constant="quadrature" needs network=TensorNetwork(...) and optimizer=Adam(...)')


def _build(network: Any, dim: int, rng: np.random.Generator) -> Network:
    if isinstance(network, TensorNetwork | SoftplusNetwork):
        return network.build(dim, rng)
    if not (
        isinstance(network, eqx.Module)
        and callable(network)
        and any(map(eqx.is_inexact_array, jax.tree.leaves(network)))
    ):
        raise ModelError(
            "network must be a TensorNetwork(), a SoftplusNetwork() or a callable equinox module with weights"
        )
    custom = Custom(jax.tree.map(lambda a: np.asarray(a, float) if eqx.is_inexact_array(a) else a, network))
    try:
        eqx.filter_eval_shape(custom, np.zeros(dim))
    except (TypeError, ValueError) as error:
        raise ModelError(f"the network must map a point of shape ({dim},) to one number: {error}") from error
    return custom
