"""Points with the operator evaluated at them. A drift can be costly, so this is done once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probflux.arrays import Array
from probflux.model.operator import AnyOperator, Coefficients
from probflux.networks.base import Network, derivatives


@dataclass(frozen=True)
class Collocation:
    z: Array
    coefficients: Coefficients
    usable: Array  # False where the model is not finite; those rows repeat a usable one

    @classmethod
    def at(cls, operator: AnyOperator, z: Array, wanted: Array = True) -> Self:
        coefficients = operator.at(z)
        with np.errstate(all="ignore"):
            usable = coefficients.finite() & wanted
        rows = np.where(usable, np.arange(len(z)), usable.argmax())
        return cls(z[rows], coefficients.take(rows), usable)

    def take(self, rows: Array) -> Self:
        return type(self)(self.z[rows], self.coefficients.take(rows), self.usable[rows])

    def velocity_and_residual(self, network: Network) -> tuple[Array, Array]:
        score, laplacian = derivatives(network, self.z, self.coefficients.diffusion)
        return self.coefficients.velocity(score), self.coefficients.residual(score, laplacian)
