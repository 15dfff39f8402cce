"""Signs, in a cloud of paths, that a model has no steady density."""

from collections.abc import Sequence

import numpy as np

from probflux.errors import NoSteadyState
from probflux.model.coefficients import DRIFT, NOISE
from probflux.model.domain import OPEN
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.numerics.frame import bulk

FIRST_SCALE = 1e-60  # the first spread and step of a simulation: below any model's own


def refuse_escape(names: Sequence[str], x: Array, room: Array) -> None:
    """`room` is a distance that each variable is known to have had."""
    middle = np.median(x, 0)
    distance = np.abs(x - middle)
    spread = np.quantile(distance, 0.9, 0)
    escaped = (distance.max(0) > 1e60) | (
        distance.max(0) > 1e12 * np.maximum(spread, room + 1e6 * FIRST_SCALE)
    )
    if escaped.any():
        raise NoSteadyState(f"there is no steady state: {names[escaped.argmax()]} escapes to infinity")


def refuse_repeating(generator: Generator, x: Array, axis: int) -> None:
    """Refuse an open variable along which the model repeats, as it would round an angle."""
    name = generator.names[axis]
    for period in (4 * np.pi, 360) if generator.domain.ends[axis] == (OPEN, OPEN) else ():
        shift = period * np.ceil(10 * x[:, axis].std() / period) * np.eye(generator.dim)[axis]
        pairs = ((generator.values(part, x), generator.values(part, x + shift)) for part in (DRIFT, NOISE))
        if np.ptp(generator.values(DRIFT, x), axis=0).any() and all(
            (np.abs(a - b) <= 1e-9 * np.abs(a).max(0)).all() for a, b in pairs
        ):
            raise NoSteadyState(
                f"there is no steady state: the model repeats along {name}, so nothing holds it in place. "
                f"If {name} is an angle, make it periodic in the domain"
            )


def flat_axis(x: Array) -> int | None:
    """The main variable of a direction in which the cloud has no width, if there is one."""
    x = bulk(x)
    centre, spread = x.mean(0), x.std(0)
    ordered = np.sort(x, 0)
    flat = (np.diff(ordered, axis=0) <= 1e-15 * np.abs(ordered[1:]) + 1e3 * FIRST_SCALE).mean(0) > 0.5
    if flat.any():
        return int(flat.argmax())
    _, sizes, directions = np.linalg.svd((x - centre) / spread, full_matrices=False)
    return int(np.abs(directions[-1]).argmax()) if sizes[-1] < 1e-7 * sizes[0] else None
