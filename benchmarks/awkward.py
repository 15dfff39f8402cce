"""Right or refused: the awkward models at the default tol and method, with claimed and true errors.

python -m benchmarks.awkward [FIRST_SEED COUNT [STEP]] prints a line of JSON for each model.
"""

import json
import sys
import time
from collections import defaultdict

import numpy as np

import probflux as pf
from benchmarks.awkward_models import FAMILIES, draw
from benchmarks.tables import header, row

COUNT = 16 * len(FAMILIES)
MAX_SECONDS = 150  # so that the few that are refused don't take most of the run
PRECISION = 2e-6  # of the exact answers' own quadrature. A smaller claim is taken as this


def l1_error(density, case, exact):
    """Integrate by the midpoint rule, and add what the density holds outside the lines."""
    u = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in case.lines), indexing="ij")
    volumes = np.prod(np.meshgrid(*map(np.diff, case.lines), indexing="ij"), 0)
    own = density.pdf(case.place(np.stack(u, -1))) * case.length ** len(u) * volumes
    dead = sum(density.died_out.values())
    return np.abs(own - exact(u, volumes)).sum() + abs(density.mass - dead - own.sum())


def solve(case, **options):
    if case.kind == "steady":
        return pf.steady(case.sde, **options)
    if case.kind == "evolve":
        return pf.evolve(case.sde, case.period * case.times[-1], **options)
    return pf.first_passage(case.sde, until=case.until, **options)


def true_error(result, case):
    """Return the error in the sense of `tol`."""

    def normalised(u, volumes):
        masses = np.exp((logs := case.exact(*u)) - logs.max()) * volumes
        return masses / masses.sum()

    def at(s):
        density = result.at(case.period * s)
        gap = abs(sum(density.died_out.values()) - case.atom(s))
        return gap + l1_error(density, case, lambda u, volumes: case.exact(s, *u) * volumes)

    if case.kind == "steady":
        return l1_error(result, case, normalised)
    if case.kind == "evolve":
        return max(at(s) for s in case.times if s <= case.times[-1])
    mean, chance = case.exact()
    return max(
        abs(result.mean_time / case.period / mean - 1), abs(result.probability(result.walls[-1]) - chance)
    )


def measure(seed, **options):
    (family, case), began = draw(seed), time.perf_counter()
    try:
        result = solve(case, **{"max_seconds": MAX_SECONDS} | options)
    except (pf.NotConverged, pf.NoSteadyState, pf.ModelError) as miss:
        return {"seed": seed, "family": family, "seconds": time.perf_counter() - began, "refusal": str(miss)}
    figures = {"seed": seed, "family": family, "seconds": time.perf_counter() - began}
    return figures | {"claimed": max(result.error, PRECISION), "true": float(true_error(result, case))}


def awkward(options):
    groups = defaultdict(list)
    for run in map(measure, range(COUNT)):
        groups[run["family"].replace("_", ", ", 1).replace("_", " ")].append(run)
    groups["all"] = [run for runs in groups.values() for run in runs]
    header(
        "family", "models", "converged", "worst true error", "worst true / claimed", "median seconds", "most"
    )
    for name, runs in groups.items():
        good, seconds = [run for run in runs if "true" in run], [run["seconds"] for run in runs]
        worst = (
            max((run["true"] for run in good), default=0),
            max((r["true"] / r["claimed"] for r in good), default=0),
        )
        row(
            name,
            str(len(runs)),
            str(len(good)),
            f"{worst[0]:.3%}",
            f"{worst[1]:.2f}",
            f"{np.median(seconds):.1f}",
            f"{max(seconds):.0f}",
        )


if __name__ == "__main__":
    first, count, step = [*map(int, sys.argv[1:]), *(0, COUNT, 1)[len(sys.argv) - 1 :]]
    for seed in range(first, first + count * step, step):
        print(json.dumps(measure(seed)), flush=True)
