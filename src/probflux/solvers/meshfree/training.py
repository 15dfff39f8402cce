"""Training for the score and flow methods: rounds of Gauss-Newton, each ended by an estimate of the error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probflux.numerics.arrays import TINY
from probflux.numerics.budget import Budget
from probflux.numerics.chunks import CHUNK
from probflux.numerics.gauss_newton import Batch, gauss_newton
from probflux.numerics.refinement import Round, refine


@dataclass(frozen=True)
class TrainingSettings:
    """How training shares its time between steps of the optimiser, growth and estimates of the error."""

    round_steps: int = 15  # at most, between two estimates of the error, which are costly
    first_warm_steps: int = 5  # a warm start may need little, so it is checked sooner
    rows_per_parameter: int = 3  # in a batch, so that a step can't fit the batch's noise
    fewest_chunks: int = 2  # in a batch, however small the network
    cold_damping: float = 0.1  # at first, far from the solution, where long steps go astray
    warm_damping: float = 1e-2  # for a network that has been fitted before
    # A round ends early once the loss, or the error indicator, suggests that the error has met the aim.
    cold_error_per_loss: float = 8  # the guess before any error is known
    warm_error_per_loss: float = 3  # the same for a warm start
    loss_margin: float = 2  # later, the loss must fall this much further than in proportion to the error
    error_per_indicator: float = 2.0  # the guess before any error is known
    indicator_margin: float = 1.3  # later, the margin on the ratio that was measured
    indicator_interval: int = 3  # steps between two evaluations of the indicator
    # The network grows at once if the first indicator passes both of these.
    poor_indicator: float = 0.05
    poor_aims: float = 2
    # Later it grows if the loss has not halved in `halving_steps`, and the round ran to its end or left an
    # error of over `far_aims` times the aim.
    halving_steps: int = 5
    far_aims: float = 3
    growth_estimates: float = 3  # growing must leave time for this many estimates of the error
    round_estimates: float = 2  # and another round for this many
    patience: int = 4  # rounds without progress before giving up
    progress: float = 0.9  # an error or loss must fall to this share of an earlier one to count as progress
    # The first guess comes from a simpler loss, which need only be fitted roughly.
    linear_damping: float = 3e-3  # light, since linear parameters need no short steps
    start_loss: float = 1e-4  # low enough to go on to the true loss


TRAINING = TrainingSettings()


class Candidate(NamedTuple):
    """A network, and the estimate of its error."""

    network: Any  # of the kind that its `FitProblem` trains
    error: float  # in L1, of the shape alone


class FitProblem(ABC):
    """An equation for `train` to fit a network to: a steady state, or one window of an evolution."""

    def first_guess_batches(self, rng: np.random.Generator) -> Iterator[Batch] | None:
        """Return batches of a simpler loss with no false minima, to fit first, if there is one."""
        return None

    @abstractmethod
    def batches(self, network: Any, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield batches of the loss without end, of about `size` residuals each."""

    def grown(self, network: Any, first: bool, rng: np.random.Generator) -> Any:
        """Return the network with more terms, if it can grow. `first` is true before the first round."""
        return network

    def error_indicator(self, network: Any) -> float:
        """Return a part of the error that is quick to find, or infinity if there is none."""
        return np.inf

    @abstractmethod
    def estimate_error(self, network: Any, aim: float) -> float:
        """Return the L1 error of the network's shape. `aim` says how finely it need be known."""


