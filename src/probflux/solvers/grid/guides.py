"""The things that a mesh must resolve besides the present density: the start, the exits and the target."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from probflux.errors import ModelError
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw
from probflux.numerics.arrays import Array, Points, lattice
from probflux.solvers.grid.finite_volume import FiniteVolumeOperator
from probflux.solvers.grid.mesh_plan import MeshPlan
from probflux.solvers.grid.spacing import MeshSettings
from probflux.solvers.mesh.axis import Mesh, Region

REGION_PROBES = (2**15, 2**8)  # along each axis, by dimension: more would find smaller regions


@dataclass(frozen=True)
class StartSettings:
    """How the first mesh is fitted to the start, and how well it must hold that."""

    samples: int = 4096  # that give the first range, and show what the mesh has missed
    most_adaptations: int = 8  # after which the mesh is used as it is
    slack: float = 1.2  # the factor by which cells may be wider than wanted
    missed_factor: float = 2  # a sample is missed if the mesh's value there is too low by this factor
    highest_log: float = 9  # of a sample's density over the mesh's peak, so that its exponential is finite
    least_share: float = 0.01  # is kept, so that there is a density to follow even if all samples are missed


START = StartSettings()


def exit_places(operator: FiniteVolumeOperator, losses: Array, plan: MeshPlan) -> list[Array]:
    """Return the places on each axis at which mass is absorbed, since the tails that lead there matter.

    `losses` is the mass that leaves at each exit. Those under the plan's floor are ignored.
    """
    places = []
    for i, axis in enumerate(operator.mesh):
        own = [axis.faces[-side] for side in (0, 1) if losses[2 * i + side] > plan.settings.floor]
        absorbed = np.moveaxis(operator.absorbed.reshape(operator.shape), i, 0).reshape(len(axis), -1)
        if losses[-1] > plan.settings.floor:
            own += list(axis.faces[1:-1][np.diff(absorbed.all(1))])
        places.append(np.array(own))
    return places


def region_box(region: Region, mesh: Mesh, known: Points) -> Points:
    """Return the corners of a box round the `known` points and those of a fine lattice in the region."""
    probes = lattice([axis.subdivided(REGION_PROBES[len(mesh) - 1]) for axis in mesh])
    x = np.concatenate([known, probes[region(probes)]])
    return np.stack([x.min(0), x.max(0)]) if len(x) else x


def first_mesh(
    law: InitialLaw, generator: Generator, settings: MeshSettings, t: float, resolution: float
) -> tuple[MeshPlan, Mesh, Array, float]:
    """Fit a mesh to the start, and return its plan, the mesh, the density on it and the share that it holds.

    The density is not normalised. The share is that of the law's samples which the cells account for.
    """
    rng = np.random.default_rng(0)
    x, cover = law.draw(START.samples, rng), law.cover(START.samples, rng)
    plan = MeshPlan.around(generator, cover, settings, t)
    for _ in range(START.most_adaptations):
        plan = plan.searching(t, t)
        mesh = plan.mesh(resolution)
        lines = [axis.centres for axis in mesh]
        logs = law.log_densities(lattice(lines))
        if not np.isfinite(logs.max()):
            raise ModelError(
                "the start's logpdf must be a number where its samples lie, and never NaN or +inf"
            )
        p = np.exp(logs - logs.max()).reshape(list(map(len, mesh)))
        plan = plan.adapted(mesh, [p], [np.zeros(0)] * len(mesh))
        if plan.suits(mesh, resolution, START.slack):
            break
    tabulated = RegularGridInterpolator(lines, p, bounds_error=False, fill_value=None)(x)
    exact = np.exp(np.minimum(law.log_densities(x) - logs.max(), START.highest_log))
    missed = tabulated < exact / START.missed_factor
    return plan, mesh, p, max(1 - missed.mean(), START.least_share)
