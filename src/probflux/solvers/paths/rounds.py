"""Rounds of fitting and testing, by which the paths method brings a density's error under `tol`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.solvers.paths.network import AutoregressiveNetwork
from probflux.solvers.paths.source import SNAPSHOTS, PathSource
from probflux.solvers.paths.training import Trainer
from probflux.solvers.paths.validation import CELLS, Tally, bits_for, distance_between, points_for

AIM = 0.78  # of `tol`, a little under what counts as converged


@dataclass(frozen=True)
class RoundSettings:
    """How time is shared between fitting and testing, and how their findings become an error."""

    first_passes: int = 4
    doubling_rounds: int = 3  # in which the passes double
    # Cells can't see what is finer than they are, but the fit's change since half as many passes can. Its error
    # counts as at least this share of that change.
    change_share: float = 0.7
    step_share: float = 0.45  # of the error, that the step's bias may have before the step is shortened
    step_target: float = 0.3  # the share at which it is then aimed
    most_shortening: float = 4  # at once, since the order may be higher than was thought
    step_test_aims: float = 4  # the step is tested for the aim itself once the error is within so many aims
    most_doublings: int = 3  # of a test's points, while its noise alone keeps it from passing
    testing_share: float = 0.12  # of the time, which is kept back for the last test
    patience: int = 6  # rounds without progress before giving up
    progress: float = 0.9  # the error must fall to this share of an earlier one to count as progress


ROUNDS = RoundSettings()


class Fitted(NamedTuple):
    """A network, its errors, and the optimiser's steps so far."""

    network: AutoregressiveNetwork
    errors: ErrorBudget
    steps: int


def fit(
    source: PathSource, aim: float, rng: np.random.Generator, budget: Budget, keep: Callable[[Fitted], None]
) -> Fitted:
    """Fit a network to the source's points until its error is under `aim` or stops falling, or time is up."""
    return refine(_rounds(source, aim, rng, budget), budget, keep)


def _rounds(source: PathSource, aim: float, rng: np.random.Generator, budget: Budget) -> Iterator[Round[Fitted]]:
    trainer, probes = Trainer(source, rng), source.for_training(0, int(rng.integers(2**62)))
    networks = {0: trainer.network}  # by their passes
    errors: list[float] = []
    step_error = step_aim = np.inf  # the step's bias, and the error for which that was measured
    reserve = ROUNDS.testing_share * (budget.max_seconds - budget.elapsed)
    passes = float(ROUNDS.first_passes)
    while True:
        budget.stage("fitting to paths")
        with budget.limited(1, reserve=reserve):
            while trainer.passes < round(passes) and (not trainer.passes or budget.on_time()):
                trainer.take_pass()
        late, network = trainer.passes < round(passes), trainer.network
        halfway = min(networks, key=lambda earlier: abs(earlier - trainer.passes / 2))
        change = ROUNDS.change_share * distance_between(source, networks[halfway], network, probes)
        networks[trainer.passes], trainer.error = network, change

        budget.stage("checking")
        level = aim if change < ROUNDS.step_test_aims * aim and not late else max(aim, change)
        if level < step_aim / ROUNDS.step_test_aims or level == aim < step_aim or late and step_error > level / 2:
            step_error, step_aim = _step_error(source, network, level, not late, rng, budget), level
        room = np.sqrt(max(aim**2 - step_error**2, aim**2 / 4))
        shape = _shape_error(source, network, change, room, rng, budget)
        found = ErrorBudget(shape=shape, steps=step_error)
        errors.append(found.total)
        earlier, latest = errors[: -ROUNDS.patience], errors[-ROUNDS.patience :]
        stalled = bool(earlier) and WORST / 2 > min(latest) > ROUNDS.progress * min(earlier)
        final = found.total <= aim or late or stalled
        if DEBUG: print(trainer.passes, "%.1fs" % budget.elapsed, "change %.4f" % change, dict(found), DEBUG(network))
        yield Round(Fitted(network, found, SNAPSHOTS * trainer.passes), found.total, final)
        passes = max(passes * 2 ** (1 / ROUNDS.doubling_rounds), trainer.passes + ROUNDS.first_passes)

DEBUG = None

def _shape_error(
    source: PathSource,
    network: AutoregressiveNetwork,
    least: float,
    aim: float,
    rng: np.random.Generator,
    budget: Budget,
) -> float:
    """Return the L1 distance from the network's density to that of the paths, which is at `least` this."""
    bits, level = bits_for(source), max(aim, least)
    finest = min(bits + CELLS.level_bits, CELLS.steady_bits) // CELLS.level_bits * CELLS.level_bits
    if least > aim:  # the round can't be the last for its error's sake, so a rough test will do
        bits, finest = CELLS.step_bits, min(finest, CELLS.least_bits + CELLS.level_bits)
    tally = Tally(source, network, finest)
    for doublings in range(ROUNDS.most_doublings + 1):
        tally.fill(points_for(bits, level) * 2**doublings, rng, budget.on_time)
        found = tally.against_fit()
        if not max(least, found.distance(level, caution=0)) < aim < found.distance(level):
            break
    if DEBUG: print("   chi", np.round(100 * np.sign(found.value.max(0)) * abs(found.value.max(0)) ** .5, 2), np.round(100 * found.noise.max(0) ** .5, 2), tally.points)
    return max(least, found.distance(level))


def _step_error(
    source: PathSource,
    network: AutoregressiveNetwork,
    level: float,
    may_shorten: bool,
    rng: np.random.Generator,
    budget: Budget,
) -> float:
    """Return the L1 bias of the simulator's step, once that is short enough for an error of `level`.

    It is Richardson's estimate from paths with a coarser step. Lost paths count too.
    """
    while True:
        ratio = source.coarsening**source.order - 1
        allowed = ratio * ROUNDS.step_share * level
        tallies = [Tally(source, network, CELLS.step_bits, coarse) for coarse in (False, True)]
        for doublings in range(ROUNDS.most_doublings + 1):
            for tally in tallies:
                tally.fill(2 * points_for(CELLS.step_bits, allowed) * 2**doublings, rng, budget.on_time)
            found = tallies[0].against(tallies[1])
            if not found.distance(allowed, caution=-1) < allowed < found.distance(allowed):
                break
        error = found.distance(allowed) / ratio + 2 * source.lost_share
        needed = found.distance(allowed, caution=-1) / ratio + 2 * source.lost_share > ROUNDS.step_share * level
        if DEBUG: print("   step", error, needed, tally.points, source.order, "%.1fs" % budget.elapsed)
        if not (needed and may_shorten and budget.on_time()):
            return error
        divisor = (error / (ROUNDS.step_target * level)) ** (1 / source.order)
        source.shorten_step(min(divisor, ROUNDS.most_shortening), rng)
