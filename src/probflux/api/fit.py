"""The public calls `loglikelihood` and `fit`, which hold a model against data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from probflux.api.request import DEFAULT_SECONDS, Request, versions
from probflux.arguments import as_numbers
from probflux.distributions.averages import Estimate
from probflux.errors import ModelError, NotConverged, unknown
from probflux.inference.data import Data, Observations
from probflux.inference.fit import Fit
from probflux.inference.likelihood import Value, evaluate, total
from probflux.inference.search import Summit, search
from probflux.inference.surface import Surface
from probflux.language.parser import plain
from probflux.numerics.budget import Budget
from probflux.numerics.calls import float64
from probflux.numerics.deadline import OutOfTime
from probflux.sde import SDE
from probflux.solvers.report import Report

DEFAULT_TOL = 0.1  # in a log-likelihood. It changes by 0.5 over one standard error
MOST_FREE, MOST_STARTS = 30, 256
NUDGES = (1e-5, 3e-3)  # of a parameter, for a gradient: of a smooth likelihood, and of one from a grid


class LogLikelihood(Estimate):
    """A log-likelihood with its `error`. `gradient` has its derivative by each parameter asked for."""

    gradient: dict[str, float]


@float64
def loglikelihood(
    sde: SDE, data: Data, tol: float = DEFAULT_TOL, *, gradient: bool | Sequence[str] = False
) -> LogLikelihood:
    """Return the logarithm of the probability density of `data` under `sde`, as a float with an `.error`.

    That is under `tol`, unless the data are so unlikely that their density can't be resolved. The value is
    −inf if they are impossible. `gradient` names the parameters by which to differentiate, or is True for
    all.
    """
    if not (isinstance(tol, Real) and tol > 0):
        raise ModelError(f"tol must be a positive number, not {tol!r:.80}")
    observations = _observations(sde, data)
    found = evaluate(observations, sde, tol)
    if found.value == -np.inf:
        data.require_inside(sde)
    result = LogLikelihood(found.value, found.error)
    every = [name for name in sde.parameters if name not in observations.conditions.names]
    names = (
        every * gradient
        if isinstance(gradient, bool)
        else [gradient]
        if isinstance(gradient, str)
        else gradient
    )
    result.gradient = {
        name: _derivative(sde, observations, _free(name, sde, observations), found) for name in names
    }
    return result


@float64
def fit(
    sde: SDE,
    data: Data,
    free: Mapping[str, tuple[float, float]],
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    *,
    starts: int | None = None,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> Fit:
    """Return the values of the `free` parameters, each within its range, that make `data` likeliest.

    The search begins from the model's own values, and from the best of some that are scattered by `seed`:
    three `starts` in all, or two where the likelihood needs a grid. `tol` bounds the log-likelihood's error.
    If that is missed, or `max_seconds` runs out first, this raises `NotConverged` with the best fit so far.
    """
    Request(sde, tol, "auto", seed, max_seconds, progress)
    observations = _observations(sde, data)
    data.require_inside(sde)
    ranges = _ranges(free, sde, observations)
    if not (starts is None or (isinstance(starts, Integral) and 1 <= starts <= MOST_STARTS)):
        raise ModelError(f"starts is a whole number from 1 to {MOST_STARTS}, not {starts!r:.80}")
    surface, failure = Surface(sde, observations, ranges), ""
    with Budget(max_seconds, tol, progress) as budget, budget.enforced():
        surface.interrupted = lambda: surface.best.height > -np.inf and not budget.on_time()
        try:
            summit = search(surface, tol, starts and int(starts), np.random.default_rng(seed), budget)
        except OutOfTime:
            if surface.best.height == -np.inf:
                raise
            failure = (
                "the fit was interrupted"
                if budget.interrupted
                else f"max_seconds = {max_seconds:g} ran out. Allow more time"
            )
            unknown_spread = np.full((len(ranges),) * 2, np.nan)
            summit = Summit(
                surface.best.u,
                Value(surface.best.height, np.inf, 0),
                unknown_spread,
                ["the search did not end"],
            )
        except NotConverged:
            evaluate(observations, sde, np.inf)  # which names the cause, if the model itself is at fault
            raise
    value, error, level = summit.found
    if not (failure or error <= tol):
        failure = (
            f"the log-likelihood's error is {error:.2g}, over tol = {tol:g}. "
            "Some rows may be all but impossible under this model"
        )
    report = Report(
        *(observations.method(sde), sde.calculus, not failure, error, float(tol), {"likelihood": error}),
        *(observations.count, "rows", surface.evaluations, budget.elapsed, int(seed), dict(versions())),
        failure=failure,
    )
    result = Fit(
        sde.names,
        report,
        surface.model_at(summit.u),
        ranges,
        summit.covariance,
        value,
        level,
        tuple(summit.notes),
        observations,
    )
    if failure:
        raise NotConverged(failure, result, budget.interrupted)
    return result


def _observations(sde: SDE, data: Any) -> Observations:
    if not isinstance(data, Data):
        raise ModelError(f"the data must be ExitTimes, TimeSeries or Snapshots, not {data!r:.80}")
    return data.observations(sde)


def _free(name: Any, sde: SDE, observations: Observations) -> str:
    """Return the plain name of a parameter that may vary, or refuse it."""
    if (name := plain(str(name)).strip()) not in sde.parameters:
        raise ModelError(unknown("parameter", name, sde.parameters))
    if name in observations.conditions.names:
        raise ModelError(f"{name} is set by a column of the data, so it can't be free. Rename one of them")
    return name


def _ranges(free: Any, sde: SDE, observations: Observations) -> dict[str, tuple[float, float]]:
    if not (isinstance(free, Mapping) and 1 <= len(free) <= MOST_FREE):
        raise ModelError(f"free gives the ranges of 1 to {MOST_FREE} parameters, as in {{'k': (0, 20)}}")
    ranges, ceilings = {}, observations.ceilings(sde)
    for key, stated in free.items():
        name, ends = _free(key, sde, observations), as_numbers(stated, f"the range of {key}", finite=True)
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ModelError(f"the range of {name} is a lower end and a higher one, not {stated!r:.80}")
        if not ends[0] < (ceiling := ceilings.get(name, np.inf)):
            raise ModelError(
                f"the data are impossible unless {name} is under {ceiling:g}, or there are lapses"
            )
        ranges[name] = float(ends[0]), float(min(ends[1], ceiling))
    return ranges


def _derivative(sde: SDE, observations: Observations, name: str, found: Value) -> float:
    """Return a derivative by central differences, or by one-sided ones where the model allows no more."""
    own, heights = sde.parameters[name], list[tuple[float, float]]()
    step = NUDGES[observations.method(sde) == "grid"] * (abs(own) or 1)
    for value in (own - step, own + step, own):
        with suppress(ModelError):
            if len(heights) < 2:
                heights.append(
                    (value, total(observations.terms(sde.with_parameters(**{name: value}), found.level)))
                )
    return (heights[-1][1] - heights[0][1]) / (heights[-1][0] - heights[0][0] or np.nan)
