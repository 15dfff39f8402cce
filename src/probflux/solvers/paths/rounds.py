"""Rounds of fitting and testing, by which the paths method brings a density's error under `tol`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import ErrorBudget
from probflux.numerics.refinement import Round, refine
from probflux.solvers.paths.network import AutoregressiveNetwork
from probflux.solvers.paths.source import SNAPSHOTS, PathSource
from probflux.solvers.paths.training import Trainer
from probflux.solvers.paths.validation import CELLS, Tally, bits_for, distance_between, points_for
from probflux.solvers.solver import Context, Solution

Finish = Callable[[AutoregressiveNetwork, ErrorBudget, int], Solution]  # is given the optimiser's steps too

AIM = 0.78  # of `tol`, a little under what counts as converged


@dataclass(frozen=True)
class RoundSettings:
    """How time is shared between fitting and testing, and how their findings become an error."""

    first_passes: int = 4
    growth: float = 2 ** (1 / 3)  # of the passes in a round
    # A test is dear, so it waits until the error may have met the aim, or the passes have grown by a ratio.
    fastest_fall: float = 0.6  # the power of the passes by which the error may fall
    test_ratio: float = 4
    # Cells can't see what is finer than they are, but the fit's change since half as many passes can. Its
    # error counts as at least this share of that change.
    change_share: float = 0.7
    step_share: float = 0.45  # of the error, that the step's bias may have before the step is shortened
    step_target: float = 0.3  # the share at which it is then aimed
    most_divisor: float = 4  # of the step at once, since the order may be higher than was thought
    step_test_aims: float = 4  # the step is tested for the aim itself once the error is within so many aims
    most_doublings: int = 2  # of a test's points, while its noise alone keeps it from passing
    testing_share: float = 0.12  # of the time, which is kept back for the last test
    longest_reserved: float = 3600  # seconds, of which that share is taken at most
    most_shortenings: int = 4  # of the step in one test, since losses may have another cause
    finishing_seconds: float = 1.5  # are kept back after that, for the check against simulation
    step_test_share: float = 0.25  # of the time left, at most, for one test of the step
    patience: int = 4  # the fit gives up if this many times the passes have brought no progress
    progress: float = 0.9  # the error must fall to this share of an earlier one to count as progress


ROUNDS = RoundSettings()


def fit(source: PathSource, aim: float, context: Context, finish: Finish) -> Solution:
    """Fit a network to the source's points until its error is under `aim` or stops falling, or time is up."""
    with context.budget.limited(1, reserve=ROUNDS.finishing_seconds):
        rounds = _rounds(source, aim, context.rng, context.budget, finish)
        return refine(rounds, context.budget, lambda best: context.keep(lambda: best))


def room_left(aim: float, taken: float) -> float:
    """Return the error that is left to aim at, once a part is `taken`. It is never under half of the aim."""
    return max(aim**2 - taken**2, (aim / 2) ** 2) ** 0.5


def _rounds(
    source: PathSource, aim: float, rng: np.random.Generator, budget: Budget, finish: Finish
) -> Iterator[Round[Solution]]:
    trainer, probes = Trainer(source, rng), source.for_training(0, int(rng.integers(2**62)))
    networks = {0: trainer.network}  # by their passes
    tested: dict[int, float] = {}  # and their errors, for those that were tested
    step_error = step_level = np.inf  # the step's bias, and the error for which it was measured
    reserve = ROUNDS.testing_share * min(budget.max_seconds - budget.elapsed, ROUNDS.longest_reserved)
    while True:
        budget.stage("fitting to paths")
        passes = max(trainer.passes * ROUNDS.growth, trainer.passes + ROUNDS.first_passes)
        trainer.take_pass()
        while (on_time := budget.on_time(reserve)) and trainer.passes < passes:
            trainer.take_pass()
        network, passes = trainer.network, trainer.passes
        halfway = min(networks, key=lambda earlier: abs(earlier - passes / 2))
        change = ROUNDS.change_share * distance_between(source, networks[halfway], network, probes)
        last = max(tested, default=0)
        expected = max(change, tested.get(last, 0) * (last / passes) ** ROUNDS.fastest_fall)
        networks[passes], trainer.error = network, expected
        level = aim if expected < ROUNDS.step_test_aims * aim and on_time else max(aim, expected)
        due = expected < aim or not on_time or passes >= ROUNDS.test_ratio * last
        if level == aim < step_level or (due and level < step_level / ROUNDS.step_test_aims):
            budget.stage("checking the step")
            with budget.limited(ROUNDS.step_test_share):
                step_error, step_level = _step_error(source, network, level, on_time, rng, budget), level
        room = room_left(aim, step_error)
        if not due or (room < expected < aim and on_time):
            continue
        budget.stage("checking")
        errors = ErrorBudget(
            shape=_shape_error(source, network, change, max(room, change), room, rng, budget),
            steps=step_error,
        )
        tested[passes] = errors["shape"]
        earlier = [error for before, error in tested.items() if before * ROUNDS.patience <= passes]
        stalled = bool(earlier) and errors["shape"] > ROUNDS.progress * min(earlier)
        final = errors.total <= aim or errors["shape"] < room or stalled or not budget.on_time(reserve)
        yield Round(finish(network, errors, SNAPSHOTS * passes), errors.total, final, supersedes=True)


def _shape_error(
    source: PathSource,
    network: AutoregressiveNetwork,
    least: float,
    expected: float,
    aim: float,
    rng: np.random.Generator,
    budget: Budget,
) -> float:
    """Return the L1 distance from the network's density to that of the paths, which is at `least` this."""
    bits = bits_for(source)
    tally = Tally(source, network, min(bits + CELLS.level_bits, CELLS.steady_bits))
    for doublings in range(ROUNDS.most_doublings + 1):
        tally.fill(points_for(bits, expected) * 2**doublings, rng, budget.on_time)
        found = tally.against_fit()
        if not max(least, found.distance(bits, caution=0)) < aim < found.distance(bits):
            break
    return max(least, found.distance(bits))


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
    for shortenings in range(ROUNDS.most_shortenings + 1):
        ratio = source.coarsening**source.order - 1
        allowed = ratio * ROUNDS.step_share * level
        tallies = [Tally(source, network, CELLS.step_bits, coarse) for coarse in (False, True)]
        for doublings in range(ROUNDS.most_doublings + 1):
            for tally in tallies:
                tally.fill(2 * points_for(CELLS.step_bits, allowed) * 2**doublings, rng, budget.on_time)
            found = tallies[0].against(tallies[1])
            if not found.distance(CELLS.step_bits, caution=-1) < allowed < found.distance(CELLS.step_bits):
                break
        error = found.distance(CELLS.step_bits) / ratio + 2 * source.lost_share
        needed = (
            found.distance(CELLS.step_bits, caution=-1) / ratio + 2 * source.lost_share
            > ROUNDS.step_share * level
        )
        if not (needed and may_shorten and shortenings < ROUNDS.most_shortenings and budget.on_time()):
            break
        divisor = (error / (ROUNDS.step_target * level)) ** (1 / source.order)
        source.shorten_step(min(divisor, ROUNDS.most_divisor), rng)
    return error
