"""The default fit: a projected start, then rounds of Gauss-Newton on the score residual."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.arrays import CHUNK, Array
from probflux.estimation.collocation import Collocation
from probflux.estimation.shape_error import ShapeError
from probflux.fitting.budget import Budget
from probflux.fitting.gauss_newton import MOST_PARAMETERS, gauss_newton
from probflux.methods.growth import useful_ridges
from probflux.methods.losses import Projection, ScoreLoss
from probflux.methods.survey import Survey
from probflux.networks.adaptive import Adaptive
from probflux.networks.base import Network, Sum, values
from probflux.networks.guard import Guarded

ROUND_STEPS = 15
NEW_RIDGES = 16
NEW_UNITS = 6
TEMPERING = 0.25  # a point in the tails counts by this power of its density
PATIENCE = 4  # rounds without progress before giving up


@dataclass(frozen=True)
class Attempt:
    network: Guarded
    error: ShapeError
    steps: int


def refine(survey: Survey, network: Network, aim: float, rng: np.random.Generator, budget: Budget) -> Attempt:
    """Fit, and grow if the network can, until the shape's error is under `aim` or no longer falls."""
    network, steps = _project(survey, network, rng, budget)
    attempts: list[Attempt] = []
    enough, slow = aim / 8, True
    while True:
        batches = _Batches(survey, network, rng)
        if slow and isinstance(network, Adaptive) and len(network.parameters) < 0.8 * MOST_PARAMETERS:
            budget.stage("growing")
            network = batches.grown(network, NEW_UNITS if attempts else 0)
        losses, size = [], max(2, -(-3 * len(network.parameters) // CHUNK)) * CHUNK
        optimiser = gauss_newton(network, batches.stream(size), damping=1e-2 if attempts else 1e-1)
        for network, loss in budget.run("fitting", optimiser, ROUND_STEPS):  # noqa: B007, B020
            losses.append(loss)
            if loss < enough:
                break
        steps += len(losses)
        budget.stage("checking")
        attempts.append(_examine(survey, network, aim, steps))
        errors = [attempt.error.total for attempt in attempts]
        budget.reached(min(errors))
        stalled = len(errors) > PATIENCE and min(errors[-PATIENCE:]) > 0.9 * min(errors[:-PATIENCE])
        if errors[-1] <= aim or stalled or not budget.on_time():
            return attempts[int(np.argmin(errors))]
        enough = losses[-1] * aim / errors[-1] / 2
        slow = len(losses) == ROUND_STEPS and losses[-1] > losses[-6] / 2


def _project(
    survey: Survey, network: Network, rng: np.random.Generator, budget: Budget
) -> tuple[Network, int]:
    def batches() -> Iterator[Projection]:
        while True:
            points = survey.training.take(
                rng.integers(len(survey.typical) + len(survey.cloud.hot) // 2, size=2 * CHUNK)
            )
            yield Projection.at(points.z, points.coefficients, survey.clusters, rng)

    losses = []
    for network, loss in budget.run("starting", gauss_newton(network, batches(), damping=0.1), ROUND_STEPS):  # noqa: B007, B020
        losses.append(loss)
        if len(losses) > 2 and not 1e-4 < loss < 0.9 * losses[-3]:  # at the floor that the current sets
            break
    return network, len(losses)


def _examine(survey: Survey, network: Network, aim: float, steps: int) -> Attempt:
    """Judge a network. If slow modes alone keep it from `aim`, take their error off and judge it again."""
    guarded = survey.guard(network)
    best = Attempt(guarded, survey.examiner.examine(guarded), steps)
    heights = 0.0
    for _ in range(4):
        error = best.error
        if error.total <= aim or error.fast > aim or error.corrected < error.slow / 2:
            break
        heights = heights + error.correction.heights
        guarded = survey.guard(Sum((network, error.correction.with_heights(heights))))
        corrected = Attempt(guarded, survey.examiner.examine(guarded), steps)
        if corrected.error.total >= error.total:
            break
        best = corrected
    return best


class _Batches:
    """Score losses at training points, weighted by the density that a network gives them."""

    def __init__(self, survey: Survey, network: Network, rng: np.random.Generator) -> None:
        self.survey, self.rng = survey, rng
        logs, typical = values(network, survey.training.z), len(survey.typical)
        self.importance = np.exp(TEMPERING * np.minimum(0, logs - np.quantile(logs[:typical], 0.1)))
        self.importance[: typical + len(survey.cloud.hot)] += 0.02  # paths went there, whatever the fit says

    def stream(self, size: int) -> Iterator[ScoreLoss]:
        while True:
            rows = self.rng.integers(len(self.importance), size=size)
            points = self.survey.training.take(rows)
            yield ScoreLoss.at(points.z, points.coefficients, self.importance[rows], self.rng)

    def grown(self, network: Adaptive, new_units: int) -> Adaptive:
        operator = self.survey.operator

        def residual_at(z: Array) -> Array:
            return Collocation.at(operator, z).velocity_and_residual(network)[1]

        loss = next(self.stream(4 * CHUNK))
        ridges = useful_ridges(network, loss, residual_at, operator.frame.axes, NEW_RIDGES, self.rng)
        return network.grown(ridges, new_units, self.rng)
