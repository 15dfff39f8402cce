"""The rates at which paths reach exits, however seldom, from weighted ensembles at two steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.budget import Budget
from probflux.numerics.error_budget import WORST, ErrorBudget
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, Ensemble
from probflux.simulation.reaction_coordinates import TowardsExits
from probflux.simulation.weighted_ensemble import ENSEMBLE, WeightedEnsemble


@dataclass(frozen=True)
class EscapeSettings:
    """How long the ensembles run, and how the error of a rate is found."""

    pilot_strides: int = 24  # in which a plain ensemble finds the model's step
    step_divisor: float = 2  # on that step, since a rate's bias grows with the barrier
    first_runs: int = 6  # before the error is first estimated
    growth: float = 1.3  # of the runs, between two estimates
    dropped_divisor: int = 5  # the runs over this, from the first on, are left out as not yet settled
    standard_errors: float = 2.5  # in the error
    # The step's bias is the change on doubling it at first order, and a third of that at second. An exit may
    # have either. So the middle is taken off, and the rest is error.
    correction: float = 2 / 3
    left_bias: float = 1 / 3
    step_share: float = 0.6  # of the aim: a bias that is clearly larger halves the step
    most_spread: float = 0.5  # of the replicas' rates. More shows that they lie in wells which don't mix
    most_runs_apart: int = 100  # after which they are not expected to come together


ESCAPE = EscapeSettings()


class Route(NamedTuple):
    """A generator with exits, and points from each well that may hold paths back from those."""

    generator: Generator
    clouds: Sequence[Points]


class Escapes(NamedTuple):
    """The rate to each exit on each route, the relative errors of the worst, and the finer ensembles."""

    rates: list[Array]
    errors: ErrorBudget
    ensembles: list[WeightedEnsemble]
    final: bool  # whether more runs are needless, or of no use


def escapes(
    routes: Sequence[Route], aim: float, rng: np.random.Generator, budget: Budget
) -> Iterator[Escapes]:
    """Yield ever better rates of escape.

    On a single route, paths end at the exits, and the rate is the one that the survivors settle to. Several
    routes make a cycle: paths start each one where they ended the one before, and so the rate is one over
    the mean time (Hill's relation).
    """
    if max(len(route.clouds) for route in routes) > ENSEMBLE.replicas:
        raise NotConverged("the model has too many wells for a rare escape to be timed without a grid")

    def ensembles(dt: float) -> list[WeightedEnsemble]:
        found = []
        for generator, clouds in routes:
            home = np.max([np.median(generator.clearances(cloud), 0) for cloud in clouds], 0)
            restarts = clouds[0] if len(routes) > 1 else None
            found.append(WeightedEnsemble(generator, TowardsExits(home), clouds, dt, rng, restarts))
            if found[-1].entrances() is None:
                raise NotConverged("no path got there: it is empty, out of reach, or behind over 50 kT")
        return found

    budget.stage("splitting paths")
    dt = min(_usual_step(route, rng) for route in routes) / ESCAPE.step_divisor
    fine, coarse = ensembles(dt), ensembles(2 * dt)
    while True:
        wanted = max(ESCAPE.first_runs, ESCAPE.growth * coarse[0].runs)
        while coarse[0].runs < ESCAPE.first_runs or (coarse[0].runs < wanted and budget.on_time()):
            for own in (fine, fine, coarse):  # the finer has the greater weight in the rate
                run_cycle(own)
        each = [_extrapolated(*pair) for pair in zip(fine, coarse, strict=True)]
        _, errors, sure_bias = max(each, key=lambda found: found[1].total)
        hopeless = errors.total >= WORST and fine[0].runs > ESCAPE.most_runs_apart
        yield Escapes([rates for rates, *_ in each], errors, fine, errors.total < aim or hopeless)
        if sure_bias > ESCAPE.step_share * aim:
            dt /= 2
            fine, coarse = ensembles(dt), fine


def run_cycle(ensembles: list[WeightedEnsemble]) -> None:
    """Run each ensemble once. If there are several, each then restarts where the one before it arrives."""
    for ensemble, following in zip(ensembles, [*ensembles[1:], ensembles[0]], strict=True):
        ensemble.run()
        if following is not ensemble and (entrances := ensemble.entrances()) is not None:
            following.restarts = entrances


def _usual_step(route: Route, rng: np.random.Generator) -> float:
    pilot = Ensemble.at(rng.choice(route.clouds[0], PATHS), FIRST_SCALE, COURANT)
    return float(pilot.advance(route.generator, rng, ESCAPE.pilot_strides).shared_step)


def _extrapolated(fine: WeightedEnsemble, coarse: WeightedEnsemble) -> tuple[Array, ErrorBudget, float]:
    """Return the rates without the step's bias, their errors, and how much of that bias is surely left."""

    def measured(ensemble: WeightedEnsemble) -> tuple[Array, float, float]:
        """Return the rates, their total's relative standard error, and how far it is from having settled."""
        first, middle = ensemble.runs // ESCAPE.dropped_divisor, ensemble.runs // 2
        rates = ensemble.rates(slice(first, None))
        total = rates.sum(1).mean() + TINY
        changes = (ensemble.rates(slice(middle, None)) - ensemble.rates(slice(first, middle))).sum(1) / total
        spread, root = rates.std(0, ddof=1).sum() / total, np.sqrt(len(rates))
        drift = max(abs(changes.mean()) - ESCAPE.standard_errors * changes.std(ddof=1) / root, 0)
        apart = rates.sum(1).std() >= ESCAPE.most_spread * rates.sum(1).mean()
        return rates.mean(0), spread / root, WORST if apart else 2 * drift

    (rates, noise, unsettled), (others, other_noise, _) = measured(fine), measured(coarse)
    change = np.log((rates.sum() + TINY) / (others.sum() + TINY))
    sampling = ESCAPE.standard_errors * np.hypot(
        (1 + ESCAPE.correction) * noise, ESCAPE.correction * other_noise
    )
    errors = ErrorBudget(sampling=sampling, steps=ESCAPE.left_bias * abs(change), wells=unsettled)
    sure_bias = ESCAPE.left_bias * (abs(change) - ESCAPE.standard_errors * np.hypot(noise, other_noise))
    return rates * np.exp(ESCAPE.correction * change), errors, sure_bias * (not unsettled)
