"""Training for the score and flow methods: rounds of Gauss-Newton, each ended by an estimate of the error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from probflux.numerics.arrays import TINY
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.gauss_newton import Batch, gauss_newton
from probflux.numerics.refinement import Round, refine

ROUND_STEPS = 15
PATIENCE = 4  # rounds without progress before giving up


class Candidate(NamedTuple):
    network: Any
    error: float  # in L1, of the shape alone


class FitProblem(ABC):
    """An equation to fit: a steady state, or one window of an evolution."""

    def starts(self, rng: np.random.Generator) -> Iterator[Batch] | None:
        """A loss with no false minima, to fit first."""
        return None

    @abstractmethod
    def batches(self, network: Any, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Of about `size` residuals each."""

    def grown(self, network: Any, first: bool, rng: np.random.Generator) -> Any:
        return network

    def error_indicator(self, network: Any) -> float:
        """A part of the error that is quick to find, if there is one."""
        return np.inf

    @abstractmethod
    def estimate_error(self, network: Any, aim: float) -> Candidate: ...


def train(
    problem: FitProblem,
    network: Any,
    aim: float,
    rng: np.random.Generator,
    budget: Budget,
    warm: bool = False,
    keep: Callable[[Candidate], None] = lambda _: None,
) -> tuple[Candidate, int]:
    """Fit, and grow if the network can, until the error is under `aim` or stops falling. Counts steps.

    A `warm` network was fitted to a problem like this one. `keep` is shown the best verdict so far.
    """
    network, steps = (network, 0) if warm else _project(problem, network, rng, budget)

    def rounds(network: Any) -> Iterator[Round[Candidate]]:
        nonlocal steps
        errors: list[float] = []
        enough, hidden = aim / (3 if warm else 8), 2.0  # the error is about `hidden` times its indicator
        slow = not warm and problem.error_indicator(network) > max(0.05, 2 * aim)
        judging = 0.0  # the seconds that the last estimate of the error took
        while True:
            if slow and budget.on_time(3 * judging):
                budget.stage("growing")
                network = problem.grown(network, not errors, rng)
            losses: list[float] = []
            batches = problem.batches(network, max(2, -(-3 * len(network.parameters) // CHUNK)) * CHUNK, rng)
            optimiser = gauss_newton(network, batches, damping=1e-2 if errors or warm else 1e-1)
            most = ROUND_STEPS // 3 if warm and not errors else ROUND_STEPS
            with budget.limited(1, reserve=judging):
                for step in budget.run("fitting", optimiser, most):
                    network, losses = step[0], [*losses, step[1]]
                    if losses[-1] < enough or (
                        len(losses) % 3 == 0 and hidden * problem.error_indicator(network) < aim
                    ):
                        break
            steps += len(losses)
            budget.stage("checking")
            began, candidate = budget.elapsed, problem.estimate_error(network, aim)
            judging, errors = budget.elapsed - began, [*errors, error := candidate.error]
            stalled = len(errors) > PATIENCE and min(errors[-PATIENCE:]) > 0.9 * min(errors[:-PATIENCE])
            yield Round(candidate, error, error <= aim or stalled, 2 * judging)
            enough = losses[-1] * aim / error / 2
            hidden = max(1.3 * error / (problem.error_indicator(network) + TINY), 1.0)
            creeping = len(losses) > 5 and losses[-1] > losses[-6] / 2
            slow = creeping and (len(losses) == ROUND_STEPS or error > 3 * aim)

    return refine(rounds(network), budget, keep), steps


def _project(problem: FitProblem, network: Any, rng: np.random.Generator, budget: Budget) -> tuple[Any, int]:
    starts, losses = problem.starts(rng), list[float]()
    if starts is None:
        return network, 0
    if network.linear.any():  # these need no short steps, so let them take all they can first
        network = next(gauss_newton(network, starts, damping=3e-3, held=~network.linear))[0]
    for step in budget.run("starting", gauss_newton(network, starts, damping=0.1), ROUND_STEPS):
        network, losses = step[0], [*losses, step[1]]
        if len(losses) > 2 and not 1e-4 < losses[-1] < 0.9 * losses[-3]:  # at the floor that the current sets
            break
    return network, len(losses)
