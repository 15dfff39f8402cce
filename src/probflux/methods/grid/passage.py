"""First passage on a grid: follow the density until it has drained, or run away."""

from typing import NamedTuple

import numpy as np

from probflux.arrays import Array
from probflux.errors import NotConverged
from probflux.estimation.exits import Exits
from probflux.fitting.budget import Budget
from probflux.grid.axis import Region
from probflux.grid.march import Moment, march
from probflux.grid.spacing import Profile
from probflux.methods.grid.levels import refined
from probflux.methods.journey import Journey
from probflux.methods.request import Outcome
from probflux.model.checks import field_at
from probflux.model.domain import ABSORBING, OPEN
from probflux.model.sde import SDE

DRAINED = 1e-5  # the share of the mean time that is left out
MOST_STEPS = 20_000


class Run(NamedTuple):
    exits: Exits
    lost: float
    cells: int


def solve(journey: Journey, region: Region | None, tol: float, budget: Budget) -> Outcome:
    sde = journey.sde
    ways = [2 * axis + side for axis, side in sde.domain.faces(ABSORBING)] + [-1] * (region is not None)

    def run(resolution: float) -> Run:
        rows, cells, usual, usual_share = [], 0, None, 0.0
        for now in march(sde, journey.law, journey.begin, np.inf, resolution, region):
            budget.stage(f"t = {now.t:.3g}, {now.mass:.1%} left")
            rows.append((now.t, now.exits[ways], now.rates[ways]))
            cells, rate = max(cells, now.p.size), now.rates.sum()
            if now.mass * now.t < DRAINED * now.lifetime and now.mass < DRAINED:
                mean = now.lifetime
                break
            places = np.array(
                [(p.middle, p.spread) for p in (Profile(now.mesh, now.p, i) for i in range(sde.dim))]
            )
            if rate * now.t > 1e-6:
                usual, usual_share = places, now.mass * now.t
            elif (
                usual is not None
                and now.mass * now.t > usual_share
                and _has_run_away(sde, region, places, usual)
            ):
                mean = np.inf
                break
            if (
                len(rows) > MOST_STEPS
                or now.t > 1e60
                or now.lost > 0.5
                or (len(rows) > 200 and not budget.on_time())
            ):
                raise NotConverged(_unfinished(now))
        times, shares, rates = map(np.array, zip(*rows, strict=True))
        return Run(Exits(times, shares, rates, float(mean)), now.lost, cells)

    def judge(fine: Run, coarse: Run) -> Outcome:
        # Near a curved region the order is low, so the whole change counts.
        parts = {
            "cells": fine.exits.distance(coarse.exits),
            "range": 2 * fine.lost,
            "start": journey.start_error,
        }
        return Outcome("grid", fine.exits, parts, fine.cells, len(fine.exits.times))

    return refined(run, judge, sde.dim, tol, budget)


def _has_run_away(sde: SDE, region: Region | None, places: Array, usual: Array) -> bool:
    """Whether the survivors, since exits died down, have gone far along an open axis with nothing ahead."""
    shift = places[:, 0] - usual[:, 0]
    far = (np.abs(shift) > 10 * usual[:, 1]) | (places[:, 1] > 4 * usual[:, 1])
    open_ahead = [ends[int(step > 0)] == OPEN for ends, step in zip(sde.domain.ends, shift, strict=True)]
    ahead = places[:, 0] + np.geomspace(1, 1e9, 400)[:, None] * shift * far * open_ahead
    if sde.time_dependent or not (far & open_ahead).any() or (region and region(ahead).any()):
        return False
    # A drift that turns back, and beats diffusion, would return them.
    way, dynamics = (ahead - usual[:, 0]) * far * open_ahead, sde.dynamics
    way = way / (way**2 / places[:, 1] ** 2).sum(1, keepdims=True) / places[:, 1] ** 2
    drift, noise = (
        np.einsum("ni,nij->nj", way, field_at(part, ahead)) for part in (dynamics.ito_drift, dynamics.noise)
    )
    return not (-2 * drift[:, 0] > 1.01 * (noise**2).sum(1)).any()


def _unfinished(now: Moment) -> str:
    return (
        f"by t = {now.t:.3g} only {now.exits.sum():.2%} of the paths had ended. The rest never end, "
        "or too rarely to compute (over a barrier of more than about 20 kT)"
    )
