"""A steady state by the score method: simulate, fit a network, normalise it, and check the result."""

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
from probflux.solvers.score.fits.sparse import SparseScoreFit
from probflux.solvers.score.fits.steady import SteadyScoreFit
from probflux.solvers.score.networks.adaptive import AdaptiveNetwork
from probflux.solvers.score.networks.base import Network
from probflux.solvers.score.options import MANY, PaperRecipe
from probflux.solvers.score.prospects import Prospects
from probflux.solvers.score.recipe import box_constant, build_network, train_by_adam
from probflux.solvers.solver import HOPELESS, Context, Solution
from probflux.solvers.verification import check_steady, wells_disagreement

SHAPE_SHARE = 0.6  # of `tol`, at which the shape's error is aimed. The rest is for the constant's
# The time kept back from training, as a multiple of that spent before it. Estimating the error, normalising
# and checking take about as long as simulating and setting up did, most of it to compile.
FINISHING_RESERVE = 1.2
# The doubt in the wells' weights, as a multiple of the error of a fit that stopped short of `tol`. The
# estimate is linear, and over a high barrier it has been this many times too low.
UNFINISHED_WELLS = 3


def solve(problem: SteadyProblem, context: Context) -> Solution:
    """Return the steady density, with its error."""
    generator, tol, rng, budget = problem.generator, context.tol, context.rng, context.budget
    recipe = context.options or PaperRecipe()

    def normalised(candidate: Candidate, steps: int, rng: np.random.Generator) -> Solution:
        """Return the solution that a fitted network stands for."""
        guarded = steady_fit.guard(candidate.network)
        fit = NetworkFit(steady_fit.chart, steady_fit.frame, guarded, np.zeros(()))
        density, noise = steady_fit.normalised(fit, max(tol, candidate.error), rng, budget)
        constant = 2 * noise
        if recipe.constant != "importance":
            assert isinstance(density, ScoreDensity)
            log_constant = box_constant(steady_fit, fit, recipe, rng)
            constant += float(abs(np.expm1(density.fit.log_constant - log_constant)))
            density = replace(density, fit=replace(fit, log_constant=np.asarray(log_constant)))
        whole, more = with_light_wells(density, steady_fit.cloud.light)
        errors = ErrorBudget(shape=candidate.error, constant=constant, **hidden, **more)
        return Solution(whole, errors, len(candidate.network.parameters), steps)

    def keep(best: Candidate) -> None:
        # With random numbers of its own, a checkpoint leaves the result as it would have been.
        context.keep(lambda: normalised(best, 0, np.random.default_rng(0)))

    def watch(rounds: int, error: float, aim: float) -> None:
        prospects.require(not steady_fit.has_doubtful_wells)
        prospects.watch(rounds, error, aim)

    prospects, began = Prospects(problem, context), budget.elapsed
    chosen = build_network(recipe.network, generator.dim + generator.domain.periodic.sum(), rng)
    if recipe.stated and generator.dim >= MANY:
        raise ModelError(f"network, optimizer and constant serve fewer than {MANY} variables")
    if chosen is None and generator.dim < MANY:
        DenseScoreFit.prepare(generator)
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
    start = chosen or warm or steady_fit.fresh(rng)
    steady_fit.warm = warm is not None
    with budget.limited(1, reserve=FINISHING_RESERVE * (budget.elapsed - began)):
        if adam is None:
            candidate, steps = train(
                steady_fit, start, SHAPE_SHARE * tol, rng, budget, steady_fit.warm, keep, watch
            )
        else:
            candidate, steps = train_by_adam(steady_fit, start, adam, rng, budget)
    budget.stage("normalising")
    solution = normalised(candidate, steps, rng)
    if steady_fit.overlooks_a_well(candidate.network):
        solution = solution.with_errors(wells=WORST)
    cloud = steady_fit.cloud
    if len(cloud.wells) > 1 and adam is None and candidate.error > tol:
        solution = replace(solution, errors=solution.errors.plus(wells=UNFINISHED_WELLS * candidate.error))
    if steady_fit.has_doubtful_wells and solution.error < HOPELESS:
        budget.stage("weighing wells")
        gap = wells_disagreement(generator, solution.value, cloud.ensemble, cloud.wells, rng, budget.on_time)
        solution = replace(solution, errors=solution.errors.plus(wells=gap))
    return solution.checked(
        lambda: check_steady(generator, solution.value, solution.error, rng, cloud.ensemble, cloud.memory),
        budget,
    )


def _warm_start(earlier: Distribution | None, steady_fit: SteadyScoreFit) -> Network | None:
    """Return an earlier solve's network to start from, if its chart is of the same kind.

    It is read in the new frame, where a similar density looks much the same.
    """
    if not isinstance(earlier, ScoreDensity | MCMCDensity):
        return None
    network, chart = earlier.fit.network.network, earlier.fit.chart
    if (chart.warps, chart.domain.ends) != (steady_fit.chart.warps, steady_fit.chart.domain.ends):
        return None
    return network if isinstance(earlier, MCMCDensity) or isinstance(network, AdaptiveNetwork) else None
