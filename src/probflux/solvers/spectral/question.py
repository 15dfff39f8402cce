"""What the spectral method's search for a box needs of a steady state or an evolution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probflux.model.domain import Domain
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import ErrorBudget
from probflux.solvers.spectral.box import summed_to
from probflux.solvers.spectral.operator import Operator

Stride = Callable[[Array], Array]  # returns the masses a stride of time later
Masses = tuple[Array, ErrorBudget]  # as in a `Run`


class Run(NamedTuple):
    """The masses that one solve found, at one time or several."""

    operator: Operator
    masses: Array  # (times, nodes)
    errors: ErrorBudget  # that the solve itself knows of
    steps: int

    def marginals(self, axes: list[int]) -> Iterator[Array]:
        return (summed_to(axes, self.operator.filled(own)) for own in self.masses)


class Question(ABC):
    """What is solved for, in strides of time that have whole numbers of steps."""

    can_be_rough: ClassVar[bool]  # whether a rough run is cheaper
    generator: Generator
    axes: list[int]  # the variables whose density is wanted
    clouds: Array  # (times, paths, d): simulated points, which show where the mass goes
    stride: float
    usual_strides: float  # in one run
    count: int  # a first guess at the steps in a stride

    @abstractmethod
    def run(self, operator: Operator, later: Stride, earlier: Run | None, rough: bool) -> Masses:
        """Solve at the operator's nodes, from an `earlier` run if that helps. A `rough` run only guides."""

    @abstractmethod
    def value(self, run: Run) -> Any:
        """Return the solution that a run stands for."""


def least_sds(domain: Domain, clouds: Array) -> Array:
    """Return the sd of each variable given the others, in each cloud. Nodes must be about that close."""
    offsets = domain.nearest_image(clouds - clouds[:, :1])
    offsets -= offsets.mean(1, keepdims=True)
    sds = offsets.std(1, keepdims=True)
    precisions = np.linalg.pinv((offsets / sds).mT @ (offsets / sds) / clouds.shape[1], 1e-30)
    return sds[:, 0] / np.sqrt(np.abs(np.diagonal(precisions, 0, 1, 2)))
