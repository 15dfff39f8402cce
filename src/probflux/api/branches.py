"""A sweep of a mean-field model, which finds every steady state at each value, and the transitions between."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from probflux.api.request import Request
from probflux.api.runs import Point, solved_points
from probflux.api.steady_states import searched, solved_near
from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.numerics.arrays import Array
from probflux.problems import SteadyProblem
from probflux.results.sweep import BranchSweep
from probflux.sde import SDE
from probflux.solvers.choice import choose
from probflux.solvers.grid.state_search import FoundState

PRECISION = 1e-3  # of a transition, relative to its value. Nearer than that, the search can't tell the sides
BLUR = 8  # changes within this many times that of a transition are part of it
MOST_BISECTIONS = 12  # for a transition at or near zero
KEPT_BISECTIONS = 4  # whose states are solved for too, since branches turn sharply near a transition


def branches(request: Request, parameter: str, values: Array) -> BranchSweep:
    """Return the steady states at each value, and at a few more beside each change in their kinds."""
    choose(SteadyProblem(request.sde.generator), request.method)

    def at(value: float) -> SDE:
        return request.sde.with_parameters(**{parameter: value})

    def solve(model: SDE, neighbour: Any, progress: bool) -> tuple[list[FoundState], list[Point]]:
        own = replace(request, sde=model, progress=progress)
        return (found := searched(own)), [_solved(own, state) for state in found]

    def bisected(lower: float, upper: float) -> Iterator[float]:
        """Yield the transitions between two values that differ in their kinds of state."""
        last = upper
        while kinds[lower] != kinds[last]:
            upper = last
            for count in range(MOST_BISECTIONS):
                if upper - lower < PRECISION * abs(middle := (lower + upper) / 2):
                    break
                own = replace(request, sde=at(middle))
                kinds[middle] = _kinds(found := searched(own))
                if count < KEPT_BISECTIONS and (states := [_solved(own, state) for state in found]):
                    rows.update({middle: states} if not any(point.failure for point in states) else {})
                lower, upper = (middle, upper) if kinds[middle] == kinds[lower] else (lower, middle)
            yield (lower + upper) / 2
            lower = min(upper + BLUR * PRECISION * abs(upper), last)
            kinds[lower] = kinds[last] if lower == last else _kinds(searched(replace(request, sde=at(lower))))

    def so_far() -> BranchSweep:
        flat = [(value, point.result, point.failure) for value in sorted(rows) for point in rows[value]]
        own, results, failures = zip(*flat, strict=True)
        return BranchSweep(
            request.sde.names, parameter, np.array(own), results, failures, request.sde, np.array(transitions)
        )

    values = np.unique(values)
    waiting = [Point(None, "not solved yet")] * len(values)
    rows = dict.fromkeys(values, waiting[:1])
    kinds: dict[float, Counter] = {}
    transitions: list[float] = []
    try:
        for k, point in solved_points(solve, list(map(at, values)), waiting, True, request.progress):
            if point.interrupted:
                raise KeyboardInterrupt
            if point.failure:
                rows[values[k]] = [Point(None, point.failure)]
            else:
                kinds[values[k]] = _kinds(point.result[0])
                rows[values[k]] = point.result[1] or [Point(None, "no steady state was found")]
        for lower, upper in pairwise(sorted(kinds)):
            try:
                transitions += bisected(lower, upper)
            except (NotConverged, NoSteadyState, ModelError) as miss:
                rows[(lower + upper) / 2] = [Point(None, f"a transition near here was not found: {miss}")]
    except KeyboardInterrupt:
        raise NotConverged("the sweep was interrupted", so_far(), interrupted=True) from None
    return so_far()


def _kinds(states: list[FoundState]) -> Counter:
    """Count the stable states and the unstable ones."""
    return Counter(state.stable for state in states)


def _solved(request: Request, state: FoundState) -> Point:
    try:
        return Point(solved_near(request, state), None)
    except NotConverged as miss:
        if miss.interrupted:
            raise KeyboardInterrupt from None
        return Point(miss.solution, str(miss))
