"""First passage that takes many relaxation times: plain paths at first, and then a steady rate of escape.

Paths that have not ended by then have forgotten their start, so the survival falls as one exponential.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.distributions.exit_times import ExitSolution
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import Array, Points
from probflux.numerics.refinement import Round, refine
from probflux.simulation.escapes import Escapes, Route, escapes
from probflux.simulation.exit_times import FINENESS, Exits, exit_times
from probflux.simulation.splitting import BLOCK
from probflux.simulation.weighted_ensemble import ENSEMBLE
from probflux.solvers.paths.exit_curves import curves_of
from probflux.solvers.solver import Context, Solution


@dataclass(frozen=True)
class LongPassageSettings:
    """When a passage counts as long, and how its two parts are joined."""

    strides: int = 150  # of plain paths: about a hundred of the fastest relaxation times
    pilot_paths: int = 1024
    least_left: float = 0.3  # of the paths that are left halfway, if plain simulation is to be given up
    fewest_left: int = 30  # and at least so many
    batch: int = 2048  # plain paths in one run
    aim: float = 0.7  # of `tol`, for the rate
    early_share: float = 0.3  # of `tol`, for the share of the paths that end early
    standard_errors: float = 2.5
    fewest_exits: int = 100  # from which the early curves are smoothed. With fewer they are straight
    tail: tuple[float, float, int] = (
        0.02,
        40,
        70,
    )  # the first and last knots in mean times, and their number


LONG = LongPassageSettings()


def is_long(generator: Generator, law: InitialLaw, context: Context) -> bool:
    """Say whether many paths would outlast a plain simulation."""
    x = law.draw(LONG.pilot_paths, context.rng)
    pilot = exit_times(generator, x, FINENESS, context.rng, context.budget.on_time, LONG.strides)
    return len(pilot.survivors) > max(
        LONG.fewest_left, LONG.least_left * np.sum(pilot.times > pilot.reached / 2)
    )


def solve_long(generator: Generator, law: InitialLaw, wells: Points, context: Context) -> Solution:
    """Time the escape from the `wells` by splitting, and join it to plain paths from the start."""
    rng, budget = context.rng, context.budget

    def plain(fineness: float) -> Exits:
        strides = LONG.strides * FINENESS / fineness
        return exit_times(generator, law.draw(LONG.batch, rng), fineness, rng, budget.on_time, strides)

    coarse, fine = list[Exits](), list[Exits]()
    while not fine or (_noise(fine) > LONG.early_share * context.tol and budget.on_time(2 * budget.elapsed)):
        budget.stage(f"{len(fine) * LONG.batch:,} paths")
        coarse.append(plain(FINENESS))
        fine.append(plain(FINENESS / 2))
    clouds = [np.concatenate([run.survivors for run in fine]), *wells[:, None]]
    end = min(run.reached for run in fine + coarse)

    def rounds() -> Iterator[Round[Solution]]:
        for found in escapes([Route(generator, clouds)], LONG.aim * context.tol, rng, budget):
            solution = _joined(fine, coarse, end, found)
            yield Round(solution, solution.error, found.final, supersedes=True)

    return refine(rounds(), budget)


def _noise(runs: list[Exits]) -> float:
    """Return the relative error of the share that is left."""
    left = sum(len(run.survivors) for run in runs) + 1
    return LONG.standard_errors * float(np.sqrt(max(1 / left - 1 / (len(runs) * LONG.batch), 1 / left**2)))


def _joined(fine: list[Exits], coarse: list[Exits], end: float, found: Escapes) -> Solution:
    """Return the plain paths' exits up to the time `end`, and after it those at the steady rates."""
    [rates] = found.rates
    times, way = (np.concatenate(part) for part in zip(*(run[:2] for run in fine), strict=True))
    times[times > end] = np.inf
    rate, left = rates.sum(), np.isinf(times).mean()
    knots, shares, slopes = _early_curves(times, way, len(rates), end)
    later = np.geomspace(*LONG.tail)[:, None]
    spent = np.minimum(times, end)
    exits = ExitSolution(
        np.r_[knots, end + later[:, 0] / rate],
        np.vstack([shares, shares[-1] - left * np.expm1(-later) * rates / rate]),
        np.vstack([slopes[:-1], left * rates, left * np.exp(-later) * rates]),
        spent.mean() + left / rate,
        np.mean(spent**2) + 2 * left * (end + 1 / rate) / rate,
    )
    noise, other = _noise(fine), np.mean([run.times > end for run in coarse])
    # The plain paths of the second half must end at the rate that splitting found.
    seen, due = np.sum(spent[spent < end] > end / 2), rate * np.maximum(spent - end / 2, 0).sum()
    excess = max(abs(seen - due) - LONG.standard_errors * np.sqrt(due + 1) - found.errors.total * due, 0)
    errors = found.errors.plus(
        sampling=noise, steps=max(abs(other / left - 1) - noise, 0), wells=2 * excess / (left * len(times))
    )
    return Solution(exits, errors, len(times) + ENSEMBLE.replicas * BLOCK, found.ensembles[0].runs)


def _early_curves(times: Array, way: Array, ways: int, end: float) -> tuple[Array, Array, Array]:
    """Return the curves of the plain paths, with a last knot at `end`."""
    ended = np.isfinite(times)
    total = np.bincount(way[ended], minlength=ways) / len(times)
    knots, shares, rates = np.zeros(1), np.zeros((1, ways)), np.zeros((1, ways))
    if ended.sum() >= LONG.fewest_exits:
        knots, shares, rates = (part[:-1] for part in curves_of(times, way, ways))
    return np.r_[knots, end], np.vstack([shares, total]), np.vstack([rates, rates[-1]])
