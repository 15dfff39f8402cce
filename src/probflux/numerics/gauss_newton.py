"""The default optimiser for networks: Levenberg–Marquardt, a damped Gauss–Newton method, on mini-batches.

It minimises the pseudo-Huber loss in place of the sum of squares, because the residuals are heavy-tailed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from probflux.numerics.arrays import TINY, Array, Mask, Numbers
from probflux.numerics.jacobian import Jacobian
from probflux.numerics.trainable import Trainable

Network = TypeVar("Network", bound=Trainable)

MOST_PARAMETERS = 4000  # the normal equations are dense, so a step's cost grows as the cube of this
HUBER_KNEE = 3.0  # in median absolute residuals. Larger residuals count by their size, not their square


@dataclass(frozen=True)
class StepSettings:
    """The settings by which a Levenberg–Marquardt step is formed and damped."""

    memory: float = 0.5  # the weight of earlier curvature, which covers directions that one batch misses
    metric_interval: int = 4  # steps that share one metric, since it costs as much as a Jacobian
    ridge: float = 0.1  # is added to the metric, to damp the parameters that it does not see
    held_ridge: float = 1e12  # is added instead for a held parameter, so that it can't move
    rounding: float = 1e-6  # the relative rise of the diagonal, which damps what float32 has blurred
    # Factors on the damping to try. The first two always are, and the rest until one lowers the loss.
    trial_factors: tuple[float, ...] = (1 / 5, 1, 5, 25, 125)
    rejection_factor: float = 16  # raises the damping when no trial lowers the loss
    damping_range: tuple[float, float] = (1e-12, 1e2)  # from which the trials can soon bring it back


STEP = StepSettings()


class Batch(Protocol):
    """A least-squares problem at a fixed set of points: a network's residuals there, and their Jacobian."""

    def residuals(self, network: Any) -> Array: ...

    def jacobian(self, network: Any) -> Jacobian: ...

    def metric(self, network: Any) -> Jacobian:
        """Return rows whose Gram matrix measures the size of a step. The damping multiplies that matrix."""
        ...


def _knee(residuals: Array) -> float:
    """Return the size of residual at which the pseudo-Huber loss turns from squares to absolute values."""
    return HUBER_KNEE * float(np.median(np.abs(residuals))) + TINY


def _huber(residuals: Array, knee: float) -> float:
    return float(np.mean(np.hypot(knee, residuals)) - knee)


def huber_weights(residuals: Array) -> Array:
    """Return the factors on rows that turn a least-squares step into one on the pseudo-Huber loss."""
    return np.hypot(1, residuals / _knee(residuals)) ** -0.5


def gauss_newton(
    network: Network, batches: Iterator[Batch], damping: float, held: Mask | bool = False
) -> Iterator[tuple[Network, float]]:
    """Yield the network after each step, with its mean absolute residual, without end.

    Each step is computed on one batch, and taken only if it lowers the loss on the next, which it has not
    seen. `damping` is the first value of a factor that then adapts. Parameters marked in `held` do not move.
    """
    batch, step = next(batches), 0
    curvature: Numbers = 0.0
    residuals = batch.residuals(network)
    while True:
        if step % STEP.metric_interval == 0:
            rows = batch.metric(network)
            metric = rows.gram(len(rows.places) ** -0.5)
            metric[np.diag_indices_from(metric)] += np.where(held, STEP.held_ridge, STEP.ridge)
        weights = huber_weights(residuals) / np.sqrt(len(residuals))
        jacobian = batch.jacobian(network)
        curvature = jacobian.gram(weights) + STEP.memory * curvature
        gradient = jacobian.transposed_times(weights**2 * residuals)

        fresh = next(batches)
        best = (network, fresh.residuals(network), damping * STEP.rejection_factor)
        knee = _knee(best[1])
        for trial in damping * np.array(STEP.trial_factors):
            if trial > damping and best[0] is not network:
                break
            try:
                solve = _solver(curvature + np.float32(trial) * metric)
            except LinAlgError:
                continue
            move = -solve(gradient)
            # Geodesic acceleration (Transtrum and Sethna): correct for the residuals' second-order change.
            bend = batch.residuals(network.moved(move)) - residuals - jacobian.times(move)
            move -= solve(jacobian.transposed_times(weights**2 * bend))
            candidate = network.moved(move)
            tested = fresh.residuals(candidate)
            if _huber(tested, knee) < _huber(best[1], knee):
                best = (candidate, tested, trial)
        network, residuals, damping = best
        damping = float(np.clip(damping, *STEP.damping_range))
        batch, step = fresh, step + 1
        yield network, float(np.abs(residuals).mean())


def _solver(matrix: Array) -> Callable[[Array], Array]:
    """Return a function that solves with a positive definite float32 matrix, which is overwritten."""
    matrix[np.diag_indices_from(matrix)] *= 1 + STEP.rounding
    factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return lambda vector: cho_solve(factor, vector.astype(np.float32), check_finite=False).astype(float)
