"""The one loop of the score and flow methods: rounds of Gauss-Newton, each followed by a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from probflux.arrays import CHUNK
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import Batch, gauss_newton

ROUND_STEPS = 15
PATIENCE = 4  # rounds without progress before giving up


class Verdict(NamedTuple):
    network: Any
    error: float  # in L1, of the shape alone


class Problem(ABC):
    """An equation to fit: a steady state, or one window of an evolution."""

    def starts(self, rng: np.random.Generator) -> Iterator[Batch] | None:
        """A loss with no false minima, to fit first."""
        return None

    @abstractmethod
    def batches(self, network: Any, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Of about `size` residuals each."""

    def grown(self, network: Any, first: bool, rng: np.random.Generator) -> Any:
        return network

    def glance(self, network: Any) -> float:
        """A part of the error that is quick to find, if there is one."""
        return np.inf

    @abstractmethod
    def examine(self, network: Any, aim: float) -> Verdict: ...


def refine(
    problem: Problem,
    network: Any,
    aim: float,
    rng: np.random.Generator,
    budget: Budget,
    warm: bool = False,
    keep: Callable[[Verdict], None] = lambda _: None,
) -> tuple[Verdict, int]:
    """Fit, and grow if the network can, until the error is under `aim` or stops falling. Counts steps.

    A `warm` network was fitted to a problem like this one. `keep` is shown the best verdict so far.
    """
    network, steps = (network, 0) if warm else _project(problem, network, rng, budget)
    verdicts: list[Verdict] = []
    enough, hidden = aim / (3 if warm else 8), 2.0  # the error is about `hidden` times a glance
    slow = not warm and problem.glance(network) > max(0.05, 2 * aim)
    judging = 0.0  # the seconds that the last verdict took
    while True:
        if slow and budget.on_time(3 * judging):
            budget.stage("growing")
            network = problem.grown(network, not verdicts, rng)
        losses: list[float] = []
        batches = problem.batches(network, max(2, -(-3 * len(network.parameters) // CHUNK)) * CHUNK, rng)
        optimiser = gauss_newton(network, batches, damping=1e-2 if verdicts or warm else 1e-1)
        most = ROUND_STEPS // 3 if warm and not verdicts else ROUND_STEPS
        with budget.limited(1, reserve=judging):
            for step in budget.run("fitting", optimiser, most):
                network, losses = step[0], [*losses, step[1]]
                if losses[-1] < enough or (len(losses) % 3 == 0 and hidden * problem.glance(network) < aim):
                    break
        steps += len(losses)
        budget.stage("checking")
        began = budget.elapsed
        verdicts.append(problem.examine(network, aim))
        judging = budget.elapsed - began
        errors = [verdict.error for verdict in verdicts]
        budget.reached(min(errors))
        stalled = len(errors) > PATIENCE and min(errors[-PATIENCE:]) > 0.9 * min(errors[:-PATIENCE])
        best = min(reversed(verdicts), key=lambda verdict: verdict.error)  # in a tie, the latest
        if errors[-1] <= aim or stalled or not budget.on_time(2 * judging):
            return best, steps
        keep(best)
        enough = losses[-1] * aim / errors[-1] / 2
        hidden = 1.3 * errors[-1] / (problem.glance(network) + 1e-300)
        hidden = max(hidden, 1.0)
        slow = (
            len(losses) > 5
            and losses[-1] > losses[-6] / 2
            and (len(losses) == ROUND_STEPS or errors[-1] > 3 * aim)
        )


def _project(problem: Problem, network: Any, rng: np.random.Generator, budget: Budget) -> tuple[Any, int]:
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
