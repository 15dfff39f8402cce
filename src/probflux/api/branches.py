"""A sweep of a mean-field model, which finds the steady states at each value, and the transitions between."""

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
        return (found := searched(own, neighbour[0] if neighbour else ())), [
            _solved(own, state) for state in found
        ]

    def search(value: float, *beside: float) -> list[FoundState]:
        hints = [state for other in beside for state in states[other]]
        return states.setdefault(value, searched(replace(request, sde=at(value)), hints))

    def bisected(lower: float, last: float) -> Iterator[float]:
        """Yield the transitions between two values. A state that only one of them has may be a missed one."""
        for one, other in ((lower, last), (last, lower)):
            if len(states[one]) < len(states[other]):
                again = searched(own := replace(request, sde=at(one)), states[one] + states[other])
                if len(again) > len(states[one]):
                    states[one], rows[one] = again, [_solved(own, state) for state in again]
        while _kinds(states[lower]) != _kinds(states[upper := last]):
            for count in range(MOST_BISECTIONS):
                if upper - lower < PRECISION * abs(middle := (lower + upper) / 2):
                    break
                found = search(middle, lower, upper)
                kept = count < KEPT_BISECTIONS and _kinds(found) in map(_kinds, (states[lower], states[last]))
                points = [_solved(replace(request, sde=at(middle)), state) for state in found if kept]
                if points and not any(point.failure for point in points):
                    rows[middle] = points
                lower, upper = (middle, upper) if _kinds(found) == _kinds(states[lower]) else (lower, middle)
            yield (lower + upper) / 2
            if (lower := min(upper + BLUR * PRECISION * abs(upper), last)) < last:
                search(lower, upper, last)

    def so_far() -> BranchSweep:
        flat = [(value, point.result, point.failure) for value in sorted(rows) for point in rows[value]]
        own, results, failures = zip(*flat, strict=True)
        return BranchSweep(
            request.sde.names, parameter, np.array(own), results, failures, request.sde, np.array(transitions)
        )

    values = np.unique(values)
    waiting = [Point(None, "not solved yet")] * len(values)
    rows = dict.fromkeys(values, waiting[:1])
    states: dict[float, list[FoundState]] = {}
    transitions: list[float] = []
    try:
        for k, point in solved_points(solve, list(map(at, values)), waiting, True, request.progress):
            if point.interrupted:
                raise KeyboardInterrupt
            if point.failure:
                rows[values[k]] = [Point(None, point.failure)]
            else:
                states[values[k]] = point.result[0]
                rows[values[k]] = point.result[1] or [Point(None, "no steady state was found")]
        for lower, upper in pairwise(sorted(states)):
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
