"""The solves of a sweep, taken in runs of neighbours, which may go to other cores."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.sde import SDE

RUN = 4  # points in a row, each of which starts from the one before. Runs on a mesh can go to other cores
WORKERS_SECONDS = 2.0  # of work that must be left, for worker processes to repay their start

Solve = Callable[[SDE, Any], Any]  # of a model, given its neighbour's result or None


class Point(NamedTuple):
    """The outcome of one solve in a sweep."""

    result: Any
    failure: str | None
    interrupted: bool = False


def solved_points(
    solve: Callable[..., Any], models: list[SDE], points: list[Point], on_mesh: bool, progress: bool
) -> Iterator[tuple[int, Point]]:
    """Yield the index and outcome of each point that is still to be solved.

    The runs are the same wherever they are solved, so the results don't depend on the clock or the cores.
    """
    size = RUN if on_mesh else len(models)  # a mesh-free solve fills the cores by itself
    runs = [list(zip(count(k), models[k : k + size], points[k:])) for k in range(0, len(models), size)]
    began = time.monotonic()
    for done, run in enumerate(runs, 1):
        yield from _run(partial(solve, progress=progress), run)
        left = len(runs) - done
        if left > 1 and (time.monotonic() - began) / done * left > WORKERS_SECONDS:
            import joblib  # slow to import

            job = joblib.delayed(lambda run: list(_run(partial(solve, progress=False), run)))
            jobs = map(job, runs[done:])
            yield from chain.from_iterable(joblib.Parallel(-1, return_as="generator_unordered")(jobs))
            return


def _run(solve: Solve, run: list[tuple[int, SDE, Point]]) -> Iterator[tuple[int, Point]]:
    """Solve some points in turn, each from the last that converged."""
    neighbour = None
    for k, model, point in run:
        if point.failure:
            try:
                point = Point(solve(model, neighbour), None)
            except NotConverged as miss:
                point = Point(miss.solution, str(miss), miss.interrupted)
            except (NoSteadyState, ModelError) as refusal:
                point = Point(None, str(refusal))
            yield k, point
        neighbour = neighbour if point.failure else point.result
