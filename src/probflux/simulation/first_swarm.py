"""The start of a swarm: in every well, and with a step that is short enough to lose no path."""

from collections.abc import Callable

import numpy as np

from probflux.errors import NotConverged
from probflux.model.generator import Generator
from probflux.numerics.arrays import Points
from probflux.simulation.ensemble import Ensemble
from probflux.simulation.splitting import BLOCK
from probflux.simulation.stationary_paths import Swarm, mix
from probflux.simulation.wells import fastest_rate

WELL_SHARE = 0.25  # of the paths start in the wells that the search found, so that each is tested
WELL_COURANT = 1.0  # the most for the step times a well's rate. A longer one might throw paths out
TRIAL_SNAPSHOTS = 8  # in which a step must lose no path, or else it is halved
HALVINGS = 8  # at most
MIXED_BLOCKS = 2  # in a `mixed_swarm`. More would each have to mix
MIXING_STEPS = 8  # between its snapshots


def first_swarm(
    generator: Generator,
    make: Callable[[Points, float], Swarm],
    x: Points,
    wells: Points,
    blocks: int,
    dt: float,
    rng: np.random.Generator,
) -> Swarm:
    """Return a swarm from the points `x` and the `wells`, which `make` makes with a step of at most `dt`."""
    start = rng.choice(x, blocks * BLOCK)
    if len(wells):
        chosen = rng.random(len(start)) < WELL_SHARE
        start[chosen] = rng.choice(wells, chosen.sum())
        dt = min(dt, WELL_COURANT / fastest_rate(generator, wells, x.std(0)))
    for step in dt / 2.0 ** np.arange(HALVINGS):
        (trial := make(start, step)).advance(TRIAL_SNAPSHOTS, rng)
        if not trial.lost_share:
            return trial
    raise NotConverged("the model is too stiff in places for paths that share one step")


def mixed_swarm(
    generator: Generator,
    ensemble: Ensemble,
    wells: Points,
    rng: np.random.Generator,
    on_time: Callable[[], bool],
) -> tuple[Swarm, float]:
    """Return paths in the steady state, and the time that they took to forget their start."""

    def make(x: Points, dt: float) -> Swarm:
        return Swarm(generator, x, dt, MIXING_STEPS)

    swarm = first_swarm(generator, make, ensemble.x, wells, MIXED_BLOCKS, float(ensemble.shared_step), rng)
    return swarm, mix(swarm, rng, on_time) * swarm.steps * swarm.dt
