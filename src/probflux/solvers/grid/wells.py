"""Steady states and times to exit that give each well its right weight, behind barriers up to about 500 kT.

A single linear solve would lose a flux of e⁻⁴⁰ in the rounding of fluxes of size 1. So one cell in each well
is pinned, the rest are solved for, and the wells are weighed by the fluxes between the pins. None of those is
ever subtracted from another.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.deadline import OutOfTime
from probflux.numerics.error_budget import WORST
from probflux.solvers.grid.discrete_generator import DiscreteGenerator, factorise

UNLINKED = (
    "some parts of the space are not linked by any flux that can be computed, so their weights are "
    "unknown. The model has several steady states, or a barrier of hundreds of kT"
)
MOST_SEPARATE_WELLS = (64, 4)  # wells that may each get cells of their own, by dimension
STEPS_PER_DOUBLING = 8  # of the chain's decay, before the step doubles: more give smoother curves
FIRST_STEP = 1e-4  # of the time in which the fastest well is left, so that one Euler step is accurate


class MarkovChain(NamedTuple):
    """A Markov chain between wells."""

    rates: Array  # [from, to]
    states: Array  # the state of each of the places that were pinned

    @property
    def weights(self) -> Array:
        """The steady probability of each state."""
        return _steady_weights(self.rates)

    def modes(self) -> tuple[Array, Array, Array]:
        """Return the eigenvalues but zero, slowest first, their modes, and the functions that pick them out.

        They come from the group inverse of the generator, which takes no subtraction of rates. So the slowest
        are accurate however small they are. The modes are rows of masses, and the functions are columns.
        """
        weights, count = self.weights, len(self.rates)
        home, times = weights.argmax(), np.zeros((count, count))
        for start in np.delete(np.arange(count), home):  # the time spent in each state on the way home
            rates = self.rates.copy()
            rates[home] = np.arange(count) == start
            own = _steady_weights(rates)
            times[start] = own / own[home] * (np.arange(count) != home)
        centring = np.eye(count) - weights
        durations, functions = np.linalg.eig(centring @ times @ centring)
        kept = np.argsort(-np.abs(durations))[:-1]
        return -1 / (durations[kept] + TINY), np.linalg.pinv(functions)[kept], functions[:, kept]

    def stays(self, home: int | np.integer) -> Array:
        """Return the mean time spent in each pinned place's well before the well of `home` is reached.

        The times are summed over one path from each of the other wells.
        """
        rates, own = self.rates.copy(), self.states[home]
        rates[own] = 1
        weights = _steady_weights(rates)
        with np.errstate(all="ignore"):
            return np.where(self.states == own, 0, weights[self.states] / weights[own])


class WellReduction:
    """A discrete generator, reduced to a Markov chain whose states are the wells round the given places.

    `parts` has each well's own density as a column, and `link_error` says how far rounding has spoilt the
    rates between the wells.
    """

    def __init__(self, operator: DiscreteGenerator, places: Points) -> None:
        pins, free = operator.nodes_at(places), np.flatnonzero(~operator.absorbed)
        self.operator, self.volumes, self.places = operator, operator.mass.sum(0), places
        self._pins, self._rest = np.intersect1d(pins, free), np.setdiff1d(free, pins)
        matrix, exits = operator.matrices(0.0)
        self._into_pins, self._exits = matrix[self._pins], exits
        try:
            self._factors = factorise(matrix[self._rest][:, self._rest], operator.places[self._rest])
        except OutOfTime:
            raise
        except NotConverged:
            raise NotConverged(UNLINKED) from None
        # Each well's density, of mass 1: what flows from its pin, until that reaches a pin or an exit.
        self.parts = self._spread(matrix[:, self._pins].toarray())
        self.parts[self._pins] = np.eye(len(self._pins))
        self.parts /= np.abs(self.volumes) @ np.abs(self.parts)
        self._rates = self._outflows(self.parts)
        self.chain = MarkovChain(self._rates[:, : len(self._pins)], np.searchsorted(self._pins, pins))
        # From every cell, the chance of reaching some pin or exit must be 1. Rounding shows as a gap.
        reached = -self._factors.solve((self._into_pins.sum(0) + exits.sum(0))[self._rest], "T")
        self.link_error = float(np.fmin(np.abs(reached - 1).max(), WORST))

    @property
    def slowest_rate(self) -> float:
        """The least rate at which any well is left. It is not positive if the cells are too coarse for it."""
        return float((self._rates * (1 - np.eye(*self._rates.shape))).sum(1).min(initial=np.inf))

    def steady(self) -> Array:
        """Return the steady density."""
        weights = self.chain.weights
        if not np.isfinite(weights).all():
            raise NotConverged(UNLINKED)
        density = self.parts @ weights
        return density / (self.volumes @ density)

    def occupation(self, masses: Array) -> tuple[Array, Array]:
        """Return the mean time per volume that paths from these masses spend in each cell.

        The first result counts up to their exit, and the second only up to the first pin or exit.
        """
        own, first = self._arrivals(masses)
        count, rows = len(self._pins), np.vstack([first, self._rates])
        # If each path that exits starts again, the steady state is in proportion to the times.
        weights = _steady_weights(np.column_stack([rows[:, count:].sum(1), rows[:, :count]]))
        with np.errstate(all="ignore"):
            return own + self.parts @ (weights[1:] / weights[0]), own

    def first_pins(self, masses: Array) -> Array:
        """Return how much of these masses comes to each pin before any other."""
        return self._arrivals(masses)[1][: len(self._pins)]

    def exits_of(self, occupation: Array) -> Array:
        """Return the share that leaves at each end of the mesh, and then to the region."""
        return self._exits @ occupation

    def settling_time(self, masses: Array) -> float:
        """Return the longest mean time to reach a pin or an exit. Only after that does the chain hold."""
        sources = np.column_stack([masses, self.operator.mass @ self.parts])
        return float((self.volumes @ self._spread(sources)).max())

    def times_to_pins(self) -> Array:
        """Return the mean time from each cell to the first pin or exit."""
        times = np.zeros(len(self.volumes))
        times[self._rest] = -self._factors.solve(self.volumes[self._rest], "T")
        return times

    def decay(self, masses: Array) -> Iterator[tuple[float, float, Array, Array]]:
        """Yield ever later times, each with the chain's share that is left, its exits so far and their rates.

        The transition matrix is squared again and again, which adds only positive numbers.
        """
        count, state = len(self._pins), np.maximum(self._arrivals(masses)[1], 0)
        rates = np.zeros((len(state), len(state)))
        rates[:count] = np.maximum(self._rates, 0)
        np.fill_diagonal(rates, 0)
        step, t = FIRST_STEP / (rates.sum(1).max() + 1e-280), 0.0
        moves = step * rates
        while t < 1e290:
            np.fill_diagonal(moves, 0)
            np.fill_diagonal(moves, np.maximum(1 - moves.sum(1), 0))
            for _ in range(STEPS_PER_DOUBLING):
                t, state = t + step, state @ moves
                yield t, state[:count].sum(), state[count:], (state @ rates)[count:]
            step, moves = 2 * step, moves @ moves

    def _spread(self, sources: Array) -> Array:
        """Solve for the density that some sources keep up, while the pins absorb."""
        values = np.zeros(sources.shape)
        values[self._rest] = -self._factors.solve(sources[self._rest])
        return values

    def _outflows(self, densities: Array) -> Array:
        """Return, for each column, the fluxes into the pins and then through the exits."""
        return np.concatenate([self._into_pins @ densities, self._exits @ densities]).T

    def _arrivals(self, masses: Array) -> tuple[Array, Array]:
        """Return the occupation density up to the first pin or exit, and the share that arrives at each."""
        own = self._spread(masses)
        first = self._outflows(own)
        first[: len(self._pins)] += masses[self._pins]
        return own, first


def _steady_weights(rates: Array) -> Array:
    """Return the steady state of a chain with `rates[from, to]`.

    This is Grassmann, Taksar and Heyman's elimination, which never subtracts.
    """
    rates, order = rates * (1 - np.eye(len(rates))), np.arange(len(rates))
    weights = np.ones(len(rates))
    with np.errstate(all="ignore"):
        for k in range(len(rates) - 1, 0, -1):
            # The state that is left fastest goes first, so that one which is never left is the last.
            swap = [k, np.abs(rates[: k + 1, : k + 1] * (1 - np.eye(k + 1))).sum(1).argmax()]
            rates[swap], order[swap] = rates[swap[::-1]], order[swap[::-1]]
            rates[:, swap] = rates[:, swap[::-1]]
            rates[:k, k] /= rates[k, :k].sum()
            rates[:k, :k] += np.outer(rates[:k, k], rates[k, :k])
        for k in range(1, len(rates)):
            weights[k] = weights[:k] @ rates[:k, k]
        return (weights / weights.sum())[np.argsort(order)]
