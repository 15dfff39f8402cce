"""Sample paths at evenly spaced times, for `SDE.simulate`."""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from probflux.arguments import require_seed, require_time
from probflux.errors import ModelError, NotConverged
from probflux.model.boundaries import with_fading_noise, with_sticky_walls
from probflux.model.checks import require_finite
from probflux.model.clocks import with_clocks
from probflux.model.events import require_sound
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.model.population import seeing_law
from probflux.model.start import truncated
from probflux.model.stop_times import StopTimes
from probflux.model.terms.moving_walls import MovingWalls
from probflux.model.wall_frame import in_wall_frame, narrowest_share
from probflux.numerics.arrays import Array
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import COURANT, PATHS, STRIDE, Ensemble
from probflux.simulation.history import MOST_NUMBERS

MOST_STRIDES = 10**6  # ends a run that would otherwise seem to hang
REFINEMENT = 4  # of the usual step, since these paths are the answer and not just a guide to a solver


class Paths(NamedTuple):
    """Sample paths: `t` has shape (times,), and `x` has shape (paths, times, d). An absorbed path is NaN."""

    t: Array
    x: Array


def sample_paths(
    generator: Generator, law: InitialLaw, t_end: float, paths: int, times: int, seed: int
) -> Paths:
    """Check the user's arguments, and return paths from `law` at `times` times from 0 to `t_end`."""
    require_time(t_end)
    narrowest_share(generator, t_end)
    if not (isinstance(paths, Integral) and isinstance(times, Integral) and paths > 0 and times > 1):
        raise ModelError("paths must be a whole number from 1 up, and times one from 2 up")
    if paths * times * generator.dim > MOST_NUMBERS:
        raise ModelError(f"paths × times × variables may be at most {MOST_NUMBERS:,}")
    rng = np.random.default_rng(require_seed(seed))
    t = np.linspace(0, t_end, times)
    # The step is found from the cloud's spread, which takes a full ensemble.
    law, walls, generator = (
        truncated(law, generator.domain),
        generator.terms(MovingWalls),
        in_wall_frame(generator),
    )
    x, generator = law.draw(max(paths, PATHS), rng), seeing_law(generator, law)
    require_finite(generator, x)
    require_sound(generator, x)
    soon = generator.domain.fold(
        x + t[1] * np.nan_to_num(generator.drift_at(x))
    )  # the start may be on a wall
    generator = with_fading_noise(with_sticky_walls(generator, x, t_end), np.vstack([x, soon]))
    dim, generator = generator.dim, with_clocks(generator)
    stops, x = StopTimes(generator, t_end), np.pad(x, [(0, 0), (0, generator.dim - dim)])
    ensemble = Ensemble.at(x, FIRST_SCALE, COURANT / REFINEMENT)
    cutoffs = rng.random(paths)  # a path is absorbed once its chance of survival falls to its cutoff
    rows = [x[:paths]]
    strides = 0
    for until in t[1:]:
        while ensemble.clock.min() < until - 1e-9 * t[1] and (ensemble.survival[:paths] > cutoffs).any():
            longest = min(float(ensemble.shared_step), t[1] / STRIDE)
            ensemble = ensemble._replace(
                own_step=np.minimum(ensemble.own_step, longest), shared_step=np.asarray(longest)
            )
            stop = stops.next(ensemble.clock.min() + 1e-12 * t[1], until, ensemble.x)
            ensemble = ensemble.advance(generator, rng, until=stop)
            strides += 1
            if strides > MOST_STRIDES or ensemble.own_step.min() < 1e-14 * ensemble.clock.min():
                raise NotConverged(
                    f"paths escape to infinity, or events or steps are too many, near t = {until:.3g}"
                )
        require_sound(generator, ensemble.x[ensemble.survival > 0.5], until)
        rows.append(np.where((ensemble.survival[:paths] > cutoffs)[:, None], ensemble.x[:paths], np.nan))
    shift, scale = walls[0].frame(t, dim)[:2] if walls else (0, 1)
    return Paths(t, shift + scale * np.stack(rows, 1)[..., :dim])
