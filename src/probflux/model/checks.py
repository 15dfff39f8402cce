"""Checks that a model is finite, smooth and precise enough to be solved.

Each tries the coefficients at or between some points `x`, which should be typical of the density.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probflux.errors import ModelError, NotConverged
from probflux.model.coefficients import DRIFT_AND_DIFFUSION, TRANSPORT
from probflux.model.features import Features, find_features
from probflux.model.generator import Generator
from probflux.model.terms.fields import field_at
from probflux.model.terms.traced_field import FLOAT32_REMEDY, TracedField
from probflux.numerics.arrays import TINY, Array, Mask, Points

MOST_GRID_VARIABLES = 2  # a grid is affordable up to this many variables. Models of more must be smooth
BESIDE_ORIGIN = 1e-50  # paths begin a hair from the origin, and a message does not print so small a place
LATER = 1e-3  # a model that is finite this much later is singular in time, and not in space
NUDGES = 2  # random roundings of the float32 constants that are tried, since in one they may cancel
MOST_ROUNDING = 3e-4  # the share by which such a rounding may change a coefficient


@dataclass(frozen=True)
class SmoothnessSettings:
    """How hard the checks look for jumps and narrow features, and what they count as one."""

    lines: int = 64  # between pairs of points, or round a period; a jump is found only if one crosses it
    samples: int = 32  # on a line, of which each zoom keeps the roughest four
    zooms: int = 9  # each narrows a line about tenfold, so that a steep but smooth change flattens out
    least_jump: float = 3e-3  # as a share of the coefficient's mean size
    seam_inset: float = 1e-9  # a period's ends are read this share inside it, each on its own side
    least_seam: float = 1e-3  # a jump there, as a share of the coefficient's largest size
    # Narrow features are sought only on lines along the axes, through a few points and wells.
    anchors: int = 8  # the most points, and the most wells
    boxes: int = 8  # into which each line is first cut
    quantiles: tuple[float, float] = (0.002, 0.998)  # a line's ends: clear of walls, which may be singular
    least_feature: float = 3e-3  # the change of log p from which a narrow feature is a reason to refuse
    feature_spacings: int = 4  # a feature's width, in the spacings that resolve it
    narrowest: int = 100  # a mesh-free method's points meet a feature as wide as the density over this


SMOOTHNESS = SmoothnessSettings()


def is_finite(generator: Generator, x: Points, t: float = 0.0) -> Mask:
    """Say at which points both the drift and the noise have a value."""
    drift, noise = generator.drift_at(x, t), generator.noise_at(x, t)
    return np.all(np.isfinite(drift), axis=1) & np.all(np.isfinite(noise), axis=(1, 2))


def require_finite(generator: Generator, x: Points, t: float = 0.0) -> None:
    """Refuse a model that has no value at one of the points, and say whether the place or the time is why."""
    for what, found in (("noise", generator.noise_at(x, t)), ("drift", generator.drift_at(x, t)[..., None])):
        for point, axis in np.argwhere(~np.isfinite(found).all(2))[:1]:
            cause = f"the {what} of {generator.names[axis]} is not finite {_where(generator, x[point], t)}"
            equations = generator.equations
            raise ModelError(equations.lines[axis].message_for(cause) if equations else cause)


def _where(generator: Generator, point: Array, t: float) -> str:
    """Name the time or the place that makes a model not finite, with a remedy."""
    if generator.time_dependent and any(is_finite(generator, point[None], s)[0] for s in (t + LATER, t / 2)):
        return f"at t = {t:.4g}. Shift the time away from there, as with t + 1e-6 for t"
    beside_origin = 0 < np.abs(point).max() < BESIDE_ORIGIN
    place = "beside the origin" if beside_origin else f"at {generator.format_point(point)}"
    return (
        f"{place}. Check its parameters. "
        "If a variable can't be negative, say so in the domain: x = { lower = 0 }"
    )


def require_continuous_noise(generator: Generator, features: Features) -> None:
    """Refuse a noise that jumps, where the density would jump too, by an amount that the calculus decides."""
    for point in features.noise_jumps[:1]:
        raise _jump_error(generator, "the noise", point[:-1])


def require_smooth(generator: Generator, x: Points, t: float = 0.0, wells: Points | tuple[()] = ()) -> None:
    """Refuse what a mesh-free fit would miss between the points `x`: a jump, or a very narrow feature.

    Narrow features are sought only in a model in text, on lines through a few of the points and the `wells`.
    """
    if (place := _find_jump(generator, x, t)) is not None:
        raise _jump_error(generator, "the drift, the noise or the noise's slope", place)
    for axis in np.flatnonzero(seams(generator, x, t).any(1)):
        raise ModelError(
            f"the model does not repeat with the period of {generator.names[axis]}, so it jumps where the "
            "ends meet. Only the grid, in one and two variables, takes a drift that jumps"
        )
    if generator.equations and (place := _find_narrow_feature(generator, x, t, wells)) is not None:
        raise NotConverged(
            f"the model changes near {generator.format_point(place)} over less than "
            f"1/{SMOOTHNESS.narrowest} of the density's width, which is too narrow for a mesh-free "
            "method. Widen that feature"
        )


def seams(generator: Generator, x: Points, t: float = 0.0) -> Array:
    """Say whether the drift, and whether the diffusion, jump where each periodic variable's ends meet.

    The result has a row for each variable, with those two answers as its columns.
    """
    dim, count, inset = generator.dim, SMOOTHNESS.lines, SMOOTHNESS.seam_inset
    found = np.zeros((dim, 2), bool)
    x = np.resize(x[:: len(x) // count + 1], (count, dim))
    for axis in np.flatnonzero(generator.domain.periodic):
        lower, upper = generator.domain.bounds[axis]
        # One copy of the points goes to each end. A third spans the period, to show the coefficients' size.
        probes = np.array([x, x, x])
        shares = np.linspace([inset, 1 - inset, 0], [inset, 1 - inset, 1], count).T
        probes[..., axis] = lower + (upper - lower) * shares
        terms = generator.values(DRIFT_AND_DIFFUSION, probes.reshape(-1, dim), t).reshape(3, count, -1)
        size = np.abs(np.nan_to_num(terms)).max((0, 1))
        jumps = (np.abs(terms[0] - terms[1]) > SMOOTHNESS.least_seam * size).any(0)
        found[axis] = jumps[:dim].any(), jumps[dim:].any()
    return found


def _find_jump(generator: Generator, x: Points, t: float) -> Array | None:
    """Return a place between the points at which the transport or D's diagonal jumps, if one is found."""
    dim, lines = generator.dim, np.arange(SMOOTHNESS.lines)
    start, end = np.random.default_rng(0).choice(x, (2, len(lines)))
    # Two of the lines span the whole cloud, along the first axis and the last.
    start[:2], end[:2] = x[x.argmin(0)[[0, -1]]], x[x.argmax(0)[[0, -1]]]
    size = None
    # Zoom in on the roughest spot of each line. Only a jump is as large at the end as it was.
    for _ in range(SMOOTHNESS.zooms):
        points = np.linspace(start, end, SMOOTHNESS.samples, axis=1)
        flat = points.reshape(-1, dim)
        diagonal = generator.values(DRIFT_AND_DIFFUSION, flat, t)[:, dim : 2 * dim]
        terms = np.nan_to_num(np.hstack([generator.values(TRANSPORT, flat, t), diagonal]))
        terms = terms.reshape(len(lines), SMOOTHNESS.samples, -1)
        size = np.abs(terms).mean((0, 1)) + TINY if size is None else size
        roughness = (np.abs(np.diff(terms, 3, axis=1)) / size).max(2)
        start, end = points[lines, roughness.argmax(1)], points[lines, roughness.argmax(1) + 3]
    return start[roughness.max(1).argmax()] if roughness.max() > SMOOTHNESS.least_jump else None


