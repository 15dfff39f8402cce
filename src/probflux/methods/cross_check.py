"""A result against fresh simulation, which shares none of its machinery."""

import numpy as np
from scipy.stats import ks_2samp

from probflux.arrays import Array
from probflux.estimation.shape import Shape
from probflux.model.sde import SDE
from probflux.results.report import Check
from probflux.simulation.ensemble import PATHS, Ensemble

RUNS = 6
SCHEME = 0.03  # what the simulator's own steps may shift a distribution function by
SCHEME_AT_WALLS = 0.15


def stays_put(
    sde: SDE, shape: Shape, error: float, ensemble: Ensemble, memory: int, rng: np.random.Generator
) -> Check | None:
    """Paths that start from a steady density must keep it, however slowly they mix."""
    if not error < 0.5:
        return None
    x = shape.draw(2 * RUNS * PATHS, rng)
    ensemble = ensemble._replace(courant=ensemble.courant / 2, shared_step=ensemble.shared_step / 2)
    runs = [ensemble.restarted(part).advance(sde, rng, 2 * memory + 4).x for part in np.split(x[::2], RUNS)]
    return compared(sde, x[1::2], np.concatenate(runs), error)


def compared(sde: SDE, x: Array, paths: Array, error: float) -> Check:
    """Samples `x` of a result, against paths. Moments are of the middle 98%, since tails may be heavy."""
    # The simulator does not resolve the layer next to a wall.
    inner = sde.domain.bounds.T + [[0.1], [-0.1]] * np.ptp(np.quantile(x, [0.05, 0.95], 0), axis=0)
    gaps = ks_2samp(np.clip(x, *inner), np.clip(paths, *inner), method="asymp").statistic
    low, high = np.quantile(x, [0.01, 0.99], 0)
    own, theirs = np.clip(x, low, high), np.clip(paths, low, high)
    noise = 2.5 * np.sqrt(1 / len(x) + 1 / len(paths))
    return Check(
        variable=sde.names[gaps.argmax()],
        marginals=float(gaps.max()),
        means=float(np.abs((theirs.mean(0) - own.mean(0)) / own.std(0)).max()),
        spreads=float(np.abs(theirs.std(0) / own.std(0) - 1).max()),
        allowed=float(noise + error + (SCHEME_AT_WALLS if sde.domain.bounded else SCHEME)),
    )
