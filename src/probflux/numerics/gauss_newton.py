"""Levenberg-Marquardt on mini-batches, with a robust loss."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from probflux.numerics.arrays import TINY, Array, Mask, Numbers
from probflux.numerics.jacobian import Jacobian
from probflux.numerics.trainable import Trainable

Network = TypeVar("Network", bound=Trainable)

MOST_PARAMETERS = 4000  # the normal equations are dense
MEMORY = 0.5  # the weight of the previous step's curvature
RIDGE = 0.1  # damps the parameters that the metric does not see
ROUNDING = 1e-6  # of the curvature's diagonal: damps what float32 has blurred
HUBER = 3.0  # the knee, in median absolute residuals


class Batch(Protocol):
    """Residuals at a fixed set of points."""

    def residuals(self, network: Any) -> Array: ...

    def jacobian(self, network: Any) -> Jacobian: ...

    def metric(self, network: Any) -> Jacobian:
        """Rows whose Gram matrix measures the size of a step."""
        ...


def _knee(residuals: Array) -> float:
    """Where the pseudo-Huber loss turns from squares to absolute values."""
    return HUBER * float(np.median(np.abs(residuals))) + TINY


def _huber(residuals: Array, knee: float) -> float:
    return float(np.mean(np.hypot(knee, residuals)) - knee)


def huber_weights(residuals: Array) -> Array:
    """The factors on rows that turn least squares into a step on the pseudo-Huber loss."""
    return np.hypot(1, residuals / _knee(residuals)) ** -0.5


def gauss_newton(
    network: Network, batches: Iterator[Batch], damping: float, held: Mask | bool = False
) -> Iterator[tuple[Network, float]]:
    """Yield ever better networks with their mean absolute residual.

    Each step is computed on one batch and judged on the next, which it has not seen. `held` parameters stay.
    """
    batch, step = next(batches), 0
    curvature: Numbers = 0.0
    residuals = batch.residuals(network)
    while True:
        if step % 4 == 0:
            rows = batch.metric(network)
            metric = rows.gram(len(rows.places) ** -0.5)
            metric[np.diag_indices_from(metric)] += np.where(held, 1e12, RIDGE)
        weights, jacobian = huber_weights(residuals) / np.sqrt(len(residuals)), batch.jacobian(network)
        # Earlier batches hold the directions that this one happens not to see.
        curvature = jacobian.gram(weights) + MEMORY * curvature
        gradient = jacobian.transposed_times(weights**2 * residuals)

        fresh = next(batches)
        best = (network, fresh.residuals(network), damping * 16)
        turn = _knee(best[1])
        for trial in damping * np.array([1 / 5, 1, 5, 25, 125]):
            if trial > damping and best[0] is not network:
                break
            try:
                solve = _solver(curvature + np.float32(trial) * metric)
            except LinAlgError:
                continue
            move = -solve(gradient)
            # Geodesic acceleration (Transtrum and Sethna): take back what the step's own bend adds.
            bend = batch.residuals(network.moved(move)) - residuals - jacobian.times(move)
            move -= solve(jacobian.transposed_times(weights**2 * bend))
            candidate = network.moved(move)
            solution = fresh.residuals(candidate)
            if _huber(solution, turn) < _huber(best[1], turn):
                best = (candidate, solution, trial)
        network, residuals, damping = best
        damping = float(np.clip(damping, 1e-12, 1e2))
        batch, step = fresh, step + 1
        yield network, float(np.abs(residuals).mean())


def _solver(matrix: Array) -> Callable[[Array], Array]:
    matrix[np.diag_indices_from(matrix)] *= 1 + ROUNDING
    factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return lambda vector: cho_solve(factor, vector.astype(np.float32), check_finite=False).astype(float)
