"""The default fit: a projected start, then rounds of Gauss-Newton on the score residual."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probflux.arrays import CHUNK, Array
from probflux.estimation.collocation import Collocation
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import MOST_PARAMETERS, gauss_newton
from probflux.methods.growth import useful_ridges
from probflux.methods.losses import Projection, ScoreLoss
from probflux.model.operator import AnyOperator
from probflux.networks.base import Growing, Network, values

ROUND_STEPS = 15
NEW_RIDGES = 16
NEW_UNITS = 6
TEMPERING = 0.25  # a point in the tails counts by this power of its density
PATIENCE = 4  # rounds without progress before giving up


class Verdict(NamedTuple):
    network: Network
    error: float  # in L1, of the shape alone


class Problem(ABC):
    """An equation to fit: a steady state, or one window of an evolution."""

    operator: AnyOperator
    axes: Array  # the user's variables, as directions in the frame
    training: Collocation
    typical: int  # this many training points, at the front, follow the density ...
    visited: int  # ... and this many are known not to lie in a void

    @abstractmethod
    def starts(self, rng: np.random.Generator) -> Iterator[Projection]: ...

    @abstractmethod
    def examine(self, network: Network, aim: float) -> Verdict: ...


def refine(
    problem: Problem, network: Network, aim: float, rng: np.random.Generator, budget: Budget
) -> tuple[Verdict, int]:
    """Fit, and grow if the network can, until the error is under `aim` or stops falling. Counts steps."""
    network, steps = _project(problem, network, rng, budget)
    verdicts: list[Verdict] = []
    enough, slow = aim / 8, True
    while True:
        batches = _Batches(problem, network, rng)
        if slow and isinstance(network, Growing) and len(network.parameters) < 0.8 * MOST_PARAMETERS:
            budget.stage("growing")
            network = batches.grown(network, NEW_UNITS if verdicts else 0)
        losses: list[float] = []
        size = max(2, -(-3 * len(network.parameters) // CHUNK)) * CHUNK
        optimiser = gauss_newton(network, batches.stream(size), damping=1e-2 if verdicts else 1e-1)
        for step in budget.run("fitting", optimiser, ROUND_STEPS):
            network, losses = step[0], [*losses, step[1]]
            if losses[-1] < enough:
                break
        steps += len(losses)
        budget.stage("checking")
        verdicts.append(problem.examine(network, aim))
        errors = [verdict.error for verdict in verdicts]
        budget.reached(min(errors))
        stalled = len(errors) > PATIENCE and min(errors[-PATIENCE:]) > 0.9 * min(errors[:-PATIENCE])
        if errors[-1] <= aim or stalled or not budget.on_time():
            return verdicts[int(np.argmin(errors))], steps
        enough = losses[-1] * aim / errors[-1] / 2
        slow = len(losses) == ROUND_STEPS and losses[-1] > losses[-6] / 2


def _project(
    problem: Problem, network: Network, rng: np.random.Generator, budget: Budget
) -> tuple[Network, int]:
    losses: list[float] = []
    for step in budget.run("starting", gauss_newton(network, problem.starts(rng), damping=0.1), ROUND_STEPS):
        network, losses = step[0], [*losses, step[1]]
        if len(losses) > 2 and not 1e-4 < losses[-1] < 0.9 * losses[-3]:  # at the floor that the current sets
            break
    return network, len(losses)


class _Batches:
    """Score losses at training points, weighted by the density that a network gives them."""

    def __init__(self, problem: Problem, network: Network, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        logs = values(network, problem.training.z)
        self.importance = np.exp(TEMPERING * np.minimum(0, logs - np.quantile(logs[: problem.typical], 0.1)))
        self.importance[: problem.visited] += 0.02  # paths went there, whatever the fit says

    def stream(self, size: int) -> Iterator[ScoreLoss]:
        while True:
            rows = self.rng.integers(len(self.importance), size=size)
            points = self.problem.training.take(rows)
            yield ScoreLoss.at(points.z, points.coefficients, self.importance[rows], self.rng)

    def grown(self, network: Growing, new_units: int) -> Growing:
        def residual_at(z: Array) -> Array:
            return Collocation.at(self.problem.operator, z).velocity_and_residual(network)[1]

        loss = next(self.stream(4 * CHUNK))
        ridges = useful_ridges(network, loss, residual_at, self.problem.axes, NEW_RIDGES, self.rng)
        return network.grown(ridges, new_units, self.rng)
