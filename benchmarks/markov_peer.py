"""Maier and Stein's model by plain simulation and deeptime's Markov model, in the peers' environment.

It prints JSON: the mean over some independent groups, its standard error and the seconds, for the frequency
of crossings, the spectrum of x at ω = 0.5, and the two slowest eigenvalues.
"""

import json
import time

import numpy as np
from deeptime.clustering import KMeans
from deeptime.markov.msm import MaximumLikelihoodMSM
from scipy.signal import welch

GROUPS, PATHS, DT, STRIDE, SNAPSHOTS, SETTLING, LAG = 8, 256, 0.02, 10, 8000, 1000, 5
EDGE = 0.7 - 0.5826 * np.sqrt(0.1 * DT)  # Siegmund's shift, for the visits that fall between steps


def drift(x, y):
    return np.array([x * (1 - x * x - 10 * y * y), -(1 + x * x) * y])


def simulated():
    """Heun's scheme, which has weak order 2 here. A third column counts each path's crossings so far."""
    rng, z, seen = np.random.default_rng(0), np.zeros((2, GROUPS * PATHS)), []
    side, crossings = np.zeros((2, GROUPS * PATHS))
    for step in range(STRIDE * (SETTLING + SNAPSHOTS)):
        kick, first = np.sqrt(0.1 * DT) * rng.standard_normal(z.shape), drift(*z)
        z = z + kick + DT / 2 * (first + drift(*z + kick + DT * first))
        crossings += side * z[0] < -EDGE
        side = np.where(np.abs(z[0]) > EDGE, np.sign(z[0]), side)
        seen += [np.vstack([z, crossings]).astype(np.float32)] if step % STRIDE == 0 else []
    return np.transpose(seen[SETTLING:], (2, 0, 1))


def frequency(paths):
    return [np.ptp(paths[..., 2], axis=1).mean() / 2 / ((SNAPSHOTS - 1) * STRIDE * DT)]


def spectrum(paths):
    cycles, power = welch(paths[..., 0], 1 / (STRIDE * DT), nperseg=2048, detrend=False)
    return [np.interp(0.5, 2 * np.pi * cycles, power.mean(0)) / 2]


def eigenvalues(paths):
    paths = np.ascontiguousarray(paths[..., :2])
    cells = KMeans(200, max_iter=20, fixed_seed=1).fit_fetch(paths.reshape(-1, 2)[::50])
    states = list(cells.transform(paths.reshape(-1, 2)).reshape(len(paths), -1))
    model = MaximumLikelihoodMSM(reversible=False).fit_fetch(states, lagtime=LAG)
    return np.log(np.abs(model.eigenvalues(3)[1:])) / (LAG * STRIDE * DT)


if __name__ == "__main__":
    began = time.perf_counter()
    groups, found = np.split(simulated(), GROUPS), []
    simulating = time.perf_counter() - began
    for estimate in (frequency, spectrum, eigenvalues):
        began = time.perf_counter()
        values = np.array(list(map(estimate, groups)), float)
        seconds = simulating + time.perf_counter() - began
        found += [(own.mean(), own.std(ddof=1) / np.sqrt(GROUPS), seconds) for own in values.T]
    print(json.dumps(found))
