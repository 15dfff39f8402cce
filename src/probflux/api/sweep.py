"""The public call `sweep`, which finds steady densities over a range of one parameter."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probflux.api.checkpoint import earlier_result
from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.api.steady import steady
from probflux.arguments import as_path, require_real
from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.language.parser import plain
from probflux.numerics.arrays import Array
from probflux.problems import SteadyProblem
from probflux.results.density import Density
from probflux.results.sweep import Sweep
from probflux.sde import SDE
from probflux.solvers.choice import named

MOST_POINTS = 1000  # each is a whole solve, so more are likely to be a mistake


def sweep(
    sde: SDE,
    parameter: str,
    values: Any,
    tol: float = DEFAULT_TOL,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
    checkpoint: str | Path | None = None,
) -> Sweep:
    """Return the steady density of a text model at each of the `values` of one `parameter`.

    Each point is solved by `steady`, with `max_seconds` to itself and its neighbour as a first guess. One
    that fails raises nothing: it is recorded in the result's `failures`, and the rest go on.

    `checkpoint` is a `.pflux` file that is saved after each point. Points that have converged in it are not
    solved again, and those that it holds for other values stay in it.
    """
    # Bad arguments are refused here, or they would be recorded as a failure at every point.
    Request(sde, tol, method, seed, max_seconds)
    named(SteadyProblem, method)
    if not isinstance(parameter, str):
        raise ModelError(f"a sweep takes the name of one parameter, not {parameter!r:.80}")
    parameter = plain(parameter)
    values = _checked_values(values, parameter)
    models = [sde.with_parameters(**{parameter: value}) for value in values]
    earlier = (
        None if checkpoint is None else earlier_result(as_path(checkpoint), Sweep, sde, sde.names, parameter)
    )
    points = zip(earlier.values, earlier, strict=True) if earlier else ()
    done = {value: p for value, p in points if p and p.report.converged and p.report.tol <= tol}
    densities: list[Density | None] = [done.get(value) for value in values]
    failures = [None if density else "not solved yet" for density in densities]
    result = Sweep(sde.names, parameter, values, tuple(densities), tuple(failures), sde)
    neighbour = None
    for k, model in enumerate(models):
        if densities[k]:
            neighbour = densities[k]
            continue
        stopped = False
        try:
            densities[k] = steady(
                model, tol, method, seed, max_seconds=max_seconds, progress=progress, start=neighbour
            )
            neighbour, failures[k] = densities[k], None
        except NotConverged as miss:
            densities[k], failures[k] = miss.solution, str(miss)
            stopped = miss.interrupted
        except (NoSteadyState, ModelError) as refusal:
            failures[k] = str(refusal)
        result = replace(result, densities=tuple(densities), failures=tuple(failures))
        if checkpoint is not None:
            _merged(result, earlier).save(checkpoint)
        if stopped:
            raise NotConverged("the sweep was interrupted", result, interrupted=True)
    return result


def _checked_values(values: Any, parameter: str) -> Array:
    require_real(values, f"a value of {parameter}")
    try:
        values = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        values = np.zeros(0)
    if values.ndim != 1 or not 1 <= len(values) <= MOST_POINTS:
        raise ModelError(f"a sweep takes a list of 1 to {MOST_POINTS:,} numbers")
    return values


def _merged(result: Sweep, earlier: Sweep | None) -> Sweep:
    """Return `result` with the earlier densities that it lacks, so that a checkpoint loses none."""
    if earlier is None:
        return result
    points = list(zip(result.values, result.densities, result.failures, strict=True))
    places = {value: k for k, value in enumerate(result.values)}
    for value, density, failure in zip(earlier.values, earlier.densities, earlier.failures, strict=True):
        if density and value not in places:
            points.append((value, density, failure))
        elif density and not result[places[value]]:
            points[places[value]] = value, density, failure
    values, densities, failures = zip(*points, strict=True)
    return replace(result, values=np.array(values), densities=densities, failures=failures)
