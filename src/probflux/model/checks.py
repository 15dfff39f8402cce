"""Checks on a model that need points at which to try it."""

from functools import partial

import jax
import numpy as np

from probflux.arrays import CHUNK, Array, compiled, in_chunks
from probflux.errors import ModelError
from probflux.model.dynamics import Field
from probflux.model.functions import FLOAT32_REMEDY, TracedField
from probflux.model.operator import Operator
from probflux.model.sde import SDE


def field_at(field: Field, x: Array, t: float = 0.0) -> Array:
    """A field at points, with shape (n, rows, columns)."""
    values = in_chunks(partial(_field_at, field, np.asarray(t)), x, size=CHUNK if x.shape[1] <= 4 else 64)
    return values if values.ndim == 3 else values.reshape(len(x), -1, 1)


def is_finite(sde: SDE, x: Array) -> Array:
    return np.all(
        [np.isfinite(field_at(f, x)).all((1, 2)) for f in (sde.dynamics.drift, sde.dynamics.noise)], 0
    )


def require_finite(sde: SDE, x: Array, t: float = 0.0) -> None:
    for what, field in (("drift", sde.dynamics.drift), ("noise", sde.dynamics.noise)):
        for point, axis in np.argwhere(~np.isfinite(field_at(field, x, t)).all(2))[:1]:
            # Paths begin a hair from the origin.
            place = (
                "beside the origin" if 0 < np.abs(x[point]).max() < 1e-50 else f"at {sde.describe(x[point])}"
            )
            cause = f"the {what} of {sde.names[axis]} is not finite {place}. Check its parameters. "
            cause += "If a variable can't be negative, say so in the domain: x = { lower = 0 }"
            raise ModelError(sde.equations.lines[axis].complaint(cause) if sde.equations else cause)


def require_continuous(sde: SDE, x: Array, t: float, noise_only: bool = False) -> None:
    """Refuse coefficients that jump between the points `x`. Derivatives miss a jump, and so would the fit."""
    if noise_only and sde.dynamics.additive:
        return
    operator, rng = Operator.unscaled(sde), np.random.default_rng(0)
    start, end = rng.choice(x, (2, 64))
    start[:2], end[:2] = x[x.argmin(0)[[0, -1]]], x[x.argmax(0)[[0, -1]]]
    lines, size = np.arange(64), None
    # Zoom in on the roughest spot of each line. Only a jump is as large at the end as it was.
    for _ in range(9):
        points = np.linspace(start, end, 32, axis=1)
        found = operator.at(points.reshape(-1, sde.dim), t)
        diagonal = np.broadcast_to(np.diagonal(found.diffusion, 0, 1, 2), found.transport.shape)
        values = np.nan_to_num(np.hstack([found.transport * (not noise_only), diagonal])).reshape(64, 32, -1)
        size = np.abs(values).mean((0, 1)) + 1e-300 if size is None else size
        roughness = (np.abs(np.diff(values, 3, axis=1)) / size).max(2)
        start, end = points[lines, roughness.argmax(1)], points[lines, roughness.argmax(1) + 3]
    if roughness.max() > 3e-3:
        place = sde.describe(start[roughness.max(1).argmax()])
        raise ModelError(
            f"the drift, the noise or the noise's slope jumps near {place}. "
            "Smooth it, as with tanh(x/0.05) for sign(x)"
        )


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
