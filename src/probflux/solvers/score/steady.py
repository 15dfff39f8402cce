"""A steady state by the score method: survey, fit, normalise."""

from dataclasses import replace

import numpy as np

from probflux.distributions.distribution import Distribution
from probflux.distributions.light_wells import with_light_wells
from probflux.errors import ModelError
from probflux.model.boundaries import hidden_at_walls
from probflux.numerics.adam import Adam
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.numerics.gauss_newton import MOST_PARAMETERS
from probflux.problems import SteadyProblem
from probflux.solvers.meshfree.training import Candidate, train
from probflux.solvers.score.densities.importance import ScoreDensity
from probflux.solvers.score.densities.mcmc import MCMCDensity
from probflux.solvers.score.densities.network_fit import NetworkFit
from probflux.solvers.score.fits.dense import DenseScoreFit
from probflux.solvers.score.fits.sparse import MANY, SparseScoreFit
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork
from probflux.solvers.score.networks.base import Network, SumNetwork
from probflux.solvers.score.recipe import PaperRecipe, box_constant, train_by_adam
from probflux.solvers.solver import Context, Solution
from probflux.solvers.verification import check_steady

MARGIN = 0.6  # the share of `tol` at which the shape's estimated error is aimed


def solve(problem: SteadyProblem, context: Context) -> Solution:
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    recipe = context.options or PaperRecipe()

    def normalised(candidate: Candidate, steps: int, rng: np.random.Generator) -> Solution:
        fit = NetworkFit(
            steady_fit.chart, steady_fit.frame, steady_fit.guard(candidate.network), np.zeros(())
        )
        shape, noise = steady_fit.normalised(fit, max(tol, candidate.error), rng, budget)
        constant = 2 * noise
        if recipe.constant != "importance":
            assert isinstance(shape, ScoreDensity)
            log_constant = box_constant(steady_fit, fit, recipe, rng)
            constant += abs(np.expm1(shape.fit.log_constant - log_constant))
            shape = replace(shape, fit=replace(fit, log_constant=np.asarray(log_constant)))
        whole, more = with_light_wells(shape, steady_fit.cloud.light)
        errors = ErrorBudget(shape=candidate.error, constant=constant, **hidden, **more)
        return Solution(whole, errors, len(candidate.network.parameters), steps)

    began = budget.elapsed
    chosen = recipe.build(generator.dim + generator.domain.periodic.sum(), rng)
    if recipe.stated and generator.dim >= MANY:
        raise ModelError(f"network, optimizer and constant serve fewer than {MANY} variables")
    steady_fit = (
        SparseScoreFit(generator, rng, budget)
        if generator.dim >= MANY
        else DenseScoreFit(generator, chosen is None, rng, budget)
    )
    hidden = hidden_at_walls(generator, steady_fit.cloud.ensemble.x, tol)
    adam = recipe.optimizer
    if adam is None and chosen is not None and len(chosen.parameters) > MOST_PARAMETERS:
        adam = Adam()
    warm = None if chosen else _warm_start(context.earlier, steady_fit)
    start, steady_fit.warm = chosen or warm or steady_fit.fresh(rng), warm is not None
    # Judging, normalising and checking take about as long as the survey did, most of it to compile.
    with budget.limited(1, reserve=1.2 * (budget.elapsed - began)):
        if adam is None:
            candidate, steps = train(
                steady_fit, start, MARGIN * tol, rng, budget, steady_fit.warm,
                # With numbers of its own, a checkpoint leaves the result as it would have been.
                lambda best: context.keep(lambda: normalised(best, 0, np.random.default_rng(0))),
            )  # fmt: skip
        else:
            candidate, steps = train_by_adam(steady_fit, start, adam, rng, budget)
    budget.stage("normalising")
    solution = normalised(candidate, steps, rng)
    if steady_fit.overlooks_a_well(candidate.network):
        solution = solution.with_errors(wells=WORST)
    return solution.checked(
        lambda: check_steady(
            generator, solution.value, solution.error, rng, steady_fit.cloud.ensemble, steady_fit.cloud.memory
        ),
        budget,
    )


def _warm_start(earlier: Distribution | None, steady_fit: SteadyScoreFit) -> Network | None:
    """An earlier network, read in the new frame, where a like density looks much the same."""
    if not isinstance(earlier, ScoreDensity | MCMCDensity):
        return None
    network, chart = earlier.fit.network.network, earlier.fit.chart
    if (chart.warps, chart.domain.ends) != (steady_fit.chart.warps, steady_fit.chart.domain.ends):
        return None
    if isinstance(earlier, MCMCDensity):
        return network
    network = (
        network.terms[0] if type(network) is SumNetwork else network
    )  # without its slow modes' correction
    return network if isinstance(network, AdaptiveNetwork) else None
