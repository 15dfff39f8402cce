"""Checks on a model that need points at which to try it."""

from functools import partial

import jax
import numpy as np

from probflux.arrays import Array, compiled, in_chunks
from probflux.errors import ModelError
from probflux.model.dynamics import Field
from probflux.model.functions import FLOAT32_REMEDY, TracedField
from probflux.model.sde import SDE


def field_at(field: Field, x: Array, t: float = 0.0) -> Array:
    """The drift or noise at points, with shape (n, d, 1 or m)."""
    return in_chunks(partial(_field_at, field, np.asarray(t)), x, size=512).reshape(*x.shape, -1)


def is_finite(sde: SDE, x: Array) -> Array:
    return np.all(
        [np.isfinite(field_at(f, x)).all((1, 2)) for f in (sde.dynamics.drift, sde.dynamics.noise)], 0
    )


def require_finite(sde: SDE, x: Array) -> None:
    for what, field in (("drift", sde.dynamics.drift), ("noise", sde.dynamics.noise)):
        for point, axis in np.argwhere(~np.isfinite(field_at(field, x)).all(2))[:1]:
            place = ", ".join(
                f"{name} = {value:.3g}" for name, value in zip(sde.names, x[point], strict=True)
            )
            cause = f"the {what} of {sde.names[axis]} is not finite at {place}"
            cause += ". It must be defined on the whole space"
            raise ModelError(sde.equations.lines[axis].complaint(cause) if sde.equations else cause)


def require_precision(sde: SDE, x: Array) -> None:
    """Refuse a function whose float32 constants are too coarse for the scale that the points `x` show."""
    rng = np.random.default_rng(0)
    for what, field in (("drift", sde.dynamics.drift), ("noise", sde.dynamics.noise)):
        if isinstance(field, TracedField) and field.has_float32:
            exact = field_at(field, x)
            for _ in range(2):
                moved = np.abs(field_at(field.nudged(rng), x) - exact).mean((0, 2))
                if (moved > 3e-4 * np.abs(exact).mean((0, 2))).any():
                    raise ModelError(
                        f"the {what} has float32 constants whose rounding changes it. {FLOAT32_REMEDY}"
                    )


@compiled
def _field_at(field: Field, t: Array, x: Array) -> Array:
    return jax.vmap(lambda point: field(t, point))(x)