def features_among(
    generator: Generator, x: Points, t: float = 0.0, wells: Points | tuple[()] = ()
) -> Iterator[tuple[int, Features]]:
    """Yield each axis, and the features on lines along it through a few of the points and the `wells`."""
    scale = x.std(0)
    anchors = (*x[:: len(x) // SMOOTHNESS.anchors + 1], *wells[: SMOOTHNESS.anchors])
    through = np.array([np.r_[point, t] for point in anchors])
    for axis, column in enumerate(x.T):
        low, high = (np.quantile(column, share) for share in SMOOTHNESS.quantiles)
        edges = np.linspace(low, high, SMOOTHNESS.boxes + 1)
        lower, upper = (through.repeat(SMOOTHNESS.boxes, 0) for _ in range(2))
        lower[:, axis], upper[:, axis] = np.resize(edges[:-1], len(lower)), np.resize(edges[1:], len(lower))
        yield axis, find_features(generator, lower, upper, scale, SMOOTHNESS.least_feature)


def _find_narrow_feature(
    generator: Generator, x: Points, t: float, wells: Points | tuple[()]
) -> Array | None:
    """Return the place of a feature that is too narrow for a mesh-free fit, if one is found."""
    scale = x.std(0)
    for axis, found in features_among(generator, x, t, wells):
        for first, last, spacing in found.details[axis]:
            to_wall = np.abs(first - generator.domain.bounds[axis]).min()
            if SMOOTHNESS.feature_spacings * spacing < min(scale[axis], to_wall) / SMOOTHNESS.narrowest:
                return found.places[np.abs(found.places[:, axis] - (first + last) / 2).argmin(), :-1]
    return None


def _jump_error(generator: Generator, what: str, point: Array) -> ModelError:
    return ModelError(
        f"{what} jumps near {generator.format_point(point)}. Smooth it, as with tanh(x/0.05) for sign(x)"
    )


def require_precision(generator: Generator, x: Points) -> None:
    """Refuse a function whose float32 constants are too coarse for the scale that the points `x` show."""
    rng = np.random.default_rng(0)
    for what, field in (("drift", generator.drift.field), ("noise", generator.diffusion.noise)):
        if isinstance(field, TracedField) and field.has_float32:
            exact = field_at(field, x)
            for _ in range(NUDGES):
                moved = np.abs(field_at(field.nudged(rng), x) - exact).mean((0, 2))
                if (moved > MOST_ROUNDING * np.abs(exact).mean((0, 2))).any():
                    raise ModelError(
                        f"the {what} has float32 constants whose rounding changes it. {FLOAT32_REMEDY}"
                    )
