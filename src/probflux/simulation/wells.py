"""Wells that paths don't cross between, so that simulation says nothing of their weights.

A mesh-free method can't weigh such wells. One with little mass is set aside as a Gaussian, and any other is
refused.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from probflux.errors import NotConverged
from probflux.model.coefficients import TRANSPORT
from probflux.model.generator import Generator
from probflux.numerics.arrays import TINY, Array, Points
from probflux.numerics.frame import Frame
from probflux.simulation.degeneracy import FIRST_SCALE
from probflux.simulation.ensemble import Ensemble
from probflux.simulation.splitting import BLOCK, LEGS
from probflux.simulation.stationary_paths import Swarm


@dataclass(frozen=True)
class WellSettings:
    """When a well counts as light, cut off or shallow."""

    light_share: float = 2e-3  # of the mass, under which a Gaussian is good enough for a well
    cut_off_barrier: float = 20.0  # kT: a barrier this high is not crossed by the hot paths either
    most_weighed: int = 16  # wells, since each costs several line integrals
    nodes: int = 4096  # of the midpoint rule on a line between two wells
    most_asymmetry: float = 1e-6  # of the Hessian of log p, relative: more shows that there is no potential
    most_circulation: float = 0.05  # kT between two routes to a well: more shows the same
    resettling_strides: int = 200  # after paths are moved, in which they find their step and spread again
    bins: int = 8  # between two wells, which count as joined if each bin holds a point
    same_well: float = 0.01  # standard deviations, within which two attractors are one
    thinning_wells: int = 8  # points are thinned once more for each this many wells, as pairs grow fast
    shallow_courant: float = 0.3  # the step times the well's own rate. A longer one would throw paths out
    shallow_steps: int = 8  # between two snapshots, since nearer ones would be much alike
    shallow_snapshots: int = 2000  # within which most paths leave a shallow well


WELLS = WellSettings()


class LightWells(NamedTuple):
    """Wells that hold little mass, each as the Gaussian of Laplace's approximation."""

    places: Points
    shares: Array  # of the whole mass
    covariances: Array

    def marginal(self, axes: list[int]) -> "LightWells":
        return LightWells(self.places[:, axes], self.shares, self.covariances[:, axes][..., axes])


def among_heavy_wells(
    generator: Generator, ensemble: Ensemble, wells: Points, scale: Array, rng: np.random.Generator
) -> tuple[Ensemble, Points, LightWells | None]:
    """Move the paths out of light wells, which are cut off and hold little mass, into the heaviest one.

    Return the paths, the other wells, and the light ones if there are any. Wells can be weighed only where
    the drift has a potential, and elsewhere all of them stay. `scale` is a width for each variable.
    """
    if not 1 < len(wells) <= WELLS.most_weighed or (weighed := _weigh(generator, wells, scale)) is None:
        return ensemble, wells, None
    found, barriers = weighed
    if not (light := (found.shares < WELLS.light_share) & (barriers > WELLS.cut_off_barrier)).any():
        return ensemble, wells, None
    # A path's well is the one that it is fewest standard deviations from.
    offsets = ensemble.x[:, None] - wells
    own = np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(found.covariances), offsets).argmin(1)
    heaviest = found.shares.argmax()
    fresh = rng.multivariate_normal(wells[heaviest], found.covariances[heaviest], len(own), method="cholesky")
    moved = Ensemble.at(np.where(light[own, None], fresh, ensemble.x), FIRST_SCALE, float(ensemble.courant))
    moved = moved.advance(generator, rng, WELLS.resettling_strides)
    return moved, wells[~light], LightWells(*(part[light] for part in found))


