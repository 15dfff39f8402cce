"""A short simulation that finds faults in a model without solving it, for `probflux check`."""

import numpy as np

from probflux.model.boundaries import require_no_bounce
from probflux.model.checks import (
    MOST_GRID_VARIABLES,
    require_continuous_noise,
    require_finite,
    require_precision,
    require_smooth,
)
from probflux.model.events import require_sound
from probflux.model.features import boxes_between, find_features
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.wall_frame import in_wall_frame
from probflux.numerics.calls import float64
from probflux.simulation.burn_in import starting_point
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, Ensemble

STRIDES = 80  # enough for the step to grow from FIRST_SCALE and for paths to spread, but quick
OVERSHOOT = 0.3  # the share by which the cloud is widened, as paths turn back where the model is not finite
BOXES = 16  # along each variable, in which jumps of the noise are sought


@float64
def try_out(generator: Generator, law: InitialLaw | None) -> None:
    """Raise what a solve would raise about the model itself, on paths from `law` or the `starting_point`."""
    rng, generator = np.random.default_rng(0), in_wall_frame(generator)
    x = law.draw(PATHS, rng) if law else starting_point(generator)[0]
    x = generator.domain.fold(x + FIRST_SCALE * rng.standard_normal((PATHS, generator.dim)))
    require_finite(generator.seeing(x), x)
    x = settled = Ensemble.at(x, FIRST_SCALE, COURANT).advance(generator, rng, STRIDES).x
    x = generator.domain.fold(x + OVERSHOOT * (x - np.median(x, 0)))
    generator = generator.seeing(x)
    require_finite(generator, x)
    require_sound(generator, settled)
    require_no_bounce(generator, x)
    if generator.dim > MOST_GRID_VARIABLES:
        require_smooth(generator, x)
    else:  # the grid takes a drift that jumps
        boxes = boxes_between(*np.linspace(x.min(0), x.max(0), BOXES + 1).T, np.zeros(1))
        require_continuous_noise(generator, find_features(generator, *boxes, x.std(0) + FIRST_SCALE))
    require_precision(generator, x)
