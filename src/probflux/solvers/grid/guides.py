"""What a moving mesh must resolve, besides the density that it holds: the start, the exits and the target."""

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from probflux.errors import ModelError
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw, log_densities
from probflux.numerics.arrays import Array, lattice
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.spacing import MeshSettings
from probflux.solvers.mesh.axis import Mesh, Region


def ways_out(operator: FiniteVolumeOperator, losses: Array, plan: MeshPlan) -> list[Array]:
    """On each axis, the places at which mass is absorbed: the tails that lead there must be right."""
    places = []
    for i, axis in enumerate(operator.mesh):
        own = [axis.faces[-side] for side in (0, 1) if losses[2 * i + side] > plan.style.floor]
        absorbed = np.moveaxis(operator.absorbed.reshape(operator.shape), i, 0).reshape(len(axis), -1)
        if losses[-1] > plan.style.floor:
            own += list(axis.faces[1:-1][np.diff(absorbed.all(1))])
        places.append(np.array(own))
    return places


def found_in(region: Region, mesh: Mesh, known: Array) -> Array:
    """The corners of the box round the region's points, which are sought between the cells' centres too."""
    lines = [
        np.interp(np.linspace(0, len(a), 2**15 // 128 ** (len(mesh) - 1)), np.arange(len(a) + 1), a.faces)
        for a in mesh
    ]
    x = np.concatenate([known, (x := lattice(lines))[region(x)]])
    return np.stack([x.min(0), x.max(0)]) if len(x) else x


def first_mesh(
    law: InitialLaw, generator: Generator, style: MeshSettings, t: float, resolution: float
) -> tuple[MeshPlan, Mesh, Array, float]:
    """A mesh for the law, its values there, and the share of its samples that those account for."""
    rng = np.random.default_rng(0)
    x, cover = law.draw(4096, rng), law.cover(4096, rng)
    plan = MeshPlan.around(generator, cover, style, t)
    for _ in range(8):
        mesh = (plan := plan.searching(t, t)).mesh(resolution)
        lines = [axis.centres for axis in mesh]
        logs = log_densities(law, lattice(lines))
        if not np.isfinite(logs.max()):
            raise ModelError(
                "the start's logpdf must be a number where its samples lie, and never NaN or +inf"
            )
        p = np.exp(logs - logs.max()).reshape(list(map(len, mesh)))
        plan = plan.adapted(mesh, [p], [np.zeros(0)] * len(mesh))
        if plan.suits(mesh, resolution, 1.2):
            break
    tabulated = RegularGridInterpolator(lines, p, bounds_error=False, fill_value=None)(x)
    missed = tabulated < np.exp(np.minimum(log_densities(law, x) - logs.max(), 9)) / 2
    return plan, mesh, p, max(1 - missed.mean(), 0.01)
