"""Turning a region such as x > 1 into an absorbing wall, which a mesh resolves at a far higher order."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

import numpy as np

from probflux.language.intervals import INTERVALS, ends
from probflux.model.domain import ABSORBING, Domain, Face
from probflux.model.events import moves_paths
from probflux.model.terms.target import Target
from probflux.numerics.arrays import Array
from probflux.problems import ExitProblem
from probflux.solvers.solver import Context, Solution

Solve = Callable[[ExitProblem, Context], Solution]

START_POINTS = 256  # of the start, all of which must lie between the same two thresholds
DISTANCES = np.r_[0, np.logspace(-60, 60, 121)]  # from the start, which first bound the search in any units
PIECES = 64  # into which each stretch that may hold the region's edge is cut
ROUNDS = 10  # of that, which locate the edge to rounding
MOST_STRETCHES = 16  # past this, the bounds are too loose to find the edge


def with_thresholds_as_walls(solve: Solve) -> Solve:
    """Wrap a solver so that it sees a region that depends on one variable as walls, and reports as before."""

    @wraps(solve)
    def wrapped(problem: ExitProblem, context: Context) -> Solution:
        if not (thresholds := _thresholds(problem)):
            return solve(problem, context)
        generator, old = problem.generator, problem.generator.domain
        bounds = old.bounds.copy()
        for face, place in thresholds.items():
            bounds[face] = place
        domain = Domain(bounds, old.ends).with_ends(ABSORBING, thresholds)
        others = tuple(term for term in generator.others if not isinstance(term, Target))
        solution = solve(
            ExitProblem(replace(generator, domain=domain, others=others), problem.law, None), context
        )
        columns = [
            -1 if own in thresholds else old.faces(ABSORBING).index(own) for own in domain.faces(ABSORBING)
        ]
        columns += range(len(old.faces(ABSORBING)), len(problem.exits) - 1)  # the events that end paths
        exits, merge = solution.value, np.eye(len(problem.exits))[columns]
        return replace(solution, value=replace(exits, shares=exits.shares @ merge, rates=exits.rates @ merge))

    return wrapped


def _thresholds(problem: ExitProblem) -> dict[Face, float]:
    """Return where the region begins on each side of the start, if that is all that there is to it."""
    generator, targets = problem.generator, problem.generator.terms(Target)
    axes = [i for i, name in enumerate(generator.names) if targets and name in targets[0].margin.names]
    if len(axes) != 1 or generator.domain.periodic[axis := axes[0]]:
        return {}
    name = generator.names[axis]
    if moves_paths(generator) and name in targets[0].margin.derivative(name).names:  # paths may jump over it
        return {}
    x = problem.start.cover(START_POINTS, np.random.default_rng(0))[:, axis]
    found = {}
    for side, wall in enumerate(generator.domain.bounds[axis]):
        line = np.clip(np.median(x) + (2 * side - 1) * DISTANCES, *generator.domain.bounds[axis])
        edge = _first_entry(targets[0], axis, line)
        if edge is None or edge == wall:
            return {}
        if np.isfinite(edge):
            if ((2 * side - 1) * (x - edge) >= 0).any():
                return {}
            found[axis, side] = edge
    return found


@np.errstate(all="ignore")
def _first_entry(target: Target, axis: int, line: Array) -> float | None:
    """Return the first place along a line that is in the region: NaN if there is none, and None if in doubt.

    The method is branch and bound on the region's margin, so no part of it is too thin to be found.
    """
    given = dict(zip(target.names[::-1], target.parameters[::-1], strict=False))

    def highest(one: Array, other: Array) -> Array:
        interval = np.minimum(one, other), np.maximum(one, other)
        return ends(target.margin.evaluate(given | {target.names[axis]: interval}, INTERVALS)[0])[1]

    near, far = line[:-1], line[1:]
    for _ in range(ROUNDS):
        last = np.r_[highest(far, far) > 0, True].argmax()
        kept = np.flatnonzero(~(highest(near, far)[: last + 1] <= 0))
        if not len(kept):
            return np.nan
        if len(kept) > MOST_STRETCHES:
            return None
        cuts = np.linspace(near[kept], far[kept], PIECES + 1, axis=1)
        near, far = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
    inside = highest(far, far) > 0
    return float(near[inside.argmax()]) if inside.any() else None
