"""Checks on a model that need points at which to try it."""

import numpy as np

from probflux.errors import ModelError, NotConverged
from probflux.model.coefficients import TERMS, TRANSPORT
from probflux.model.features import Features, find_features
from probflux.model.generator import Generator
from probflux.model.terms.fields import field_at
from probflux.model.terms.traced_field import FLOAT32_REMEDY, TracedField
from probflux.numerics.arrays import TINY, Array, Mask, Points

MOST_AXES = 2  # variables, up to which a grid is affordable. Models of more must be smooth
NARROWEST = 100  # a mesh-free method's points are sure to meet a feature of this fraction of the spread
NOTICEABLE = 3e-3  # the change of log p from which a narrower one is a reason to refuse


def is_finite(generator: Generator, x: Array, t: float = 0.0) -> Mask:
    drift, noise = generator.drift_at(x, t), generator.noise_at(x, t)
    return np.all(np.isfinite(drift), axis=1) & np.all(np.isfinite(noise), axis=(1, 2))


def require_finite(generator: Generator, x: Array, t: float = 0.0) -> None:
    """Refuse a model that has no value at one of the points, and say whether the place or the time is why."""
    for what, found in (("noise", generator.noise_at(x, t)), ("drift", generator.drift_at(x, t)[..., None])):
        for point, axis in np.argwhere(~np.isfinite(found).all(2))[:1]:
            # Paths begin a hair from the origin.
            place = (
                "beside the origin"
                if 0 < np.abs(x[point]).max() < 1e-50
                else f"at {generator.describe(x[point])}"
            )
            cause = f"{place}. Check its parameters. "
            cause += "If a variable can't be negative, say so in the domain: x = { lower = 0 }"
            if generator.time_dependent and any(
                is_finite(generator, x[[point]], other)[0] for other in (t + 1e-3, t / 2)
            ):
                cause = f"at t = {t:.4g}. Shift the time away from there, as with t + 1e-6 for t"
            cause = f"the {what} of {generator.names[axis]} is not finite {cause}"
            raise ModelError(
                generator.equations.lines[axis].complaint(cause) if generator.equations else cause
            )


def require_continuous_noise(generator: Generator, features: Features) -> None:
    """Refuse a noise that jumps, where the density would jump too, by an amount that the calculus decides."""
    for point in features.noise_jumps[:1]:
        raise _jump(generator, "the noise", point[:-1])


def require_smooth(generator: Generator, x: Array, t: float = 0.0, wells: Points | tuple[()] = ()) -> None:
    """Refuse what a mesh-free fit would miss between the points `x`: a jump, or a very narrow feature."""
    rng = np.random.default_rng(0)
    start, end = rng.choice(x, (2, 64))
    start[:2], end[:2] = x[x.argmin(0)[[0, -1]]], x[x.argmax(0)[[0, -1]]]
    lines, size = np.arange(64), None
    # Zoom in on the roughest spot of each line. Only a jump is as large at the end as it was.
    for _ in range(9):
        points = np.linspace(start, end, 32, axis=1)
        flat = points.reshape(-1, generator.dim)
        diagonal = generator.values(TERMS, flat, t)[:, generator.dim : 2 * generator.dim]
        terms = np.nan_to_num(np.hstack([generator.values(TRANSPORT, flat, t), diagonal])).reshape(64, 32, -1)
        size = np.abs(terms).mean((0, 1)) + TINY if size is None else size
        roughness = (np.abs(np.diff(terms, 3, axis=1)) / size).max(2)
        start, end = points[lines, roughness.argmax(1)], points[lines, roughness.argmax(1) + 3]
    if roughness.max() > 3e-3:
        raise _jump(generator, "the drift, the noise or the noise's slope", start[roughness.max(1).argmax()])
    for axis in np.flatnonzero(seams(generator, x, t).any(1)):
        raise ModelError(
            f"the model does not repeat with the period of {generator.names[axis]}, so it jumps where the ends "
            "meet. Only the grid, in one and two variables, takes a drift that jumps"
        )
    if generator.equations and (place := _narrowest(generator, x, t, wells)) is not None:
        raise NotConverged(
            f"the model changes near {generator.describe(place)} over less than 1/{NARROWEST} of the density's "
            "width, which is too narrow for a mesh-free method. Widen that feature"
        )


def seams(generator: Generator, x: Array, t: float = 0.0) -> Array:
    """Say whether the drift, and whether the diffusion, jump where each periodic variable's ends meet."""
    found, x = np.zeros((generator.dim, 2), bool), np.resize(x[:: len(x) // 64 + 1], (3, 64, generator.dim))
    for axis in np.flatnonzero(generator.domain.periodic):
        (lower, upper), probes = generator.domain.bounds[axis], x[[0, 0, 0]]
        probes[..., axis] = (
            lower + (upper - lower) * np.linspace([1e-9, 1 - 1e-9, 0], [1e-9, 1 - 1e-9, 1], 64).T
        )
        terms = generator.values(TERMS, probes.reshape(-1, generator.dim), t).reshape(3, 64, -1)
        jumps = (np.abs(terms[0] - terms[1]) > 1e-3 * np.abs(np.nan_to_num(terms)).max((0, 1))).any(0)
        found[axis] = jumps[: generator.dim].any(), jumps[generator.dim :].any()
    return found


def _narrowest(generator: Generator, x: Array, t: float, wells: Points | tuple[()]) -> Array | None:
    """Search lines along each axis, through the wells and a few points, for a feature too narrow to fit."""
    scale, through = x.std(0), np.array([np.r_[point, t] for point in (*x[:: len(x) // 8 + 1], *wells[:8])])
    for axis, column in enumerate(x.T):
        # Clear of the walls, where a model may well be singular.
        edges = np.linspace(np.quantile(column, 0.002), np.quantile(column, 0.998), 9)
        lower, upper = (through.repeat(8, 0) for _ in range(2))
        lower[:, axis], upper[:, axis] = np.resize(edges[:-1], len(lower)), np.resize(edges[1:], len(lower))
        found = find_features(generator, lower, upper, scale, NOTICEABLE)
        for first, last, spacing in found.details[axis]:
            room = np.abs(first - generator.domain.bounds[axis]).min()
            if 4 * spacing < min(scale[axis] / NARROWEST, room / NARROWEST):
                return found.places[np.abs(found.places[:, axis] - (first + last) / 2).argmin(), :-1]
    return None


def _jump(generator: Generator, what: str, point: Array) -> ModelError:
    return ModelError(
        f"{what} jumps near {generator.describe(point)}. Smooth it, as with tanh(x/0.05) for sign(x)"
    )


def require_precision(generator: Generator, x: Array) -> None:
    """Refuse a function whose float32 constants are too coarse for the scale that the points `x` show."""
    rng = np.random.default_rng(0)
    for what, field in (("drift", generator.drift.field), ("noise", generator.diffusion.noise)):
        if isinstance(field, TracedField) and field.has_float32:
            exact = field_at(field, x)
            for _ in range(2):
                moved = np.abs(field_at(field.nudged(rng), x) - exact).mean((0, 2))
                if (moved > 3e-4 * np.abs(exact).mean((0, 2))).any():
                    raise ModelError(
                        f"the {what} has float32 constants whose rounding changes it. {FLOAT32_REMEDY}"
                    )
