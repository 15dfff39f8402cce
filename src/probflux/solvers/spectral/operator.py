"""What the spectral method asks of its ways to step a density through time."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from probflux.numerics.arrays import Array
from probflux.numerics.pytrees import Pytree
from probflux.solvers.spectral.box import Box

# These are part of the saved format, since a result is carried on from its last checkpoint.
DAMPING_ORDER = 16  # the shortest waves are damped as this power of the wavenumber, lest aliasing feed them
DAMPING = 0.5  # that damping, over one step, of the shortest wave of all

Stepper = Callable[[Array, float], Array]  # returns the masses at the nodes, a span of time later


class Operator(Pytree):
    """The equation on a box. It acts on the masses at its `nodes`, as one row in single precision."""

    bounds: Array
    step: float

    @property
    @abstractmethod
    def box(self) -> Box: ...

    @property
    @abstractmethod
    def nodes(self) -> Array:
        """The flat indices of the nodes that may hold mass."""

    @abstractmethod
    def stepper(self) -> Stepper:
        """Return the function that advances masses. It may hold much memory, so a result does not keep it."""

    def filled(self, masses: Array) -> Array:
        """Return the masses of all the box's cells, in its shape."""
        whole = np.zeros(self.box.shape, np.float32)
        whole.ravel()[self.nodes] = masses.ravel()
        return whole


def damping(wavenumbers: Array) -> Array:
    """Return the rate, for each step, at which waves are damped."""
    return DAMPING * (wavenumbers / np.pi) ** DAMPING_ORDER
