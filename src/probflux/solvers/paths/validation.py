"""The error of a density from paths, by χ² tests on paths that it was not fitted to.

The fit's Rosenblatt transform takes true samples to uniform ones only if the fit is right. So the unit cube
is cut into equal cells, which follow the density's own sheets and folds, and the counts are compared.
Products of the deviations of independent groups of paths give χ² without the bias of sampling noise.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probflux.numerics.arrays import AnyArray, Array
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.compilation import compiled_for_rows
from probflux.numerics.error_budget import WORST
from probflux.solvers.meshfree.chart import Chart
from probflux.solvers.paths.coordinates import MovingFrame
from probflux.solvers.paths.network import AutoregressiveNetwork, Standardised
from probflux.solvers.paths.source import GROUPS, PathSource, Snapshots


@dataclass(frozen=True)
class CellSettings:
    """The cells of the tests. A partition of b bits halves the cube b times, along each variable in turn."""

    bits_per_variable: int = 5  # in the partition that a test must resolve
    least_bits: int = 12
    steady_bits: int = 21  # at most, which bounds memory and the points that are needed
    moving_bits: int = 12  # the same over time, where each path gives only one point for each time
    step_bits: int = 9  # for the bias of the step, which is smooth
    level_bits: int = 3  # between one partition and the next
    line_bins: int = 16  # along each variable alone, since in many variables cells can halve only some
    clear_noise: float = 0.4  # a partition is resolved if its noise is under this share of the χ² in question
    doubt: float = 3  # standard errors, which are taken off the χ² of cells that are not resolved


CELLS = CellSettings()
# A fit's error gathers in its tails and folds, so its mean size is under the 0.8 of χ that a normal one has.
L1_PER_CHI = 0.65


class ChiSquare(NamedTuple):
    """Estimates of χ² and their standard errors, in shape (times, partitions), from coarse cells to fine."""

    value: Array
    noise: Array

    def distance(self, bits: int, caution: float = 1.0) -> float:
        """Return the L1 distance at the worst time, with `caution` standard errors added to χ².

        Cells finer than `bits` see more, but are so noisy that they count only for what they show beyond
        doubt.
        """
        resolved = np.arange(self.value.shape[1]) * CELLS.level_bits <= bits
        squares = np.maximum(self.value, 0) + np.where(resolved, caution, -CELLS.doubt) * self.noise
        return float(np.fmin(L1_PER_CHI * np.sqrt(np.maximum(squares.max(), 0)), WORST))


class Tally:
    """Counts of fresh paths in the cells of a network's Rosenblatt transform, for each time and group."""

    def __init__(
        self, source: PathSource, network: AutoregressiveNetwork, bits: int, coarse: bool = False
    ) -> None:
        self._source, self._network, self._bits, self._coarse = source, network, bits, coarse
        self._groups: dict[
            int, tuple[Array, Array]
        ] = {}  # the counts in the cells, and in each variable's bins
        self._masses = np.ones(1)
        self.points = 0  # at each time, whether their paths have ended or not

    def fill(self, points: float, rng: np.random.Generator, on_time: Callable[[], bool]) -> None:
        """Count until there are so many points, or time is up. It takes one batch at least."""
        while self.points < points and (not self.points or on_time()):
            calls = enumerate(rng.integers(2**62, size=GROUPS))
            self.points += int(sum(on_all_cores(self._add, calls, np.asarray)))

    def against_fit(self) -> ChiSquare:
        """Return the χ² distance from the network's density to that of the paths."""
        return _chi_squares(self._deviations())

    def against(self, other: "Tally") -> ChiSquare:
        """Return the χ² distance between the paths of two tallies that have the same cells."""
        return _chi_squares(map(np.subtract, self._deviations(), other._deviations()))

    def _add(self, group: int, seed: int) -> int:
        source = self._source
        t, x = source.for_validation(group, seed, self._coarse)
        found = _cells(self._network, source.chart, source.frame, t, x, np.array(self._bits, np.int32))
        times = len(t) if source.moving else 1
        if group not in self._groups:
            self._masses = source.masses(t[:times])
            # One more place in each takes the paths that have ended.
            cells, bins = (
                np.zeros((times, n + 1), np.float32) for n in (2**self._bits, x.shape[1] * CELLS.line_bins)
            )
            self._groups[group] = cells, bins.astype(float)
        for tally, places in zip(self._groups[group], found, strict=True):
            for row, own in zip(tally, np.asarray(places).reshape(times, -1), strict=True):
                np.add.at(row, own, row.dtype.type(1))
        return x[:, 0].size // times

    def _deviations(self) -> Iterator[Array]:
        """Yield each partition's (share − expected)/√expected, in shape (times, groups, cells)."""
        groups = (self._groups[group] for group in range(GROUPS))
        cells, bins = (np.stack(part, 1)[..., :-1] for part in zip(*groups, strict=True))
        expected = (self._masses * self.points / GROUPS)[:, None, None]
        yield (bins / expected - 1 / CELLS.line_bins) * CELLS.line_bins**0.5
        levels, merged = [cells], 2**CELLS.level_bits
        while levels[-1].shape[2] > merged:
            levels.append(levels[-1].reshape(*cells.shape[:2], -1, merged) @ np.ones(merged, np.float32))
        for counts in reversed(levels):
            root = counts.shape[2] ** 0.5
            yield counts * (root / expected).astype(np.float32) - np.float32(1 / root)


