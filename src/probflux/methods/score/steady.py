"""A steady state by the score method: survey, fit, normalise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probflux.errors import ModelError
from probflux.estimation.blend import with_light_wells
from probflux.estimation.chains import Chains
from probflux.estimation.fit import Fit, Fitted
from probflux.estimation.shape import Shape
from probflux.fitting.adam import Adam
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import MOST_PARAMETERS
from probflux.methods.cross_check import stays_put
from probflux.methods.refinement import Verdict, refine
from probflux.methods.request import Outcome
from probflux.methods.score.few import FewVariables
from probflux.methods.score.many import MANY, ManyVariables
from probflux.methods.score.recipe import Recipe, box_constant, train
from probflux.methods.score.survey import Survey
from probflux.model.ends import hidden_at_walls
from probflux.model.sde import SDE
from probflux.networks.adaptive import Adaptive
from probflux.networks.base import Network, Sum

MARGIN = 0.6  # the share of `tol` at which the shape's estimated error is aimed


def solve(
    sde: SDE,
    tol: float,
    recipe: Recipe,
    earlier: Shape | None,
    keep: Callable[[Callable[[], Outcome]], None],
    rng: np.random.Generator,
    budget: Budget,
) -> Outcome:
    def normalised(verdict: Verdict, steps: int, rng: np.random.Generator) -> Outcome:
        fit = Fit(survey.chart, survey.frame, survey.guard(verdict.network), np.zeros(()))
        shape, noise = survey.normalised(fit, max(tol, verdict.error), rng, budget)
        parts = {"shape": verdict.error, "constant": 2 * noise} | ({"range": hidden} if hidden else {})
        if recipe.constant != "importance":
            assert isinstance(shape, Fitted) and isinstance(shape.fit, Fit)
            log_constant = box_constant(survey, fit, recipe, rng)
            parts["constant"] += abs(np.expm1(shape.fit.log_constant - log_constant))
            shape = replace(shape, fit=replace(fit, log_constant=np.asarray(log_constant)))
        whole, more = with_light_wells(shape, survey.cloud.light)
        return Outcome("score", whole, parts | more, len(verdict.network.parameters), steps)

    began = budget.elapsed
    chosen = recipe.build(sde.dim + sde.domain.periodic.sum(), rng)
    if recipe.stated and sde.dim >= MANY:
        raise ModelError(f"network, optimizer and constant serve fewer than {MANY} variables")
    survey = (
        ManyVariables(sde, rng, budget) if sde.dim >= MANY else FewVariables(sde, chosen is None, rng, budget)
    )
    hidden = hidden_at_walls(sde, survey.cloud.ensemble.x, tol)
    adam = recipe.optimizer
    if adam is None and chosen is not None and len(chosen.parameters) > MOST_PARAMETERS:
        adam = Adam()
    warm = None if chosen else _warm_start(earlier, survey)
    start, survey.warm = chosen or warm or survey.fresh(rng), warm is not None
    # Judging, normalising and checking take about as long as the survey did, most of it to compile.
    with budget.limited(1, reserve=1.2 * (budget.elapsed - began)):
        if adam is None:
            verdict, steps = refine(
                survey, start, MARGIN * tol, rng, budget, survey.warm,
                # With numbers of its own, a checkpoint leaves the result as it would have been.
                lambda best: keep(lambda: normalised(best, 0, np.random.default_rng(0))),
            )  # fmt: skip
        else:
            verdict, steps = train(survey, start, adam, rng, budget)
    budget.stage("normalising")
    outcome = normalised(verdict, steps, rng)
    if survey.overlooks_a_well(verdict.network):
        outcome.error_parts["wells"] = 2.0
    return outcome.checked(
        lambda: stays_put(sde, outcome.solution, outcome.error, rng, survey.cloud.ensemble), budget
    )


def _warm_start(earlier: Shape | None, survey: Survey) -> Network | None:
    """An earlier network, read in the new frame, where a like density looks much the same."""
    if not (isinstance(earlier, Fitted | Chains) and isinstance(earlier.fit, Fit)):
        return None
    network, chart = earlier.fit.network.network, earlier.fit.chart
    if (chart.warps, chart.domain.ends) != (survey.chart.warps, survey.chart.domain.ends):
        return None
    if isinstance(earlier, Chains):
        return network
    network = network.terms[0] if type(network) is Sum else network  # without its slow modes' correction
    return network if isinstance(network, Adaptive) else None
