"""The supply of fresh simulated points, from which the paths method fits a density and finds its error."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from probflux.model.generator import Generator
from probflux.model.terms.events import Event
from probflux.model.terms.term import Exit, Term
from probflux.numerics.arrays import Array, Points
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.paths.coordinates import MovingFrame

SNAPSHOTS = 64  # of a block of paths, in the points that one replica of the fit takes at once
GROUPS = 8  # of independent paths for validation, whose scatter tells noise from error
RATE_PROBES = 256  # points at which the variables' own rates of relaxation are read
COARSEST_AIM = 0.016  # an error under this needs shorter steps than the Courant number gives

Snapshots = tuple[Array, Array]  # times (k,), and places (k, d, BLOCK), not finite for paths that have ended


class PathSource(ABC):
    """Simulated points of the variables `axes`, in the `chart` and `frame` that suit them.

    Its methods are called from several threads, but never two at once for one turn or group.
    """

    moving: ClassVar[bool]  # whether the density changes with time
    generator: Generator
    axes: list[int]
    sequence: Array  # the order in which those variables are conditioned on each other
    chart: Chart
    frame: MovingFrame
    order: float  # the simulator's weak order on this model

    @property
    def obeys_equation(self) -> bool:
        """Whether the density obeys the model's equation, as a marginal or that of survivors doesn't.

        With events it obeys another, which the residual does not hold.
        """
        return self.axes == list(range(self.generator.dim)) and not any(
            isinstance(term, Exit | Event) for term in self.generator.terms(Term)
        )

    @property
    def coarsening(self) -> int:
        """The ratio of the coarse step to the usual one. A low order needs a large one, to show the bias."""
        return 2 if self.order == 2 else 4

    @property
    @abstractmethod
    def lost_share(self) -> float:
        """The share of the points that the simulator lost, as it may where the model is stiff."""

    def masses(self, t: Array) -> Array:
        """Return the share of the paths that has met no exit by each of the times."""
        return np.ones(len(t))

    @abstractmethod
    def for_training(self, turn: int, seed: int) -> Snapshots:
        """Return SNAPSHOTS snapshots."""

    @abstractmethod
    def for_validation(self, group: int, seed: int, coarse: bool) -> Snapshots:
        """Return snapshots of paths that are never trained on, with the usual step or the `coarse` one.

        If the density is `moving`, they are always at the same times.
        """

    @abstractmethod
    def shorten_step(self, divisor: float, rng: np.random.Generator) -> None:
        """Take shorter steps from now on."""


def first_divisor(aim: float, order: float) -> float:
    """Guess how many times shorter than an ensemble's step ours must be, for an error of `aim`."""
    return max(1, np.sqrt(COARSEST_AIM / aim)) * (1 if order == 2 else 2)


def slowest_first(generator: Generator, axes: list[int], x: Points) -> Array:
    """Return the places in `axes`, in the order of how fast each variable relaxes at the points `x`.

    A fast variable is nearly a smooth function of the slow ones, whereas a slow one given the fast ones lies
    on several sheets that fold.
    """
    slopes = generator.linearised(x[:RATE_PROBES], np.ones(generator.dim))[0]
    rates = np.nan_to_num(-np.median(np.diagonal(slopes, 0, 1, 2), 0))[axes]
    return np.argsort(rates, kind="stable")
