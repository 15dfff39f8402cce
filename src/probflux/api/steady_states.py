"""The public call `steady_states`, and what `steady` does with a mean-field model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.errors import NoSteadyState
from probflux.io.summary import moment_cells
from probflux.numerics.budget import Budget
from probflux.numerics.calls import float64
from probflux.problems import SteadyProblem
from probflux.results.density import Density
from probflux.sde import SDE
from probflux.solvers.choice import choose
from probflux.solvers.grid.state_search import FoundState, find_states, state_reached
from probflux.solvers.report import Report
from probflux.solvers.solver import Solution


@float64
def steady_states(
    sde: SDE,
    tol: float = DEFAULT_TOL,
    method: str = "auto",
    seed: int = 0,
    *,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> list[Density]:
    """Return the steady densities of a mean-field model, from the lowest to the highest.

    Each one's `stable` says whether small disturbances fade. Where a symmetry makes a continuous family of
    states, one stands for them all. The search goes from many starts, but can't prove that there are no more.

    `max_seconds` is for the search, and again for each state. The other arguments are as for `steady`. A
    model without a `mean` has one state.
    """
    request = Request(sde, tol, method, seed, max_seconds, progress)
    if not sde.generator.interacts:
        return [solved_near(request, None)]
    return [solved_near(request, state) for state in searched(request)]


def only_state(request: Request, initial: Any) -> Density:
    """Return the state that a start reaches or, with none, the model's only one. Refuse any other case."""
    if initial is not None:
        with _searching(request):
            found = state_reached(
                request.sde.generator, request.sde.start(initial), np.random.default_rng(request.seed)
            )
        return solved_near(request, found)
    states = [solved_near(request, state) for state in searched(request)]
    if [state.report.stability for state in states] == ["stable"]:
        return states[0]
    if not states:
        raise NoSteadyState("no self-consistent steady state was found. The population may drift or spread")
    lines = [f"  {_place_of(state)}: {state.report.stability_in_words}" for state in states]
    if any(state.stable for state in states):
        cause, remedy = "there is more than one steady state", "Pick one with initial=, or call steady_states"
    else:
        cause, remedy = (
            "no steady state is stable, so the population may oscillate",
            "Use evolve or steady_states",
        )
    raise NoSteadyState("\n".join([cause + ":", *lines, remedy]), states)


def searched(request: Request, hints: Sequence[FoundState] = ()) -> list[FoundState]:
    """Return the steady states of a mean-field model, roughly. `hints` are those of a like model."""
    with _searching(request):
        return find_states(request.sde.generator, np.random.default_rng(request.seed), hints)


def solved_near(request: Request, found: FoundState | None) -> Density:
    """Solve to the request's `tol` for a state that has been found."""
    sde = request.sde
    stability = (
        "" if found is None else "un" * (not found.stable) + "stable" + " family" * (not found.isolated)
    )

    def density(solution: Solution, report: Report) -> Density:
        return Density(
            sde.names,
            replace(report, stability=stability),
            sde.names,
            solution.value,
            sde,
            mass=solution.mass,
            wall_rates=solution.wall_rates,
        )

    return request.run(SteadyProblem(sde.generator), density, earlier=found and found.density)


@contextmanager
def _searching(request: Request) -> Iterator[None]:
    """Keep a search within the request's time, after refusing a model that no method would then solve."""
    choose(SteadyProblem(request.sde.generator), request.method)
    with Budget(request.max_seconds, request.tol, request.progress) as budget, budget.enforced():
        budget.stage("searching for steady states")
        yield


def _place_of(state: Density) -> str:
    """Write a state's means and standard deviations, by which to tell it from the others."""
    cells = map(moment_cells, state.mean(), np.sqrt(np.diag(state.cov())))
    return "; ".join(
        f"{name} has mean {mean} and sd {sd}" for name, (mean, sd) in zip(state.names, cells, strict=True)
    )
