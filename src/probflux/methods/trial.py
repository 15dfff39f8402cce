"""Trying a model out on a few short paths, for `probflux check`."""

import numpy as np

from probflux.arrays import float64
from probflux.grid import MOST_AXES
from probflux.methods.journey import start_of
from probflux.model.checks import require_continuous_noise, require_finite, require_precision, require_smooth
from probflux.model.ends import require_no_bounce
from probflux.model.features import boxes_between, find_features
from probflux.model.sde import SDE
from probflux.simulation.burn_in import origin_of
from probflux.simulation.degeneracy import TINY
from probflux.simulation.ensemble import COURANT, PATHS, Ensemble

STRIDES = 80


@float64
def try_out(sde: SDE) -> None:
    """Raise what a solve would raise about the model itself."""
    rng = np.random.default_rng(0)
    x = start_of(sde, None).draw(PATHS, rng) if sde.initial else origin_of(sde)[0]
    x = sde.domain.fold(x + TINY * rng.standard_normal((PATHS, sde.dim)))
    require_finite(sde, x)
    x = Ensemble.at(x, TINY, COURANT).advance(sde, rng, STRIDES).x
    # Paths are turned back where the model is not finite, so look a little beyond them.
    x = sde.domain.fold(x + 0.3 * (x - np.median(x, 0)))
    require_finite(sde, x)
    require_no_bounce(sde, x)
    if sde.dim > MOST_AXES:
        require_smooth(sde, x)
    else:  # the grid takes a drift that jumps
        boxes = boxes_between(*np.linspace(x.min(0), x.max(0), 17).T, np.zeros(1))
        require_continuous_noise(sde, find_features(sde, *boxes, x.std(0) + TINY))
    require_precision(sde, x)
