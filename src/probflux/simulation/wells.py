"""Wells that paths don't cross between. Where the paths lie then says nothing of the wells' weights."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from probflux.errors import NotConverged
from probflux.model.coefficients import TRANSPORT
from probflux.model.generator import Generator
from probflux.numerics.arrays import Array
from probflux.numerics.chunks import CHUNK
from probflux.numerics.frame import Frame
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import Ensemble
from probflux.simulation.stationary_paths import snapshots

LIGHT = 2e-3  # the share of the mass under which a well that is cut off is not fitted
CUT_OFF = 20.0  # kT: a barrier this high is not crossed by the hot paths either
MOST_WEIGHED = 16
NODES = 4096  # on the line between two wells
SHALLOW = 2000  # snapshots, within which paths leave a shallow well
STATIONS = 8  # on that line, at each of which some point must lie


class LightWells(NamedTuple):
    """Wells that hold little mass, each as the Gaussian of Laplace's approximation."""

    places: Array
    shares: Array
    covariances: Array


def among_heavy_wells(
    generator: Generator, ensemble: Ensemble, wells: Array, scale: Array, rng: np.random.Generator
) -> tuple[Ensemble, Array, LightWells | None]:
    """Take the paths out of wells that are cut off and hold little mass. Return the other wells, and those.

    The wells can be weighed only where the drift has a potential. Elsewhere all of them stay.
    """
    if not 1 < len(wells) <= MOST_WEIGHED or (weighed := _weigh(generator, wells, scale)) is None:
        return ensemble, wells, None
    found, barriers = weighed
    if not (light := (found.shares < LIGHT) & (barriers > CUT_OFF)).any():
        return ensemble, wells, None
    # A path's well is the one that it is fewest standard deviations from.
    offsets = ensemble.x[:, None] - wells
    own = np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(found.covariances), offsets).argmin(1)
    heaviest = found.shares.argmax()
    fresh = rng.multivariate_normal(wells[heaviest], found.covariances[heaviest], len(own), method="cholesky")
    moved = Ensemble.at(np.where(light[own, None], fresh, ensemble.x), FIRST_SCALE, float(ensemble.courant))
    return moved.advance(generator, rng, 200), wells[~light], LightWells(*(part[light] for part in found))


def require_connected(generator: Generator, wells: Array, points: Array, hot: Array) -> None:
    """Refuse if paths, `hot` ones too, don't join some attractor to the rest. Nothing fixes its weight."""
    frame, everywhere = Frame.whiten(points), np.concatenate([points, hot])
    z, places = frame.to_frame(everywhere), frame.to_frame(wells)
    joined = np.eye(len(wells), dtype=bool)
    for i, j in zip(*np.triu_indices(len(wells), 1), strict=True):
        way = places[j] - places[i]
        if generator.domain.periodic.any():  # the way may lead round the back
            way = frame.to_frame(np.where(generator.domain.periodic, wells[i], wells[j])) - places[i]
        rows = slice(None, None, 1 + len(wells) // 8)
        joined[i, j] = (
            not way.any()
            or np.histogram((z[rows] - places[i]) @ way / (way @ way), STATIONS, (0, 1))[0].all()
        )
    count, groups = connected_components(joined, directed=False)
    if count > 1:
        home = groups[np.linalg.norm(places - np.median(z, 0), axis=1).argmin()]
        raise NotConverged(
            f"the well at {generator.describe(wells[groups != home][0])} is cut off by a barrier that paths never "
            "cross. The weights of such wells can't be found"
        )


def is_shallow(generator: Generator, well: Array, frame: Frame, rng: np.random.Generator) -> bool:
    """Say whether most paths soon get half way from a well to the centre of the frame, where the mass is."""
    rate = np.abs(np.linalg.eigvals(generator.linearised(well[None], frame.scale)[0][0])).max()
    way, left = frame.to_frame(well), np.zeros(CHUNK, bool)
    # The step suits the well itself. A longer one would throw paths out of it.
    for x in islice(snapshots(generator, np.tile(well, (CHUNK, 1)), 0.3 / rate, rng), SHALLOW):
        if (left := left | (frame.to_frame(x) @ way < way @ way / 2)).mean() > 0.5:
            return True
    return False


def _weigh(generator: Generator, wells: Array, scale: Array) -> tuple[LightWells, Array] | None:
    """Laplace's approximation of each well, and the barrier on the line to it from the heaviest.

    In detailed balance ∇log p = D⁻¹b, so log p differs between two places by its integral along any line.
    """
    shares = (np.arange(NODES) + 0.5) / NODES

    def rises(start: Array, end: Array) -> Array:
        x = start + shares[:, None] * (end - start)
        score = np.linalg.solve(generator.diffusion_at(x), generator.values(TRANSPORT, x)[..., None])[..., 0]
        return np.cumsum(score @ (end - start)) / NODES

    diffusion = generator.diffusion_at(wells) / scale / scale[:, None]
    if generator.domain.bounded or not (np.linalg.cond(diffusion) < 1e12).all():
        return None
    hessians = -np.linalg.solve(diffusion, generator.linearised(wells, scale, TRANSPORT)[0])
    sizes = np.linalg.eigvalsh(hessians + hessians.mT) / 2
    if not ((sizes > 0).all() and np.abs(hessians - hessians.mT).max() < 1e-6 * sizes.min()):
        return None
    heights = np.array([rises(wells[0], well)[-1] for well in wells])
    for well, height in zip(wells, heights, strict=True):  # a detour must give the same
        corner = (wells[0] + well) / 2 + np.linalg.norm((well - wells[0]) / scale) * scale * np.cos(
            np.arange(generator.dim)
        ) / 4
        if not abs(rises(wells[0], corner)[-1] + rises(corner, well)[-1] - height) < 0.05:
            return None
    found = softmax(heights - np.log(sizes).sum(1) / 2)
    covariances = np.linalg.inv(hessians) * scale * scale[:, None]
    return LightWells(wells, found, covariances), np.array(
        [-rises(wells[found.argmax()], well).min() for well in wells]
    )
