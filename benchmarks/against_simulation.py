"""Solve one model from the literature in this process, set it beside simulation, and print JSON.

python -m benchmarks.against_simulation steady|pair|evolve|wells MODEL
"""

from benchmarks.measure import best_of, l1_error  # isort: skip  (it starts the clock)

import json
import sys
import time

import numpy as np
from scipy.stats import gaussian_kde

import probflux as pf
from benchmarks.literature import MODELS, TRANSIENTS, UNSEEN
from benchmarks.measure import STARTED
from benchmarks.wells import rotating_wells
from probflux.numerics.budget import Budget
from probflux.numerics.calls import float64
from probflux.numerics.chunks import on_all_cores
from probflux.numerics.mixture import GaussianMixture
from probflux.simulation.ensemble import COURANT, Ensemble
from probflux.simulation.splitting import BLOCK, Legs, follow
from probflux.simulation.stationary_paths import Swarm, mix

RNG = np.random.default_rng(12345)


def usual_step(sde, x):
    return float(Ensemble.at(x[:512], 1e-9, COURANT).advance(sde.generator, RNG, 60).shared_step)


def long_run(swarm, count):
    """Points from a mixed swarm. The two halves of the result come from different paths."""
    calls = [
        (block, count // BLOCK // len(swarm.blocks), RNG.integers(2**62))
        for block in range(len(swarm.blocks))
    ]
    return np.concatenate([np.hstack(part).T for part in on_all_cores(swarm.snapshots, calls, np.asarray)])


def cell_distance(density, paths):
    """The root of χ² between a density and paths on 64 cells, less noise. It can be 0.5% by chance."""
    own = density.sample(min(len(paths), 2**21), seed=1)
    x = np.concatenate([own, paths])
    cells = np.zeros(len(x), int)
    for level in range(6):  # each cell is halved at the median of a variable
        column = x[:, level % x.shape[1]]
        medians = np.array([np.median(column[:50_000][cells[:50_000] == k]) for k in range(2**level)])
        cells = 2 * cells + (column > medians[cells])
    parts = (*np.array_split(cells[: len(own)], 2), *np.array_split(cells[len(own) :], 2))
    a, b, c, d = (np.bincount(part, minlength=64) / len(part) for part in parts)
    return float(np.sqrt(max(((a - c) * (b - d) / (a + b) * 2).sum(), 0)))


def rivals(density, swarm, mixing_seconds):
    """Error against time for two estimates from our own fast paths. Evaluating the kernels is not timed."""
    x = density.sample(2000, seed=2)

    def error(pdf, x):  # from our density, whose own error is several times less
        return float(2 * np.maximum(1 - pdf(x) / density.pdf(x), 0).mean())

    kernels, mixtures = [], []
    for count, components in ((2**14, 16), (2**16, 64), (2**18, 128)):
        began = time.perf_counter()
        paths = long_run(swarm, count)
        seconds, usual = mixing_seconds + time.perf_counter() - began, count ** (-1 / (x.shape[1] + 4))
        estimates = (gaussian_kde(paths.T, share * usual) for share in (0.3, 0.7))
        kernels.append((seconds, min(error(lambda y, kde=kde: kde(y.T), x[:500]) for kde in estimates)))
        began = time.perf_counter()
        mixture = GaussianMixture.fit(paths, components, RNG, 60)
        mixtures.append(
            (seconds + time.perf_counter() - began, error(lambda y, m=mixture: np.exp(m.logpdf(y)), x))
        )
    held_out = long_run(swarm, 2**16)
    gain = float((density.logpdf(held_out) - mixture.logpdf(held_out)).mean())
    return {"kernels": kernels, "mixtures": mixtures, "log_gain": gain}


def steady(name, pair=False):
    model, curve, show = (MODELS | UNSEEN)[name], [], Budget.show_error
    Budget.show_error = lambda self, error: (
        curve.append((time.perf_counter() - STARTED, error)),
        show(self, error),
    )
    sde, (tol, seconds) = model.sde(), (0.01, 60) if pair else (model.tol, model.seconds)
    density, figures = best_of(
        pf.steady, sde, tol, max_seconds=seconds, variables=model.pair if pair else None
    )
    figures |= {"method": density.report.method, "tol": tol, "curve": curve}
    if pair:
        return figures
    start = density.sample(16 * BLOCK)
    dt, began = usual_step(sde, start), time.perf_counter()
    mix(swarm := Swarm(sde.generator, start, dt, 10), RNG, lambda: True)
    figures |= rivals(density, swarm, time.perf_counter() - began) if name in MODELS else {}
    (finer := Swarm(sde.generator, swarm.x, dt / 3, 30)).advance(64, RNG)
    return figures | {"cells": cell_distance(density, long_run(finer, 2**22))}


def evolve(name):
    case = TRANSIENTS[name]
    sde = case.sde()
    names = case.model.pair if sde.dim > 3 else sde.names
    evolution, figures = best_of(pf.evolve, sde, case.t_end, tol=0.02, max_seconds=120, variables=names)
    times = case.t_end * np.array([0, 0.23, 0.61, 1])
    legs = Legs(times[:-1], np.diff(times), np.ceil(1500 * np.diff(times) / case.t_end).astype(int))
    calls = [
        (sde.initial.draw(BLOCK, RNG).T, RNG.integers(2**62)) for _ in range(256 if sde.dim > 6 else 512)
    ]
    paths = np.concatenate(
        on_all_cores(lambda x, seed: next(follow(sde.generator, x, legs, seed)), calls, np.asarray), 2
    )
    paths = paths[:, [sde.names.index(own) for own in names]]
    cells = max(cell_distance(evolution.at(t), x.T) for t, x in zip(times[1:], paths, strict=True))
    return figures | {"method": evolution.report.method, "cells": cells}


def wells(*numbers):
    sde, exact = rotating_wells(*map(float, numbers))
    density, figures = best_of(pf.steady, sde)
    return figures | {"method": density.report.method, "true": l1_error(density, exact)}


if __name__ == "__main__":
    parts = {"steady": steady, "pair": lambda name: steady(name, True), "evolve": evolve, "wells": wells}
    print(json.dumps(float64(parts[sys.argv[1]])(*sys.argv[2:])))
