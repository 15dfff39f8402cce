"""A steady state on a grid."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from probflux.errors import NotConverged
from probflux.estimation.table import RICHARDSON, Table
from probflux.fitting.budget import Budget
from probflux.grid.axis import Mesh
from probflux.grid.balance import Balance
from probflux.grid.layout import MOST_CELLS, Layout
from probflux.grid.spacing import Profile, Style
from probflux.grid.stationary import SEPARATE, UNLINKED, Chain, Wells
from probflux.methods.cross_check import if_resolved, stays_put
from probflux.methods.grid.levels import REFINEMENT, refined, share_left
from probflux.methods.grid.ranges import cut_off
from probflux.methods.request import Outcome
from probflux.model.checks import require_precision
from probflux.model.coefficients import diffusion_at
from probflux.model.domain import REFLECTING
from probflux.model.ends import require_held
from probflux.model.frame import Frame
from probflux.model.sde import SDE
from probflux.simulation.attractors import find_attractors
from probflux.simulation.burn_in import Unsettled, burn_in

ADAPTATIONS = 14  # of the first mesh, at most
COARSEST = 0.4  # the resolution that may stand for 1, if a density needs more cells than there are
PATIENCE = 3.0  # the resolution up to which finer cells may yet link the wells
NEAR = 3.0  # standard deviations: paths that lie further than this from every attractor get a pin too
DEEP = 1e-3  # the level of a pass, beside the peaks, from which on it needs care
DEEPER = 1e-5  # how far under the lowest pass the range must reach
ASIDE = 0.1  # of the mass at the ends of the range. The rest is ripples, or goes back to its own well
LIGHTEST = 1e-3  # of the wells that matter
BRIEF = 1e3  # of the time in which the fastest pin is left


class Run(NamedTuple):
    table: Table
    cut: float  # the mass beyond the range
    doubt: float  # of the links between the wells
    chain: Chain
    resolution: float
    mesh: Mesh


def solve(sde: SDE, tol: float, rng: np.random.Generator, budget: Budget) -> Outcome:
    budget.stage("simulating")
    try:
        ensemble, frame, found = burn_in(sde, rng, on_time=lambda: False)
    except Unsettled as slow:  # paths only give a first range, which the grid will widen
        ensemble, frame = slow.ensemble, Frame.whiten(slow.ensemble.x)
        found = find_attractors(sde, frame.centre, frame.scale, rng)
    require_precision(sde, ensemble.x)
    require_held(sde, frame.centre[0], frame.scale[0])
    z, pins = frame.to_frame(ensemble.x), found.points
    densest = KDTree(z).query(z, [16])[0].argmin()
    if np.linalg.norm(frame.to_frame(found.orbits) - z[densest], axis=1).min(initial=np.inf) > NEAR:
        pins = np.vstack([pins, ensemble.x[densest]])
    # Without noise in every direction, what flows from a pin is a thin streak, and no guide to the cells.
    diffusive = (
        np.linalg.eigvalsh(diffusion_at(sde, pins) / frame.scale / frame.scale[:, None])[:, 0] > 0
    ).all()
    style = Style(floor=(1e-14, 1e-11)[sde.dim - 1], tolerance=20.0, margin=1.0, cut_end=REFLECTING)
    layout, solves = Layout.around(sde, np.vstack([ensemble.x, found.orbits]), style).searching(), count(1)

    def solved(resolution: float) -> tuple[Run, Layout]:
        """Solve on the present layout, and return with the answer a layout that is fitted to it."""
        budget.stage(f"grid {next(solves)}")
        mesh = layout.mesh(thrift * resolution)
        wells = Wells(balance := Balance(sde, mesh, rough=layout.rough), pins)
        density, even = (p.reshape(balance.shape) for p in (wells.steady(), wells.parts.sum(1)))
        cut, held = cut_off(layout, mesh, density, frame.scale), np.vstack([found.orbits, pins]).T
        linked = all(Profile(mesh, even, i).resolves(x.min(), x.max()) for i, x in enumerate(pins.T))
        link = _weakest_link(wells)
        # With equal mass in each well, the lightest gets cells as fine as the heaviest. And the rim of each
        # must be resolved even where another's tail lies over it, or it would leak, and only seem light.
        separate = diffusive and link < DEEP and len(wells.parts.T) <= SEPARATE[sde.dim - 1]
        guides = (
            [part.reshape(even.shape) + DEEPER * link * even for part in wells.parts.T]
            if separate
            else [even]
        )
        # Where the range cuts a current, mass is turned aside. That must be less than passes between wells.
        fitted = layout.reaching(DEEPER * link if sde.dim > 1 else 1.0, link / DEEP if separate else 1.0)
        aside = max(
            layout.style.floor, ASIDE * cut_off(layout.regular, mesh, density, frame.scale) * (link < DEEP)
        )
        doubt = wells.doubt + (sde.dim > 1) * aside / link if linked else 2.0
        return (
            Run(Table.of(sde.domain, mesh, density), cut, doubt, wells.chain, resolution, mesh),
            fitted.adapted(mesh, guides, list(held)).searching(),
        )

    before = None
    for _ in range(ADAPTATIONS):
        # Leave room for one refinement.
        thrift = np.clip((0.9 * MOST_CELLS / layout.cells(REFINEMENT)) ** (1 / sde.dim), COARSEST, 1)
        usual, adapted = solved(1.0)
        if adapted.suits(usual.mesh, thrift, 1.35) and adapted.style.floor > layout.style.floor / 30:
            break
        # Once the answer has stopped changing, only ripples in a steep tail ask for many more cells.
        if before and adapted.cells(1) > 2 * layout.cells(1) and _agree(usual, before, tol / 5):
            break
        layout, before = adapted, usual

    def run(resolution: float) -> Run:
        nonlocal layout
        answer, fitted = (usual, adapted) if np.isclose(resolution, 1) else solved(resolution)
        # Ripples in a steep tail can ask for far more cells than they deserve.
        if resolution > 0.9 and fitted.cells(thrift * resolution * REFINEMENT) < min(
            MOST_CELLS, 1.5 * layout.cells(thrift * resolution * REFINEMENT)
        ):
            layout = fitted
        return answer

    def judge(fine: Run, coarse: Run) -> Outcome:
        change = share_left(layout.order, RICHARDSON) * fine.table.distance(coarse.table)
        doubt = fine.doubt if _hold_alike(fine.chain, coarse.chain) else 2.0
        hopeful = doubt > 0.5 and fine.resolution < PATIENCE
        parts = {"cells": 2.0 if hopeful else change, "range": fine.cut, "links": doubt}
        return Outcome(
            "grid", replace(fine.table, coarse=coarse.table), parts, fine.table.cells, next(solves)
        )

    outcome = refined(run, judge, REFINEMENT ** (1 - sde.dim), tol, budget)
    if outcome.parts["links"] > 0.5:
        raise NotConverged(UNLINKED)
    return outcome.checked(
        lambda: if_resolved(stays_put(sde, outcome.solution, outcome.error, rng), not layout.featureless),
        budget,
    )


def _weakest_link(wells: Wells) -> float:
    """Return about the density, beside its peak, of the lowest pass over which a well's weight is decided.

    A well that is far too light to matter counts as if it only just did.
    """
    weights = wells.chain.weights[wells.chain.states]
    stays = wells.chain.stays(weights.argmax()) / wells.settling_time(0 * wells.volumes)
    return float(np.fmin(np.maximum(weights, LIGHTEST) / (np.abs(stays) + 1e-300), 1).min())


def _agree(one: Run, other: Run, within: float) -> bool:
    return one.table.distance(other.table) + one.doubt + one.cut < within and _hold_alike(
        one.chain, other.chain
    )


def _hold_alike(fine: Chain, coarse: Chain) -> bool:
    """Say whether two meshes agree on how long each well holds paths, even one that both take to be empty."""
    heaviest = fine.weights[fine.states].argmax()
    with np.errstate(all="ignore"):
        own, other = (chain.stays(heaviest) for chain in (fine, coarse))
        # A pin in the heaviest well itself is left at once, after a time that depends on the cells.
        brief = np.maximum(np.abs(own), np.abs(other)) * np.abs(fine.rates).max() < BRIEF
        return bool((brief | (np.abs(np.log(own / other)) < np.log(2))).all())
