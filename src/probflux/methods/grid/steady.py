"""A steady state on a grid."""

from dataclasses import replace
from itertools import count

import numpy as np
from scipy.spatial import KDTree

from probflux.arrays import Array
from probflux.errors import NoSteadyState, NotConverged
from probflux.estimation.table import RICHARDSON, Table
from probflux.fitting.budget import Budget
from probflux.grid.axis import Mesh, volumes
from probflux.grid.balance import Balance
from probflux.grid.layout import Layout
from probflux.grid.spacing import Profile, Style
from probflux.grid.stationary import Stationary, stationary
from probflux.methods.cross_check import stays_put
from probflux.methods.grid.levels import AIM, REFINEMENT
from probflux.methods.request import Outcome
from probflux.model.checks import require_continuous, require_precision
from probflux.model.domain import REFLECTING
from probflux.model.ends import require_held
from probflux.model.frame import Frame
from probflux.model.sde import SDE
from probflux.simulation.burn_in import Unsettled, burn_in
from probflux.simulation.cloud import memory_of
from probflux.simulation.wells import find_wells

ADAPTATIONS = 14


def solve(sde: SDE, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    budget.stage("simulating")
    try:
        ensemble, frame, wells = burn_in(sde, rng, on_time=lambda: False)
    except Unsettled as slow:  # paths only give a first range, which the grid will widen
        ensemble, frame = slow.ensemble, Frame.whiten(slow.ensemble.x)
        wells = find_wells(sde, frame, rng)
    require_precision(sde, ensemble.x)
    require_continuous(sde, ensemble.x, 0.0, noise_only=True)
    require_held(sde, frame.centre[0], frame.scale[0])
    z = frame.to_frame(ensemble.x)
    densest = ensemble.x[KDTree(z).query(z, [16])[0].argmin()]
    wells = wells[np.unique(frame.to_frame(wells).round(3), axis=0, return_index=True)[1]]
    pins = np.vstack([wells, densest])
    style = Style(floor=(1e-14, 1e-11)[sde.dim - 1], tolerance=20.0, margin=1.0, cut_end=REFLECTING)
    layout, resolution = Layout.around(sde, np.vstack([ensemble.x, pins]), style), 1.0
    outcome, coarse = None, None
    for solves in count(1):
        budget.stage(f"grid {solves}")
        try:
            mesh = layout.mesh(resolution)
        except NotConverged:
            if outcome is None:
                raise
            break
        balance = Balance(sde, mesh)
        found = stationary(balance, pins)
        cut = _cut_off(layout, mesh, found, frame.scale)
        linked = all(Profile(mesh, found.wells, i).resolves(x.min(), x.max()) for i, x in enumerate(pins.T))
        pins[-1] = balance.centres[(np.abs(found.density) * volumes(mesh)).argmax()]
        layout = layout.adapted(mesh, found.wells, list(pins.T))
        if coarse is None and solves < ADAPTATIONS and not layout.suits(mesh, resolution, 1.35):
            continue
        table = Table.of(sde.domain, mesh, found.density)
        if coarse is not None:
            parts = {
                "cells": RICHARDSON * table.distance(coarse),
                "range": cut,
                "links": found.doubt if linked else 2.0,
            }
            outcome = Outcome("grid", replace(table, coarse=coarse), parts, found.density.size, solves)
            budget.reached(outcome.error)
            if (
                parts["cells"] < max(AIM * tol, cut / 4) and (linked or resolution > 3)
            ) or not budget.on_time():
                break
        coarse, resolution = table, resolution * REFINEMENT
    assert outcome is not None
    if outcome.parts["links"] > 0.5:
        raise NotConverged(
            "some parts of the space are not linked by any flux that can be computed, so their weights are "
            "unknown. The model has several steady states, or a barrier of hundreds of kT"
        )
    budget.stage("checking against simulation")
    check = stays_put(
        sde, outcome.solution, outcome.error, ensemble, min(memory_of(sde, ensemble, rng), 16), rng
    )
    return replace(outcome, check=check)


def _cut_off(layout: Layout, mesh: Mesh, found: Stationary, scale: Array) -> float:
    """The mass beyond the range, or hidden in the cell at a singular wall. Refuses if it has no bound."""
    sde, total = layout.sde, 0.0
    for i, axis in enumerate(mesh):
        profile = Profile(mesh, found.density, i)
        for side in (0, 1):
            if axis.faces[-side] != sde.domain.bounds[i, side]:
                mass = profile.tail[-side]
                power = profile.power(side)
                extreme = np.ptp(axis.faces) > 1e12 * scale[i]
                cause = "escapes to infinity, or has a tail too heavy to normalise"
            elif np.isfinite(layout.singular[i, side]):
                mass, power = profile.density[-side] * axis.widths[-side], profile.power(side, from_wall=True)
                extreme = axis.widths[-side] < 1e-8 * axis.widths.max()
                cause = f"collapses on to its wall at {axis.faces[-side]:g}"
            else:
                continue
            if extreme and power < 0.02 and mass > 1e-4:
                raise NoSteadyState(f"there is no steady density: {sde.names[i]} {cause}")
            total += mass / max(power, 0.02)
    return total