def bits_for(source: PathSource) -> int:
    """Return the bits of the partition that a test of the fit must resolve."""
    most = CELLS.moving_bits if source.moving else CELLS.steady_bits
    wanted = max(CELLS.bits_per_variable * len(source.axes), CELLS.least_bits)
    return min(wanted // CELLS.level_bits * CELLS.level_bits, most)


def points_for(bits: int, error: float) -> float:
    """Return how many independent points would show an L1 error of this size clearly, in cells of `bits`."""
    return np.sqrt(2 * 2**bits) / CELLS.clear_noise / (error / L1_PER_CHI) ** 2


def distance_between(
    source: PathSource, one: AutoregressiveNetwork, other: AutoregressiveNetwork, points: Snapshots
) -> float:
    """Return the L1 distance between two fits, at the worst time, from points that are typical of both."""
    first, second = (np.asarray(_logs(own, source.chart, source.frame, *points)) for own in (one, other))
    alive = np.isfinite(points[1]).all(1)
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(2 * np.abs(np.tanh((first - second) / 2)), nan=WORST) * alive
    over = 1 if source.moving else None
    return float(np.max(gaps.sum(over) / np.maximum(alive.sum(over), 1)))


def _chi_squares(partitions: Iterable[Array]) -> ChiSquare:
    i, j = np.triu_indices(GROUPS, 1)
    products = np.stack([(deviations @ deviations.mT)[:, i, j] for deviations in partitions], 1).astype(float)
    return ChiSquare(products.mean(2), products.std(2, ddof=1) / np.sqrt(len(i)))


def _in_single(frame: MovingFrame, chart: Chart, t: AnyArray, x: AnyArray) -> Standardised:
    return jax.tree.map(lambda part: part.astype(np.float32), frame.standardised(chart, t, x))


@compiled_for_rows
def _cells(
    network: AutoregressiveNetwork, chart: Chart, frame: MovingFrame, t: AnyArray, x: AnyArray, bits: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Return each point's cell in Morton's order, and its bin along each variable. An ended path has −1."""
    dim, most = x.shape[1], CELLS.steady_bits

    def at_time(given: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        quantiles = jnp.nan_to_num(network.quantiles(_in_single(frame, chart, *given)))
        digits = jnp.clip((quantiles * 2**most).astype(np.int32), 0, 2**most - 1)
        # The last variables are halved first, since they have the most to get wrong.
        halves = (digits[-1 - b % dim] >> (most - 1 - b // dim) & 1 for b in range(most))
        cells = sum(half << (most - 1 - b) for b, half in enumerate(halves)) >> (most - bits)
        bins = (
            digits // (2**most // CELLS.line_bins) + CELLS.line_bins * np.arange(dim, dtype=np.int32)[:, None]
        )
        alive = jnp.isfinite(given[1]).all(0)
        return jnp.where(alive, cells, -1), jnp.where(alive, bins, -1)

    return jax.lax.map(at_time, (t, x))


@compiled_for_rows
def _logs(
    network: AutoregressiveNetwork, chart: Chart, frame: MovingFrame, t: AnyArray, x: AnyArray
) -> AnyArray:
    return jax.lax.map(lambda given: network.logpdf(_in_single(frame, chart, *given)), (t, x))
