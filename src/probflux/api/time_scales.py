"""The public calls about time scales: `relaxation`, `correlation` and `transition`.

If one misses `tol`, or `max_seconds` runs out first, it raises `NotConverged` with the best result.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from probflux.api.request import DEFAULT_SECONDS, DEFAULT_TOL, Request
from probflux.errors import ModelError
from probflux.model.observable import observable, target_of
from probflux.numerics.arrays import Array, Points
from probflux.numerics.calls import float64
from probflux.problems import CorrelationProblem, RelaxationProblem, TransitionProblem
from probflux.results.time_scales import Correlation, Relaxation, Transition
from probflux.sde import SDE

MOST_MODES = 20  # higher ones lie further out in the tails than a mesh for the steady density reaches

Quantity = str | Callable[[Array], Any]


@float64
def relaxation(
    sde: SDE,
    modes: int = 4,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    *,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> Relaxation:
    """Return the slowest `modes` by which a density tends to the steady one, with their eigenvalues.

    `tol` bounds the relative error of each eigenvalue and of its real part, however small they are.
    """
    request = Request(sde, tol, "auto", seed, max_seconds, progress)
    if not (isinstance(modes, Integral) and 1 <= modes <= MOST_MODES):
        raise ModelError(f"modes is a whole number from 1 to {MOST_MODES}, not {modes!r:.80}")
    problem = RelaxationProblem(sde.generator, int(modes))
    return request.run(problem, lambda solution, report: Relaxation(sde.names, report, solution.value, sde))


@float64
def correlation(
    sde: SDE,
    f: Quantity,
    g: Quantity | None = None,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    *,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> Correlation:
    """Return the steady covariance of f(X₀) and g(Xₜ) at all times t, and its spectrum. Left out, `g` is `f`.

    Each is text such as "x^2" or "x > 0", or a function of one point. `tol` bounds the covariance's error
    beside the product of the standard deviations, and the relative error of the correlation time, and of the
    spectrum wherever that is above a thousandth of its peak.
    """
    request = Request(sde, tol, "auto", seed, max_seconds, progress)
    is_auto, first = g is None or g is f or (isinstance(g, str) and g == f), _read(f, sde, False)
    problem = CorrelationProblem(
        sde.generator, first, first if is_auto or g is None else _read(g, sde, False)
    )
    texts = _text(f), _text(f if is_auto else g)
    return request.run(
        problem, lambda solution, report: Correlation(sde.names, report, solution.value, *texts, is_auto, sde)
    )


@float64
def transition(
    sde: SDE,
    source: Quantity,
    target: Quantity,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    *,
    max_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> Transition:
    """Return the rate, the committor and the reactive current from one region, `source`, to `target`.

    Each is a condition such as "x < -1", or in one or two variables a boolean function of one point. `tol`
    bounds the rate's relative error, and the committor's absolute error wherever transitions often go.
    """
    request = Request(sde, tol, "auto", seed, max_seconds, progress)
    start, end = (_read(region, sde, True) for region in (source, target))
    texts = _text(source), _text(target)
    terms = tuple(target_of(text, sde.generator) for text in texts if text and all(texts))
    problem = TransitionProblem(sde.generator, lambda x: start(x) > 0, lambda x: end(x) > 0, terms)
    return request.run(
        problem, lambda solution, report: Transition(sde.names, report, solution.value, *texts, sde)
    )


def _read(quantity: Quantity, sde: SDE, condition: bool) -> Callable[[Points], Array]:
    typical = sde.domain.fold(np.full((1, sde.dim), 0.5))[0]
    return observable(quantity, sde.names, sde.generator, condition, typical)


def _text(quantity: object) -> str | None:
    return quantity if isinstance(quantity, str) else None