def require_connected(generator: Generator, wells: Points, points: Points, hot: Points) -> None:
    """Raise `NotConverged` if neither `points` nor the `hot` ones, with more noise, join up all the wells."""
    frame, domain = Frame.whiten(points), generator.domain
    x = np.concatenate([points, hot])
    z, places = frame.to_frame(x), frame.to_frame(wells)
    some = x[:: 1 + len(wells) // WELLS.thinning_wells]

    def covered(start: Array, way: Array) -> bool:
        """Say whether points lie all along a way from a well."""
        offsets = (domain.nearest_image(some - start - way / 2) + way / 2) @ frame.jacobian.T
        along = frame.jacobian @ way
        if along @ along < WELLS.same_well**2:
            return True
        return bool(np.histogram(offsets @ along / (along @ along), WELLS.bins, (0, 1))[0].all())

    groups = np.arange(len(wells))
    for i, j in zip(*np.triu_indices(len(wells), 1), strict=True):
        if groups[i] != groups[j]:
            way = domain.nearest_image(wells[j] - wells[i])
            round_the_back = way - (np.sign(way) * np.diag(domain.periods))[domain.periodic]
            if any(covered(wells[i], own) for own in (way, *round_the_back)):
                groups[groups == groups[j]] = groups[i]
    if len(set(groups)) > 1:
        home = groups[np.linalg.norm(places - np.median(z, 0), axis=1).argmin()]
        raise NotConverged(
            f"the well at {generator.format_point(wells[groups != home][0])} is cut off by a barrier "
            "that paths never cross. The weights of such wells can't be found"
        )


def fastest_rate(generator: Generator, wells: Points, scale: Array) -> float:
    """Return the largest rate of the drift at any of the wells. `scale` is a width for each variable."""
    return float(np.abs(np.linalg.eigvals(np.nan_to_num(generator.linearised(wells, scale)[0]))).max() + TINY)


def is_shallow(generator: Generator, well: Array, frame: Frame, rng: np.random.Generator) -> bool:
    """Say whether most paths soon get half way from a well to the centre of the frame, where the mass is."""
    rate = fastest_rate(generator, well[None], frame.scale)
    way = frame.to_frame(well)
    left = np.zeros(BLOCK, bool)
    swarm = Swarm(generator, np.tile(well, (BLOCK, 1)), WELLS.shallow_courant / rate, WELLS.shallow_steps)
    for _ in range(WELLS.shallow_snapshots // LEGS):
        x = swarm.snapshots(0, LEGS, int(rng.integers(2**62))).mT
        left |= (frame.to_frame(x) @ way < way @ way / 2).any(0)
        if left.mean() > 0.5:
            return True
    return False


def _weigh(generator: Generator, wells: Points, scale: Array) -> tuple[LightWells, Array] | None:
    """Return Laplace's approximation of each well, and the barrier on the line to it from the heaviest.

    In detailed balance ∇log p = D⁻¹(μ − ∇·D), so log p differs between two places by the integral of that
    along any line. Return None if the model has bounds or a singular D, or is not in detailed balance.
    """
    fractions = (np.arange(WELLS.nodes) + 0.5) / WELLS.nodes

    def rises(start: Array, end: Array) -> Array:
        """Return the change in log p at each node along the line from `start` to `end`."""
        x = start + fractions[:, None] * (end - start)
        score = np.linalg.solve(generator.diffusion_at(x), generator.values(TRANSPORT, x)[..., None])[..., 0]
        return np.cumsum(score @ (end - start)) / WELLS.nodes

    diffusion = generator.diffusion_at(wells) / scale / scale[:, None]
    if generator.domain.bounded or not (np.linalg.cond(diffusion) < 1e12).all():
        return None
    hessians = -np.linalg.solve(diffusion, generator.linearised(wells, scale, TRANSPORT)[0])
    sizes = np.linalg.eigvalsh(hessians + hessians.mT) / 2
    if not ((sizes > 0).all() and np.abs(hessians - hessians.mT).max() < WELLS.most_asymmetry * sizes.min()):
        return None
    heights = np.array([rises(wells[0], well)[-1] for well in wells])
    aside = np.cos(np.arange(generator.dim))  # an arbitrary direction, which takes no random draw
    for well, height in zip(wells, heights, strict=True):  # a detour must give the same
        corner = (wells[0] + well) / 2 + np.linalg.norm((well - wells[0]) / scale) * scale * aside / 4
        if not abs(rises(wells[0], corner)[-1] + rises(corner, well)[-1] - height) < WELLS.most_circulation:
            return None
    shares = softmax(heights - np.log(sizes).sum(1) / 2)
    covariances = np.linalg.inv(hessians) * scale * scale[:, None]
    barriers = np.array([-rises(wells[shares.argmax()], well).min() for well in wells])
    return LightWells(wells, shares, covariances), barriers
