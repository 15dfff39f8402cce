"""Trying a model out on a few short paths, for `probflux check`."""

import numpy as np

from probflux.arrays import float64
from probflux.grid import MOST_AXES
from probflux.methods.journey import start_of
from probflux.model.checks import require_continuous, require_finite, require_precision
from probflux.model.ends import require_sound_ends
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
    require_sound_ends(sde, x)
    require_continuous(sde, x, 0.0, noise_only=sde.dim <= MOST_AXES)  # the grid takes a drift that jumps
    require_precision(sde, x)
