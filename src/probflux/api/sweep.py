"""The public call `sweep`, which repeats a solve over a range of one parameter."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from probflux.api.branches import branches
from probflux.api.checkpoint import earlier_result
from probflux.api.evolve import evolve
from probflux.api.first_passage import first_passage
from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.api.runs import Point, solved_points
from probflux.api.steady import steady
from probflux.arguments import as_path, require_real, require_time
from probflux.errors import ModelError, NotConverged, unknown
from probflux.language.parser import plain
from probflux.model.checks import MOST_GRID_VARIABLES
from probflux.model.observable import observable
from probflux.numerics.arrays import Array
from probflux.problems import ExitProblem, InitialValueProblem, SteadyProblem
from probflux.results.base import SolvedResult
from probflux.results.sweep import PassageSweep, Sweep
from probflux.sde import SDE
from probflux.solvers.choice import named

MOST_POINTS = 1000  # each is a whole solve, so more are likely to be a mistake
SAVE_SECONDS = 5.0  # between two saves of a checkpoint, which may take longer than many points
QUESTIONS = {"steady": SteadyProblem, "evolve": InitialValueProblem, "passage": ExitProblem}


def sweep(
    sde: SDE,
    parameter: str,
    values: Any,
    tol: float = DEFAULT_TOL,
    method: str = "auto",
    seed: int = 0,
    *,
    question: str | None = None,
    t_end: float | None = None,
    until: str | None = None,
    initial: Any = None,
    variables: Sequence[str] | None = None,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
    checkpoint: str | Path | None = None,
) -> Sweep:
    """Solve a text model at each of the `values` of one `parameter`.

    The `question` is "steady", "evolve" or "passage". Left out, it is an evolution if `t_end` is given, a
    passage if `until` is, and otherwise the steady state. The other arguments are those of that call.

    Each point has `max_seconds` to itself. One that fails raises nothing: it is recorded in the result's
    `failures`, and the rest go on. A long sweep in one or two variables is shared out between the cores.

    For a mean-field model with no `initial`, the result holds every steady state, and the phase transitions.

    `checkpoint` is a `.pflux` file that is saved as points are solved. Points that have converged in it are
    not solved again, and those that it holds for other values stay in it.
    """
    # Bad arguments are refused here, or they would be recorded as a failure at every point.
    request = Request(sde, tol, method, seed, max_seconds, progress)
    names, _ = request.wanted(variables)
    sde = sde if initial is None else sde.starting_from(initial)
    question = _checked_question(sde, question, t_end, until, variables)
    named(QUESTIONS[question], method)
    if not isinstance(parameter, str):
        raise ModelError(f"a sweep takes the name of one parameter, not {parameter!r:.80}")
    parameter = plain(parameter)
    values = _checked_values(values, parameter)
    models = [sde.with_parameters(**{parameter: value}) for value in values]
    picked = question == "steady" and sde.generator.interacts
    if picked and initial is None:
        if checkpoint is not None or variables is not None:
            raise ModelError("a sweep of a mean-field model's steady states takes no checkpoint or variables")
        return branches(request, parameter, values)

    def solve(model: SDE, neighbour: Any, progress: bool) -> SolvedResult:
        common: dict[str, Any] = {"tol": tol, "method": method, "seed": seed, "max_seconds": max_seconds}
        if question == "passage":
            return first_passage(model, until=until, progress=progress, **common)
        call = (
            partial(steady, initial=initial if picked else None)
            if t_end is None
            else partial(evolve, t_end=t_end)
        )
        return call(model, variables=variables, progress=progress, start=neighbour, **common)

    kind = PassageSweep if question == "passage" else Sweep
    earlier = None
    if checkpoint is not None:
        earlier = earlier_result(as_path(checkpoint), kind, sde, names, parameter)
        for old in filter(None, earlier or ()):
            if (getattr(old, "t_end", None), getattr(old, "until", None)) != (t_end, until):
                raise ModelError(f"{checkpoint}: holds a sweep for another question. Move or delete it")
    known = zip(earlier.values, earlier, strict=True) if earlier else ()
    done = {value: p for value, p in known if p and p.report.converged and p.report.tol <= tol}
    points = [Point(done.get(value), None if value in done else "not solved yet") for value in values]

    def so_far() -> Sweep:
        results, failures, _ = zip(*points, strict=True)
        return kind(names, parameter, values, results, failures, sde)

    saved_at = time.monotonic()
    try:
        on_mesh = sde.dim <= MOST_GRID_VARIABLES and method in ("auto", "quadrature", "grid")
        for k, point in solved_points(solve, models, points, on_mesh, progress):
            points[k] = point
            if point.interrupted:
                raise KeyboardInterrupt
            if checkpoint is not None and time.monotonic() - saved_at > SAVE_SECONDS:
                _merged(so_far(), earlier).save(checkpoint)
                saved_at = time.monotonic()
    except KeyboardInterrupt:
        raise NotConverged("the sweep was interrupted", so_far(), interrupted=True) from None
    finally:
        if checkpoint is not None:
            _merged(so_far(), earlier).save(checkpoint)
    return so_far()


def _checked_question(sde: SDE, question: Any, t_end: Any, until: Any, variables: Any) -> str:
    """Return the name of what is asked at each point, and refuse arguments that don't go with it."""
    implied = "evolve" if t_end is not None else "passage" if until is not None else "steady"
    question = implied if question is None else question
    if not isinstance(question, str) or question not in QUESTIONS:
        raise ModelError(unknown("question", question, QUESTIONS))
    if (question == "evolve") != (t_end is not None) or (question != "passage" and until is not None):
        raise ModelError("a sweep of evolutions needs t_end, and only a sweep of passages takes until")
    if question == "passage" and (variables is not None or not isinstance(until, str | None)):
        raise ModelError('a sweep of passages takes no variables, and its until is text such as "x > 1"')
    if question != "steady" and sde.initial is None:
        sde.start()
    if t_end is not None:
        require_time(t_end)
    if until is not None:
        observable(until, sde.names, sde.generator, True, np.zeros(sde.dim))
    return question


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
    """Return `result` with the earlier points that it lacks, so that a checkpoint loses none."""
    if earlier is None:
        return result
    points = list(zip(result.values, result.results, result.failures, strict=True))
    places = {value: k for k, value in enumerate(result.values)}
    for value, own, failure in zip(earlier.values, earlier.results, earlier.failures, strict=True):
        if own and value not in places:
            points.append((value, own, failure))
        elif own and not result[places[value]]:
            points[places[value]] = value, own, failure
    values, results, failures = zip(*points, strict=True)
    return replace(result, values=np.array(values), results=results, failures=failures)
