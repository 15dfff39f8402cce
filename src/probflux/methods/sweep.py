"""`sweep`: steady states over a range of a parameter, each started from its neighbour."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probflux.errors import ModelError, NoSteadyState, NotConverged
from probflux.methods.checkpoint import earlier_result
from probflux.methods.request import Request
from probflux.methods.steady import METHODS, steady
from probflux.model.sde import SDE
from probflux.results.density import Density
from probflux.results.sweep import Sweep

MOST_POINTS = 1000


def sweep(
    sde: SDE,
    parameter: str,
    values: Any,
    tol: float = 0.01,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = 600.0,
    progress: bool = True,
    checkpoint: str | Path | None = None,
) -> Sweep:
    """The steady density at each of `values` of a text model's `parameter`. `max_seconds` is for each point.

    A point that fails is recorded in `failures`, and the rest go on. `checkpoint` is a file that is
    saved after each point; points that have converged in it are not solved again.
    """
    Request(sde, tol, method, seed, max_seconds).require_method(METHODS)
    try:
        values = np.array(values, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not 1 <= len(values) <= MOST_POINTS:
        raise ModelError(f"a sweep takes a list of 1 to {MOST_POINTS:,} numbers")
    models = [sde.with_parameters(**{parameter: value}) for value in values]
    done: dict[str, Density] = {}
    if checkpoint is not None:
        earlier = earlier_result(Path(checkpoint), Sweep) or ()
        done = {_identity(p.sde): p for p in earlier if p and p.report.converged and p.report.tol <= tol}
    densities = [done.get(_identity(model)) for model in models]
    failures = [None if density else "not solved yet" for density in densities]
    result, neighbour = Sweep(sde.names, parameter, values, tuple(densities), tuple(failures), sde), None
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
        except (NotConverged, NoSteadyState, ModelError) as miss:
            densities[k], failures[k] = getattr(miss, "solution", None), str(miss)
            stopped = getattr(miss, "interrupted", False)
        result = replace(result, densities=tuple(densities), failures=tuple(failures))
        if checkpoint is not None:
            result.save(checkpoint)
        if stopped:
            raise NotConverged("the sweep was interrupted", result, interrupted=True)
    return result


def _identity(sde: SDE) -> str:
    return repr((sde.text, sorted(sde.parameters.items()), sde.calculus, sde.domain.entries(sde.names)))
