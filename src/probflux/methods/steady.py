"""`steady`: survey, fit, normalise, report."""

from importlib.metadata import version
from typing import Any

import equinox as eqx
import jax
import numpy as np

from probflux.arrays import float64
from probflux.errors import ModelError, NotConverged, unknown
from probflux.estimation.constants import by_importance
from probflux.estimation.fit import Fit
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import MOST_PARAMETERS
from probflux.methods import recipe
from probflux.methods.refinement import refine
from probflux.methods.survey import Survey
from probflux.model.sde import SDE
from probflux.networks.adaptive import Adaptive
from probflux.networks.base import Custom, Network
from probflux.networks.paper import SoftplusNetwork, TensorNetwork
from probflux.results.density import Density
from probflux.results.report import Report

MARGIN = 0.6  # the share of `tol` at which the shape's estimated error is aimed
MOST_VARIABLES = 30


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
    _check(sde, tol, method, seed, max_seconds, network, optimizer, constant, constant_points)
    rng = np.random.default_rng(seed)
    chosen = None if network is None else _build(network, sde.dim, rng)
    if optimizer is None and chosen is not None and len(chosen.parameters) > MOST_PARAMETERS:
        optimizer = Adam()

    with Budget(max_seconds, tol, progress) as budget:
        survey = Survey.of(sde, chosen is None, rng, budget)
        frame = survey.operator.frame
        start = chosen or Adaptive.standard_normal(survey.training.z, frame.axes, rng)
        if optimizer is None:
            attempt = refine(survey, start, MARGIN * tol, rng, budget)
        else:
            attempt = recipe.train(survey, start, optimizer, rng, budget)

        budget.stage("normalising")
        shape, fit = attempt.error, Fit(attempt.network, frame)
        precision = max(tol, shape.total) / 16
        log_constant, noise = by_importance(fit.logpdf, survey.proposal, precision, rng, budget.on_time)
        constant_error = 2 * noise
        if constant != "importance":
            whole, log_constant = (
                log_constant,
                recipe.box_constant(survey, fit, constant, constant_points, rng),
            )
            constant_error += abs(np.expm1(whole - log_constant))

    error = float(np.fmin(np.hypot(shape.total, constant_error), 2 + constant_error))
    report = Report(
        method="score",
        calculus=sde.calculus,
        converged=bool(error <= tol),
        error=error,
        tol=float(tol),
        error_parts={"shape": shape.total, "constant": float(constant_error)},
        parameters=len(attempt.network.network.parameters),
        steps=attempt.steps,
        seconds=budget.elapsed,
        seed=int(seed),
        versions={name: version(name) for name in ("probflux", "jax")},
    )
    density = Density(
        sde.names, report, sde.names, Fit(attempt.network, frame, log_constant), survey.proposal, sde
    )
    if not report.converged:
        cause = "the fit stopped improving" if optimizer is None else "Adam ran all its steps"
        cause = cause if budget.on_time() else f"max_seconds = {max_seconds:g} ran out"
        raise NotConverged(f"the estimated L1 error is {error:.2g}, above tol = {tol:g}: {cause}", density)
    return density


def _check(
    sde: SDE,
    tol: float,
    method: str,
    seed: int,
    max_seconds: float,
    network: Any,
    optimizer: Any,
    constant: str,
    points: int,
) -> None:
    if not isinstance(sde, SDE):
        raise ModelError(
            "steady takes an SDE: make one with SDE.parse(text), SDE.from_file(path) or SDE(...)"
        )
    if sde.time_dependent:
        raise ModelError("the model depends on t, so it has no steady state to find. Remove t from it")
    if sde.dim > MOST_VARIABLES:
        raise ModelError(f"steady solves up to {MOST_VARIABLES} variables, not {sde.dim}")
    if not tol > 0 or not max_seconds > 0 or not 0 < points <= 10**7:
        raise ModelError("tol and max_seconds must be positive, and constant_points from 1 to ten million")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(f"the seed must be a whole number from 0 up, not {seed!r}")
    for kind, name, known in (
        ("method", method, ("auto", "score")),
        ("constant", constant, ("importance", "quadrature", "uniform")),
    ):
        if name not in known:
            raise ModelError(unknown(kind, name, known))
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
