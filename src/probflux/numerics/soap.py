"""SOAP, an optimiser for noisy gradients: Adam in the eigenbases of Shampoo (Vyas and others, 2024).

Its steps allow for the correlations between a matrix's rows and between its columns. So it fits a small
network far more closely than Adam does in the same time, and without the normal equations of Gauss-Newton.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray


@dataclass(frozen=True)
class SoapSettings:
    """The share of each running mean that a step keeps."""

    momentum: float = 0.98
    squares: float = 0.97
    covariances: float = 0.985  # a longer memory, since a whole matrix is estimated
    least_size: float = 1e-9  # of a gradient: keeps a direction that has none from being divided by zero


SOAP = SoapSettings()


class Soap(NamedTuple):
    """A matrix of weights with the optimiser's state for it. Leading axes may stack several."""

    weights: AnyArray
    momentum: AnyArray  # this and `squares` are in the bases `left` and `right`
    squares: AnyArray
    rows: AnyArray  # the running sums of G Gᵀ and Gᵀ G over the gradients G
    columns: AnyArray
    left: AnyArray  # their eigenvectors, when they were last found
    right: AnyArray

    @classmethod
    def at(cls, weights: AnyArray) -> Self:
        left, right = (np.eye(n, dtype=weights.dtype) + 0 * weights[..., :1, :1] for n in weights.shape[-2:])
        return cls(weights, 0 * weights, 0 * weights, 0 * left, 0 * right, left, right)

    def stepped(self, gradient: AnyArray, rate: AnyArray, count: AnyArray) -> Self:
        """Take step number `count`, from 1 on, in compiled code. A gradient that is not finite is 0."""
        gradient = jnp.where(jnp.isfinite((gradient**2).sum()), gradient, 0)
        rotated = self.left.T @ gradient @ self.right
        momentum = SOAP.momentum * self.momentum + (1 - SOAP.momentum) * rotated
        squares = SOAP.squares * self.squares + (1 - SOAP.squares) * rotated**2
        step = momentum / (jnp.sqrt(squares / (1 - SOAP.squares**count)) + SOAP.least_size)
        return self._replace(
            weights=self.weights - rate * (self.left @ step @ self.right.T),
            momentum=momentum,
            squares=squares,
            rows=SOAP.covariances * self.rows + gradient @ gradient.T,
            columns=SOAP.covariances * self.columns + gradient.T @ gradient,
        )

    def rebased(self) -> Self:
        """Find the eigenvectors again, and turn the running means to them. This is done between steps."""
        left, right = np.linalg.eigh(self.rows)[1], np.linalg.eigh(self.columns)[1]
        before, after = left.mT @ self.left, self.right.mT @ right
        momentum, squares = before @ self.momentum @ after, before**2 @ self.squares @ after**2
        return self._replace(momentum=momentum, squares=squares, left=left, right=right)
