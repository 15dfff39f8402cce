"""A transition in many variables: its rate by splitting, and its way by tracing back paths that arrive."""

from dataclasses import dataclass

import numpy as np

from probflux.distributions.time_scales import FittedCommittor, MixtureField
from probflux.errors import ModelError, NotConverged
from probflux.numerics.arrays import Array, Points
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.problems import TransitionProblem
from probflux.simulation.burn_in import burn_in
from probflux.simulation.escapes import Route, escapes, run_cycle
from probflux.simulation.splitting import BLOCK
from probflux.simulation.weighted_ensemble import ENSEMBLE, Trail, WeightedEnsemble
from probflux.solvers.paths.committor import fit_committor
from probflux.solvers.paths.rounds import AIM
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class TransitionSettings:
    """How the time is shared between the rate and the committor, and how many transitions are traced."""

    rate_time: float = 0.6  # the most of it that the rate may take
    copies: int = 256  # of each well's lowest point, from which its paths spread
    filling_strides: int = 16  # in which they do
    traced_runs: int = 8  # paths that arrive in the later half of these are traced back
    stride: int = 8  # steps, of which one is kept
    points: int = 2**15  # on the way, to which the current is fitted and from which shots start


TRANSITION = TransitionSettings()


def solve(problem: TransitionProblem, context: Context) -> Solution:
    """Return the rate, the committor and the reactive current."""
    generator, rng, budget, aim = problem.generator, context.rng, context.budget, AIM * context.tol
    budget.stage("simulating")
    routes = _routes(problem, context)
    with budget.limited(TRANSITION.rate_time):
        each = escapes(routes, aim, rng, budget)
        found = refine((Round(own, own.errors.total, own.final, supersedes=True) for own in each), budget)
    [there], [back] = found.rates
    share = back / (there + back)
    x, velocities, on_the_way = _reactive_points(problem, found.ensembles, rng)
    both = generator.plus(problem.terms[0]).plus(problem.terms[1])
    rounds = fit_committor(both, x, 2 * found.ensembles[0].dt, aim, rng, budget)
    network, error = refine(rounds, budget)
    columns = np.nan_to_num(network(generator.domain, x)), np.ones(len(x)), share * on_the_way * velocities
    value = FittedCommittor(
        there, share, MixtureField.fit(generator.domain, x, np.column_stack(columns), rng), network
    )
    errors = found.errors if found.errors.total > error else ErrorBudget(committor=error)  # `tol` bounds each
    return Solution(value, errors, ENSEMBLE.replicas * BLOCK, found.ensembles[0].runs)


def _routes(problem: TransitionProblem, context: Context) -> list[Route]:
    """Return the way to the target and the way back, each with points from every well that lies on it."""
    generator, rng = problem.generator, context.rng
    ensemble, _, found = burn_in(generator, rng, context.budget.on_time)
    wells = [np.tile(point, (TRANSITION.copies, 1)) for point in found.points]
    clouds = [ensemble.restarted(x).advance(generator, rng, TRANSITION.filling_strides).x for x in wells]
    x = np.vstack([ensemble.x, *clouds])
    if (both := problem.source(x) & problem.target(x)).any():
        raise ModelError(f"the source and the target overlap, as at {generator.format_point(x[both][0])}")
    routes, regions = [], (problem.source, problem.target)
    for start, end, term in zip(regions, regions[::-1], problem.terms[::-1], strict=True):
        first = x[start(x)] if start(x).any() else x[~end(x)]
        if not len(first):
            raise ModelError("paths all but never leave one of the two regions. Make it smaller")
        others = [
            cloud[~end(cloud)]
            for cloud, point in zip(clouds, found.points, strict=True)
            if not end(point[None])
        ]
        routes.append(Route(generator.plus(term), [first, *filter(len, others)]))
    return routes


def _reactive_points(
    problem: TransitionProblem, ensembles: list[WeightedEnsemble], rng: np.random.Generator
) -> tuple[Points, Array, float]:
    """Return points of paths on their way to the target, their velocities, and all such paths' weight."""
    forward, kept = ensembles[0], []
    for _ in range(TRANSITION.traced_runs):
        run_cycle(ensembles)
        kept.append([_thinned(problem, trail) for trail in forward.trails])
    if (entrances := forward.entrances()) is not None and (
        both := problem.source(entrances) & problem.target(entrances)
    ).any():
        raise ModelError(
            f"the source and the target overlap, as at {problem.generator.format_point(entrances[both][0])}"
        )
    traced = [_traced(*map(np.concatenate, zip(*own, strict=True))) for own in zip(*kept, strict=True)]
    x, moves, weights = map(np.concatenate, zip(*traced, strict=True))
    if len(x) <= problem.generator.dim:
        raise NotConverged(
            "the source and the target are too near each other for paths to be seen between them"
        )
    chosen = rng.choice(len(x), TRANSITION.points, p=weights / weights.sum())
    steps = ENSEMBLE.replicas * ENSEMBLE.splittings * TRANSITION.traced_runs / 2 / TRANSITION.stride
    moves = problem.generator.domain.nearest_image(moves[chosen].astype(float))
    return problem.generator.domain.fold(x[chosen] - moves / 2), moves / forward.dt, weights.sum() / steps


def _thinned(problem: TransitionProblem, trail: Trail) -> tuple[Array, ...]:
    """Return the ends and the moves of some of a trail's steps, and for all what tracing back needs."""
    x, kept = trail.x.mT, slice(1, None, TRANSITION.stride)
    before = np.take_along_axis(x[:: TRANSITION.stride], trail.parents[:: TRANSITION.stride, :, None], 1)
    outside = ~problem.source(x.reshape(-1, x.shape[-1])).reshape(x.shape[:2])
    return x[kept], x[kept] - before, outside, trail.arrivals, trail.parents


def _traced(x: Array, moves: Array, outside: Array, arrivals: Array, parents: Array) -> tuple[Array, ...]:
    """Return the steps that lead to the target without a return to the source, and the weights that do."""
    weights = np.zeros((len(parents) + 1, BLOCK))
    for step in reversed(range(len(parents))):
        inherited = np.bincount(parents[step], weights[step + 1], BLOCK) * outside[step]
        weights[step] = np.where(arrivals[step] > 0, arrivals[step] * (2 * step >= len(parents)), inherited)
    # A step after an arrival began with a jump back to the source.
    restarted = np.take_along_axis(arrivals, parents, 1)[:: TRANSITION.stride] > 0
    own = weights[1 : -1 : TRANSITION.stride] * ~restarted
    return x[own > 0], moves[own > 0], own[own > 0]