def train(
    problem: FitProblem,
    network: Any,
    aim: float,
    rng: np.random.Generator,
    budget: Budget,
    warm: bool = False,
    keep: Callable[[Candidate], None] = lambda _: None,
    watch: Callable[[int, float, float], None] = lambda *_: None,
) -> tuple[Candidate, int]:
    """Fit a network until its error is under `aim` or stops falling. Return the best, and the steps taken.

    The network grows only if the error is too large and the loss falls slowly. A `warm` network was fitted
    to a problem like this one. `keep` is shown the best candidate between rounds. `watch` is shown the rounds
    so far, the error or its indicator, and the aim, and may raise an exception to end the fit.
    """
    network, steps = (network, 0) if warm else _first_guess(problem, network, rng, budget)

    def rounds(network: Any) -> Iterator[Round[Candidate]]:
        nonlocal steps
        errors: list[float] = []
        target_loss = aim / (TRAINING.warm_error_per_loss if warm else TRAINING.cold_error_per_loss)
        error_per_indicator = TRAINING.error_per_indicator
        poor = max(TRAINING.poor_indicator, TRAINING.poor_aims * aim)
        indicator = 0.0 if warm else problem.error_indicator(network)
        grow = indicator > poor
        if np.isfinite(indicator):
            watch(-1, indicator, aim)
        estimate_seconds = 0.0  # that the last estimate of the error took
        while True:
            if grow and budget.on_time(TRAINING.growth_estimates * estimate_seconds):
                budget.stage("growing")
                network = problem.grown(network, not errors, rng)
            losses: list[float] = []
            batches = problem.batches(network, _batch_size(len(network.parameters)), rng)
            damping = TRAINING.warm_damping if errors or warm else TRAINING.cold_damping
            optimiser = gauss_newton(network, batches, damping)
            most = TRAINING.first_warm_steps if warm and not errors else TRAINING.round_steps
            with budget.limited(1, reserve=estimate_seconds):
                for step in budget.run("fitting", optimiser, most):
                    network, loss = step
                    losses.append(loss)
                    if loss < target_loss:
                        break
                    if len(losses) % TRAINING.indicator_interval == 0:
                        indicator = problem.error_indicator(network)
                        if error_per_indicator * indicator < aim:
                            break
                        if not errors and np.isfinite(indicator):
                            watch(0, indicator, aim)
            steps += len(losses)

            budget.stage("checking")
            began = budget.elapsed
            errors.append(error := problem.estimate_error(network, aim))
            estimate_seconds = budget.elapsed - began
            watch(len(errors), min(errors), aim)
            final = error <= aim or _stalled(errors)
            yield Round(Candidate(network, error), error, final, TRAINING.round_estimates * estimate_seconds)

            target_loss = losses[-1] * aim / error / TRAINING.loss_margin
            indicator = problem.error_indicator(network) + TINY
            error_per_indicator = max(TRAINING.indicator_margin * error / indicator, 1.0)
            lag = TRAINING.halving_steps
            slow = len(losses) > lag and losses[-1] > losses[-1 - lag] / 2
            grow = slow and (len(losses) == TRAINING.round_steps or error > TRAINING.far_aims * aim)

    return refine(rounds(network), budget, keep), steps


def _batch_size(parameters: int) -> int:
    """Return how many residuals a batch should have, in whole chunks."""
    return max(TRAINING.fewest_chunks, -(-TRAINING.rows_per_parameter * parameters // CHUNK)) * CHUNK


def _stalled(errors: list[float]) -> bool:
    """Return whether the latest rounds have made no progress on the best before them."""
    earlier, latest = errors[: -TRAINING.patience], errors[-TRAINING.patience :]
    return bool(earlier) and min(latest) > TRAINING.progress * min(earlier)


def _first_guess(
    problem: FitProblem, network: Any, rng: np.random.Generator, budget: Budget
) -> tuple[Any, int]:
    """Fit the network to the problem's simpler loss, if it has one. Return it, and the steps taken."""
    starts = problem.first_guess_batches(rng)
    if starts is None:
        return network, 0
    if network.linear.any():  # these need no short steps, so let them take all they can first
        network = next(gauss_newton(network, starts, TRAINING.linear_damping, held=~network.linear))[0]
    losses: list[float] = []
    optimiser = gauss_newton(network, starts, TRAINING.cold_damping)
    for step in budget.run("starting", optimiser, TRAINING.round_steps):
        network, loss = step
        losses.append(loss)
        # A probability current sets a floor under this loss, so stop when it levels off.
        if len(losses) > 2 and not TRAINING.start_loss < loss < TRAINING.progress * losses[-3]:
            break
    return network, len(losses)
