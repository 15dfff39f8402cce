"""Means under a fit, by importance sampling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from probflux.arrays import CHUNK, Array
from probflux.estimation.constants import MOST_POINTS
from probflux.estimation.fit import Fit
from probflux.estimation.proposal import Proposal

BLOCKS = 128  # drawn at a time
SHELLS = 8  # each half as far out as the next, in which tails are judged


@dataclass(frozen=True)
class Estimate:
    """A number and its error, which covers sampling and the density's own error."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __str__(self) -> str:
        return f"{self.value:.6g} ± {self.error:.2g}"


@dataclass(frozen=True)
class Pool:
    """Weighted points, in independent blocks of CHUNK."""

    x: Array
    weights: Array
    gauge: Array

    def mean(self, values: Array) -> Array:
        return self.weights @ values / self.weights.sum()

    def unresolved(self, values: Array) -> bool:
        """Whether a mean rests on a single point, or on the guess that stands in for the density far out."""
        shares = self.weights * np.abs(values - np.median(values))
        return bool(max(shares.max(), shares[self.gauge > 1].sum()) > 0.1 * shares.sum())

    def diverges(self, values: Array) -> bool:
        """Whether a mean is carried by ever farther points of a heavy tail, and so may be infinite."""
        shell = np.clip(np.ceil(np.log2(self.gauge + 1e-300)) + SHELLS, 0, SHELLS + 1).astype(int)
        mass, share = (
            np.bincount(shell, w / (w.sum() + 1e-300), SHELLS + 2)[1:-1]
            for w in (self.weights, self.weights * np.abs(values - np.median(values)))
        )
        power_law = (mass[:-1] < 0.05) & (mass[:-1] > mass[1:]) & (mass[1:] > mass[:-1] / 50)
        carried = power_law & (share[1:] > 0.8 * share[:-1]) & (share[1:] > 1e-3)
        return bool((carried[1:] & carried[:-1]).any())


def pools(fit: Fit, proposal: Proposal, rng: np.random.Generator) -> Iterator[Pool]:
    while True:
        x, log_proposal = proposal.draw(BLOCKS * CHUNK, rng)
        yield Pool(x, np.exp(fit.logpdf(x) - log_proposal), fit.gauge(x))


def average(
    function: Callable[[Pool], Array], source: Iterator[Pool], density_error: float, rtol: float | None
) -> Estimate:
    """The mean of `function`, from as many pools as bring its sampling error under `rtol`."""
    sums, shift = np.zeros((4, 0)), 0.0
    for pool in source:
        values = function(pool)
        shift = shift if sums.size else pool.mean(values)  # so that squares keep their precision
        parts = np.stack(
            [
                np.ones_like(values),
                values - shift,
                (values - shift) ** 2,
                np.abs(values - shift) * (pool.gauge > 1),
            ]
        )
        sums = np.hstack([sums, (parts * pool.weights).reshape(4, -1, CHUNK).sum(2)])
        _, mean, square, beyond = sums.sum(1) / sums[0].sum()
        noise = (sums[1] - mean * sums[0]).std() / sums[0].mean() / np.sqrt(sums.shape[1] - 1)
        if rtol is None or 2 * noise < rtol * abs(shift + mean) or sums.shape[1] * CHUNK >= MOST_POINTS:
            break
    # A relative error g in the density moves the mean by at most sd(f)·sd(g).
    spread = np.sqrt(max(square - mean**2, 0))
    unseen = (
        3 / (sums.shape[1] * CHUNK) * (spread < 1e-12 * abs(shift) + 1e-300)
    )  # an event that no point met
    return Estimate(float(shift + mean), float(np.hypot(2 * noise, spread * density_error) + beyond + unseen))
